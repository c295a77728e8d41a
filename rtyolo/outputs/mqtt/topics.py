"""Where each message goes."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from rtyolo.errors import OptionError


class Topics(NamedTuple):
    prefix: str

    @classmethod
    def under(cls, path: str) -> Topics:
        """`path` is that of the broker's URL."""
        prefix = unquote(path).strip("/") or "rtyolo"
        if re.search(r"[+#?@]|^\$", prefix) or not prefix.isprintable():
            raise OptionError("mqtt", "the topic prefix can't hold +, #, ? or @, or start with $.")
        return cls(prefix)

    @property
    def status(self) -> str:
        return f"{self.prefix}/status"

    def of(self, source: str, kind: str) -> str:
        level = source if source.isprintable() and not re.search("[/+#%]", source) else _escaped(source)
        return f"{self.prefix}/{level}/{kind}"


def _escaped(name: str) -> str:
    return "".join(
        quote(letter, "", errors="surrogateescape")
        if letter in "/+#%" or not letter.isprintable()
        else letter
        for letter in name
    )
