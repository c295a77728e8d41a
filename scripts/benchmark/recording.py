"""CPU time that recording adds to a frame: encoded with its boxes, or copied with `--draw none`."""

from time import process_time

import rtyolo
from harness.toy import ffmpeg, write_model

from .bench import Bench, heading, row


def run(bench: Bench) -> None:
    """Over all of the process's threads, less a run that records nothing. A toy model keeps that small."""
    model, silent = write_model(bench.scratch / "toy.onnx"), bench.clip(frames=300)
    audible = bench.scratch / "audible.mp4"
    sound = "-f", "lavfi", "-i", "anoisesrc=a=0.1:r=48000", "-ac", 2
    ffmpeg("-i", silent, *sound, "-c:v", "copy", "-shortest", audible)
    record = {"record": bench.scratch / "recorded.mp4", "overwrite": True}
    ways = [{}, record, {**record, "draw": "none"}]
    heading("CPU time that recording adds at 1080p", "encoded, ms a frame", "copied", "share")
    for name, clip in ("with no audio", silent), ("with 48 kHz stereo", audible):
        best = [float("inf")] * len(ways)
        for _ in range(max(bench.runs, 3)):
            for index, options in enumerate(ways):
                started = process_time()
                [status] = rtyolo.run(clip, model=model, device="cpu", **options)
                best[index] = min(best[index], 1000 * (process_time() - started) / status.frames)
        encoded, copied = best[1] - best[0], best[2] - best[0]
        row(name, f"{encoded:.2f}", f"{copied:.2f}", f"{copied / encoded:.1%}")
