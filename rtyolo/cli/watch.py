"""Sees a run through for the command line: signals, the status display and the summary."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rtyolo.cli import terminal
from rtyolo.cli.terminal import printable, say

if TYPE_CHECKING:
    from rtyolo.api.stream import Stream
    from rtyolo.status import SourceStatus

_CLOSE_SECONDS = 1.6


def see_through(stream: Stream, lines_on_stdout: bool = False) -> None:
    """Run to the end or to a signal, and print the summary. The caller then calls `stream.check()`."""
    with noticing_signals() as signalled:
        terminal.threads_may_hang = True
        stream.__enter__()
        try:
            if stream.web_url:
                say(f"Live at {stream.web_url}")
            with status_display(hidden=lines_on_stdout and sys.stdout.isatty()) as show:
                while not signalled() and not stream.wait(0.05):
                    show(stream.status)
            stream.linger(signalled)
        finally:
            stream.close(_CLOSE_SECONDS)
        if not isinstance(stream.pipeline.control.error, BrokenPipeError):
            _summarise(stream)


@contextmanager
def noticing_signals() -> Iterator[Callable[[], bool]]:
    """An exception could land anywhere, even halfway through closing a file, so signals only set a flag."""
    caught: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, a hang-up is meant to be ignored.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if caught else handler)


@contextmanager
def status_display(hidden: bool = False) -> Iterator[Callable[[Callable[[], list[SourceStatus]]], None]]:
    """A progress bar for each file being read, and a status line for each camera."""
    if hidden or not sys.stderr.isatty():
        yield lambda status: None
        return
    tasks: dict[str, Any] = {}
    with terminal.bars() as bars:

        def show(status: Callable[[], list[SourceStatus]]) -> None:
            for source in status():
                if source.state in ("finished", "failed") or not (source.live or source.frames):
                    if source.name in tasks:
                        bars.remove_task(tasks.pop(source.name))
                    continue
                if source.name not in tasks:
                    tasks[source.name] = bars.add_task(printable(source.name), total=None, note="")
                done = source.detected + source.skipped
                bars.update(tasks[source.name], total=source.total, completed=done, note=_note(source))

        yield show


def _note(source: SourceStatus) -> str:
    if source.state != "running":
        return source.state
    live = f", {source.delay_seconds * 1000:.0f} ms delay, {source.skipped} skipped" if source.live else ""
    return f"{source.fps:.1f} FPS, {source.frames} frames{live}"


def describe(source: SourceStatus) -> list[str]:
    """One source's lines in a summary."""
    parts = [f"{source.frames} frame{'s' * (source.frames != 1)}"]
    if source.skipped:
        parts.append(f"{source.detected} detected and {source.skipped} skipped")
    parts.append(f"{source.boxes} box{'es' * (source.boxes != 1)}")
    parts += [f"{count} dropped by {output}" for output, count in source.dropped.items()]
    if source.reconnects:
        parts.append(f"{source.reconnects} reconnection{'s' * (source.reconnects > 1)}")
    if source.recording:
        parts.append(f"recorded to {source.recording}")
    return [
        f"{source.name}: {', '.join(parts)}",
        *(f"  {line}" for line in (source.tally.describe() if source.tally else ())),
    ]


def _summarise(stream: Stream) -> None:
    pipeline = stream.pipeline
    sources = [source for source in stream.status() if source.frames]
    pools = [scheduler.pool for scheduler in pipeline.schedulers if scheduler.pool]
    if not sources:
        return
    for source in sources:
        for line in describe(source):
            say(line)
    if not pools:  # They were on other machines.
        return
    results, span = (
        sum(source.detected for source in sources),
        pipeline.control.last_result - pipeline.control.first_result,
    )
    rate = f"{(results - 1) / span:.1f} FPS" if results > 1 and span > 0 else "Ran"
    model = stream.detectors[0].model.name
    say(f"{rate} with {model} at {pools[0].size} on {' and '.join(pool.backend.summary for pool in pools)}")
    if model == "bundled":
        say("The bundled model is small. For a stronger one add -m yolox-s, or see `rtyolo models`.")
