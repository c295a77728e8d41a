"""The Python API, as docs/api.md describes it."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtyolo
from harness.support import wait_for
from harness.toy import block, frames_of, scene, write_clip
from rtyolo.cli.main import COMMANDS


@pytest.fixture(scope="module")
def detector(toy):
    with rtyolo.Detector(toy, size=320) as made:
        yield made


def lefts(found):
    return [round(float(detections.boxes[0, 0])) for detections in found]


def test_one_array(detector):
    [found] = detector(scene())
    assert (found.label, found.class_id, found.score) == ("block", 0, pytest.approx(0.9))
    assert found.box == pytest.approx(block())


def test_lists_batches_and_threads_keep_their_order_and_their_results(detector):
    pictures, expected = [scene(shift=shift) for shift in range(9)], list(range(40, 49))
    with ThreadPoolExecutor(4) as threads:
        answers = [detector(pictures), detector(np.stack(pictures)), list(threads.map(detector, pictures))]
    assert [lefts(found) for found in answers] == [expected] * 3
    assert detector([]) == []


def test_a_view_is_read_as_it_looks(detector):
    assert lefts([detector(scene()[:, ::-1])]) == [200]


@pytest.mark.parametrize(
    "wrong", [None, np.zeros((8, 8, 3)), np.zeros((3, 8, 8), "u1"), np.zeros((0, 8, 3), "u1")]
)
def test_what_is_not_a_picture_is_refused(wrong, detector):
    with pytest.raises(rtyolo.UsageError, match="uint8 BGR array"):
        detector(wrong)


def test_results_and_their_frames_outlive_the_stream(detector, tmp_path):
    with rtyolo.stream(
        write_clip(tmp_path / "in.mp4", speed=2), detector=detector, record=tmp_path / "o.mp4"
    ) as run:
        results = list(run)
    expected = list(range(40, 100, 2))
    assert [result.frame for result in results] == list(range(30))
    assert lefts(result.detections for result in results) == expected
    assert [np.argmax(result.image[120, :, 2] > 135) for result in results] == expected
    assert lefts([detector(results[0].image)]) == [40]


def test_leaving_early_finishes_the_recording_and_the_threads(toy, clip, tmp_path):
    before = set(threading.enumerate())
    with pytest.raises(KeyError), rtyolo.stream(clip, model=toy, record=tmp_path / "out.mp4") as results:
        for result in results:
            if result.frame == 9:
                raise KeyError
    assert 10 <= len(frames_of(tmp_path / "out.mp4")) < 60
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_callbacks_failure_reaches_the_caller(toy, clip, tmp_path):
    with pytest.raises(ZeroDivisionError):
        rtyolo.run(clip, model=toy, record=tmp_path, segment=1, on_event=lambda _: 1 / 0)
    assert frames_of(tmp_path / "clip_00h00m00s.mp4")


def test_sources_have_options_of_their_own(detector, clip):
    strict = rtyolo.Source(clip, "strict", conf=0.95, max_frames=2)
    statuses = rtyolo.run(clip, strict, detector=detector, max_frames=4)
    assert [(s.name, s.frames, s.boxes) for s in statuses] == [("clip", 4, 4), ("strict", 2, 0)]


def test_a_misspelt_option_suggests_the_right_one(clip):
    with pytest.raises(rtyolo.UsageError, match="Did you mean record"):
        rtyolo.stream(clip, recrod="out.mp4")


@pytest.mark.parametrize("key", ["web", "conf", "size", "device", "keep", "lines"])
def test_a_url_given_to_the_wrong_option_is_not_repeated(key, clip):
    with pytest.raises(rtyolo.UsageError) as refused:
        rtyolo.stream(clip, **{key: "rtsp://me:s3cret@127.0.0.1/"})
    assert "s3cret" not in str(refused.value)


def test_the_input_fits_one_video_unless_a_size_is_given(toy, clip, command):
    assert " at 160x120 " in command("run", clip, "-m", toy, "--max-frames", 1)[2]
    assert " at 160x160 " in command("run", clip, "-m", toy, "--max-frames", 1, "--size", 160)[2]


def test_several_videos_each_get_the_usual_size_that_holds_them(toy, clip, tmp_path, command):
    assert " at 160x120 " in command("run", clip, clip, "-m", toy, "--max-frames", 1)[2]
    odd = (
        write_clip(tmp_path / "odd.mp4", 1, size=(320, 130)),
        write_clip(tmp_path / "sq.mp4", 1, size=(64, 64)),
    )
    sizes = re.search(" at (.*) on ", command("run", clip, *odd, "-m", toy, "--max-frames", 1)[2])[1]
    assert set(sizes.split(" and ")) == {"160x120", "160x96", "160x160"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, command):
    status, out, _ = command(name, "--help")
    assert (status, f"usage: rtyolo {name}" in out) == (0, True)


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from rtyolo.cli.main import call; call(['--help']); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "doctor" in done.stdout
    assert not {"cupy", "tensorrt", "torch", "onnxruntime", "cv2", "av", "numpy"} & set(done.stderr.split())
