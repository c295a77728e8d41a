"""How like its drawn frames a recording looks."""

from pathlib import Path

import av
import cv2
import numpy as np
from skimage.metrics import structural_similarity

import rtyolo
from rtyolo.outputs.draw.annotate import annotate


def keep_drawn(clip: Path, model: Path, frames: list[int], folder: Path) -> None:
    with rtyolo.stream(clip, model=model, device="cpu") as results:
        for result in results:
            if result.frame in frames:
                cv2.imwrite(str(folder / f"{result.frame}.png"), annotate(result.picture, result).to_bgr())


def ssim(recording: Path, drawn: Path) -> float:
    """The mean over the frames that `drawn` holds as NUMBER.png, in grey."""
    with av.open(recording) as video:
        scores = [
            _ssim(frame.to_ndarray(format="bgr24"), cv2.imread(str(path)))
            for number, frame in enumerate(video.decode(video=0))
            if (path := drawn / f"{number}.png").exists()
        ]
    return float(np.mean(scores))


def _ssim(*pictures: np.ndarray) -> float:
    return structural_similarity(*(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) for picture in pictures))
