"""What a caller may hand to a `Detector`, as pictures."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtyolo.errors import UsageError
from rtyolo.picture import Picture
from rtyolo.sources.arrays import array_pictures
from rtyolo.sources.pictures import read_picture, upright_size

Given = Picture | Path
"""A file is read only when its batch comes up, so that a long list doesn't fill the memory."""


def given_pictures(array: Any, has_gpu: bool) -> Sequence[Given]:
    """The pictures in an array, or the one in a file. Anything else is refused here, before any work."""
    if isinstance(array, str | os.PathLike):
        return [_checked(os.fsdecode(array))]
    return array_pictures(array, has_gpu)


def loaded(given: Given) -> Picture:
    return given if isinstance(given, Picture) else read_picture(given)


def _checked(name: str) -> Path:
    if re.match(r"\w+:/", name) and not os.path.splitdrive(name)[0]:  # Not shown: it may hold a password.
        raise UsageError("a Detector takes arrays and picture files, not URLs. Use rtyolo.stream.")
    path = Path(os.path.expanduser(name))
    upright_size(path)
    return path
