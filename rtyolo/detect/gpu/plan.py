"""Serialised engines on disk: bare, or after a length and JSON as Ultralytics and our cache write them."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from rtyolo.cuda.probe import gpu_problem
from rtyolo.errors import DeviceError, ModelError, first_line
from rtyolo.geometry import Size

CHECKSUM = "rtyolo_sha256"
"""In our plans' metadata. TensorRT trusts a plan's bytes: flipped ones give wrong boxes, not an error."""


class Plan(NamedTuple):
    content: bytes
    metadata: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Plan":
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"can't read {path}: {first_line(error)}.") from None
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data) or data[4:5] != b"{":
            return cls(data, {})
        try:
            plan = cls(data[end:], json.loads(data[4:end]))
        except ValueError:
            raise ModelError(f"{path.name} is damaged: its metadata isn't JSON. Export it again.") from None
        if CHECKSUM in plan.metadata and plan.metadata != plan.signed().metadata:
            raise ModelError(f"{path.name} is damaged: it has changed since it was built. Build it again.")
        return plan

    def signed(self) -> "Plan":
        """With a checksum of the content and of the rest of the metadata."""
        rest = {key: value for key, value in self.metadata.items() if key != CHECKSUM}
        checksum = hashlib.sha256(Plan(self.content, rest).to_bytes()).hexdigest()
        return Plan(self.content, rest | {CHECKSUM: checksum})

    @property
    def has_magic(self) -> bool:
        """Whether it starts as plans do. The first byte differs between versions."""
        return self.content[1:4] == b"trt"

    @property
    def version(self) -> str | None:
        """The version that built it, such as "10.3.0", for headers since TensorRT 8.6."""
        known = self.content[:4] in (b"ftrt", b"vtrt") and len(self.content) >= 28
        return ".".join(map(str, self.content[24:27])) if known else None

    def to_bytes(self) -> bytes:
        text = json.dumps(self.metadata).encode()
        return len(text).to_bytes(4, "little") + text + self.content


class PlanShapes(NamedTuple):
    size: Size
    """The input size; for a plan that takes several, the one that it was tuned for."""
    outputs: list[tuple[int, ...]]
    """For one picture of that size, with the batch axis."""
    any_batch: bool
    any_size: bool
    metadata: dict[str, Any]


def plan_shapes(path: Path, device: int = 0) -> PlanShapes:
    """Load a ready plan to see what it takes and gives."""
    if problem := gpu_problem(device):
        raise DeviceError(f"{path.name} is a TensorRT engine, which needs a GPU, but {problem}")
    from rtyolo.cuda.device import Gpu
    from rtyolo.detect.gpu.engine import Engine

    plan, gpu = Plan.read(path), Gpu(device)
    with gpu:
        engine = Engine(plan, path.name, gpu, None, 1)
        _, height, width = engine.input.shape
        outputs = [(1, *output.shape) for output in engine.outputs]
        smallest, largest = engine.limits
        del engine  # Freed while its own GPU is current.
    return PlanShapes(
        Size(width, height), outputs, largest[0] > 1, smallest[2:] != largest[2:], plan.metadata
    )
