"""mypy checks our calls against stubs made from the real bindings of TensorRT 10 and 11."""

import os
import re
import subprocess
import sys

import pytest

from harness.support import ROOT, program

MAKE_STUBS = "import sys, pybind11_stubgen as s; s.main(['tensorrt_bindings.tensorrt', *sys.argv[1:]])"

PLANTED = """\
from rtyolo.detect.gpu.library import LOGGER, trt
trt.Builder(LOGGER).build_engine()
trt.Runtime(LOGGER).deserialize_cuda_engine(b"").create_execution_context().execute_async_v3()
trt.Builder(LOGGER).create_optimization_profile().set_shape("pictures", trt.Dims([1]))
trt.NetworkDefinitionCreationFlag.WEAKLY_TYPED
"""


def stubs(version, folder):
    """The bindings import against placeholder libraries whose functions do nothing."""
    bindings = ROOT / "build" / "tensorrt" / str(version)
    if not bindings.is_dir():
        pytest.skip("TensorRT's bindings are missing: run scripts/gpu_checks/fetch_bindings.sh")
    pytest.importorskip("pybind11_stubgen")
    wanted = subprocess.check_output(
        [program("nm"), "-Du", bindings / "tensorrt_bindings/tensorrt.so"], text=True
    )
    source = "".join(f"void {name}() {{}}" for name in re.findall(r" U (?!_?Py)(\w+)$", wanted, re.MULTILINE))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        command = [program("g++"), "-shared", "-xc", "-", "-o", folder / f"lib{library}.so.{version}"]
        subprocess.run(command, input=source, text=True, check=True)
    subprocess.run(
        [sys.executable, "-c", MAKE_STUBS, "--ignore-all-errors", "-o", folder],
        env=os.environ | {"PYTHONPATH": str(bindings), "LD_LIBRARY_PATH": str(folder)},
        check=True,
    )
    text = next(folder.glob("tensorrt_bindings/**/*.pyi")).read_text()
    # What pybind11 allows and Python doesn't: a parameter named `in`, and a required one after a default.
    text = re.sub(r"def add_scale_nd\(.*", "def add_scale_nd(self):", re.sub(r", in:", ", in_:", text))
    return f"# mypy: ignore-errors\n{text}\n__version__: str\n"


@pytest.mark.parametrize("version", [10, 11])
def test_our_calls_fit_the_bindings_and_planted_ones_do_not(version, tmp_path):
    (tmp_path / "tensorrt.pyi").write_text(stubs(version, tmp_path))
    (tmp_path / "planted.py").write_text(PLANTED)
    ours = [path for path in ROOT.glob("rtyolo/detect/gpu/*.py") if re.search(r"\btrt\.", path.read_text())]
    options = [
        "--config-file=",
        "--follow-imports=skip",
        "--ignore-missing-imports",
        "--cache-dir=" + os.devnull,
    ]
    command = [sys.executable, "-m", "mypy", *options, "tensorrt.pyi", "planted.py", *ours]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200).stdout
    faulty = set(re.findall(r"^(\S+:\d+): error", report, re.MULTILINE))
    assert len(ours) >= 3 and faulty == {f"planted.py:{line}" for line in range(2, 6)}, report
