"""rtyolo report"""

import csv
import io
import re
import sys
from datetime import UTC, tzinfo

from rtyolo.cli.flags import Parser
from rtyolo.errors import OptionError, UsageError

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("files", nargs="*", metavar="JSONL", help="what --jsonl wrote; - for standard input")
    parser.add_argument("--every", metavar="PERIOD", help="Such as 30s, 15m or 7d. Default: 1h.")
    parser.add_argument(
        "--timezone", metavar="NAME", help="For cameras, such as Europe/Berlin. Default: UTC."
    )


def command(files: list[str] | None = None, every: str = "1h", timezone: str | None = None) -> None:
    """Print crossings, visits and dwell times from JSON Lines, as CSV."""
    from rtyolo.tracking.report import COLUMNS, Report

    if not files:
        raise UsageError("name a JSON Lines file: rtyolo report out.jsonl.")
    report = Report(_period(every), _zone(timezone) if timezone else UTC)
    report.read(files)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # Quoted, since some spreadsheets also split at semicolons.
    csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        [COLUMNS, *report.rows()]
    )


def _period(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9]\d{0,4}) ?(s|m|min|h|d)", text.strip())):
        raise OptionError("every", f"{text!r} is not a period such as 30s, 15m, 1h or 7d.")
    return int(match[1]) * _SECONDS[match[2]]


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise OptionError("timezone", f"{name!r} is not a time zone, such as Europe/Berlin.") from None
