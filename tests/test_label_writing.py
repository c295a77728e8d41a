import json
from dataclasses import replace

import numpy as np
import pytest
from faster_coco_eval.core import mask as run_lengths
from PIL import Image

from rtyolo.datasets.outlines import run_lengths_of
from rtyolo.datasets.read import read_dataset
from rtyolo.datasets.write import Labels
from rtyolo.detections import Detections
from rtyolo.errors import OutputError, UsageError
from rtyolo.geometry import Size
from rtyolo.masks import Mask
from rtyolo.picture import Picture
from rtyolo.results import Result
from rtyolo.settings.labels import LabelOptions

SIZE, NAMES = Size(200, 100), ("cat", "no", "café: 1")
BOX = [20, 10, 180, 90]
FOUND = Detections(np.array([BOX], np.float32), np.array([0.9], np.float32), np.array([2], np.int32), NAMES)
either_format = pytest.mark.parametrize("target", ["out", "deep/out.json"])


def pictures(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", SIZE, shade).save(folder / name)
    return [folder / name for name in names]


def label(target, paths, *found, overwrite=False):
    labels = Labels(LabelOptions(labels=str(target)), paths, overwrite)
    for path, own in zip(paths, found, strict=False):
        labels.write(Result(str(path), 0, 0, None, own, Picture((np.zeros((100, 200, 3), np.uint8),))))
    labels.close()
    return target


@pytest.mark.parametrize("target", ["out", "out.json", "set", "set/labels", "set/images"])
def test_boxes_and_empty_pictures_read_back_wherever_they_are_written(tmp_path, target):
    paths = pictures(tmp_path / "set" / "images", "a/1.png", "b/1.png")
    dataset = read_dataset(label(tmp_path / target, paths, FOUND, FOUND[:0]))
    assert dataset.names == NAMES and [example.path.resolve() for example in dataset.examples] == paths
    assert [example.class_ids.tolist() for example in dataset.examples] == [[2], []]
    np.testing.assert_allclose(dataset.examples[0].boxes, [BOX], atol=0.01)
    assert "Model-labelled" in (tmp_path / target / ("" if "." in target else "data.yaml")).read_text()


def test_labels_go_to_the_usual_place_beside_an_images_folder(tmp_path):
    label(tmp_path / "labels", pictures(tmp_path / "images", "1.png"), FOUND)
    assert (tmp_path / "labels" / "1.txt").read_text() == "2 0.5 0.5 0.8 0.8\n"
    assert not (tmp_path / "labels" / "1.png").exists() and read_dataset(tmp_path).names == NAMES


@either_format
def test_a_mask_in_parts_and_with_a_hole_reads_back(tmp_path, target):
    rows, columns = np.indices((100, 200))
    ring = np.abs(np.hypot(rows - 50, columns - 60) - 28) < 12
    pixels = ring | ((columns >= 150) & (columns < 180) & (rows >= 20) & (rows < 40))
    masks = np.empty(2, object)
    masks[0], masks[1] = Mask.from_pixels(pixels), Mask.from_pixels(pixels & False)
    written = label(tmp_path / target, pictures(tmp_path, "in/1.png"), replace(FOUND[[0, 0]], masks=masks))
    back, empty = (
        run_lengths.decode(run_lengths_of(outline, SIZE)) > 0
        for outline in read_dataset(written).examples[0].outlines
    )
    assert (back & pixels).sum() / (back | pixels).sum() > 0.96 and empty.sum() == 160 * 80


@either_format
def test_keypoints_read_back_without_the_unseen(tmp_path, target):
    found = replace(FOUND, keypoints=np.array([[[30, 40, 0.9], [50, 60, 0.1]]], np.float32))
    (example,) = read_dataset(label(tmp_path / target, pictures(tmp_path, "in/1.png"), found)).examples
    assert example.keypoints[0] == pytest.approx([30, 40, 2, 0, 0, 0])
    np.testing.assert_allclose(example.boxes, [BOX], atol=0.01)


def test_a_rotated_box_is_its_four_corners(tmp_path):
    found = replace(FOUND, corners=np.array([[[20, 50], [100, -10], [180, 50], [100, 90]]], np.float32))
    label(tmp_path / "out", pictures(tmp_path, "in/1.png"), found)
    assert (tmp_path / "out" / "1.txt").read_text() == "2 0.1 0.5 0.5 0 0.9 0.5 0.5 0.9\n"


@either_format
def test_classes_that_a_step_renames_are_added(tmp_path, target):
    paths, renamed = pictures(tmp_path, "in/1.png", "in/2.png"), replace(FOUND, names=("no", "cat", "lynx"))
    dataset = read_dataset(label(tmp_path / target, paths, FOUND, renamed))
    assert [dataset.names[example.class_ids[0]] for example in dataset.examples] == [NAMES[2], "lynx"]


@either_format
def test_labels_are_replaced_only_when_asked(tmp_path, target):
    paths, other = pictures(tmp_path, "in/1.png"), replace(FOUND, class_ids=np.array([0], np.int32))
    written = label(tmp_path / target, paths, FOUND)
    with pytest.raises(OutputError, match="--overwrite"):
        label(written, paths, other)
    label(written, paths, overwrite=True)  # A run that fails before its first picture.
    assert read_dataset(written).examples[0].class_ids.tolist() == [2]
    (example,) = read_dataset(label(written, paths, other, overwrite=True)).examples
    assert example.class_ids.tolist() == [0]


@either_format
def test_a_run_cut_short_lists_only_what_it_labelled(tmp_path, target):
    written = label(tmp_path / target, pictures(tmp_path, "in/1.png", "in/2.png"), FOUND)
    assert [example.path.name for example in read_dataset(written).examples] == ["1.png"]


def test_coco_holds_the_score_and_counts_from_one(tmp_path):
    document = json.loads(label(tmp_path / "a.json", pictures(tmp_path, "in/1.png"), FOUND).read_text())
    assert document["images"] == [{"id": 1, "file_name": "1.png", "width": 200, "height": 100}]
    expected = {"category_id": 3, "bbox": [20, 10, 160, 80], "area": 12800, "iscrowd": 0, "score": 0.9}
    assert document["annotations"] == [{"id": 1, "image_id": 1, **expected}]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["in/a.png", "in/a.jpg"], r"both write .*a\.txt"),
        (["in/classes.png"], r"both write .*classes\.txt"),
        (["in/mine.png"], "is another picture"),
        ([], "for still pictures"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(tmp_path, names, words):
    *paths, mine = pictures(tmp_path, *names, "out/mine.png")
    with pytest.raises((OutputError, UsageError), match=words):
        label(tmp_path / "out", paths, FOUND, overwrite=True)
    assert list((tmp_path / "out").iterdir()) == [mine] and not mine.is_symlink()


def test_further_pages_are_left_out_and_that_is_said_once(tmp_path, caplog):
    (path,) = pictures(tmp_path, "in/scan.tif")
    labels = Labels(LabelOptions(labels=str(tmp_path / "out")), [path], False)
    for source, found in ((path, FOUND), (f"{path}#2", FOUND[:0]), (f"{path}#3", FOUND[:0])):
        labels.write(Result(str(source), 0, 0, None, found, Picture((np.zeros((100, 200, 3), np.uint8),))))
    assert labels.written == 1 and len(read_dataset(tmp_path / "out").examples[0].boxes) == 1
    assert caplog.text.count("is not labelled") == 1


@either_format
def test_a_set_can_be_moved_together_with_its_pictures(tmp_path, target):
    label(tmp_path / "a" / target, pictures(tmp_path, "a/in/1.png"), FOUND)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert read_dataset(moved / target).examples[0].path.samefile(moved / "in" / "1.png")


def test_a_text_files_name_is_not_made_a_folder(tmp_path):
    with pytest.raises(UsageError, match=r"not the file .*l\.txt"):
        label(tmp_path / "l.txt", pictures(tmp_path, "in/1.png"), FOUND)
