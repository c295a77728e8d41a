"""Words as pixels."""

import shutil
import subprocess
import threading
from functools import cache, lru_cache

import cv2
import numpy as np

from rtyolo.picture import Pixels

_LONGEST_WORD = 80
_BUILT_IN = "sans"
_LAST_LATIN = "\u017f"
_WEIGHT = 500

_font_lock = threading.Lock()
_face = cache(cv2.FontFace)


@lru_cache(maxsize=1024)
def lettering(word: str, height: int) -> Pixels:
    """How much of each pixel is ink, with a margin on the left. Both sides are even."""
    word = "".join(letter if letter.isprintable() else " " for letter in word[:_LONGEST_WORD])
    margin, font = height // 4, _font_for(frozenset(letter for letter in word if letter > _LAST_LATIN))
    with _font_lock:
        width = cv2.getTextSize((0, 0), word, (0, 0), _face(font), height, _WEIGHT)[2] if word else 0
        coverage = np.zeros((round(height * 1.35) + 1 & ~1, margin + width + 1 & ~1), np.uint8)
        cv2.putText(coverage, word, (margin, height), (255,), _face(font), height, _WEIGHT)
    return coverage


@lru_cache(maxsize=1024)
def _font_for(letters: frozenset[str]) -> str:
    """OpenCV's own font lacks Greek, Chinese and most other scripts, so the system is asked for one."""
    if not letters or not shutil.which("fc-match"):
        return _BUILT_IN
    pattern = ":charset=" + " ".join(f"{ord(letter):x}" for letter in letters)
    found = subprocess.run(["fc-match", "-f", "%{file}", pattern], capture_output=True, text=True)
    return found.stdout or _BUILT_IN
