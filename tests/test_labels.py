import json

import pytest
from PIL import ExifTags, Image

from rtyolo.datasets.coco import read_coco
from rtyolo.datasets.names import match_classes
from rtyolo.errors import SourceError
from rtyolo.sources.pictures import read_picture, upright_size


@pytest.fixture
def document():
    return {
        "categories": [{"id": 7, "name": "sofa"}, {"id": 3, "name": "cat"}],
        "images": [{"id": 5, "file_name": "a.jpg", "width": 200, "height": 100}],
        "annotations": [
            {"id": 1, "image_id": 5, "category_id": 3, "bbox": [10, 20, 30, 40], "area": 700},
            {"id": 2, "image_id": 5, "category_id": 7, "bbox": [0, 0, 5.5, 10], "iscrowd": 1},
        ],
    }


@pytest.fixture
def read(tmp_path):
    (tmp_path / "day").mkdir()
    Image.new("RGB", (200, 100)).save(tmp_path / "day" / "a.jpg")

    def read(document):
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        (tmp_path / "labels.json").write_bytes(content)
        return read_coco(tmp_path / "labels.json", tmp_path)

    return read


def test_boxes_become_corners_and_classes_count_from_zero(read, document):
    dataset = read(document)
    (example,) = dataset.examples
    assert dataset.names == ("sofa", "cat") and example.size == (200, 100)
    assert example.boxes.tolist() == [[10, 20, 40, 60], [0, 0, 5.5, 10]]
    assert example.class_ids.tolist() == [1, 0]
    assert example.crowd.tolist() == [False, True] and example.areas.tolist() == [700, 55]


@pytest.mark.parametrize("file_name", ["day/a.jpg", "day\\a.jpg", "C:\\photos\\a.jpg", "/elsewhere/a.jpg"])
def test_a_picture_is_found_whichever_machine_named_it(read, document, tmp_path, file_name):
    document["images"][0]["file_name"] = file_name
    assert read(document).examples[0].path == tmp_path / "day" / "a.jpg"


def test_two_pictures_of_one_name_are_not_guessed_between(read, document, tmp_path):
    (tmp_path / "night").mkdir()
    (tmp_path / "night" / "a.jpg").touch()
    with pytest.raises(SourceError, match=r"holds 2 files called a\.jpg"):
        read(document)


def test_a_file_from_notepad_reads_the_same(read, document):
    content = json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert read(content).examples[0].boxes.tolist() == read(document).examples[0].boxes.tolist()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bbox": [1, 2, 3]}, "is not \\[x, y, width, height\\]"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"bbox": [1, 2, float("nan"), 4]}, "not four numbers"),
        ({"bbox": [1, 2, None, 4]}, "not four numbers"),
        ({"bbox": [1, 2, "wide", 4]}, "not four numbers"),
        ({"bbox": [300, 2, 3, 4]}, "outside its 200x100 picture"),
        ({"image_id": 6}, "no image has the id 6"),
        ({"category_id": 0}, "no category has the id 0"),
    ],
)
def test_a_bad_annotation_is_reported_by_file_and_id(read, document, change, words):
    document["annotations"][1] |= change
    with pytest.raises(SourceError, match=rf"labels\.json, annotation id 2: .*{words}"):
        read(document)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"file_name": "b.jpg"}, r"b\.jpg is not in"),
        ({"width": 100, "height": 200}, "labelled at 100x200, but .* is 200x100"),
    ],
)
def test_a_picture_that_is_not_the_labelled_one_is_refused(read, document, change, words):
    document["images"][0] |= change
    with pytest.raises(SourceError, match=f"image id 5: .*{words}"):
        read(document)


def test_a_category_needs_a_name(read, document):
    document["categories"][1]["name"] = None
    with pytest.raises(SourceError, match="category id 3: its name is empty"):
        read(document)


def test_an_entry_with_no_id_is_reported_by_its_place(read, document):
    document["annotations"].append({"image_id": 5, "category_id": 3})
    with pytest.raises(SourceError, match="annotation number 3: it has no 'bbox'"):
        read(document)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n"images": [,]}', "line 2: not valid JSON"),
        (b"[]", "has no images"),
        (b"\x89PNG\xff", "not JSON"),
    ],
)
def test_what_is_not_coco_json_says_so(read, content, words):
    with pytest.raises(SourceError, match=words):
        read(content)


def test_classes_match_across_spellings_and_an_exact_name_wins():
    known = ["couch", "cell phone", "Tv", "tv"]
    assert match_classes(["sofa", "Cell_Phone", "Tv", "tv", "yak"], known).tolist() == [0, 1, 2, 3, -1]


def test_choosing_classes_renumbers_some_boxes_and_drops_the_rest(read, document):
    (example,) = read(document).with_classes(["person", "dog", "couch"]).examples
    assert example.class_ids.tolist() == [2] and example.boxes.tolist() == [[0, 0, 5.5, 10]]
    assert example.crowd.tolist() == [True]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_a_picture_on_its_side_has_the_size_that_the_detector_sees(tmp_path, suffix):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (64, 32)).save(path, exif=exif)
    assert upright_size(path) == read_picture(path).size == (32, 64)


@pytest.mark.parametrize("name", ["pets", "cat"])
def test_roboflows_heading_is_not_a_class(read, document, name):
    own = [category | {"supercategory": name} for category in document["categories"]]
    document["categories"] = [{"id": 0, "name": name, "supercategory": "none"}, *own]
    dataset = read(document)
    assert dataset.names == ("sofa", "cat") and dataset.examples[0].class_ids.tolist() == [1, 0]


def test_a_real_category_0_stays_a_class(read, document):
    document["categories"].insert(0, {"id": 0, "name": "dog", "supercategory": "animal"})
    assert read(document).names == ("dog", "sofa", "cat")
    document["categories"][0]["supercategory"] = "none"
    document["annotations"][0]["category_id"] = 0
    assert read(document).names == ("dog", "sofa", "cat")


@pytest.mark.parametrize(("stored", "listed"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_accents_match_however_they_are_encoded(read, document, tmp_path, stored, listed):
    for folder in (tmp_path, tmp_path / "day"):
        Image.new("RGB", (200, 100)).save(folder / f"{stored}.jpg")
    document["images"][0]["file_name"] = f"day/{listed}.jpg"
    assert read(document).examples[0].path.samefile(tmp_path / "day" / f"{stored}.jpg")
