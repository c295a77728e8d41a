"""A run, as a program and the command line both use it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from rtyolo.detect.detector import Detector
from rtyolo.errors import UsageError
from rtyolo.outputs.targets import plan_targets
from rtyolo.pipeline.pipeline import Pipeline
from rtyolo.results import Event, Result, Sink
from rtyolo.settings.group import check_keys
from rtyolo.settings.model import DetectorOptions
from rtyolo.settings.options import GROUPS
from rtyolo.settings.watching import RunOptions
from rtyolo.sources.source import Source, resolve
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue

if TYPE_CHECKING:
    from rtyolo.outputs.window import Window

Where = str | int | os.PathLike[str] | Source


class Stream:
    """Sources on their way through a detector. Leaving the `with` block finishes every output.

    Making one checks the options and loads the model; entering it starts the threads.
    """

    def __init__(
        self,
        sources: Sequence[Where],
        options: dict[str, Any],
        *,
        detector: Detector | None = None,
        on_event: Callable[[Event], object] | None = None,
        sinks: Sequence[Sink] = (),
        iterable: bool = True,
        profiled: bool = False,
    ) -> None:
        check_keys(options, [key for group in GROUPS for key in group.keys()])  # noqa: SIM118
        options = {key: value for key, value in options.items() if value is not None}
        if detector and (clash := set(options) & set(DetectorOptions.keys())):
            raise UsageError(f"{min(clash)} is settled by the detector that was given.")
        self._run, wanted = RunOptions.pick(options), DetectorOptions.pick(options)
        self.pipeline = Pipeline(Control(profiled))
        defaults = {**vars(detector.box_options), **options} if detector else options
        inputs = resolve([one if isinstance(one, Source) else Source(one) for one in sources], defaults)
        model_files = [Path(file) for file in (wanted.model, wanted.names) if isinstance(file, str | Path)]
        self._planned = list(zip(inputs, plan_targets(inputs, self._run, model_files), strict=True))
        self._owned = [] if detector else _detectors(wanted, len(inputs))
        self.detectors = [detector] if detector else self._owned
        self.loaded_at = perf_counter()
        self._takers: list[Sink | Callable[[Event], object]] = [*sinks, *([on_event] if on_event else [])]
        self._results: BoundedQueue[Result] | None = BoundedQueue() if iterable else None
        self._window: Window | None = None
        self._started = self._raised = False
        self.web_url: str | None = None

    def __enter__(self) -> Self:
        if self._started:
            raise UsageError("a stream runs only once. Make another.")
        with ExitStack() as undo, ExitStack() as afterwards:
            afterwards.callback(self._release)
            self._open_watchers(undo, afterwards)
            self.pipeline.build(self._planned, self.detectors, self._takers, self._results)
            self.pipeline.start(afterwards.pop_all())
            self._started = True
            undo.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()
        if kind is None and not self._raised:
            self._raise_failure()

    def __iter__(self) -> Iterator[Result]:
        """Results, in order within each source. A caller that is slower than a camera gets its newest."""
        if not self._started or self._results is None:
            raise UsageError(
                "iterate inside `with rtyolo.stream(...) as results:`, which closes the outputs."
            )
        while True:
            closed = self._results.closed
            result = self._results.get(self._watch(0.1))
            if result is not None:
                yield result
            elif closed:
                self.pipeline.done.wait()
                self.check()
                return

    def wait(self, seconds: float) -> bool:
        """Keep the window alive for up to `seconds`. True once the run is over."""
        until = perf_counter() + seconds
        while not self.pipeline.done.wait(self._watch(until - perf_counter())):
            if perf_counter() >= until:
                return False
        return True

    def linger(self, interrupted: Callable[[], bool] = bool) -> None:
        """After a run of still pictures, keep the last in the window until it is closed."""
        control = self.pipeline.control
        if self._window and control.first_result and all(source.is_still for source, _ in self._planned):
            while not control.stopping.wait(self._watch(0.1)) and not interrupted():
                pass

    def status(self) -> list[SourceStatus]:
        """How each source is doing. Any thread may ask."""
        return self.pipeline.status()

    def stop(self) -> None:
        """End the run early. Any thread may call this."""
        self.pipeline.control.stop()

    def close(self, timeout: float | None = None) -> None:
        """Stop, and wait for the outputs to be finished."""
        if self._started and not self.pipeline.done.is_set():
            self.stop()
            self.pipeline.done.wait(timeout)
        window, self._window = self._window, None
        if window:
            window.close()

    def check(self) -> None:
        """Raise what ended the run, or else IncompleteRun if some input was lost."""
        self._raised = True
        self._raise_failure()
        self.pipeline.control.raise_losses()

    def _raise_failure(self) -> None:
        error = self.pipeline.control.error
        if error and not isinstance(error, BrokenPipeError):  # Whoever was reading has had enough.
            raise error

    def _open_watchers(self, undo: ExitStack, afterwards: ExitStack) -> None:
        if self._run.show:
            from rtyolo.outputs.window import Window

            self._window = Window(self.pipeline)
            undo.callback(self.close)
        if self._run.web:
            from rtyolo.outputs.web import WebServer

            server = WebServer(self._run, self.pipeline)
            afterwards.callback(server.close)
            self.web_url = server.url
        if self._run.mqtt:
            from rtyolo.outputs.mqtt.sink import MqttSink

            names = [source.name for source, _ in self._planned]
            broker = MqttSink(self._run, names, self._dropped_by_mqtt, self.pipeline.control.stopping)
            self._takers.append(broker)
            undo.callback(broker.close)

    def _dropped_by_mqtt(self, name_or_picture: str) -> None:
        channels = self.pipeline.channels
        channel = channels.get(name_or_picture) or next(c for c in channels.values() if c.source.is_still)
        channel.status.drop("mqtt")

    def _watch(self, seconds: float) -> float:
        """Refresh any window, and say how long to wait before doing so again."""
        if self._window and not self._window.refresh():
            self.stop()
        return min(seconds, 0.008) if self._window else seconds

    def _release(self) -> None:
        if self._results:
            self._results.close()
        for scheduler in self.pipeline.schedulers:
            for thread in scheduler.threads:
                thread.join(0.05)
        for channel in self.pipeline.channels.values():
            if channel.thread and not self.pipeline.control.overdue(0.5):
                channel.thread.join(0.2)
        if not any(
            thread.is_alive() for scheduler in self.pipeline.schedulers for thread in scheduler.threads
        ):
            for detector in self._owned:
                detector.close()


def _detectors(options: DetectorOptions, sources: int) -> list[Detector]:
    """One for each device named, over one copy of the model."""
    devices = options.device.split(",")[:sources]
    common: dict[str, Any] = {
        key: value for key, value in vars(options).items() if key not in ("model", "device")
    }
    first = Detector(options.model, device=devices[0], **common)
    return [
        first,
        *(Detector(first.model, device=one, **common) for one in devices[1:]),
    ]


def stream(
    *sources: Where,
    detector: Detector | None = None,
    on_event: Callable[[Event], object] | None = None,
    **options: Any,
) -> Stream:
    """`with stream("door.mp4", model="yolov3") as results: for result in results: ...`

    The options are those of `rtyolo run`, with underscores. `on_event` is called on a thread of its own.
    """
    return Stream(sources, options, detector=detector, on_event=on_event)


def run(
    *sources: Where,
    detector: Detector | None = None,
    on_event: Callable[[Event], object] | None = None,
    **options: Any,
) -> list[SourceStatus]:
    """Take the sources to their end, for the sake of the outputs, and say how each one went."""
    with Stream(sources, options, detector=detector, on_event=on_event, iterable=False) as running:
        while not running.wait(0.5):
            pass
        running.linger()
        running.check()
        return running.status()
