"""What a ready engine takes and gives, for working out which family it belongs to."""

from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from rtyolo.cuda.device import DeviceBuffer, Gpu, Mirror
from rtyolo.detect.gpu.engine import Engine
from rtyolo.detect.gpu.plan import Plan
from rtyolo.geometry import Size


class PlanShapes(NamedTuple):
    size: Size
    """The input size; for a plan that takes several, the one that it was tuned for."""
    outputs: list[tuple[int, ...]]
    """For one picture of that size, with the batch axis."""
    any_batch: bool
    any_size: bool
    metadata: dict[str, Any]
    values: list[NDArray[np.float32]]
    """The outputs for a black picture, since some layouts have the same shape."""


def plan_shapes(path: Path, device: int = 0) -> PlanShapes:
    """Load a ready plan to see what it takes and gives."""
    plan, gpu = Plan.read(path), Gpu(device)
    with gpu:
        engine = Engine(plan, path.name, gpu, None, 1)
        _, height, width = engine.input.shape
        outputs = [(1, *output.shape) for output in engine.outputs]
        smallest, largest = engine.limits
        values = _run_on_black(engine)
        del engine  # Freed while its own GPU is current.
    return PlanShapes(
        Size(width, height), outputs, largest[0] > 1, smallest[2:] != largest[2:], plan.metadata, values
    )


def _run_on_black(engine: Engine) -> list[NDArray[np.float32]]:
    stream, batch = cupy.cuda.Stream(non_blocking=True), engine.batches[0]
    pictures = Mirror(batch * engine.input.nbytes)
    pictures.host.bytes[:] = 0
    pictures.upload(stream)
    outputs = [DeviceBuffer(batch * tensor.nbytes) for tensor in engine.outputs]
    scratch = DeviceBuffer(max(engine.scratch_bytes, 1))
    addresses = [buffer.address for buffer in (pictures.device, *outputs)]
    engine.bind(batch, addresses, scratch.address, stream)()
    stream.synchronize()
    values = [np.empty((1, *each.shape), np.float16 if each.half else np.float32) for each in engine.outputs]
    for own, buffer in zip(values, outputs, strict=True):
        runtime.memcpy(own.ctypes.data, buffer.address, own.nbytes, runtime.memcpyDeviceToHost)
    return [own.astype(np.float32) for own in values]
