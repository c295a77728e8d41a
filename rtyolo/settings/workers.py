"""Where a run's pipelines live."""

import re
from dataclasses import dataclass
from typing import Any

from rtyolo.errors import UsageError
from rtyolo.settings import values
from rtyolo.settings.group import Options, option
from rtyolo.settings.urls import redact


def _address(value: Any) -> str:
    match = re.fullmatch(r"auto|(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", given := values.text(value), re.ASCII)
    if not match or int(match[1] or 0) > 65535:
        raise UsageError(f"{redact(given)!r} is not auto, or the head's address, such as 10.0.0.1:6379.")
    return given


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Workers"""

    workers: int | None = option(
        None,
        values.number(1, 1000, whole=True),
        "N",
        "Processes on this machine, or actors with --ray. Default: as many as the sources need.",
    )


@dataclass(frozen=True, kw_only=True)
class RayOptions(Options):
    """Several machines"""

    # Not in the config file, so that one file serves with Ray and without.
    ray: str | None = option(None, _address, "ADDRESS", "Run on the Ray cluster at HOST:PORT, or auto.")
