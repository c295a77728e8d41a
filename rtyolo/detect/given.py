"""What a caller may hand to a `Detector`, as pictures."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtyolo.errors import UsageError
from rtyolo.geometry import Size
from rtyolo.picture import Picture, check_size

Given = Picture | Path
"""A file is read only when its batch comes up, so that a long list doesn't fill the memory."""


def given_pictures(array: Any, has_gpu: bool) -> Sequence[Given]:
    """The pictures in an array, or the one in a file. Anything else is refused here, before any work."""
    if isinstance(array, Picture):
        return [array]
    if isinstance(array, str | os.PathLike):
        return [_checked(os.fsdecode(array))]
    if hasattr(array, "__cuda_array_interface__"):
        if not has_gpu:
            raise UsageError("the picture is on a GPU but the detector is on the CPU. Use device='cuda'.")
        from rtyolo.cuda.arrays import device_pictures

        return device_pictures(array)
    if hasattr(array, "getbands"):
        raise UsageError("a Pillow image is RGB. Give numpy.asarray(image.convert('RGB'))[..., ::-1].")
    pixels = np.asarray(array)
    if pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim not in (3, 4)
        or pixels.shape[-1] != 3
        or 0 in pixels.shape[-3:]
    ):
        found = f"{pixels.dtype} {list(pixels.shape)}" if pixels.ndim else type(array).__name__
        raise UsageError(f"a picture must be a uint8 BGR array of [height, width, 3], not {found}.")
    check_size(Size(pixels.shape[-2], pixels.shape[-3]), "the picture")
    return [Picture((np.ascontiguousarray(one),)) for one in pixels.reshape(-1, *pixels.shape[-3:])]


def loaded(given: Given) -> Picture:
    if isinstance(given, Picture):
        return given
    from rtyolo.sources.pictures import read_picture

    return read_picture(given)


def _checked(name: str) -> Path:
    from rtyolo.sources.pictures import upright_size

    if re.match(r"\w+:/", name) and not os.path.splitdrive(name)[0]:  # Not shown: it may hold a password.
        raise UsageError("a Detector takes arrays and picture files, not URLs. Use rtyolo.stream.")
    path = Path(os.path.expanduser(name))
    upright_size(path)
    return path
