"""Prints the tables of docs/performance.md.

    python -m scripts.benchmark VIDEO MODELS [--only peers wide features]

VIDEO is scaled to 1080p30. MODELS is a folder with yolo11n_int8_320.onnx, yolo-fastest-1.1-xl.cfg and its
weights, and cfg/yolov3.cfg. It needs the test and bench extras, and ffmpeg, mediamtx and mosquitto on PATH.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from rtyolo.system.cores import cores

from . import features, side_by_side, wide
from .bench import Bench

PARTS = {"peers": side_by_side, "wide": wide, "features": features}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("video", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=5, help="against the peers, after one to warm the caches")
    for peer in side_by_side.PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="otherwise it is installed in build/peers")
    given = parser.parse_args()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{processor[1] if processor else platform.machine()}, {cores()} cores, load {os.getloadavg()[0]:.1f}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RTYOLO_CACHE"] = os.path.join(scratch, "cache")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or start-up would be timed with cold caches.
        pythons = {peer: getattr(given, peer) for peer in side_by_side.PEERS}
        bench = Bench(given.video.resolve(), given.models.resolve(), Path(scratch), given.runs, pythons)
        for part in given.only:
            PARTS[part].run(bench)
    sys.exit("; ".join(bench.disagreements) or None)


main()
