import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest

from harness.toy import lines_of, overlap
from rtyolo.geometry import Size
from rtyolo.models.description import Description, Head
from tests.train.shapes import COLOURS, picture, write_set

pytest.importorskip("torch")
pytest.importorskip("timm")

import torch

from rtyolo.train.export import export
from rtyolo.train.loop import Training
from rtyolo.train.network import STRIDES, Network
from rtyolo.train.options import BACKBONES


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that wait for one another crawl on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def train(command, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_set(data, 16)
    small = "--from-scratch", "--size", 64, "--batch", 8, "--device", "cpu"
    return lambda *flags, data=data: command("train", data, "-o", tmp_path / "a.onnx", *small, *flags)


def test_a_stopped_and_resumed_run_learns_to_detect(train, command, tmp_path, monkeypatch):
    real_step, steps = Training._step, []

    def step(training, scenes):
        steps.append(training.steps)
        if len(steps) == 11:
            raise KeyboardInterrupt
        return real_step(training, scenes)

    monkeypatch.setattr(Training, "_step", step)
    status, _, err = train("--epochs", 50)
    assert status == 0 and "Stopped at epoch 5.0" in err and not (tmp_path / "a.onnx").exists()
    status, _, err = train("--resume", "--epochs", 50, "--size", 96)
    assert status == 2 and "was made with --size 64, not 96" in err
    status, _, err = train("--resume", "--epochs", 50)
    assert status == 0 and "after 50.0 epochs" in err
    assert steps[11:] == list(range(10, 100))

    shutil.rmtree(tmp_path / "data")
    (tmp_path / "a.checkpoint").unlink()
    (new := tmp_path / "new").mkdir()
    rng = np.random.default_rng(1)
    unseen = [picture(rng) for _ in range(10)]
    for index, (pixels, _) in enumerate(unseen):
        cv2.imwrite(new / f"{index}.png", pixels)
    flags = "-m", tmp_path / "a.onnx", "--jsonl", tmp_path / "out.jsonl", "--conf", 0.1
    assert command("run", new, *flags)[0] == 0
    right = 0
    for line, (_, boxes) in zip(lines_of(tmp_path / "out.jsonl"), unseen, strict=True):
        best = {found["label"]: found["box"] for found in reversed(line["detections"])}
        right += sum(
            name in best and overlap(best[name], box) > 0.5 for name, box in zip(COLOURS, boxes, strict=True)
        )
    assert right >= 15


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_onnx_file_computes_what_pytorch_does(backbone, tmp_path):
    torch.manual_seed(0)
    network, pictures = Network(backbone, 2, pretrained=False).train(), torch.rand(4, 3, 96, 128)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1  # Real statistics, or nothing of the picture would reach the heads.
    with torch.no_grad():
        network(pictures)
        expected = network.eval()(pictures)
    heads = tuple(Head(stride, ((8.0, 8.0),) * 3) for stride in STRIDES)
    export(network, Description(Size(64, 64), ("a", "b"), heads), tmp_path / "a.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"pictures": pictures.numpy()})
    for own, other in zip(found, expected, strict=True):
        assert np.abs(own - other.numpy()).mean() < 0.1 * other.std(dim=0).mean()


def test_a_bad_label_stops_the_run_before_anything_is_written(train, tmp_path):
    (tmp_path / "data" / "3.txt").write_text("0 .5 .5 .2 .2\n7 .5 .5 .2 .2")
    status, _, err = train()
    assert status == 1 and err.count("\n") == 1 and "3.txt, line 2: class 7" in err
    assert not list(tmp_path.glob("a.*"))


def test_coco_labels_find_their_pictures_beside_them(train, tmp_path):
    document = {
        "categories": [{"id": 1, "name": "speck"}],
        "images": [{"id": 1, "file_name": "0.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [5, 5, 2, 2]}],
    }
    (labels := tmp_path / "labels.json").write_text(json.dumps(document))
    status, _, err = train(data=labels)
    assert status == 1 and "no box that is 3 pixels across" in err


@pytest.mark.parametrize(
    ("earlier", "flags", "words"),
    [
        ("a.onnx", [], "Add --overwrite"),
        ("a.checkpoint", [], "Add --resume"),
        ("a.checkpoint", ["--resume"], "is damaged"),
        ("a.onnx", ["--resume"], "to resume from"),
        ("a.onnx", ["--overwrite", "--size", 100], "not a multiple of 32"),
        ("a.onnx", ["--overwrite", "--device", "cuda:63"], "can't use cuda:63"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_keeps_earlier_files(train, tmp_path, earlier, flags, words):
    (tmp_path / earlier).write_text("earlier")
    status, _, err = train(*flags)
    assert status and err.count("\n") == 1 and words in err
    assert (tmp_path / earlier).read_text() == "earlier"
