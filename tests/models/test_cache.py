import os
import subprocess
import sys

import onnx
import pytest

from harness.networks import write_network
from rtyolo import Detector, ModelError, OutputError
from rtyolo.models.cache import MAX_MODEL_BYTES, digest
from rtyolo.models.load import load_model
from tests.models.exports import picture, write_export


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RTYOLO_CACHE", str(tmp_path / "cache"))


def test_a_warm_load_does_not_import_onnx(tmp_path):
    models = write_network(tmp_path), write_export(tmp_path / "m.onnx", "yolov8", half=True)
    for model in models:
        Detector(model, device="cpu")(picture())
    script = (
        "import sys, numpy, rtyolo\n"
        "for model in sys.argv[1:]: rtyolo.Detector(model, device='cpu')(numpy.zeros((9, 9, 3), 'B'))\n"
        "print('onnx' in sys.modules, 'onnxruntime' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *models], capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "False True\n", done.stderr


@pytest.mark.parametrize("suffix", [".onnx", ".json"])
@pytest.mark.parametrize("damage", [lambda good: b"", lambda good: good.replace(b"0", b"1"), None])
def test_a_damaged_entry_is_rebuilt(tmp_path, suffix, damage):
    first = load_model(cfg := write_network(tmp_path))
    entry = first.path.with_suffix(suffix)
    good = entry.read_bytes()
    entry.write_bytes(damage(good)) if damage else entry.unlink()
    assert load_model(cfg) == first and entry.read_bytes() == good


def test_new_weights_under_the_same_name_size_and_date_are_seen(tmp_path):
    first = load_model(cfg := write_network(tmp_path))
    weights = cfg.with_suffix(".weights")
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_model(cfg).digest != first.digest


def test_a_large_file_that_changes_gets_a_new_digest(tmp_path):
    (path := tmp_path / "large").write_bytes(bytes(9 * 2**20))
    first = digest(path)
    assert digest(path) == first
    path.write_bytes(b"1" * 9 * 2**20)
    assert digest(path) != first


def test_weights_in_a_file_beside_the_graph_count(tmp_path):
    model = onnx.load(path := write_export(tmp_path / "m.onnx", "yolov8"))
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=80)
    first, data = load_model(path), tmp_path / "m.data"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    assert load_model(path).digest != first.digest
    data.unlink()
    with pytest.raises(ModelError, match=r"m\.data"):
        load_model(path)


def test_a_cache_that_cannot_be_written_says_what_to_set(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(OutputError, match="Set RTYOLO_CACHE"):
        load_model(write_network(tmp_path))


def test_a_huge_file_and_a_folder_are_refused_unread(tmp_path):
    with (path := tmp_path / "m.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelError, match="the limit is"):
        load_model(path)
    with pytest.raises(ModelError, match="is not a file"):
        load_model(tmp_path)
