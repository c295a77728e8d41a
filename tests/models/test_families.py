"""Exports are read as their own frameworks read them, or refused in one line."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from rtyolo import Detector, ModelError, UsageError
from rtyolo.geometry import Size
from rtyolo.models import families
from rtyolo.models.load import load_model
from rtyolo.models.probe import pictures
from rtyolo.models.runtime import Session
from tests.models.exports import BOX, SCORE, Builder, picture, write_export

FAMILIES = ["yolov5", "yolov8", "yolov10", "yolox", "yolox-decoded"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def assert_finds_the_cell(path, class_id=2, **options):
    detector = Detector(path, device="cpu", **options)
    (found,) = detector(picture())
    assert found.box == pytest.approx(BOX, abs=0.01)
    assert (found.class_id, found.score) == (class_id, pytest.approx(SCORE, abs=0.002))
    return detector


def turned(build, output):
    return [build.Transpose(output, perm=[0, 2, 1])]


@pytest.mark.parametrize("classes", [1, 2, 80])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_with_any_number_of_classes(path, family, classes):
    detector = assert_finds_the_cell(write_export(path, family, classes), classes - 1)
    assert len(detector.names) == classes
    assert detector.names[0] == ("person" if classes == 80 else "class0")
    assert detector.model.description.pad == 114


@pytest.mark.parametrize("family", FAMILIES)
def test_fp16_inputs(path, family):
    assert_finds_the_cell(write_export(path, family, half=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_an_open_size_means_640_and_takes_others(path, family):
    model = assert_finds_the_cell(write_export(path, family, batch="n", side="s"), size=128).model
    assert (model.description.size, model.description.size_step, model.any_batch) == ((640, 640), 32, True)
    assert next(iter(Detector(model, device="cpu", size="128x64")(picture()))).box == pytest.approx(BOX)


def one_grid(build, output):
    return [build.Add(output, np.arange(336) % 7 / 1e6)]


def test_an_open_size_that_runs_at_only_one_is_held_to_it(path):
    write_export(path, "yolov8", side="s", metadata={"imgsz": "[128, 128]"}, change=one_grid)
    description = assert_finds_the_cell(path).model.description
    assert (description.size, description.size_step) == ((128, 128), None)


def test_a_size_that_cannot_be_opened_takes_no_other(path):
    with pytest.raises(UsageError, match="takes only 128x128"):
        Detector(write_export(path, "yolov8", change=one_grid), device="cpu", size=160)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_is_opened(path, batch):
    model = assert_finds_the_cell(write_export(path, "yolov8", batch=batch)).model
    assert model.any_batch
    assert Session("m", model.path).run(np.zeros((3, 3, 128, 128), "f"))[0].shape == (3, 7, 336)


def test_a_batch_that_cannot_be_opened_still_takes_one_picture(path):
    write_export(path, "yolov8", batch=4, change=lambda build, out: [build.Add(out, np.zeros((4, 1, 1)))])
    assert not assert_finds_the_cell(path).model.any_batch


def test_two_readings_need_the_flag(path):
    write_export(path, "yolov8", change=turned)
    with pytest.raises(ModelError, match=r"more than one way\. Say --family yolov5 or --family yolov8\."):
        load_model(path)
    assert_finds_the_cell(path, family="YOLO11")
    with pytest.raises(ModelError, match="can't be read as yolox"):
        load_model(path, family="yolox")
    with pytest.raises(UsageError, match="'ssd' is not one of yolov5"):
        load_model(path, family="ssd")


def test_names_settle_two_readings(path):
    assert_finds_the_cell(write_export(path, "yolov8", change=turned, metadata={"names": "['a', 'b', 'c']"}))


def test_raw_heads_beside_the_boxes_are_dropped(path):
    def heads(build, output):
        return [output, *(build.Unsqueeze(build.Mul("x", scale), [1]) for scale in (1.0, 2.0))]

    assert_finds_the_cell(write_export(path, "yolov5", change=heads))


def test_names_come_from_the_metadata_unless_given(path, tmp_path):
    write_export(path, "yolov8", metadata={"names": "{0: 'a', 2: \"it's\", 1: 'größe'}"})
    assert load_model(path).description.names == ("a", "größe", "it's")
    (names := tmp_path / "own.txt").write_text("x\ny\nz\n")
    assert load_model(path, names=names).description.names == ("x", "y", "z")
    names.write_text("x\ny\n")
    with pytest.raises(ModelError, match="has 2 names but the model has 3 classes"):
        load_model(path, names=names)


@pytest.mark.parametrize("family", ["yolov8", "yolov10"])
@pytest.mark.parametrize("names", ["{0: 'a'}", "{0: 'a', 1: 'b', 2: 'c'"])
def test_names_that_do_not_fit_lose_no_class(path, caplog, family, names):
    detector = assert_finds_the_cell(write_export(path, family, metadata={"names": names}))
    assert detector.names == ("class0", "class1", "class2") and "Use --names" in caplog.text


def test_names_in_the_metadata_are_never_run(path, tmp_path):
    write_export(path, "yolov8", metadata={"names": f"[open({str(tmp_path / 'ran')!r}, 'w')]"})
    assert load_model(path).description.names[0] == "class0"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metadata": {"task": "segment"}}, "is a segmentation model, but gives .*yolo export"),
        ({"metadata": {"task": "pose"}}, "is a pose model, but gives"),
        ({"metadata": {"task": "classify"}}, "is a classification model"),
        ({"change": lambda build, out: [build.Mul(out, [[1.0]] * 4 + [[0.0]] * 3)]}, "score of exactly 0"),
        ({"change": lambda build, out: [build.ReduceMax(out, axes=[2], keepdims=0)]}, "is a classification"),
        ({"change": lambda build, out: [build.Reshape(out, [-1, 7])]}, r"gives \[336, 7\], which isn't"),
        ({"change": lambda build, _: [build.Relu("x"), build.Neg("x")]}, "gives grids"),
        ({"change": lambda build, out: [build.Div(out, 128.0)]}, "isn't boxes in pixels"),
        ({"change": lambda build, out: [build.Mul(out, np.nan)]}, "aren't numbers"),
        ({"change": lambda build, out: [build.Gather(out, [99], axis=1)]}, "fails when run at 128x128"),
        ({"change": lambda build, out: [build.Invented(out)]}, "doesn't load: .*Invented"),
        (
            {"change": lambda build, out: [build.Concat(build.Decode_TRT("x"), axis=0)]},
            "needs a TensorRT plugin",
        ),
        ({"side": 100_000}, "the limit is"),
        ({"metadata": {"rtyolo": "{"}}, "description is damaged"),
        ({"metadata": {"rtyolo": '{"format": 99}'}}, "Upgrade rtyolo"),
    ],
)
def test_what_is_not_a_detector_gets_one_line(path, capfd, options, words):
    with pytest.raises(ModelError, match=words) as caught:
        Detector(write_export(path, "yolov8", **options), device="cpu")(picture())
    assert "\n" not in str(caught.value) and capfd.readouterr() == ("", "")


def test_channels_last_is_refused(path):
    build = Builder()
    onnx.save(build.model([1, 128, 128, 3], [build.Relu("x")]), path)
    with pytest.raises(ModelError, match=r"takes FLOAT \[1, 128, 128, 3\]"):
        load_model(path)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda good: good[:900], lambda _: b"version https://git-lfs"]
)
def test_a_damaged_file(path, damage):
    path.write_bytes(damage(write_export(path, "yolov8").read_bytes()))
    with pytest.raises(ModelError, match=r"^m\.onnx is damaged or not an ONNX file[^\n]*$"):
        load_model(path)


def test_a_checkpoint_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (checkpoint := tmp_path / "my best.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ModelError, match=r"yolo export model='.*my best\.pt' format=onnx"):
        load_model(checkpoint)
    with pytest.raises(ModelError, match="not an ONNX file"):
        load_model(checkpoint.rename(tmp_path / "renamed.onnx"))
    assert not (tmp_path / "ran").exists()


def plan(tmp_path, outputs, metadata=(), **options):
    (path := tmp_path / "m.engine").write_bytes(b"plan")
    shapes = SimpleNamespace(size=Size(640, 640), outputs=outputs, any_batch=False, metadata=dict(metadata))
    return load_model(path, plan_shapes=lambda _: shapes, **options).description


def test_a_plan_is_read_from_its_shapes_and_metadata(tmp_path):
    ultralytics = {"task": "detect", "names": {"0": "cat", "1": "dog"}}
    assert plan(tmp_path, [(1, 84, 8400)]).layout == "yolov8"
    assert plan(tmp_path, [(1, 25200, 85)]).layout == "yolov5"
    assert plan(tmp_path, [(1, 6, 8400)], ultralytics).names == ("cat", "dog")
    assert plan(tmp_path, [(1, 300, 6)], ultralytics).layout == "final"
    assert plan(tmp_path, [(1, 8400, 85)], family="yolox").channels == "bgr"
    assert plan(tmp_path, [(1, 116, 8400), (1, 32, 160, 160)]).extra_shape == (32,)
    assert plan(tmp_path, [(1, 300, 7)], ultralytics | {"task": "obb"}).task == "obb"
    pose = ultralytics | {"task": "pose", "kpt_shape": [6, 2]}
    assert plan(tmp_path, [(1, 18, 8400)], pose).extra_shape == (6, 2)


def test_an_rtdetr_plan_is_not_taken_for_yolov10(tmp_path):
    said = {"task": "detect", "names": ["cat"], "description": "Ultralytics rtdetr-l model"}
    for clue in {"metadata": said}, {"metadata": {"head": "RTDETRDecoder"}}, {"family": "rtdetr"}:
        with pytest.raises(ModelError, match=r"is an RT-DETR engine.*Give the ONNX file"):
            plan(tmp_path, [(1, 300, 6)], **clue)
    (names := tmp_path / "m.names").write_text("cat")
    with pytest.raises(ModelError, match=r"For a YOLO, say --family yolov10\. For RT-DETR, give the ONNX"):
        plan(tmp_path, [(1, 300, 6)], names=names)
    assert plan(tmp_path, [(1, 300, 6)], names=names, family="yolo26").layout == "final"


@pytest.mark.parametrize("family", ["yolov8", "yolov10"])
def test_yolo26_is_a_family_with_either_head(path, family):
    assert_finds_the_cell(write_export(path, family), family="yolo26")


@pytest.mark.parametrize("joined_in_8_bits", [False, True])
def test_scores_that_were_quantised_with_the_coordinates_are_recovered(path, joined_in_8_bits):
    def rounded(build, output):
        steps = 2.5, np.uint8(0)
        whole = build.QuantizeLinear(output, *steps)
        if joined_in_8_bits:
            whole = build.QLinearConcat(*steps, whole, *steps, axis=1, domain="com.microsoft")
        return [build.DequantizeLinear(whole, *steps)]

    assert_finds_the_cell(write_export(path, "yolov8", change=rounded))


def test_a_model_that_is_sure_of_nothing_on_the_probe_still_loads(path):
    model = onnx.load(write_export(path, "yolov8"))
    for constant in model.graph.initializer:
        if (value := onnx.numpy_helper.to_array(constant)).shape == (7,):
            lower = np.where(value < 0, np.float32(-27), value)
            constant.CopyFrom(onnx.numpy_helper.from_array(lower, constant.name))
    onnx.save(model, path)
    assert not Session("m", path).run(pictures(Size(128, 128), 1))[0][:, 4:].any()
    assert load_model(path).description.layout == "yolov8"


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{1e999: 'a'}", "imgsz": "[0, 0]", "task": "Detection"},
        {"names": "['a\\d', '\\ud800', 3]", "kpt_shape": "[1, 2]", "task": ""},
        {"names": "[" * 9999, "imgsz": "640", "description": "\0"},
        {"names": "-" * 99_999 + "1"},
        {"names": "{0: 'é', 1: 'b', 2: 'c'}"},
    ],
)
def test_metadata_that_makes_no_sense_counts_as_unsaid(path, metadata):
    write_export(path, "yolov8", metadata=metadata)
    path.write_bytes(path.read_bytes().replace("'é'".encode(), b"'\xe9a'"))  # as Latin-1
    assert "".join(assert_finds_the_cell(path).names).encode()


@pytest.mark.parametrize(
    "edit",
    [
        *({"size": size} for size in (["128", 128], [0, 0], [1e9, 1e9], [128])),
        *({"names": names} for names in ([], [1, 2, 3], "abc", ["a"], ["a", "b", "\ud800"])),
        *({"layout": layout} for layout in ("darknet", "yolox", "final")),
        *({"size_step": step} for step in (0, "32")),
        *({"task": task} for task in ("pose", "segment")),
        {"task": "segment", "extra_shape": [1], "names": ["a", "b"]},
        {"heads": [{"stride": 0, "anchors": []}]},
        {"scale": "1/255"},
        {"pad": None},
        {"channels": "RGB"},
        {"multi_label": "no"},
    ],
    ids=ascii,
)
def test_a_description_that_was_edited_gets_one_line(path, edit):
    sound = replace(families.FAMILIES["yolov8"], size=Size(128, 128), names=("a", "b", "c"))
    write_export(path, "yolov8", metadata={"rtyolo": json.dumps(json.loads(sound.to_json()) | edit)})
    with pytest.raises(ModelError, match=r"description is damaged|which don't fit"):
        Detector(path, device="cpu")(picture())


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ([(1, 8400, 85)], "--family yolov5 or --family yolox or"),
        ([(1, 56, 8400)], "52 classes, or keypoints"),
        ([(1, 300, 6)], "--names"),
        ([(1, 32, 160, 160), (1, 116, 8400)], "other outputs before its boxes"),
    ],
)
def test_a_bare_plan_is_never_guessed_at(tmp_path, outputs, words):
    with pytest.raises(ModelError, match=words):
        plan(tmp_path, outputs)


def test_the_callers_own_arithmetic_is_left_alone(path):
    assert_finds_the_cell(write_export(path, "yolov8"))
    assert sys.float_info.min / 2 > 0  # ONNX Runtime can turn subnormal numbers off for the whole thread.


def test_onnx_runtimes_telemetry_is_off_before_it_can_start():
    script = (
        "import os, sys, rtyolo; assert 'onnxruntime' not in sys.modules;"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], env=unset, check=True, timeout=60)
