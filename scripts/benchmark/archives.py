"""What passing over frames saves: a low --detect-fps, and --start."""

import resource
import sys

from harness.toy import ffmpeg

from .bench import Bench, heading, row

MINUTES = 10


def run(bench: Bench) -> None:
    piece, archive = bench.scratch / "ten-seconds.mp4", bench.scratch / "archive.mp4"
    keyframes = "-g", 60, "-sc_threshold", 0
    encoding = "-frames:v", 300, "-c:v", "libx264", "-preset", "faster", "-b:v", "5M", *keyframes
    ffmpeg("-stream_loop", -1, "-i", bench.video, "-an", "-vf", "scale=1920:1080,fps=30", *encoding, piece)
    ffmpeg("-stream_loop", 6 * MINUTES - 1, "-i", piece, "-c", "copy", archive)
    command = sys.executable, "-m", "rtyolo", "run", archive, "--jsonl", "-"
    heading(f"{MINUTES} minutes of 1080p30, a keyframe every 2 s", "seconds", "CPU seconds", "results")
    cases = {
        "--detect-fps 0.5": (*command, "--detect-fps", 0.5),
        "--detect-fps 0.3, between keyframes": (*command, "--detect-fps", 0.3),
        "--start, for the last second": (*command, "--start", 60 * MINUTES - 1),
    }
    if bench.against:
        other = "env", f"PYTHONPATH={bench.against.resolve()}"
        cases["--detect-fps 0.5, the other checkout"] = (*other, *cases["--detect-fps 0.5"])
    for name, case in cases.items():
        before, timed = _cpu_seconds(), bench.time(*case)
        row(name, f"{timed.seconds:.1f}", f"{_cpu_seconds() - before:.1f}", len(timed.records))


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
