"""Drawing straight into a picture's own planes, BGR or YUV."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from rtyolo.colour import Colours, rgb_to_yuv
from rtyolo.outputs.draw.lettering import lettering
from rtyolo.picture import Picture, PixelFormat, Pixels

Bgr = tuple[int, int, int]


class Canvas:
    """An upright copy of a picture. Strokes and text grow with it, and sit on even pixels, as chroma does."""

    def __init__(self, picture: Picture) -> None:
        self.size = picture.size
        self._colours = None if picture.format is PixelFormat.BGR else picture.colours
        self._planes = [picture.upright(p) if picture.turns else p.copy() for p in picture.host_planes()]
        layout = PixelFormat.BGR if self._colours is None else PixelFormat.I420
        self.picture = Picture(tuple(self._planes), layout, picture.colours, 0, picture.pixel_aspect)
        extent = (self.size.width * self.size.height) ** 0.5
        self._stroke = 2 * max(1, round(extent / 760))
        self._text_height = max(12, round(extent / 56))

    def box(self, corners: Sequence[float], bgr: Bgr) -> None:
        """An outline that lies just inside the box."""
        left, top = self._inside(corners[0], corners[1], self._stroke, self._stroke)
        right = max(min(2 * round(corners[2] / 2), self.size.width + 1 & ~1), left + self._stroke)
        bottom = max(min(2 * round(corners[3] / 2), self.size.height + 1 & ~1), top + self._stroke)
        stroke = self._stroke
        for index, (plane, ink) in enumerate(zip(self._planes, _inks(bgr, self._colours), strict=True)):
            if index == 1:
                left, top, right, bottom, stroke = left // 2, top // 2, right // 2, bottom // 2, stroke // 2
            area = plane[top:bottom, left:right]
            area[:stroke] = area[-stroke:] = area[:, :stroke] = area[:, -stroke:] = ink

    def line(self, points: Sequence[Sequence[float]], bgr: Bgr, closed: bool = False) -> None:
        for index, (plane, ink) in enumerate(zip(self._planes, _inks(bgr, self._colours), strict=True)):
            shrink = 2 if index else 1
            path = np.round(np.array(points) / shrink).astype(np.int32)
            cv2.polylines(plane, [path], closed, ink, self._stroke // shrink, cv2.LINE_AA)

    def label(self, text: str, x: float, y: float, bgr: Bgr) -> None:
        """A filled tag with its bottom-left corner at x, y, moved as needed to stay in the picture."""
        tag = _tag(text, bgr, self._text_height, self._colours)
        height, width = tag.shape[:2]
        left, top = self._inside(x, y - height, width, height)
        area = self._planes[0][top : top + height, left : left + width]
        area[:] = tag[: area.shape[0], : area.shape[1]]
        for plane, ink in zip(self._planes[1:], _inks(bgr, self._colours)[1:], strict=True):
            plane[top // 2 : (top + height) // 2, left // 2 : (left + width) // 2] = ink

    def _inside(self, x: float, y: float, width: int, height: int) -> tuple[int, int]:
        left = max(0, min(2 * round(x / 2), self.size.width - width))
        top = max(0, min(2 * round(y / 2), self.size.height - height))
        return left & ~1, top & ~1


@lru_cache(maxsize=4096)
def _inks(bgr: Bgr, colours: Colours | None) -> tuple[Any, ...]:
    """What to paint in each plane. A bare number fills much faster than a tuple of one."""
    if colours is None:
        return (bgr,)
    return tuple(min(round(float(value)), 255) for value in rgb_to_yuv(colours) @ [*bgr[::-1], 1])


@lru_cache(maxsize=1024)
def _tag(text: str, bgr: Bgr, height: int, colours: Colours | None) -> Pixels:
    """Setting type is slow and scores change every frame, so numbers are joined on from a cache of words."""
    name, *numbers = re.split(r" (?=#?[\d.]+(?: [\d.]+)?$)", text)
    words = [lettering(word, height) for word in (name, *numbers)]
    coverage = np.concatenate([*words, lettering("", height)], axis=1)
    return np.asarray(cv2.LUT(coverage if colours else cv2.merge([coverage] * 3), _shades(bgr, colours)))


@lru_cache(maxsize=1024)
def _shades(bgr: Bgr, colours: Colours | None) -> Pixels:
    """The first plane's values from a tag's ground to its letters, which are black or white."""
    light = 0.114 * bgr[0] + 0.587 * bgr[1] + 0.299 * bgr[2] > 140
    ground, ink = (_inks(one, colours)[0] for one in (bgr, (0, 0, 0) if light else (255, 255, 255)))
    return np.linspace(ground, ink, 256).round().astype(np.uint8)[None]
