"""The main job on the CPU: rtyolo and a peer in turn, on the same model, clip and thresholds."""

import subprocess
import venv
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.networks import write_default_export
from harness.support import ROOT, RTYOLO
from harness.toy import overlap
from rtyolo.system.cores import cores

from .bench import Bench, Timed, heading, row, spread
from .limit import stage_ms

PEERS = {
    "ultralytics": ["ultralytics==8.4.190", "onnx", "onnxruntime"],
    "opencv4": ["opencv-python-headless==4.*"],
}
SURE = 0.35
"""Boxes nearer the threshold come and go with rounding."""
LEAST_AGREEMENT = 0.9


class Work(NamedTuple):
    model: str
    record: bool
    target: float
    side: int | None = None
    """Of Ultralytics' input. Without one, the peer is a loop over OpenCV."""
    as_default_export: bool = False
    """Made FP32 and of one size first, as `yolo export format=onnx` would have written it."""
    frames: int = 9999


ROWS = {
    "small-recorded": Work("yolo11n_int8_320.onnx", True, 2, 320),
    "small": Work("yolo11n_int8_320.onnx", False, 1.4, 320),
    "default-recorded": Work("yolov8n.onnx", True, 2.2, 640, True, 120),
    "default": Work("yolov8n.onnx", False, 2.2, 640, True, 120),
    "masks": Work("yolov8n-seg_int8_320.onnx", True, 3, 320, True, 120),
    "masks-640": Work("yolo26n-seg_int8_640.onnx", True, 3, 640, True, 90),
    "poses": Work("yolo11n-pose.onnx", True, 2, 640, True, 120),
    "poses-any-size": Work("yolo11n-pose.onnx", True, 2, 640, False, 120),
    "darknet-recorded": Work("yolo-fastest-1.1-xl.cfg", True, 3),
    "darknet": Work("yolo-fastest-1.1-xl.cfg", False, 2.5),
}


def run(bench: Bench, chosen: Sequence[str] = ()) -> None:
    """`chosen` has keys of `ROWS`; without any, all are run."""
    heading("work", "peer", "peer's", "rtyolo's", "ratio", "target", "boxes that agree")
    limits, runs = [], {}
    for key in chosen or ROWS:
        work = ROWS[key]
        model, clip = _model(bench, work), bench.clip(frames=work.frames)
        for command in _commands(bench, work, bench.clip(frames=3)):  # To warm the caches.
            bench.time(*command)
        turns = [
            [bench.time(*command) for command in _commands(bench, work, clip)] for _ in range(bench.runs)
        ]
        ours, theirs = runs[key] = tuple(zip(*turns, strict=True))
        title = f"{model.stem}, {'annotate and record' if work.record else 'detections only'}"
        if (agreed := agreement(ours[0], theirs[0])) < LEAST_AGREEMENT:
            bench.disagreements.append(f"{title}: only {agreed:.1%} of the boxes agree")
        peer = "Ultralytics" if work.side else "OpenCV loop"
        row(f"{title}, FPS", peer, *_compared(theirs, ours, "fps", 1), f"{work.target}x", f"{agreed:.1%}")
        limits.append((title, median(one.fps for one in ours), stage_ms(clip, model, work.record)))
    for key, title, measure, digits in (
        ("small", "seconds to the first result", "first_seconds", 2),
        ("small-recorded", "peak MB while recording", "megabytes", 0),
    ):
        if key in runs:
            row(title, "Ultralytics", *_compared(*runs[key][::-1], measure, digits), "0.33x", "")

    heading("work", "decode ms", "engine ms", "encode ms", "limit, FPS", "reached")
    for title, fps, stages in limits:
        limit = 1000 * cores() / sum(stages)
        row(title, *(f"{ms:.1f}" for ms in stages), f"{limit:.0f}", f"{fps / limit:.0%}")
    if "darknet-recorded" in runs:
        _recordings(bench, runs["darknet-recorded"][0][0].folder)


def _model(bench: Bench, work: Work) -> Path:
    source = bench.models / work.model
    if not work.as_default_export:
        return source
    path = bench.scratch / f"{source.stem.partition('_')[0]}_fp32_{work.side}.onnx"
    return path if path.exists() else write_default_export(path, source, work.side)


def _commands(bench: Bench, work: Work, clip: Path) -> tuple[list[object], list[object]]:
    """Ours and the peer's."""
    model, loops = _model(bench, work), Path(__file__).parent / "peers"
    ours = [*RTYOLO, "run", clip, "-m", model, "--device", "cpu", "--jsonl", "-"]
    if work.side:
        theirs = [_python(bench, "ultralytics"), loops / "ultralytics_loop.py", model, clip, work.side]
    else:
        theirs = [_python(bench, "opencv4"), loops / "opencv_loop.py", model, clip]
    return ours + ["--record", "out.mp4"] * work.record, theirs + ["--record"] * work.record


def _recordings(bench: Bench, ours: Path) -> None:
    from .quality import keep_drawn, ssim  # No other row needs scikit-image.

    heading("recording", "MB", "SSIM against its drawn frames")
    theirs = bench.time(*_commands(bench, ROWS["darknet-recorded"], bench.clip())[1], "--keep-drawn").folder
    keep_drawn(bench.clip(), bench.fastest, [int(path.stem) for path in theirs.glob("*.png")], ours)
    for name, folder in ("OpenCV loop, mp4v", theirs), ("rtyolo, H.264", ours):
        row(
            name,
            f"{(folder / 'out.mp4').stat().st_size / 1e6:.1f}",
            f"{ssim(folder / 'out.mp4', folder):.4f}",
        )


def agreement(one: Timed, other: Timed) -> float:
    """The share of either side's sure boxes that the other has too, in the same class, at IoU 0.7."""
    matched = [
        any(
            box["class_id"] == to["class_id"] and overlap(box["box"], to["box"]) > 0.7
            for to in b["detections"]
        )
        for pair in zip(one.records, other.records, strict=True)
        for a, b in (pair, pair[::-1])
        for box in a["detections"]
        if box["score"] > SURE
    ]
    return sum(matched) / len(matched)


def _compared(theirs: list[Timed], ours: list[Timed], measure: str, digits: int) -> list[str]:
    samples = [[getattr(one, measure) for one in side] for side in (theirs, ours)]
    return [*(spread(side, digits) for side in samples), f"{median(samples[1]) / median(samples[0]):.2f}x"]


def _python(bench: Bench, peer: str) -> Path:
    if given := bench.pythons[peer]:
        return Path(given).absolute()
    home = ROOT / "build" / "peers" / peer
    if not home.exists():
        venv.create(home, with_pip=True)
    subprocess.run([home / "bin" / "python", "-m", "pip", "install", "-q", *PEERS[peer]], check=True)
    bench.pythons[peer] = str(home / "bin" / "python")
    return home / "bin" / "python"
