"""Webcams, and a detector that is slower than its cameras. A stand-in plays OpenCV's capture device."""

import threading
import time
from collections import Counter
from statistics import median

import cv2
import numpy as np
import pytest

import rtyolo
from harness.support import wait_for
from harness.toy import RED, frames_of, lines_of, scene, seconds_of
from rtyolo.detect.cpu.engine import Engine
from rtyolo.outputs.jsonl import JsonLines
from rtyolo.outputs.video.output import VideoOutput

FOURCC, WIDTH, HEIGHT, FPS = (
    cv2.CAP_PROP_FOURCC,
    cv2.CAP_PROP_FRAME_WIDTH,
    cv2.CAP_PROP_FRAME_HEIGHT,
    cv2.CAP_PROP_FPS,
)


@pytest.fixture
def plugged(monkeypatch):
    """Clear it to unplug every webcam. They give at most 320x240, and 60 FPS."""
    present = threading.Event()
    present.set()

    class Capture:
        def __init__(self, device, backend):
            self.mode = {FOURCC: cv2.VideoWriter.fourcc(*"YUYV"), WIDTH: 320, HEIGHT: 240, FPS: 30}
            self.get, self.isOpened, self.due = self.mode.get, present.is_set, time.monotonic()

        def set(self, key, value):
            self.mode[key] = min(value, {WIDTH: 320, HEIGHT: 240, FPS: 60}.get(key, value))

        def grab(self):
            self.due += 1 / self.mode[FPS]
            time.sleep(max(self.due - time.monotonic(), 0))
            return present.is_set()

        def retrieve(self):
            return True, scene(self.mode[WIDTH], self.mode[HEIGHT])

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    return present


@pytest.fixture
def slow_engine(monkeypatch):
    """100 ms a frame, on two cores."""
    monkeypatch.setattr("rtyolo.detect.device.cores", lambda: 2)
    run = Engine.run
    monkeypatch.setattr(Engine, "run", lambda *given: time.sleep(0.1) or run(*given))


def test_the_mode_obtained_is_reported(plugged, toy, command):
    status, _, stderr = command(
        "run", 0, "-m", toy, "--camera-size", "4000x120", "--camera-fps", 90, "--max-frames", 2
    )
    assert status == 0
    assert "webcam0: connected, 320x120 at 60 FPS MJPG." in stderr


def test_a_webcam_that_is_not_there_is_named(toy, command):
    status, _, stderr = command("run", 987, "-m", toy, "--duration", 0.2)
    assert status == 1
    assert stderr.count("can't connect") == stderr.count("webcam987 never gave a frame") == 1


def test_an_unplugged_webcam_comes_back_in_a_new_segment(plugged, toy, tmp_path):
    events = []
    with rtyolo.stream(0, model=toy, record=tmp_path, segment=1, on_event=events.append) as run:
        wait_for(lambda: run.status()[0].frames > 3)
        plugged.clear()
        time.sleep(2.2)
        before = run.status()[0].frames
        plugged.set()
        wait_for(lambda: run.status()[0].frames > before + 3, 5)
    [gone, back] = [event for event in events if event.event != "segment"][1:]
    assert (gone.event, gone.frame, back.event, back.frame) == (
        "disconnected",
        before - 1,
        "connected",
        before,
    )
    assert back.time - gone.time > 2.1
    paths = [event.details["path"] for event in events if event.event == "segment"]
    assert sorted(map(str, tmp_path.iterdir())) == sorted(paths)
    assert sum(len(frames_of(path)) for path in paths) == run.status()[0].frames
    assert max(map(seconds_of, paths)) < 1.5


def test_a_slow_detector_skips_frames_and_the_recording_keeps_them(plugged, slow_engine, toy, tmp_path):
    with rtyolo.stream(0, model=toy, record=tmp_path / "out.mp4", duration=3) as run:
        seen = [(result.frame, run.status()[0].frames) for result in run]
    [status] = run.status()
    assert status.skipped > status.detected > 10
    assert status.skipped + status.detected == status.frames
    # Six frames come in two passes of the detector.
    assert median(latest - 1 - frame for frame, latest in seen[-10:]) <= 6
    frames = frames_of(tmp_path / "out.mp4")
    assert (len(frames), status.dropped) == (status.frames, {})
    assert all(np.abs(pixels[120, 40].astype(int) - RED).max() > 50 for _, pixels in frames[seen[0][0] :])


def test_fast_and_slow_cameras_get_equal_turns(plugged, slow_engine, toy):
    cameras = [rtyolo.Source(n, camera_fps=fps) for n, fps in enumerate((60, 60, 30, 15))]
    with rtyolo.stream(*cameras, model=toy, duration=2) as run:
        turns = Counter(result.source for result in run)
    assert len(turns) == 4
    assert max(turns.values()) - min(turns.values()) <= 2


def test_detect_fps_limits_inference_and_not_the_recording(clip, toy, tmp_path):
    [status] = rtyolo.run(
        clip, model=toy, detect_fps=5, jsonl=tmp_path / "o.jsonl", record=tmp_path / "o.mp4"
    )
    assert [line["frame"] for line in lines_of(tmp_path / "o.jsonl")] == list(range(0, 60, 6))
    assert (status.skipped, len(frames_of(tmp_path / "o.mp4"))) == (50, 60)


def test_a_stalled_recorder_drops_and_counts_and_detection_goes_on(plugged, toy, tmp_path, monkeypatch):
    free, write = threading.Event(), VideoOutput.write
    monkeypatch.setattr(VideoOutput, "write", lambda *given: free.wait(30) and write(*given))
    with rtyolo.stream(0, model=toy, camera_fps=60, record=tmp_path / "out.mp4") as run:
        wait_for(lambda: run.status()[0].dropped.get("record", 0) > 5)
        free.set()
    [status] = run.status()
    assert status.detected > 20
    assert len(frames_of(tmp_path / "out.mp4")) + status.dropped["record"] == status.frames


def test_a_stalled_reader_of_lines_does_not_hold_up_the_end(plugged, toy, tmp_path, monkeypatch):
    free = threading.Event()
    monkeypatch.setattr(JsonLines, "write", lambda *_: free.wait(30))
    [status] = rtyolo.run(0, model=toy, jsonl=tmp_path / "o.jsonl", max_frames=10)
    free.set()
    assert status.dropped == {"jsonl": status.detected}
