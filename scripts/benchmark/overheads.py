"""What rtyolo itself costs: its Python for a frame, its API's ways in, and worker processes."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter

import av

import rtyolo
from harness.support import ROOT, RTYOLO
from harness.toy import write_clip, write_model

from .bench import Bench, heading, row, spread

LINES = {"jsonl": "/dev/null"}
COUNTED = {**LINES, "lines": "door=0,50%,100%,50%", "zones": "hall=0,0,50%,100%"}


def run(bench: Bench) -> None:
    _frame_cost(bench)
    _ways_in(bench)
    _workers(bench)


def _frame_cost(bench: Bench) -> None:
    clip, model = (
        write_clip(bench.scratch / "tiny.mp4", 5000, size=(32, 32)),
        write_model(bench.scratch / "toy.onnx"),
    )
    trees = [ROOT, *filter(None, [bench.against])]
    heading(
        "12 boxes, from a detector that returns at once",
        "CPU µs a frame",
        *["other checkout", "ratio"] * (len(trees) > 1),
    )
    for name, options in (
        ("nothing else", {}),
        ("JSON Lines", LINES),
        ("tracked, a line, a zone and JSON Lines", COUNTED),
    ):
        command = [
            sys.executable,
            Path(__file__).with_name("frame_cost.py"),
            clip,
            model,
            json.dumps(options),
        ]
        turns = [
            [
                float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)}))
                for tree in trees
            ]
            for _ in range(max(bench.runs, 5))
        ]
        ours, *theirs = map(list, zip(*turns, strict=True))
        row(
            name,
            spread(ours),
            *(cell for own in theirs for cell in (spread(own), f"{median(ours) / median(own):.2f}")),
        )


def _ways_in(bench: Bench) -> None:
    heading("API, with yolo-fastest-1.1-xl, tracked", "360p, FPS", "1080p, FPS")
    clips = [bench.clip(height, 120) for height in (360, 1080)]
    with rtyolo.Detector(bench.fastest, device="cpu") as detector:

        def fps(source: object, each=lambda result: None, **options: object) -> str:
            with rtyolo.stream(source, detector=detector, track=True, **options) as results:
                times = [(each(result), perf_counter())[1] for result in results]
            return f"{(len(times) - 1) / (times[-1] - times[0]):.0f}"

        def arrays(clip: Path) -> list:
            with av.open(clip) as video:
                return [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]

        def step(result: rtyolo.Result) -> rtyolo.Detections:
            return replace(result.detections, extras={"place": range(len(result.detections))})

        row("a file", *(fps(clip) for clip in clips))
        row("with a step that adds a value", *(fps(clip, steps=[step]) for clip in clips))
        row("with `plot()` on each result", *(fps(clip, rtyolo.Result.plot) for clip in clips))
        row("with `crops()` on each result", *(fps(clip, rtyolo.Result.crops) for clip in clips))
        row("the same frames as arrays", *(fps(arrays(clip)) for clip in clips))


def _workers(bench: Bench) -> None:
    """With a model that takes no time, Python's lock is the limit, as it is on a GPU."""
    clip, model = (
        write_clip(bench.scratch / "small.mp4", 2000, size=(64, 48)),
        write_model(bench.scratch / "toy.onnx"),
    )
    heading("8 small files, tracked, with a toy model", "FPS", "seconds to the first result")
    for workers in 1, 2:
        flags = "--size", "64x48", "--track", "--jsonl", "-", "--device", "cpu", "--workers", workers
        timed = [bench.time(*RTYOLO, "run", *[clip] * 8, "-m", model, *flags) for _ in range(3)]
        row(
            f"`--workers {workers}`",
            spread([one.fps for one in timed]),
            spread([one.first_seconds for one in timed], 2),
        )
