"""What an option is: defined once, for the flags, the config file and the API."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from rtyolo.errors import OptionError, UsageError
from rtyolo.settings import values
from rtyolo.settings.urls import redact_within


def option(default: Any, check: values.Check, metavar: str, help: str, **more: Any) -> Any:
    """`more` may hold `flag` (its own spelling), `short` (a second flag) and `secret` (kept out of repr)."""
    metadata = {"check": check, "metavar": metavar, "help": help, **more}
    return field(default=default, metadata=metadata, repr=not more.get("secret"))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value, and gives it its proper type."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            try:
                checked = (
                    spec.default if value is None or value is spec.default else spec.metadata["check"](value)
                )
            except UsageError as error:
                problem = str(error)
                if isinstance(value, str) and "://" in value:  # A camera's URL, given to the wrong option.
                    problem = redact_within(problem, value)
                raise OptionError(spec.name, problem) from None
            object.__setattr__(self, spec.name, checked)

    @classmethod
    def keys(cls) -> list[str]:
        return [spec.name for spec in fields(cls)]

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """Take this group's options out of a mix of groups."""
        return cls(**{spec.name: given[spec.name] for spec in fields(cls) if spec.name in given})


def check_keys(given: Iterable[str], known: list[str]) -> None:
    for key in given:
        if key not in known:
            near = difflib.get_close_matches(key, known, 1)
            raise OptionError(key, "no such option." + (f" Did you mean {near[0]}?" if near else ""))
