"""NVDEC, played by the software decoder: its frames go to the GPU as padded NV12, late, as FFmpeg's do."""

import threading
from functools import cache
from types import SimpleNamespace

import av
import numpy as np

from harness.pretend import cuda
from rtyolo.cuda.device import Gpu
from rtyolo.picture import view
from rtyolo.sources import decoder, nvdec
from rtyolo.sources.frames import to_picture

_opened = threading.local()
"""The GPU that this thread's latest container decodes on."""


def install(patch):
    real_open = av.open

    def noting_open(file, mode="r", *more, hwaccel=None, **options):
        if mode == "r":
            _opened.gpu = hwaccel and hwaccel.device_id
        if hwaccel:
            assert hwaccel.is_hw_owned and hwaccel.options == {"primary_ctx": "0", "current_ctx": "1"}
            assert cuda.machine.thread.context == 1 + hwaccel.device_id, "FFmpeg adopts the current context"
        return real_open(file, mode, *more, **options)

    def decoded(frame, *more):
        return to_picture(frame if _opened.gpu is None else HardwareFrame(frame, _opened.gpu), *more)

    patch.setattr(av, "open", noting_open)
    patch.setattr(decoder, "to_picture", decoded)
    patch.setattr(nvdec, "to_picture", decoded)
    patch.setattr(nvdec, "nvdec_problem", cache(nvdec.nvdec_problem.__wrapped__))


class HardwareFrame:
    format, sw_format = SimpleNamespace(name="cuda"), av.VideoFormat("nv12")

    def __init__(self, frame, gpu):
        self._frame = frame
        planes = map(view, frame.reformat(format="nv12", threads=1).planes, (1, 2))
        with Gpu(gpu):
            self.planes = [HardwarePlane(pixels, gpu) for pixels in planes]

    def __getattr__(self, name):
        return getattr(self._frame, name)


class HardwarePlane:
    def __init__(self, pixels, gpu):
        padded = np.full((len(pixels), pixels.shape[1] + 48, *pixels.shape[2:]), 255, np.uint8)
        padded[:, :-48] = pixels
        whole = cuda.asarray(padded)
        whole._owner.complains = False  # FFmpeg frees it, and only logs a refusal.
        self._array, self._gpu = whole[:, :-48], gpu
        self.buffer_ptr, self.line_size = whole.data.ptr, padded.strides[0]
        self.height, self.width = pixels.shape[:2]

    def __dlpack_device__(self):
        return 2, self._gpu

    def __dlpack__(self):
        return self._array
