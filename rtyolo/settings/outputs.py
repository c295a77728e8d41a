"""Where one source's video and lines go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rtyolo.settings import values
from rtyolo.settings.group import Options, option

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """Outputs"""

    record: str | None = option(None, values.text, "PATH", "Annotated MP4 or picture; a folder for several.")
    segment: float | None = option(None, values.number(1), "SECONDS", "Start a new recording this often.")
    keep: int | None = option(
        None, values.byte_count, "SIZE", "Delete a source's oldest segments past 20GB, say."
    )
    jsonl: str | None = option(
        None, values.text, "PATH", "Detections and events as JSON Lines; - prints them."
    )
    publish: str | None = option(
        None, values.text, "URL", "Push annotated video to an RTSP server.", secret=True
    )
    overwrite: bool = option(False, values.switch, "", "Replace files that exist.")
