"""Annotated pictures."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtyolo.errors import OutputError, first_line
from rtyolo.outputs.files import create, write_all, writing
from rtyolo.picture import Picture, PixelFormat

_SETTINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 92},
    "WEBP": {"quality": 92},
    "PNG": {"compress_level": 2},
}


@dataclass(frozen=True)
class Stills:
    targets: Mapping[str, Path]
    """Where each source picture's copy goes."""
    overwrite: bool

    def has(self, source: str) -> bool:
        """Whether its copy is there. Only an interrupted run leaves one that isn't refused or replaced."""
        path = self._path(source)
        return path.is_file() and path.stat().st_size > 0

    def write(self, source: str, picture: Picture) -> Path:
        """Returns the file, or the folder when there are several."""
        path = self._path(source)
        if self.overwrite or not self.has(source):
            data = encode(picture, path)
            with writing(path), create(path, overwrite=True) as file:
                try:
                    write_all(file, data)
                except OSError:
                    if path.is_file():
                        path.unlink()
                    raise
        return path.parent if len(self.targets) > 1 else path

    def _path(self, source: str) -> Path:
        """A file's further pages, `scan.tif#2` and on, go beside its first, as `scan#2.tif`."""
        if source in self.targets:
            return self.targets[source]
        file, _, page = source.rpartition("#")
        return self.targets[file].with_stem(f"{self.targets[file].stem}#{page}")


def encode(picture: Picture, path: Path) -> bytes:
    """An upright picture, in the format that the path's suffix names."""
    from PIL import Image

    bgr = picture.planes[0] if picture.format is PixelFormat.BGR else picture.to_bgr()
    image = Image.frombuffer("RGB", picture.size, np.ascontiguousarray(bgr), "raw", "BGR", 0, 1)
    kind, encoded = Image.registered_extensions()[path.suffix.lower()], io.BytesIO()
    try:
        image.save(encoded, kind, **_SETTINGS.get(kind, {}))
    except (OSError, ValueError) as error:
        raise OutputError(f"can't write {path}: {first_line(error)}.") from None
    return encoded.getvalue()
