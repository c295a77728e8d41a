"""The run's latest events, and the clips among them: the only files that the server gives out."""

from __future__ import annotations

import itertools
import secrets
import threading
from collections import deque
from pathlib import Path
from typing import NamedTuple

from rtyolo.results import Event, Record

MOST_KEPT = 20
"""Of clips, and as many again of other events, so that a busy line pushes out no clip."""

_SHOWN = ("clip", "crossing", "enter", "connected", "disconnected", "dropping")


class _Entry(NamedTuple):
    number: int
    record: Record
    files: dict[str, Path]
    """By a name of our own making, so that no request names a path."""


class Recent:
    def __init__(self) -> None:
        self._clips: deque[_Entry] = deque(maxlen=MOST_KEPT)
        self._others: deque[_Entry] = deque(maxlen=MOST_KEPT)
        self._run, self._numbers = secrets.token_hex(4), itertools.count()
        self._lock = threading.Lock()

    def add(self, source: str, event: Event) -> None:
        if event.event not in _SHOWN:
            return
        number, files = next(self._numbers), {}
        record = {**event.to_record(), "source": source, "id": f"{self._run}-{number}"}
        if event.event == "clip":
            record["file"] = Path(record["path"]).name
            for key, path in ("clip", record.pop("path")), ("snapshot", record["snapshot"]):
                if path:
                    name = record["id"] + Path(path).suffix
                    files[name], record[key] = Path(path).absolute(), f"clips/{name}"
        with self._lock:
            (self._clips if event.event == "clip" else self._others).append(_Entry(number, record, files))

    def records(self) -> list[Record]:
        """The newest first."""
        with self._lock:
            return [entry.record for entry in sorted([*self._clips, *self._others], reverse=True)]

    def file(self, name: str) -> Path | None:
        with self._lock:
            return next((entry.files[name] for entry in self._clips if name in entry.files), None)
