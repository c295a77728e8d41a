import numpy as np
import pytest
from PIL import Image

from rtyolo.datasets.yolo import read_yolo
from rtyolo.errors import RtyoloError, SourceError

LINES = "0 0.25 0.5 0.3 0.4\n1 0.5 0.5 1 1\n"
BOXES = [[20, 30, 80, 70], [0, 0, 200, 100]]


def write(folder, files):
    """None stands for a 200x100 picture."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(path, "JPEG")
        else:
            path.write_bytes(content.encode())
    return folder


def flat(folder, lines=LINES):
    return write(folder, {"a.jpg": None, "a.txt": lines, "classes.txt": "cat\ndog\n"})


def assert_is_the_sample(dataset):
    (example,) = dataset.examples
    assert dataset.names == ("cat", "dog") and example.class_ids.tolist() == [0, 1]
    np.testing.assert_allclose(example.boxes, BOXES, atol=1e-3)


@pytest.mark.parametrize(
    "lines",
    [
        LINES,
        "\ufeff0 0.25 0.5 0.3 0.4\r\n\r\n1 0.5 0.5 1 1",
        "# two pets\n 0.0\t2.5e-1  .5 0.3 0.4 # a cat\n1 0.5 0.5 1.004 1.0\n",
        "0 0.1 0.3 0.4 0.5 0.2 0.7\n1 0.5 0.5 1 1\n",
    ],
    ids=["clean", "windows", "typed", "outline"],
)
def test_lines_are_read_however_they_were_saved(tmp_path, lines):
    assert_is_the_sample(read_yolo(flat(tmp_path, lines)))


SPLITS = {"images/train/a.jpg": None, "labels/train/a.txt": LINES, "images/val/b.jpg": None}
ROBOFLOW = {"train/images/a.v1.jpg": None, "train/labels/a.v1.txt": LINES, "valid/images/b.jpg": None}


@pytest.mark.parametrize(
    "files",
    [
        SPLITS | {"obj.names": "cat\ndog"},
        SPLITS | {"data.yaml": "path: /elsewhere\ntrain: images\\train\nnames:\n  1: dog\n  0: cat\n"},
        SPLITS | {"data.yaml": "train: list.txt\nnames: [cat, dog]", "list.txt": "./images/train/a.jpg\r\n"},
        ROBOFLOW | {"data.yaml": "train: ../train/images\nnc: 2\nnames: ['cat', 'dog']"},
        {"a.JPG": None, "a.txt": LINES, "._a.JPG": "Finder's", "classes.txt": "cat\r\ndog\r\n\r\n"},
    ],
    ids=["splits", "ultralytics", "list", "roboflow", "labelimg"],
)
def test_each_usual_layout_gives_its_training_pictures(tmp_path, files):
    assert_is_the_sample(read_yolo(write(tmp_path, files)))


def test_names_that_yaml_would_turn_into_other_things_stay_text(tmp_path):
    write(flat(tmp_path), {"set.yml": "train: .\nnames: [no, 010]"})
    assert read_yolo(tmp_path / "set.yml").names == ("no", "010")


def test_a_picture_with_no_label_file_is_empty_and_counted(tmp_path, caplog):
    dataset = read_yolo(write(flat(tmp_path), {"b.jpg": None}))
    assert [len(example.boxes) for example in dataset.examples] == [2, 0]
    assert "1 of 2 pictures have no label file" in caplog.text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 0.5 0.5 0.2", "expected 5 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.93", "but found 6"),
        ("0,0.5,0.5,0.2,0.2", "between spaces"),
        ("cat 0.5 0.5 0.2 0.2", "'cat' is not a number"),
        ("0 0,5 0,5 0,2 0,2", "'0,5' is not a number"),
        ("0 nan 0.5 0.2 0.2", "'nan' is not a number"),
        ("2 0.5 0.5 0.2 0.2", "class 2 is not one of the 2 named"),
        ("0.5 0.5 0.5 0.2 0.2", "class 0.5 is not"),
        ("0 100 50 20 20", "from 0 to 1"),
        ("0 0.5 0.5 -0.005 0.2", "negative size"),
    ],
)
def test_a_bad_label_is_reported_by_file_and_line(tmp_path, line, words):
    with pytest.raises(SourceError, match=rf"a\.txt, line 4: .*{words}"):
        read_yolo(flat(tmp_path, f"{LINES}\n{line}\n"))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"classes.txt": "cat"}, "has no pictures"),
        ({"a.jpg": None, "boxes.json": "{}"}, r"For COCO labels, train on .*boxes\.json"),
        ({"a.jpg": None, "a.txt": LINES}, "--names"),
        ({"a.jpg": None, "a.txt": LINES, "classes.txt": "\n"}, "names no class"),
        ({"a.jpg": None, "classes.txt": "cat"}, "no picture has a label file"),
        ({"a.jpg": "text", "a.txt": "", "classes.txt": "cat"}, r"a\.jpg is not a picture"),
        ({"data.yaml": "train: .\nnames: [cat\n"}, r"data\.yaml, line 3: not valid YAML"),
        ({"data.yaml": "names: [cat]"}, "has no `train`"),
        ({"data.yaml": "train: gone\nnames: [cat]"}, "gone, don't exist"),
        ({"data.yaml": "train: .\nnames: {1: cat}"}, "numbered from 0"),
    ],
)
def test_a_set_that_is_not_whole_says_what_it_lacks(tmp_path, files, words):
    with pytest.raises(RtyoloError, match=words):
        read_yolo(write(tmp_path, files))


@pytest.mark.parametrize(
    "config",
    [
        "train: Set-1/train/images",
        "train: /content/datasets/Set-1/train/images",
        "train: C:\\Users\\ann\\Set-1\\train\\images",
        "path: /home/ann/Set-1\ntrain: Set-1/train/images",
        "path: /home/ann/Set-1/train\ntrain: images",
        "train: /content/Set-1/list.txt",
    ],
)
def test_paths_from_another_folder_or_machine_find_the_pictures_here(tmp_path, config):
    files = {"data.yaml": f"{config}\nnames: [cat, dog]", "list.txt": "D:\\Set-1\\train\\images\\a.v1.jpg"}
    assert_is_the_sample(read_yolo(write(tmp_path / "renamed", ROBOFLOW | files)))


def test_a_missing_split_is_not_replaced_by_other_pictures(tmp_path):
    write(tmp_path, SPLITS | {"data.yaml": "val: /content/valid/images\nnames: [cat, dog]"})
    with pytest.raises(SourceError, match="its `val` pictures"):
        read_yolo(tmp_path, splits=("val",))


@pytest.mark.parametrize(("numbers", "points"), [(3, "0.1 0.2 2 0 0 0"), (2, "0.1 0.2 0 0")])
def test_keypoints_are_not_taken_for_an_outline(tmp_path, numbers, points):
    write(tmp_path, {"data.yaml": f"train: .\nnames: [cat, dog]\nkpt_shape: [2, {numbers}]"})
    dataset = read_yolo(flat(tmp_path, LINES.replace("\n", f" {points}\n")))
    assert_is_the_sample(dataset)
    assert dataset.examples[0].keypoints[0] == [20, 20, numbers - 1, 0, 0, 0]
    with pytest.raises(SourceError, match=f"line 1: `kpt_shape` asks for {2 * numbers} numbers"):
        read_yolo(flat(tmp_path, "0 .5 .5 .1 .1 .2 .2"))
