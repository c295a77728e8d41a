"""Deleting one source's oldest files: past --keep, and when the disk is full."""

from __future__ import annotations

import errno
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from rtyolo.outputs.video.marks import is_stub, number_in
from rtyolo.settings.outputs import Keep

log = logging.getLogger("rtyolo")
T = TypeVar("T")

_HEADROOM_BYTES = 256 << 20
"""Left free for everything else that writes to the disk; a twentieth of a small one."""
_FUTILE_BYTES = 256 << 20
"""If deleting this much makes no room, snapshots hold the space, and deleting more won't help."""


class _Kept(NamedTuple):
    number: int
    """From its mark. Names and times follow a clock that may have been set back; these only rise."""
    size: int
    modified: float


class Archive:
    """The finished files that have one source's mark."""

    def __init__(self, name: str, keep: Keep, mark: str, with_snapshots: bool) -> None:
        self._name, self._keep, self.mark, self._with_snapshots = name, keep, mark, with_snapshots
        self._known: dict[Path, _Kept | None] = {}
        self._credit = 0
        """Bytes deleted to make room, less twice those written since."""
        self._warned = False

    @property
    def highest(self) -> int:
        return max((kept.number for kept in self._known.values() if kept), default=0)

    def update(self, paths: Iterable[Path], changed: Path | None = None) -> None:
        """`paths` are the files that may be ours, in the order of their names."""
        known = self._known
        self._known = {p: known[p] if p in known and p != changed else self._examine(p) for p in paths}

    def prune(self) -> None:
        files, now = self._oldest_first(), time.time()
        for path, kept in files if self._keep.seconds else ():
            # A file after one that is young enough only looks old, from a clock that had not been set.
            if now - (self._keep.seconds or 0) < kept.modified <= now + 60:
                break
            if kept.modified < now:
                self._delete(path)
        files = self._oldest_first()
        excess = sum(kept.size for _, kept in files) - (self._keep.size or float("inf"))
        for path, kept in files[:-1]:
            if excess > 0:
                self._delete(path)
                excess -= kept.size

    def with_room(self, folder: Path, size: int, write: Callable[[], T]) -> T:
        """Call `write`, which adds `size` bytes and can be tried again."""
        # Freeing twice what we use leaves some for others, and yet they can't wipe the archive at once.
        if self._credit <= 0 and _nearly_full(folder):
            self._make_room(folder)
        self._credit, freed = max(self._credit - 2 * size, 0), 0
        while True:
            try:
                return write()
            except OSError as error:
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not full or freed > _FUTILE_BYTES or not (more := self._make_room(folder)):
                    raise
                freed += more

    def _make_room(self, folder: Path) -> int:
        for path, kept in self._oldest_first():
            if self._delete(path) and kept.size:
                if not self._warned:
                    words = "%s: the disk of %s is full, so the oldest files go sooner than --keep says."
                    log.warning(words, self._name, folder)
                self._warned, self._credit = True, self._credit + kept.size
                return kept.size
        return 0

    def _oldest_first(self) -> list[tuple[Path, _Kept]]:
        ours = [(path, kept) for path, kept in self._known.items() if kept]
        return sorted(ours, key=lambda pair: pair[1].number)

    def _examine(self, path: Path) -> _Kept | None:
        with suppress(OSError):
            status, number = path.lstat(), number_in(path, self.mark)
            if number is None and is_stub(path) and abs(status.st_mtime - time.time()) > 5:
                number = 0
            if number is not None:
                snapshots = [one.stat().st_size for one in self._snapshots(path)]
                return _Kept(number, status.st_size + sum(snapshots), status.st_mtime)
        return None

    def _snapshots(self, path: Path) -> list[Path]:
        snapshot = path.with_suffix(".jpg")
        return [snapshot] if self._with_snapshots and snapshot.is_file() else []

    def _delete(self, path: Path) -> bool:
        """Another file may have taken the name since it was examined."""
        known, self._known[path] = self._known[path], None
        if not (known and (now := self._examine(path)) and now.number == known.number):
            return False
        for one in *self._snapshots(path), path:
            one.unlink(missing_ok=True)
        return True


def _nearly_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    free = disk.f_bavail if os.geteuid() else disk.f_bfree  # Root may use the reserved blocks.
    return free * disk.f_frsize < min(_HEADROOM_BYTES, disk.f_blocks * disk.f_frsize // 20)
