"""`rtyolo demo`."""

from itertools import count
from pathlib import Path
from typing import Any

from rtyolo.cli.flags import Parser
from rtyolo.cli.run import finished_run
from rtyolo.settings.options import GROUPS
from rtyolo.system.paths import shipped


def add_arguments(parser: Parser) -> None:
    parser.add_groups(*GROUPS)


def command(**options: Any) -> None:
    """Run the whole pipeline on a short bundled clip, and record it."""
    names = (Path(f"rtyolo-demo{f'-{number}' * (number > 1)}.mp4") for number in count(1))
    options.setdefault(
        "record", next(name for name in names if options.get("overwrite") or not name.exists())
    )
    finished_run([f"demo={shipped('engines') / 'demo.mp4'}"], options).check()
