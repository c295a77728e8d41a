"""The main job on the CPU: rtyolo and a peer in turn, on the same model, clip and thresholds."""

import subprocess
import venv
from pathlib import Path
from statistics import median

from harness.support import ROOT, RTYOLO
from harness.toy import overlap
from rtyolo.system.cores import cores

from .bench import Bench, Timed, heading, row, spread
from .limit import stage_ms
from .quality import keep_drawn, ssim

PEERS = {
    "ultralytics": ["ultralytics==8.4.190", "onnx", "onnxruntime"],
    "opencv4": ["opencv-python-headless==4.*"],
}
SURE = 0.35
"""Boxes nearer the threshold come and go with rounding."""
LEAST_AGREEMENT = 0.9


def run(bench: Bench) -> None:
    clip, yolo11 = bench.clip(), bench.models / "yolo11n_int8_320.onnx"
    loops = Path(__file__).parent / "peers"
    ultralytics = [_python(bench, "ultralytics"), loops / "ultralytics_loop.py", yolo11, clip]
    opencv = [_python(bench, "opencv4"), loops / "opencv_loop.py", bench.fastest, clip]
    heading("work", "peer", "peer's", "rtyolo's", "ratio", "target", "boxes that agree")
    limits, runs = [], {}
    for model, peer, command, record, target in (
        (yolo11, "Ultralytics", ultralytics, True, 2),
        (yolo11, "Ultralytics", ultralytics, False, 1.4),
        (bench.fastest, "OpenCV loop", opencv, True, 3),
        (bench.fastest, "OpenCV loop", opencv, False, 2.5),
    ):
        work = f"{model.stem}, {'annotate and record' if record else 'detections only'}"
        own = [*RTYOLO, "run", clip, "-m", model, "--device", "cpu", "--jsonl", "-"]
        pair = own + ["--record", "out.mp4"] * record, command + ["--record"] * record
        for one in pair:  # To warm the caches.
            bench.time(*one)
        turns = [
            (*(bench.time(*one) for one in pair), stage_ms(clip, model, record)) for _ in range(bench.runs)
        ]
        ours, theirs, stages = zip(*turns, strict=True)
        runs[peer, record] = ours, theirs
        if (agreed := agreement(ours[0], theirs[0])) < LEAST_AGREEMENT:
            bench.disagreements.append(f"{work}: only {agreed:.1%} of the boxes agree")
        row(f"{work}, FPS", peer, *_compared(theirs, ours, "fps", 1), f"{target}x", f"{agreed:.1%}")
        limits.append((work, median(one.fps for one in ours), [*map(median, zip(*stages, strict=True))]))
    ours, theirs = runs["Ultralytics", False]
    row(
        "seconds to the first result",
        "Ultralytics",
        *_compared(theirs, ours, "first_seconds", 2),
        "0.33x",
        "",
    )
    ours, theirs = runs["Ultralytics", True]
    row("peak MB while recording", "Ultralytics", *_compared(theirs, ours, "megabytes", 0), "0.33x", "")

    heading("work", "decode ms", "engine ms", "encode ms", "limit, FPS", "reached")
    for work, fps, stages in limits:
        limit = 1000 * cores() / sum(stages)
        row(work, *(f"{ms:.1f}" for ms in stages), f"{limit:.0f}", f"{fps / limit:.0%}")

    heading("recording", "MB", "SSIM against its drawn frames")
    theirs, ours = (
        bench.time(*opencv, "--record", "--keep-drawn").folder,
        runs["OpenCV loop", True][0][0].folder,
    )
    keep_drawn(clip, bench.fastest, [int(path.stem) for path in theirs.glob("*.png")], ours)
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
    return home / "bin" / "python"
