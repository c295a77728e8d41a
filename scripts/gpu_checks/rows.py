"""What a check is given and what it reports. A check is a module whose `run(settings)` yields rows."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rtyolo.errors import first_line

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"
MISSED, MEASURED = "missed", "measured"
"""For a timing short of its target, and for one that has no target here."""


class Settings(NamedTuple):
    folder: Path
    model: str | None = None
    ultralytics: str = "python"
    weights: str = "yolo11n.yaml"
    quick: bool = False
    video: str | None = None


class Row(NamedTuple):
    name: str
    state: str
    detail: str = ""
    figures: dict[str, float] | None = None


class Unavailable(Exception):
    """This machine lacks something that the check needs."""


def guarded(name: str, check: Callable[[], Iterable[Row] | str | None]) -> Iterator[Row]:
    """The check's rows, or one for its having passed; then one for whatever stopped it."""
    try:
        result = check()
        yield from [Row(name, PASSED, result or "")] if isinstance(result, str | None) else result
    except Unavailable as error:
        yield Row(name, NOT_RUN, str(error))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and "." not in str(error.name):
            yield Row(name, NOT_RUN, f"{error.name} isn't installed.")
        else:
            traceback.print_exc()
            place = traceback.extract_tb(error.__traceback__)[-1]
            yield Row(name, FAILED, f"{first_line(error)} ({Path(place.filename).name}:{place.lineno})")


def judged(reached: bool, applies: bool = True) -> str:
    return MEASURED if not applies else PASSED if reached else MISSED


def microseconds(work: Callable[[], object], settings: Settings, runs: int = 200) -> float:
    """The median wall time, after a tenth as many runs to warm up."""
    runs = 1 if settings.quick else runs
    times = []
    for _ in range(runs // 10 + runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[-runs:]) * 1e6
