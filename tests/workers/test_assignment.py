"""What a source's records and status look like across lost workers. No Ray is needed for that."""

import pytest

from harness.support import wait_for
from rtyolo.cluster.feed import Feed
from rtyolo.outputs.targets import plan_targets
from rtyolo.pipeline.outlet import Outlet
from rtyolo.regions import LineCount, Tally
from rtyolo.settings.watching import RunOptions
from rtyolo.sources.source import Source, resolve
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control


class Kept(list):
    name = "kept"
    write = list.append

    def close(self):
        pass


@pytest.fixture
def feed():
    kept = Kept()
    outlet = Outlet(kept, Control(False))

    def make(where, **options):
        [source] = inputs = resolve([Source(where, "door", **options)], {})
        [targets] = plan_targets(inputs, RunOptions())
        return Feed(source, targets, [outlet], SourceStatus("door", source.reader.live)), kept

    yield make
    outlet.close()


def result(frame):
    return {"source": "door", "frame": frame, "time": frame / 10, "detections": [{"track_id": 1}]}


def crossing(frame):
    return {"source": "door", "frame": frame, "time": frame / 10, "event": "crossing", "track_id": 1}


@pytest.mark.parametrize("cut", range(7))
def test_a_video_gives_each_line_once_wherever_its_worker_is_lost(feed, clip, cut):
    video, kept = feed(clip)
    lines = [result(0), result(1), crossing(1), crossing(1), result(2), crossing(2)]
    for attempt in lines[:cut], lines[:1]:
        for line in attempt:
            video.take(line)
        video.interrupt()
    for line in [*lines, result(3)]:
        video.take(line)
    wait_for(lambda: result(3) in kept)
    assert kept == [*lines, result(3)]


def test_a_video_is_not_over_until_its_last_lines_have_come(feed, clip):
    video, _ = feed(clip)
    for done in False, True:
        video.update(SourceStatus("door", False, "finished"), "node", done)
        assert video.over == done


def test_a_camera_goes_on_from_where_it_was_in_a_new_file(feed, tmp_path):
    path = tmp_path / "door.mp4"
    camera, kept = feed("rtsp://127.0.0.1/cam", record=path, overwrite=True, duration=600, max_frames=100)
    assert camera.plan()[1].recording == path

    def shift():
        tally = Tally({"gate": LineCount("gate", (), {"in": {"person": 1}, "out": {}})}, {})
        camera.update(
            SourceStatus("door", True, "running", frames=30, detected=2, tally=tally), "node", False
        )
        for line in result(0), result(29), crossing(29):
            camera.take(line)

    shift()
    camera.interrupt()
    assert camera.status.state == "reconnecting"
    source, targets = camera.plan()
    assert targets.recording != path and targets.recording.parent == tmp_path and not source.options.overwrite
    assert source.options.max_frames == 70 and 500 < source.options.duration <= 597.1
    shift()

    wait_for(lambda: len(kept) == 7)
    assert [line["frame"] for line in kept] == [0, 29, 29, 29, 30, 59, 59]
    assert kept[3]["event"] == "disconnected"
    assert [line["time"] for line in kept] == sorted(line["time"] for line in kept)
    assert (kept[2]["track_id"], kept[4]["detections"][0]["track_id"], kept[6]["track_id"]) == (1, 2, 2)
    status = camera.status
    assert (status.frames, status.detected, status.reconnects) == (60, 4, 1)
    assert status.tally.lines["gate"].crossings == {"in": {"person": 2}, "out": {}}
