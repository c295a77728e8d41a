"""Measures the tables of docs/deployment.md, with cameras from MediaMTX and rtyolo held to two cores.

    python -m scripts.many_cameras

It needs the test extra, and ffmpeg and mediamtx on PATH. It fails if a camera is starved, or if memory grows
faster than the number of cameras.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import psutil

from harness.mediamtx import MediaMtx
from harness.support import RTYOLO, free_port, wait_for
from harness.toy import ffmpeg, lines_of
from rtyolo.system.paths import shipped

RATE = 15
COUNTS = (2, 4, 8, 16)
BITRATES = {"640x360": "600k", "1280x720": "2M", "1920x1080": "4M"}
SMALL = "640x360"
SETTLE_SECONDS = 5


@dataclass
class Measured:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Resident, less the libraries' files, which the system drops and reads again as it likes."""
    decoded: list[int]
    detected: list[int]
    encoded: int
    longest_gap: float
    """Between two results of one camera."""


def make_clip(folder: Path, size: str) -> Path:
    """Encoded as a camera would. Noise takes it up to a camera's bitrate, which is what decoding costs."""
    path, bitrate = folder / f"{size}.mp4", BITRATES[size]
    picture = ["-vf", f"fps={RATE},scale={size},setsar=1,noise=alls=12:allf=t", "-an", "-t", 4]
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-profile:v", "main", "-bf", 0, "-g", 2 * RATE]
    limits = ["-b:v", bitrate, "-maxrate", bitrate, "-bufsize", bitrate]
    ffmpeg("-stream_loop", 3, "-i", shipped("engines") / "demo.mp4", *picture, *codec, *limits, path)
    return path


def measure(urls: list[str], model: str, seconds: float, *flags: str) -> Measured:
    port = free_port()

    def status() -> dict[str, Any]:
        assert run.poll() is None, (folder / "log").read_text()
        try:
            with urlopen(f"http://127.0.0.1:{port}/status", timeout=30) as answer:
                return json.load(answer)
        except OSError:
            time.sleep(0.5)
            return {}

    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "w") as log:
        folder = Path(scratch)
        cameras = "".join(f'camera{number} = "{url}"\n' for number, url in enumerate(urls))
        (folder / "site.toml").write_text(f'web = {port}\njsonl = "site.jsonl"\n[cameras]\n{cameras}')
        command = [*RTYOLO, "run", "--config", "site.toml", "--device", "cpu", "-m", model, *flags]
        run = psutil.Popen(command, cwd=folder, stderr=log)
        try:
            wait_for(lambda: (now := status()) and all(source["detected"] for source in now["sources"]), 300)
            time.sleep(SETTLE_SECONDS)
            before, began, cpu = status(), time.monotonic(), sum(run.cpu_times()[:2])
            earlier = len(lines_of(folder / "site.jsonl"))
            time.sleep(seconds)
            after, took, cpu = status(), time.monotonic() - began, sum(run.cpu_times()[:2]) - cpu
            memory, lines = run.memory_info(), lines_of(folder / "site.jsonl")[earlier:]
        finally:
            if run.poll() is None:
                run.terminate()
            run.wait()
    pairs = list(zip(before["sources"], after["sources"], strict=True))
    decoded, detected = ([b[key] - a[key] for a, b in pairs] for key in ("frames", "detected"))
    first, last = (one["stages"].get("encode", {"frames": 0})["frames"] for one in (before, after))
    times = ([line["time"] for line in lines if line["source"] == source["name"]] for source, _ in pairs)
    gap = max(max((b - a for a, b in pairwise(own)), default=took) for own in times)
    return Measured(took, cpu, (memory.rss - memory.shared) / 1e6, decoded, detected, last - first, gap)


def scaling(urls: list[str], model: str, seconds: float) -> list[str]:
    """Prints the table, and gives what is wrong."""
    print("| cameras | decoded FPS, worst | detected FPS, worst to best | longest gap | cores | memory |")
    print("|---|---|---|---|---|---|")
    memory, wrong = {}, []
    for count in COUNTS:
        got = measure(urls[:count], model, seconds)
        least, most, memory[count] = min(got.detected), max(got.detected), got.megabytes
        decoded, worst, best = (frames / got.seconds for frames in (min(got.decoded), least, most))
        print(
            f"| {count} | {decoded:.1f} | {worst:.1f} to {best:.1f} "
            f"| {got.longest_gap:.2f} s | {got.cpu_seconds / got.seconds:.2f} | {got.megabytes:.0f} MB |"
        )
        if least < 0.8 * most or not least or decoded < 0.9 * RATE:
            wrong.append(f"one of {count} cameras was starved")
    first, middle, last = COUNTS[0], COUNTS[-2], COUNTS[-1]
    early, late = ((memory[b] - memory[a]) / (b - a) for a, b in ((first, middle), (middle, last)))
    print(f"\nMemory for each camera: {early:.1f} MB up to {middle}, then {late:.1f} MB up to {last}.\n")
    return wrong + ["memory grew faster than the cameras"] * (late > 1.25 * early + 1)


def costs(urls: dict[str, str], model: str, seconds: float) -> None:
    """Each is a difference between two runs. With two cameras, each detection runs on one core."""
    print("| camera | to decode a frame | to detect in one | to draw and record one |\n|---|---|---|---|")
    for size, url in urls.items():
        runs = ("--detect-fps", "0.001"), ("--detect-fps", "5"), ("--detect-fps", "0.001", "--record", "out")
        plain, detecting, recording = (measure([url] * 2, model, seconds, *flags) for flags in runs)
        decode = plain.cpu_seconds / sum(plain.decoded)
        detect = (detecting.cpu_seconds - decode * sum(detecting.decoded)) / sum(detecting.detected)
        record = (recording.cpu_seconds - decode * sum(recording.decoded)) / recording.encoded
        print(f"| {size} |" + "".join(f" {1000 * cost:.1f} ms |" for cost in (decode, detect, record)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-m", "--model", default="bundled")
    parser.add_argument("--seconds", type=float, default=20, help="how long each run is measured for")
    arguments = parser.parse_args()
    model = os.path.abspath(arguments.model) if os.path.exists(arguments.model) else arguments.model
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(f"Load average before: {os.getloadavg()[0]:.1f}\n")
    # Converting the model takes memory, which would count against the first run.
    subprocess.run([*RTYOLO, "build", model, "--device", "cpu"], check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as scratch:
        clips = {size: make_clip(Path(scratch), size) for size in BITRATES}
        with MediaMtx(Path(scratch)) as server:
            for number in range(COUNTS[-1]):
                server.camera(clips[SMALL], f"small{number}")
            urls = [server.url(f"small{number}") for number in range(COUNTS[-1])]
            wrong = scaling(urls, model, arguments.seconds)
        with MediaMtx(Path(scratch)) as server:
            for size, clip in clips.items():
                server.camera(clip, size)
            costs({size: server.url(size) for size in clips}, model, arguments.seconds / 2)
    sys.exit("; ".join(wrong) or None)


if __name__ == "__main__":
    main()
