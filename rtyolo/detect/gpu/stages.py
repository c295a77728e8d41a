"""One batch's buffers on the GPU, and the launches that take it from pictures to boxes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from rtyolo.cuda.device import DeviceBuffer, Mirror, PinnedBuffer, kernel
from rtyolo.detect.gpu.jobs import JobTable
from rtyolo.detect.gpu.network import Network
from rtyolo.detect.gpu.sections import find_sections, pack_sections
from rtyolo.detections import Detections
from rtyolo.errors import ModelError
from rtyolo.models.description import Description, Layout
from rtyolo.thresholds import MAX_DETECTIONS

# `Result`, `Kept` and `CHUNK` in kernels/nms.cu.
RESULT = np.dtype(
    [
        ("boxes", float32, (MAX_DETECTIONS, 4)),
        ("scores", float32, MAX_DETECTIONS),
        ("class_ids", int32, MAX_DETECTIONS),
        ("count", int32),
        ("padding", int32, 3),
    ]
)
_KEPT_BYTES = MAX_DETECTIONS * 20
_NMS_THREADS = 512

_LETTERBOX_BLOCK = (32, 8)
_DECODE_THREADS = 128


class Stages:
    """Every method needs the stream's device to be current."""

    def __init__(self, network: Network, description: Description, device: int, stream: Any) -> None:
        self._network, self._description, self._stream = network, description, stream
        places, classes = network.batches[-1], len(description.names)
        self._sections = find_sections(description, network)
        self._boxes_each = sum(section.boxes for section in self._sections)
        if self._boxes_each * classes >= 2**31:
            raise ModelError(f"{network.name} has too many boxes for {classes} classes. Use a smaller size.")
        several = description.multi_label and description.layout is not Layout.FINAL
        self._keys_each = self._boxes_each * (classes if several else 1)

        self._kernels = {name: kernel(name) for name in ("letterbox", "decode", "nms")}
        self.jobs = JobTable(description, places, device, stream)
        self._tensors = [DeviceBuffer(places * tensor.nbytes) for tensor in (network.input, *network.outputs)]
        self._scratch = DeviceBuffer(max(network.scratch_bytes, 1))
        self._boxes = DeviceBuffer(places * self._boxes_each * 16)
        self._keys = DeviceBuffer(places * self._keys_each * 8)
        self._kept = DeviceBuffer(places * _KEPT_BYTES)
        self._results = PinnedBuffer(places * RESULT.itemsize)
        results = self._results.bytes.view(RESULT)
        self._found = [results[field] for field in ("count", "boxes", "scores", "class_ids")]

        packed = pack_sections(self._sections, network, [tensor.address for tensor in self._tensors[1:]])
        self._section_table = Mirror(len(packed))
        self._section_table.host.bytes[:] = np.frombuffer(packed, np.uint8)
        self._section_table.upload(stream)

    def steps(self, batch: int) -> dict[str, Callable[[], None]]:
        """For each stage in turn, a function that queues it. Call once for each batch size."""
        addresses = [tensor.address for tensor in self._tensors]
        return {
            "letterbox": partial(self._letterbox, batch),
            "engine": self._network.bind(batch, addresses, self._scratch.address, self._stream),
            "box decode": partial(self._decode, batch),
            "NMS": partial(self._nms, batch),
        }

    def detections(self, place: int) -> Detections:
        """Copy out one picture's result, once the stream has finished."""
        counts, boxes, scores, class_ids = self._found
        found = place, slice(int(counts[place]))
        names = self._description.names
        return Detections(boxes[found].copy(), scores[found].copy(), class_ids[found].copy(), names)

    def _letterbox(self, batch: int) -> None:
        self.jobs.upload()
        (_, height, width), half = self._network.input
        grid = _blocks(width, _LETTERBOX_BLOCK[0]), _blocks(height, _LETTERBOX_BLOCK[1]), batch
        arguments = (
            uint64(self.jobs.address),
            uint64(self._tensors[0].address),
            int32(half),
            int32(width),
            int32(height),
            float32(self._description.pad),
            float32(self._description.scale),
        )
        self._kernels["letterbox"](grid, _LETTERBOX_BLOCK, arguments, stream=self._stream)

    def _decode(self, batch: int) -> None:
        longest = max(section.boxes for section in self._sections)
        grid = _blocks(longest, _DECODE_THREADS), len(self._sections), batch
        arguments = (
            uint64(self.jobs.address),
            uint64(self._section_table.device.address),
            int32(list(Layout).index(self._description.layout)),
            int32(len(self._description.names)),
            int32(self._description.multi_label),
            *self._candidates(),
        )
        self._kernels["decode"](grid, (_DECODE_THREADS,), arguments, stream=self._stream)

    def _nms(self, batch: int) -> None:
        arguments = (
            uint64(self.jobs.address),
            int32(len(self._description.names)),
            *self._candidates(),
            uint64(self._kept.address),
            uint64(self._results.address),
        )
        self._kernels["nms"]((batch,), (_NMS_THREADS,), arguments, stream=self._stream)

    def _candidates(self) -> tuple[np.generic, ...]:
        boxes, keys = uint64(self._boxes.address), uint64(self._keys.address)
        return boxes, uint32(self._boxes_each), keys, uint32(self._keys_each)


def _blocks(threads: int, block: int) -> int:
    return (threads + block - 1) // block
