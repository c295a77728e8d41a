"""A picture for a browser or a broker."""

import cv2
import numpy as np

from rtyolo.geometry import Size
from rtyolo.picture import Picture

QUALITY = 80


def to_jpeg(picture: Picture, most_width: int | None) -> bytes:
    """With square pixels."""
    seen_width = float(picture.size.width * picture.pixel_aspect)
    scale = min((most_width or seen_width) / seen_width, 1.0)
    size = Size(max(round(seen_width * scale), 1), max(round(picture.size.height * scale), 1))
    if scale < 0.5:  # One bilinear step this large would skip thin lines.
        doubled = picture.to_bgr(Size(2 * size.width, 2 * size.height))
        image = np.asarray(cv2.resize(doubled, size, interpolation=cv2.INTER_AREA))
    else:
        image = picture.to_bgr(size)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
