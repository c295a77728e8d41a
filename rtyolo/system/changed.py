"""A copy of a frozen dataclass, for the ways that every frame takes."""

from typing import TypeVar

T = TypeVar("T")


def changed(item: T, **fields: object) -> T:
    """`dataclasses.replace` in a fifth of the time, for classes that check nothing."""
    copy = object.__new__(type(item))
    copy.__dict__.update(item.__dict__, **fields)
    return copy
