"""What a training run is asked to do."""

from dataclasses import dataclass
from typing import Any

from rtyolo.errors import UsageError
from rtyolo.settings import values
from rtyolo.settings.group import Options, option

SIZE_STEP = 32
DEFAULT_EPOCHS = 100
BACKBONES = {"mobilenetv3": "mobilenetv3_large_100.ra_in1k", "mobilenetv2": "mobilenetv2_100.ra_in1k"}


def _side(value: Any) -> int:
    if (side := values.number(2 * SIZE_STEP, values.MAX_INPUT_SIDE, whole=True)(value)) % SIZE_STEP:
        raise UsageError(f"{side} is not a multiple of {SIZE_STEP}.")
    return side


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """Training"""

    epochs: int | None = option(
        None, values.number(1, whole=True), "N", f"Passes over the pictures. {DEFAULT_EPOCHS} unless timed."
    )
    minutes: float | None = option(
        None, values.number(0.01), "N", "Fit the whole schedule into this much training time."
    )
    size: int = option(384, _side, "PIXELS", "The side of the model's input.")
    batch: int = option(16, values.number(2, 1024, whole=True), "N", "Pictures in a step.")
    learning_rate: float = option(0.002, values.number(1e-7, 1), "RATE", "AdamW's highest rate.")
    backbone: str = option("mobilenetv3", values.choice(*BACKBONES), "NAME", " or ".join(BACKBONES) + ".")
    from_scratch: bool = option(False, values.switch, "", "Start from random weights, and download nothing.")
    device: str = option("auto", values.devices, "DEVICE", "auto, cpu, cuda or cuda:N.")
    loaders: int | None = option(
        None, values.number(0, 64, whole=True), "N", "Processes that prepare pictures. Chosen from the cores."
    )

    def progress(self, epochs: float, seconds: float) -> float:
        """From 0 to 1, by whichever of `epochs` and `minutes` is nearer to spent."""
        if not self.minutes:
            return min(1, epochs / (self.epochs or DEFAULT_EPOCHS))
        return min(1, max(seconds / 60 / self.minutes, epochs / self.epochs if self.epochs else 0))
