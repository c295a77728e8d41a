"""Other libraries' device arrays reach the letterbox, even while they are still being written."""

from functools import partial

import cupy
import numpy as np

from harness.kernel_cases import describe
from rtyolo.cuda.arrays import device_pictures
from rtyolo.cuda.device import Gpu
from rtyolo.detect.gpu.lane import GpuLane
from rtyolo.detect.gpu.selftest import FixedNetwork, check_input
from rtyolo.geometry import Size
from rtyolo.models.description import Layout
from rtyolo.system.stopwatch import Stopwatch
from rtyolo.thresholds import Thresholds

from .compare import job_for
from .rows import Unavailable, guarded
from .scenes import scene


def run(settings):
    for name, arrays in (("CuPy", _cupy), ("PyTorch", _pytorch), ("PyCUDA", _pycuda)):
        yield from guarded(f"arrays: {name}", partial(_check, arrays))


def _check(arrays):
    description, gpu = describe(Layout.YOLOV5, 1), Gpu(0)
    network = FixedNetwork([np.zeros((1, 1, 6), np.float32)], description.size)
    lane = GpuLane(network, description, gpu)
    for array, pixels in arrays(scene(Size(640, 360))):
        (picture,) = device_pictures(array)
        assert picture.planes[0].data.ptr == array.__cuda_array_interface__["data"][0], "it was copied"
        job = job_for(np.ascontiguousarray(pixels), description, Thresholds())
        lane.detect([job._replace(picture=picture)], Stopwatch())
        with gpu:
            check_input(network.last_input()[0], job, description)


def _cupy(pixels):
    for view in (np.s_[:], np.s_[9:300, 20:401], np.s_[::-1, :, ::-1]):
        yield cupy.asarray(pixels)[view], pixels[view]


def _pytorch(pixels):
    import torch

    from .pytorch import device

    if device() != "cuda":
        raise Unavailable("PyTorch's arrays need a real GPU.")
    planar = torch.tensor(pixels.transpose(2, 0, 1).copy(), device=device())
    yield planar.permute(1, 2, 0), pixels
    with torch.cuda.stream(torch.cuda.Stream()):
        busy = torch.zeros(4096, 4096, device=device())
        for _ in range(20):
            busy = busy @ busy
        yield (255 - planar).permute(1, 2, 0), 255 - pixels


def _pycuda(pixels):
    import pycuda
    import pycuda.autoprimaryctx
    import pycuda.gpuarray

    yield pycuda.gpuarray.to_gpu(pixels), pixels
