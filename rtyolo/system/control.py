"""What all of a run's threads share: the order to stop, failures, and timings."""

import logging
import threading
from array import array
from collections.abc import Callable
from enum import Enum
from time import perf_counter

from rtyolo.errors import IncompleteRun
from rtyolo.system.stopwatch import Stopwatch

log = logging.getLogger("rtyolo")


class Grace(float, Enum):
    """Every time allowed for an ending, in seconds."""

    GOODBYE = 0.3
    """For a server or a broker to take our last words, and for a thread to notice that it has ended."""
    FRAMES = 0.8
    """For frames that were on their way at the order to stop."""
    STALLED = 1.2
    """For a taker of lines that has stopped taking them."""
    RECORDINGS = 30
    """For recordings to be closed and events to be handed over. Past this the run has failed."""


class Control:
    def __init__(self, detailed: bool) -> None:
        self.started = perf_counter()
        self.stopping = threading.Event()
        self.stopped_at = float("inf")
        self.changed = threading.Event()
        """Wakes the supervisor."""
        self.error: BaseException | None = None
        self.first_result = self.last_result = 0.0
        self.watches: list[Stopwatch] = []
        self.delays: array[float] | None = array("d") if detailed else None
        """From capture to result, for every frame of a profiled run."""
        self._first_loss = ""
        self._losses = 0

    def spawn(self, name: str, work: Callable[[Stopwatch], None]) -> threading.Thread:
        """A thread whose failure ends the run. It is a daemon, since a hung camera can't be interrupted."""

        def guarded() -> None:
            watch = Stopwatch(name, self.delays is not None)
            self.watches.append(watch)
            try:
                work(watch)
            except BaseException as error:
                self.fail(error)
            finally:
                self.changed.set()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        self.stopped_at = min(self.stopped_at, perf_counter())
        self.stopping.set()
        self.changed.set()

    def overdue(self, seconds: float) -> bool:
        """Whether the order to stop came longer ago than this."""
        return perf_counter() > self.stopped_at + seconds

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.stop()

    def lose(self, message: str) -> None:
        """Some input is lost; the other sources go on."""
        log.error("%s", message)
        self._first_loss = self._first_loss or message
        self._losses += 1

    def raise_losses(self) -> None:
        if self._losses:
            more = f" {self._losses - 1} more failed." if self._losses > 1 else ""
            raise IncompleteRun(self._first_loss + more)
