"""Four cameras, with outages and stalled outputs. Fails unless memory, threads and files stay flat.

    python -m scripts.soak [--minutes 10]

It needs the test extra, and ffmpeg and mediamtx on PATH.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from harness.mediamtx import MediaMtx
from harness.support import RTYOLO, free_port
from harness.toy import ffmpeg, seconds_of
from rtyolo.system.paths import shipped
from scripts.benchmark.bench import Bench, heading, row

CAMERAS = {"a": "640x360", "b": "640x480", "c": "1280x720", "d": "352x288"}
ALLOWED_GROWTH = {"memory, MB": 10, "threads": 2, "open files": 2}
"""From the second fifth of the run, by when the queues are full, to the last."""


def make_clip(path: Path, size: str, seconds: int) -> Path:
    inputs = ["-stream_loop", -1, "-i", shipped("engines") / "demo.mp4", "-f", "lavfi", "-i", "sine=r=8000"]
    codecs = ["-preset", "ultrafast", "-g", 15, "-c:a", "pcm_mulaw"]
    ffmpeg(*inputs, "-vf", f"fps=15,scale={size}", *codecs, "-t", seconds, path)
    return path


def soak(folder: Path, minutes: float) -> list[str]:
    clips = {name: make_clip(folder / f"{name}.mov", size, 6) for name, size in CAMERAS.items()}
    # Nobody reads the JSON Lines, and the server to publish to accepts and says nothing.
    os.mkfifo(folder / "lines")
    unread = os.open(folder / "lines", os.O_RDONLY | os.O_NONBLOCK)
    with MediaMtx(folder) as server, socket.create_server(("127.0.0.1", 0)) as silent:
        cameras = {name: server.camera(clip, name) for name, clip in clips.items()}
        command = [*RTYOLO, "run", *(f"{name}={server.url(name)}" for name in clips), "--detect-fps", "5"]
        command += ["--track", "--line", "mid=50%,0,50%,100%", "--web", str(free_port()), "--jsonl", "lines"]
        command += ["--record", "out", "--segment", "20", "--keep", "30MB"]
        command += ["--publish", f"rtsp://127.0.0.1:{silent.getsockname()[1]}/out"]
        run, samples = psutil.Popen(command, cwd=folder), []
        try:
            for second in range(round(minutes * 60)):
                time.sleep(1)
                with suppress(psutil.NoSuchProcess):  # A publisher's process is replaced after an outage.
                    # Without the libraries' files, whose share depends on what else is running.
                    memory = sum(
                        own.rss - own.shared
                        for own in map(psutil.Process.memory_info, (run, *run.children()))
                    )
                    samples.append((memory / 1e6, run.num_threads(), run.num_fds()))
                assert run.poll() is None, "the run ended by itself"
                disturb(second % 60, server, cameras, clips)
        finally:
            run.terminate()
            status = run.wait()
    os.close(unread)
    wrong = [f"the run ended with status {status}"] * bool(status)
    wrong += [f"{path.name} is too long" for path in (folder / "out").iterdir() if seconds_of(path) > 21]
    heading("median", *(f"to minute {minutes * number / 5:g}" for number in range(1, 6)))
    for (name, allowed), values in zip(ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True):
        fifths = [median(values[n * len(values) // 5 : (n + 1) * len(values) // 5]) for n in range(5)]
        row(name, *(f"{value:.0f}" for value in fifths))
        wrong += [f"{name} grew"] * (fifths[-1] - fifths[1] > allowed)
    return wrong


def disturb(
    second: int, server: MediaMtx, cameras: dict[str, subprocess.Popen], clips: dict[str, Path]
) -> None:
    """Each minute one camera dies, one freezes, and the server restarts."""
    if second == 10:
        cameras["a"].kill()
    elif second == 15:
        cameras["a"] = server.camera(clips["a"], "a")
    elif second == 25:
        cameras["b"].send_signal(signal.SIGSTOP)
    elif second == 40:
        server.stop()
    elif second == 44:
        server.start()
        cameras |= {name: server.camera(clip, name) for name, clip in clips.items()}


def long_video(folder: Path) -> list[str]:
    bench, peaks = Bench(folder, folder, folder, 1, {}), []
    heading("720p video, recorded", "peak MB")
    for seconds in 20, 200:
        clip = make_clip(folder / f"{seconds}.mov", "1280x720", seconds)
        peaks.append(bench.time(*RTYOLO, "run", clip, "--record", "out.mp4", "--jsonl", "-").megabytes)
        row(f"{seconds} s", f"{peaks[-1]:.0f}")
    return ["a longer video took more memory"] * (peaks[1] > 1.05 * peaks[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as scratch:
        wrong = soak(Path(scratch), minutes) + long_video(Path(scratch))
    sys.exit("; ".join(wrong) or None)


if __name__ == "__main__":
    main()
