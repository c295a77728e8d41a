"""Checks for the values of options. Each takes what a flag, a config file or a caller gives."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtyolo.errors import UsageError

if TYPE_CHECKING:
    from rtyolo.geometry import Size

Check = Callable[[Any], Any]
"""Returns the value in its proper type, which it also accepts, or raises UsageError."""

MAX_INPUT_SIDE = 4096


def number(low: float, high: float = math.inf, *, whole: bool = False) -> Check:
    def check(value: Any) -> float:
        try:
            found = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            found = math.nan
        if not (math.isfinite(found) and low <= found <= high) or (whole and not found.is_integer()):
            span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise UsageError(f"{value!r} is not a {'whole ' * whole}number {span}.")
        return int(found) if whole else found

    return check


def choice(*allowed: str) -> Check:
    def check(value: Any) -> str:
        if (found := str(value).lower()) not in allowed:
            raise UsageError(f"{value!r} is not one of {', '.join(allowed)}.")
        return found

    return check


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{value!r} is not true or false.")
    return value


def text(value: Any) -> str:
    """Never repeats the value, which may be a secret."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"needs a path or other text, in quotes, not a {type(value).__name__}.")
    if not os.fspath(value):
        raise UsageError("needs some text.")
    return os.fspath(value)


def path(value: Any) -> Path:
    return Path(os.path.expanduser(text(value)))


def size(value: Any) -> Size:
    from rtyolo.geometry import Size  # NumPy is too slow to load for --help.

    return Size.parse(value)


def input_size(value: Any) -> Size:
    if max(found := size(value)) > MAX_INPUT_SIDE:
        raise UsageError(f"{found} is past the limit of {MAX_INPUT_SIDE} pixels a side.")
    return found


def devices(value: Any) -> str:
    found = ",".join(map(str, words(value))).lower()
    if not re.fullmatch(r"auto|cpu|cuda|cuda:\d+(,cuda:\d+)*", found):
        raise UsageError(f"{value!r} is not auto, cpu, cuda, cuda:N or a list such as cuda:0,cuda:1.")
    return found


def words(value: Any) -> tuple[str | int, ...]:
    """A list, or text with commas."""
    items = value.split(",") if isinstance(value, str) else _listed(value)
    found = tuple(item if isinstance(item, int) else str(item).strip() for item in items if str(item).strip())
    if not found:
        raise UsageError("the list is empty.")
    return found


def each(check: Check) -> Check:
    """For an option that may be given several times."""
    return lambda value: tuple(map(check, _listed(value)))


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value  # A NumPy array.
    return list(value) if type(value) in (list, tuple, set, frozenset, range) else [value]
