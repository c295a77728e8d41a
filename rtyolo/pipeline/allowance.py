"""GPU memory for frames that wait, shared equally among a worker's cameras."""

import math

from rtyolo.picture import Picture


class Allowance:
    def __init__(self, size: int) -> None:
        """`size` is in bytes."""
        self._size = size
        self._holders: set[object] = set()

    def frames(self, holder: object, picture: Picture) -> int:
        """How many NV12 frames like this one it may keep."""
        self._holders.add(holder)
        return self._size // (len(self._holders) * math.prod(picture.size) * 3 // 2)

    def leave(self, holder: object) -> None:
        self._holders.discard(holder)
