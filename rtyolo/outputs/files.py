"""Making output files without losing anyone's data."""

import errno
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from rtyolo.errors import OutputError, first_line


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"can't write {path}: {first_line(error)}.") from None


class Claims:
    """Checks, before any work, every file that a run means to write."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = inputs
        self._identities: set[tuple[int, int]] | None = None
        self._stems: dict[tuple[int, int], frozenset[str]] | None = None
        self._claimed: set[str] = set()
        self._folders: set[Path] = set()

    def file(self, path: Path, overwrite: bool, instead: str = "") -> Path:
        """`instead` is a way to go on that erases nothing, as the start of a list."""
        with writing(path):
            if path.is_dir():
                raise OutputError(f"{path} is a folder.")
            if path.exists() and not path.is_file():  # A pipe or a device holds nothing to lose.
                return path
            if (real := os.path.realpath(path)) in self._claimed:
                raise OutputError(f"two outputs would both write {path}.")
            self._claimed.add(real)
            if not path.exists():
                self.folder(path.parent)
            elif self._is_input(path):
                raise OutputError(f"{path} is one of the inputs, and is never overwritten.")
            elif not overwrite:
                ways = f"{instead}, choose" if instead else "Choose"
                raise OutputError(f"{path} exists. {ways} another name, or erase it with --overwrite.")
            else:
                path.open("ab").close()
        return path

    def folder(self, path: Path) -> None:
        if path not in self._folders:
            self._folders.add(path)
            with writing(f"in {path}"):
                try:
                    tempfile.TemporaryFile(dir=nearest_existing(path)).close()
                except OSError as error:
                    if not is_disk_full(error):  # --keep may yet make room.
                        raise

    def inputs_in(self, folder: Path) -> frozenset[str]:
        """The stems of those that are stored there, whatever links they were given by."""
        if self._stems is None:
            stems = defaultdict(set)
            for path in map(Path, map(os.path.realpath, self._inputs)):
                stems[path.parent].add(path.stem)
            self._stems = {_identity(at): frozenset(found) for at, found in stems.items() if at.exists()}
        return self._stems.get(_identity(folder), frozenset()) if folder.exists() else frozenset()

    def _is_input(self, path: Path) -> bool:
        if self._identities is None:
            self._identities = {_identity(given) for given in self._inputs if os.path.exists(given)}
        return path.exists() and _identity(path) in self._identities


def _identity(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def nearest_existing(folder: Path) -> Path:
    return next(one for one in (folder, *folder.absolute().parents) if one.exists())


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def create(path: Path, overwrite: bool) -> FileIO:
    """Unbuffered, so that whatever was written survives the process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileIO(path, "w" if overwrite or (path.exists() and not path.is_file()) else "x")


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


def replace_whole(path: Path, data: bytes) -> None:
    """The path holds the old bytes or the new, whenever the process ends."""
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cut_back(file: FileIO, size: int) -> None:
    """After a failed write, remove the part that got through."""
    with suppress(OSError):  # Pipes and devices can't.
        file.truncate(size)
