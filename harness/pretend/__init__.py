"""Pretend GPUs, on which all of rtyolo's own GPU code runs, kernels included. No figure from them is a GPU's.

In this process:

    with pretend_gpus(2) as machine:
        Detector(model, device="cuda:1")(picture)
    assert machine.started == {1}

In a command and every Python process that it starts:

    cli("run", video, "--device", "cuda:0,cuda:1", env=pretend_environment(2))

`fail_after=N` breaks a GPU after N graph launches. machine.py lists what else can be set and read.
"""

import json
import os
import weakref
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.support import ROOT, program


@contextmanager
def pretend_gpus(gpus=1, fail_after=None, real_tensorrt=False, decoder=False, capability=(8, 9)):
    """With `real_tensorrt`, TensorRT for RTX builds real engines, which can't then be loaded.

    With `decoder`, the GPUs have NVDEC. TensorRT for RTX refuses a `capability` of (9, 0), an H100's.
    """
    _skip_without_parts()
    from harness.pretend import cuda, nvdec, pytorch, tensorrt
    from harness.pretend.machine import DriverLibrary, Machine
    from rtyolo.cuda import device as ours
    from rtyolo.cuda import probe
    from rtyolo.detect.gpu.lane import GpuLane
    from rtyolo.outputs.draw.gpu import GpuPainter

    machine, holders = Machine(gpus, fail_after), weakref.WeakSet()
    machine.capability = tuple(capability)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probe, "nvidia_gpu_present", lambda: True)
        patch.setattr(probe, "open_driver", lambda: DriverLibrary(machine))
        patch.setattr(probe, "open_nvml", lambda: DriverLibrary(machine))
        cuda.install(patch, machine)
        pytorch.install(patch)
        if not real_tensorrt:
            tensorrt.install(patch)
        if decoder:
            nvdec.install(patch)
        for kind in (GpuLane, GpuPainter):
            patch.setattr(kind, "__init__", _noting(kind.__init__, holders))
        ours.compiled.cache_clear()
        ours.get_gpu.cache_clear()
        try:
            yield machine
        finally:
            for holder in holders:  # One that is collected later would call on the next machine.
                holder.__del__()
                vars(holder).clear()
                holder._give_back = lambda buffer: None  # A painted picture may outlive its painter here.
            ours.compiled.cache_clear()


def _noting(make, made):
    return lambda instance, *given, **named: made.add(instance) or make(instance, *given, **named)


def pretend_environment(gpus=1, fail_after=None, decoder=False, capability=(8, 9)):
    _skip_without_parts()
    paths = os.pathsep.join([str(Path(__file__).parent / "site"), str(ROOT)])
    arguments = json.dumps([gpus, fail_after, False, decoder, capability])
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
    return os.environ | threads | {"PYTHONPATH": paths, "PRETEND_GPUS": arguments}


def _skip_without_parts():
    program("g++")
    if not (find_spec("cupy") and find_spec("tensorrt_rtx")) or find_spec("tensorrt"):
        pytest.skip("pretend GPUs need the rtx extra, without the cuda12 or cuda13 extra")
