"""CPU time that tracking, counting, the live page and MQTT add to a 720p frame with 100 objects."""

from collections.abc import Callable
from contextlib import closing
from time import process_time

import numpy as np

import rtyolo
from harness.mosquitto import Mosquitto
from rtyolo.detections import Detections
from rtyolo.outputs.draw.annotate import annotate
from rtyolo.outputs.mqtt.sink import MqttSink
from rtyolo.outputs.web.snapshots import to_jpeg
from rtyolo.picture import Picture, PixelFormat
from rtyolo.pipeline.steps import Steps
from rtyolo.results import JsonLine
from rtyolo.settings.options import SourceOptions
from rtyolo.settings.watching import RunOptions
from rtyolo.system.control import Control
from rtyolo.workers.run import Run

from .bench import Bench, heading, row

OBJECTS, FRAMES, RATE = 100, 300, 30
NAMES = ("person", "bicycle", "car")


def crowd() -> list[rtyolo.Result]:
    """Objects of three classes that walk in straight lines, with trembling boxes and scores."""
    random = np.random.default_rng(0)
    planes = tuple(np.full(shape, 128, np.uint8) for shape in [(720, 1280), (360, 640), (360, 640)])
    picture, class_ids = Picture(planes, PixelFormat.I420), np.arange(OBJECTS, dtype=np.int32) % len(NAMES)
    places, speeds = random.uniform(0, [1240, 620], (OBJECTS, 2)), random.normal(0, 15, (OBJECTS, 2))
    results = []
    for frame in range(FRAMES):
        corners = np.tile(places + speeds * frame / RATE, 2) + random.normal([0, 0, 40, 100], 1, (OBJECTS, 4))
        scores = random.uniform(0.15, 0.95, OBJECTS)
        found = Detections(corners.astype(np.float32), scores.astype(np.float32), class_ids, NAMES)
        results.append(rtyolo.Result("crowd", frame, frame / RATE, None, found, picture))
    return results


def report(name: str, work: Callable[[list[rtyolo.Result]], None], results: list[rtyolo.Result]) -> None:
    """The best of three passes, over all of the process's threads."""
    seconds = []
    for _ in range(3):
        started = process_time()
        work(results)
        seconds.append(process_time() - started)
    row(name, f"{1000 * min(seconds) / len(results):.2f}")


def follow(**options: object) -> Callable[[list[rtyolo.Result]], None]:
    detector = rtyolo.Detector(device="cpu")  # Only asked for its classes.

    def work(results: list[rtyolo.Result]) -> None:
        steps = Steps(SourceOptions.pick(options), detector)
        for result in results:
            for step in steps:
                result = step(result)

    return work


def view(results: list[rtyolo.Result]) -> None:
    for result in results:
        to_jpeg(annotate(result.picture, result), 640)


def run(bench: Bench) -> None:
    def send(results: list[rtyolo.Result]) -> None:
        run = Run(Control())
        with closing(MqttSink(RunOptions(mqtt=broker.url), run, run.control, run.dropped)) as sink:
            for result in results:
                sink.put(JsonLine.of(result, "crowd", live=False))

    results = crowd()
    heading("CPU time with 100 objects at 720p", "ms a frame")
    report("`--track`", follow(track=True), results)
    report("`--track`, a line and a zone", follow(lines="a=0,50%,100%,50%", zones="b=0,0,50%,100%"), results)
    report("`--web`, a picture 640 wide, shared by its viewers", view, results)
    with Mosquitto(bench.scratch) as broker:
        report("`--mqtt`, to Mosquitto on loopback", send, results)
