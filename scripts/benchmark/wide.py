"""Every feature, small and large, through the command line and the API. Cost should follow the work."""

import json
import os
import threading
from pathlib import Path
from time import perf_counter
from urllib.request import urlopen

import rtyolo
from harness.mediamtx import MediaMtx
from harness.networks import write_network
from harness.support import RTYOLO, free_port, wait_for
from harness.toy import ffmpeg

from .bench import Bench, heading, row

FRAMES = 240
PICTURES = 2000
REGIONS = {"lines": "door=0,50%,100%,50%", "zones": "hall=0,0,50%,100%"}
FLAGS = {"lines": "--line", "zones": "--zone"}


def run(bench: Bench) -> None:
    heading("work, with yolo-fastest-1.1-xl", "command, FPS", "API, FPS", "peak MB")
    clip, small = bench.clip(720, FRAMES), bench.clip(360, FRAMES)
    for height in 360, 720, 1080, 2160:
        _both(
            bench, f"{height}p, recorded", [bench.clip(height, FRAMES // (1 + (height > 1080)))], record="out"
        )
    for count in 1, 4, 16:
        _both(
            bench,
            f"{count} x 360p at 320x320",
            [small] * count,
            size=320,
            max_frames=60 if count > 4 else FRAMES,
        )
    for boxes, options in (0, {"conf": 1}), (30, {"conf": 0.001, "max_det": 30}), (300, {"conf": 0.001}):
        _both(
            bench,
            f"720p, recorded, {boxes} boxes at score {options['conf']}",
            [clip],
            record="out",
            **options,
        )
    _both(bench, "720p", [clip])
    _both(bench, "720p, tracked", [clip], track=True)
    _both(bench, "720p, a line and a zone", [clip], **REGIONS)
    _both(bench, "720p, live page with no viewer", [clip], web=free_port())
    row("720p, live page with a viewer", "", f"{_watched(bench, clip):.0f}", "")
    folder = _pictures(bench, small)
    _both(bench, f"{PICTURES} JPEG pictures, 640x360", [folder])

    heading("command", "seconds")
    yolov3 = write_network(bench.scratch, (bench.models / "cfg" / "yolov3.cfg").read_text())
    first = ["run", next(folder.iterdir()), "-m", yolov3, "--device", "cpu"]
    for name, command in (
        ("`--help`", ["--help"]),
        ("one picture through full YOLOv3, converting it", first),
        ("the same, cached", first),
        (f"`eval` on {PICTURES} pictures", ["eval", _labels(bench, folder), folder, "-m", bench.fastest]),
    ):
        row(name, f"{bench.time(*RTYOLO, *command).seconds:.2f}")

    heading("CPU time for a frame", "microseconds")
    with MediaMtx(bench.scratch) as server:
        for name, publish in ("720p, recorded", None), ("720p, recorded and published", server.url("out")):
            started = sum(os.times()[:4])  # With the process that publishes.
            rtyolo.run(
                clip, model=bench.fastest, record=bench.scratch / "out.mp4", overwrite=True, publish=publish
            )
            row(name, f"{(sum(os.times()[:4]) - started) / FRAMES * 1e6:.0f}")


def _both(bench: Bench, name: str, sources: list[Path], **options: object) -> None:
    flags = [
        part
        for key, value in options.items()
        for part in (FLAGS.get(key, f"--{key.replace('_', '-')}"), value)
        if part is not True
    ]
    command = bench.time(
        *RTYOLO, "run", *sources, "-m", bench.fastest, "--device", "cpu", "--jsonl", "-", *flags
    )
    if "record" in options:
        options["record"] = command.folder / "api"
    with _stream(bench, *sources, **options) as results:
        fps = _fps(results)
    row(name, f"{command.fps:.0f}", f"{fps:.0f}", f"{command.megabytes:.0f}")


def _stream(bench: Bench, *sources: Path, **options: object) -> rtyolo.Stream:
    # With somewhere to write, a watched file isn't slowed to its own speed.
    return rtyolo.stream(*sources, model=bench.fastest, device="cpu", jsonl="/dev/null", **options)


def _fps(results: rtyolo.Stream) -> float:
    times = [perf_counter() for _ in results]
    return (len(times) - 1) / (perf_counter() - times[0])


def _watched(bench: Bench, clip: Path) -> float:
    """The viewer asks for 15 pictures a second."""
    done = threading.Event()

    def view() -> None:
        wait_for(lambda: results.status()[0].detected)
        while not done.wait(1 / 15) and results.status()[0].frames < FRAMES - 30:
            urlopen(f"{results.web_url.rstrip('/')}/snapshot/cam.jpg?width=640").read()

    with _stream(bench, f"cam={clip}", web=0) as results:
        threading.Thread(target=view).start()
        fps = _fps(results)
        done.set()
    return fps


def _pictures(bench: Bench, clip: Path) -> Path:
    (folder := bench.scratch / "pictures").mkdir()
    ffmpeg("-stream_loop", -1, "-i", clip, "-frames:v", PICTURES, "-q:v", 3, folder / "%d.jpg")
    return folder


def _labels(bench: Bench, folder: Path) -> Path:
    """Made-up boxes: only the time is of interest."""
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(1, PICTURES + 1)]
    boxes = [
        {"id": 8 * n + k, "image_id": n, "category_id": 1, "bbox": [70 * k, 100, 30, 80]}
        for n in range(1, PICTURES + 1)
        for k in range(8)
    ]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "person"}]}
    (path := bench.scratch / "labels.json").write_text(json.dumps(document))
    return path
