"""What is drawn on a source's pictures."""

from dataclasses import dataclass

from rtyolo.settings.group import Options


@dataclass(frozen=True, kw_only=True)
class DrawOptions(Options):
    """Drawing"""
