"""Why a GPU can't be used, in one line; and `rtyolo doctor`."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.pretend import pretend_environment
from harness.support import cli
from rtyolo.api.doctor import examine
from rtyolo.cuda import probe
from rtyolo.detect.detector import Detector
from rtyolo.errors import DeviceError


def no_driver():
    raise OSError("libcuda.so.1: cannot open shared object file")


def without(*modules):
    return lambda machine, patch: [patch.setitem(sys.modules, module, None) for module in modules]


def with_tensorrt_8(machine, patch):
    patch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="8.6.1", __spec__=True))


def with_only_cupy_for_cuda_12(machine, patch):
    machine.cuda = 12040
    patch.setattr("cupy.cuda.driver.get_build_version", lambda: 12090)


FAULTS = {
    r"driver is missing\. Install it": lambda _, patch: patch.setattr(probe, "open_driver", no_driver),
    r"driver sees no GPU": lambda machine, patch: patch.setattr(machine, "gpus", 0),
    r"stops at CUDA 11\.8\. Install version 525": lambda machine, patch: patch.setattr(
        machine, "cuda", 11080
    ),
    r"CuPy is built for CUDA 13.*\[cuda12\]": lambda machine, patch: patch.setattr(machine, "cuda", 12040),
    r"TensorRT for RTX is built for CUDA 13.*\[cuda12\]": with_only_cupy_for_cuda_12,
    r"Pretend GPU is too old": lambda machine, patch: patch.setattr(machine, "capability", (6, 1)),
    r"TensorRT for RTX doesn't support the Pretend GPU \(compute capability 9\.0\).*\[cuda13\]": (
        lambda machine, patch: patch.setattr(machine, "capability", (9, 0))
    ),
    r"CuPy isn't installed.*\[cuda13\]": without("cupy"),
    r"TensorRT isn't installed.*\[cuda13\]": without("tensorrt_rtx"),
    r"TensorRT 8\.6\.1 is older than 10\.3": with_tensorrt_8,
    r"can't find CUDA's headers": lambda _, patch: patch.setattr(
        "cuda.pathfinder.find_nvidia_header_directory", lambda name: None
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_auto_says_why_and_falls_back_but_cuda_never_does(machine, model, pictures, caplog, words):
    with pytest.MonkeyPatch.context() as patch:
        FAULTS[words](machine, patch)
        with pytest.raises(DeviceError, match=words) as raised:
            Detector(model, device="cuda")
        detector = Detector(model)
        assert any(state == "failed" and detail == str(raised.value) for _, state, detail in examine())
    assert detector.gpu is None and len(detector(pictures[0]))
    assert caplog.messages == [f"using the CPU: {raised.value}"] and "\n" not in caplog.messages[0]


def test_auto_takes_a_gpu_that_works(model):
    assert Detector(model).gpu == 0


def test_a_gpu_that_is_not_there_lists_those_that_are(machine):
    assert (
        probe.gpu_problem(2)
        == "there is no GPU 2; this machine has cuda:0 (Pretend GPU), cuda:1 (Pretend GPU)."
    )


def test_free_memory_is_read_without_starting_a_gpu(machine, monkeypatch):
    machine.free_bytes = 5 * 2**30
    assert [probe.free_memory(index) for index in (1, 2)] == [5 * 2**30, None] and not machine.started
    monkeypatch.setattr(probe, "open_nvml", no_driver)
    assert probe.free_memory(0) is None


@pytest.mark.parametrize(("cuda", "older"), [(12060, True), (12080, False)])
def test_doctor_names_the_driver_that_nvenc_needs(machine, cuda, older):
    machine.cuda = cuda
    _, state, detail = next(finding for finding in examine() if finding.subject == "NVENC")
    assert state == "no" and "driver 570" in detail and ("this one is older" in detail) == older


def test_choosing_the_cpu_loads_no_gpu_library():
    script = (
        "import sys, rtyolo.api.doctor, rtyolo.detect.detector as d; d.choose_gpu('cpu');"
        "sys.exit(any(name.startswith(('cupy', 'tensorrt')) for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_cupy_loads_and_compiles_where_no_cache_can_be_written(tmp_path):
    pytest.importorskip("cupy")
    script = (
        "from unittest.mock import Mock; from rtyolo.cuda import probe\n"
        "compiler = probe.find_cupy(None).cuda.compiler\n"
        "compiler._get_arch_for_options_for_nvrtc = lambda _: ('-arch=sm_90', 'cubin')\n"
        "compiler.function, compiler._kernel_cache_backend = Mock(), None\n"
        "compiler._compile_module_with_cache('__global__ void nothing() {}', arch='90')"
    )
    (tmp_path / "file").touch()
    plain = {name: value for name, value in os.environ.items() if not name.startswith("CUPY_")}
    blocked = {"RTYOLO_CACHE": str(tmp_path / "file")}
    subprocess.run([sys.executable, "-c", script], env=plain | blocked, check=True, timeout=120)


def test_doctor_checks_every_gpu():
    done = cli("doctor", env=pretend_environment(2))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("match the CPU's") == 4 and done.stdout.endswith("will run on the GPU.\n")
    assert all(
        f"\n{name} " in done.stdout for name in ("driver", "TensorRT", "CuPy", "PyCUDA", "NVDEC", "NVENC")
    )


def test_doctor_is_content_without_a_gpu():
    done = cli("doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.endswith("will run on the CPU.\n")


def test_doctor_catches_a_wrong_kernel(machine, monkeypatch):
    from rtyolo.cuda import device as cuda

    source = cuda.kernel_source
    monkeypatch.setattr(cuda, "kernel_source", lambda name: source(name).replace("position + 1", "position"))
    failed = [detail for _, state, detail in examine() if state == "failed"]
    assert len(failed) == 2 and "the letterbox differs from the CPU's" in failed[0]
