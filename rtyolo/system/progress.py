"""How slow work tells whoever is watching. The library is silent; the CLI installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Update = Callable[[float, float | None, str], None]
"""Takes how much is done, out of how much, and a short note."""

Display = Callable[[str], AbstractContextManager[Update]]

_display: Display | None = None


def progress(title: str) -> AbstractContextManager[Update]:
    """`with progress("Building") as update: update(3, 10, "")`."""
    return _display(title) if _display else nullcontext(lambda done, total, note: None)


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    global _display
    before, _display = _display, display
    try:
        yield
    finally:
        _display = before
