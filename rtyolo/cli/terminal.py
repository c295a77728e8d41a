"""Everything for people goes to standard error, as plain lines unless that is a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING

from rtyolo.system.progress import Update

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_PLAIN_PROGRESS_SECONDS = 10

threads_may_hang = False
"""Set once a run starts: a reader stuck on a camera must not hold up the exit."""

_bars: Progress | None = None
_users = 0


@cache
def console() -> Console:
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Names come from files and cameras, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str, style: str | None = None) -> None:
    with suppress(OSError):
        if sys.stderr.isatty():
            console().print(printable(line), style=style, soft_wrap=True)
        else:
            sys.stderr.write(printable(line) + "\n")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            say(f"error: {record.getMessage()}", "red")
        else:
            say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def logging_here() -> Iterator[None]:
    log, handler = logging.getLogger("rtyolo"), _Handler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def bars() -> Iterator[Progress]:
    """The one live display, which all bars share."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    global _bars, _users
    if _bars is None:
        _bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=console(),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
    _users += 1
    _bars.start()
    try:
        yield _bars
    finally:
        _users -= 1
        if not _users:
            with suppress(OSError):  # The terminal has been closed.
                _bars.stop()


@contextmanager
def progress_bar(title: str) -> Iterator[Update]:
    if not sys.stderr.isatty():
        yield _plain_progress(title)
        return
    with bars() as shown:
        task = shown.add_task(printable(title), total=None, note="")
        try:
            yield lambda done, total, note: shown.update(
                task, completed=done, total=total, note=printable(note)
            )
        finally:
            shown.remove_task(task)


def _plain_progress(title: str) -> Update:
    """For a log: a line now and then, and none for quick work."""
    last = monotonic()

    def update(done: float, total: float | None, note: str) -> None:
        nonlocal last
        if monotonic() - last > _PLAIN_PROGRESS_SECONDS:
            last = monotonic()
            say(f"{title}: {f'{done / total:.0%} ' if total else ''}{note}".strip())

    return update
