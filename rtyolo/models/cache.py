"""Converted graphs, kept so that a second load needs neither the conversion nor `onnx`."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rtyolo.errors import ModelError, OutputError, first_line
from rtyolo.models.description import Description, Model
from rtyolo.system.paths import cache_folder, replacing

MAX_MODEL_BYTES = 2**30
"""An ONNX graph holds at most 2 GiB, and an FP16 file doubles as it is read."""

_REMEMBER_ABOVE_BYTES = 8 * 2**20


class Converted(NamedTuple):
    graph: bytes
    description: Description
    any_batch: bool = True
    needs: tuple[Path, ...] = ()
    """Files that were read but aren't in the key. A change to one means a new conversion."""


def cached(name: str, key: Iterable[object], convert: Callable[[], Converted]) -> Model:
    """The model stored under `key`, converted now if it is absent, damaged or from other code."""
    path = cache_folder("models") / f"{_hash(*key)}.onnx"
    return stored(name, path, _converter()) or store(name, path, convert(), _converter())


def stored(name: str, path: Path, maker: str = "") -> Model | None:
    with suppress(OSError, ValueError, TypeError, AttributeError, ModelError):
        check, *record = json.loads(path.with_suffix(".json").read_bytes())
        description, any_batch, needs = record
        fresh = all(digest(Path(file)) == then for file, then in needs.items())
        if fresh and check == _hash(maker, found := digest(path), *record):
            return Model(name, Description.from_json(description), path, found, any_batch)
    return None


def store(name: str, path: Path, converted: Converted, maker: str = "") -> Model:
    found = hashlib.sha256(converted.graph).hexdigest()
    needs = {str(file): digest(file) for file in converted.needs}
    record = [converted.description.to_json(), converted.any_batch, needs]
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(converted.graph)
        with replacing(path.with_suffix(".json")) as scratch:
            scratch.write_text(json.dumps([_hash(maker, found, *record), *record]))
    except OutputError as error:
        raise OutputError(f"{error} Set RTYOLO_CACHE to a folder with room that you can write to.") from None
    return Model(name, converted.description, path, found, converted.any_batch)


def digest(path: Path, limit: int = 2 * MAX_MODEL_BYTES) -> str:
    """A file's SHA-256. A large file's is remembered until the file is next touched."""
    status = check_file(path, limit)
    if status.st_size <= _REMEMBER_ABOVE_BYTES:
        return _sha256(path)
    note = cache_folder("digests") / _hash(path.resolve())
    state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with suppress(OSError, ValueError):
        found, check = note.read_text().split()
        if check == _hash(found, *state):
            return found
    found = _sha256(path)
    with suppress(OutputError), replacing(note) as scratch:
        scratch.write_text(f"{found} {_hash(found, *state)}")
    return found


def check_file(path: Path, limit: int) -> os.stat_result:
    """Refuse what isn't a readable file of at most `limit` bytes, without reading it."""
    try:
        status = path.stat()
        if not path.is_file():
            raise ModelError(f"{path} is not a file.")
        path.open("rb").close()
    except OSError as error:
        raise ModelError(f"can't read {path}: {first_line(error)}.") from None
    if status.st_size > limit:
        raise ModelError(f"{path.name} has {status.st_size:,} bytes; the limit is {limit:,}.")
    return status


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


@cache
def _converter() -> str:
    """Changes with this package's code, so that an upgrade converts afresh."""
    return _hash(*map(_sha256, sorted(Path(__file__).parent.glob("*.py"))))
