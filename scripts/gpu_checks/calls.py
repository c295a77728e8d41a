"""A frame's calls into CuPy and NumPy in whole runs on the pretend GPU. Each one holds Python's lock.

NumPy's functions and its arrays' methods are counted; operators and indexing can't be seen from Python.
"""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rtyolo
from harness.pretend import cuda, machine, nvdec, pretend_gpus
from harness.toy import write_clip

from .rows import MEASURED, Row, Unavailable

_OURS = str(Path(rtyolo.__file__).parent)
_CUPY = (cuda.__file__, machine.__file__)


def run(settings):
    try:
        with pretend_gpus(decoder=True):
            return list(_rows(settings))
    except pytest.skip.Exception as lack:
        raise Unavailable(str(lack)) from None


def _rows(settings):
    from rtyolo.detect.gpu.tiny import tiny_model

    frames = 4 if settings.quick else 48
    clip = write_clip(settings.folder / "calls.mp4", 2 * frames, size=(192, 128))
    # Batches form by chance and share their calls, so each frame goes alone, as one camera's do.
    model = replace(tiny_model(settings.folder), any_batch=False)
    common = {"model": model, "device": "cuda", "conf": 0, "overwrite": True}
    tracked = {
        "lines": ["gate=50%,0,50%,100%"],
        "zones": ["till=20%,20%,80%,80%"],
        "jsonl": settings.folder / "tracked.jsonl",
    }
    for name, options in (
        ("boxes only", {}),
        ("tracked, with a line, a zone and JSON Lines", tracked),
        ("the same, annotated and recorded", tracked | {"record": settings.folder / "recorded.mp4"}),
    ):
        rtyolo.run(clip, max_frames=1, **common, **options)  # Imports its modules, so that they are counted.
        figures, parts = {}, []
        for boxes in (3, 12):
            totals = []
            for length in (frames, 2 * frames):  # Their difference leaves out the start and the end.
                with _counting() as counts:
                    rtyolo.run(clip, max_frames=length, max_det=boxes, **common, **options)
                totals.append(counts)
            each = {
                library: (totals[1][library] - totals[0][library]) / frames for library in ("CuPy", "NumPy")
            }
            parts.append(
                "{CuPy:.1f} into CuPy and {NumPy:.1f} into NumPy".format(**each) + f" with {boxes} boxes"
            )
            figures |= {f"{library.lower()}_{boxes}": count for library, count in each.items()}
        yield Row(f"calls a frame, {name}", MEASURED, "; ".join(parts), figures)


@contextmanager
def _counting():
    counts = Counter()

    class NumPy:
        def __getattr__(self, name):
            found = getattr(np, name)
            counts["NumPy"] += callable(found) and not isinstance(found, type)
            return found

    def profile(frame, event, function):
        if event == "c_call" and frame.f_code.co_filename.startswith(_OURS):
            counts["NumPy"] += isinstance(getattr(function, "__self__", None), np.ndarray)
        elif event == "call" and frame.f_code.co_filename in _CUPY and frame.f_code.co_name != "__del__":
            counts["CuPy"] += _is_ours(frame.f_back)

    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("rtyolo.") and vars(module).get("np") is np:
                patch.setattr(module, "np", NumPy())
        threading.setprofile(profile)
        sys.setprofile(profile)
        try:
            yield counts
        finally:
            sys.setprofile(None)
            threading.setprofile(None)


def _is_ours(caller):
    """The pretend NVDEC chooses its GPU through rtyolo's code, where the real one makes no call in Python."""
    if not (caller and caller.f_back and caller.f_code.co_filename.startswith(_OURS)):
        return False
    return caller.f_back.f_code.co_filename != nvdec.__file__
