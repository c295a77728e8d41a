"""Recordings of files: their length, sound, segments and failures."""

import gc
import os
import resource
import shutil
from fractions import Fraction
from itertools import accumulate

import av
import numpy as np
import pytest

import rtyolo
from harness.support import cli, wait_for
from harness.toy import GREEN, RED, ffmpeg, frames_of, lines_of, seconds_of, write_clip
from tests.outputs.cameras import Camera, names

UNEVEN = list(accumulate([0, *[1 / 30] * 10, *[1 / 5] * 5, 4, *[1 / 60] * 10]))


def beeps(path):
    """When each burst of sound starts, going by the count of samples, as a player does."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    loud = np.flatnonzero(np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames])) > 0.2)
    starts = loud[np.diff(loud, prepend=-(10**9)) > frames[0].rate / 5]
    return (frames[0].time + starts / frames[0].rate).tolist()


def with_beeps(clip, path, *options):
    """A beep at 0.5 s and each second after."""
    sound = f"aevalsrc='0.7*sin(3000*t)*between(mod(t,1),0.5,0.6)':d={seconds_of(clip)}"
    ffmpeg("-i", clip, "-f", "lavfi", "-i", sound, "-c:v", "copy", *options, path)
    return path


@pytest.mark.parametrize(
    "timing", [{"rate": Fraction(24000, 1001), "frames": 48}, {"times": UNEVEN}], ids=["23.976", "variable"]
)
def test_every_frame_keeps_its_timestamp(timing, toy, tmp_path):
    source = write_clip(tmp_path / "in.mp4", **timing)
    rtyolo.run(source, model=toy, record=tmp_path / "out.mp4", jsonl=tmp_path / "out.jsonl")
    times = [time for time, _ in frames_of(source)]
    assert [time for time, _ in frames_of(tmp_path / "out.mp4")] == pytest.approx(times, abs=1e-5)
    assert [line["time"] for line in lines_of(tmp_path / "out.jsonl")] == pytest.approx(times, abs=6e-4)
    assert seconds_of(tmp_path / "out.mp4") == pytest.approx(seconds_of(source), abs=0.05)


@pytest.mark.parametrize("leap", [0, 5000], ids=["backwards", "forwards"])
def test_joined_streams_last_as_long_as_their_parts(leap, toy, clip, tmp_path):
    parts = [
        with_beeps(clip, tmp_path / f"{n}.ts", "-c:a", "aac", "-output_ts_offset", offset)
        for n, offset in enumerate((100, leap))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    rtyolo.run(tmp_path / "joined.ts", model=toy, record=tmp_path / "out.mp4")
    assert len(frames_of(tmp_path / "out.mp4")) == 120
    assert seconds_of(tmp_path / "out.mp4") == pytest.approx(4, abs=0.1)
    assert beeps(tmp_path / "out.mp4") == pytest.approx([0.5, 1.5, 2.5, 3.5], abs=0.07)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("aac.mp4", ("-c:a", "aac")),
        ("g711.mov", ("-c:a", "pcm_mulaw", "-ar", 8000)),
        ("surround.mkv", ("-c:a", "flac", "-af", "pan=5.1|c0=c0|c1=c0|c2=c0", "-ar", 37800)),
        ("late.mkv", ("-c:a", "flac", "-af", "atrim=0.4")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_audio_stays_in_step(name, options, toy, clip, tmp_path):
    rtyolo.run(with_beeps(clip, tmp_path / name, *options), model=toy, record=tmp_path / "out.mp4")
    with av.open(tmp_path / "out.mp4") as recording:
        assert recording.streams.audio[0].codec_context.name == "aac"
    assert beeps(tmp_path / "out.mp4") == pytest.approx([0.5, 1.5], abs=0.02)
    assert seconds_of(tmp_path / "out.mp4") == pytest.approx(2, abs=0.05)


def test_a_joined_part_may_number_its_streams_differently(toy, clip, tmp_path):
    ffmpeg("-stream_loop", 5, "-i", clip, "-c", "copy", tmp_path / "a.ts")
    with_beeps(clip, tmp_path / "b.ts", "-mpegts_start_pid", 300)
    (tmp_path / "joined.ts").write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    [status] = rtyolo.run(tmp_path / "joined.ts", model=toy, detect_fps=1)
    assert status.frames >= 7 * 60 - 1  # FFmpeg drops the frame that it was gathering at the join.


def test_a_pause_of_a_night_is_kept(toy, tmp_path):
    source = write_clip(tmp_path / "in.mkv", times=[0, 1, 40_000, 40_001], speed=20)
    rtyolo.run(source, model=toy, record=tmp_path / "out.mp4", conf=1)
    frames = [(time, np.argmax(pixels[120, :, 2] > 135)) for time, pixels in frames_of(tmp_path / "out.mp4")]
    assert frames[-2:] == [(40_000, 80), (40_001, 100)]
    assert {left for _, left in frames[1:-2]} == {60}


def test_audio_that_decodes_to_nonsense_does_not_end_the_recording(toy, clip, tmp_path):
    source = tmp_path / "in.mkv"
    ffmpeg("-i", clip, "-f", "lavfi", "-i", "aevalsrc=0/0:d=2", "-c:v", "copy", "-c:a", "pcm_f32le", source)
    rtyolo.run(source, model=toy, record=tmp_path / "out.mp4")
    assert len(frames_of(tmp_path / "out.mp4")) == 60


@pytest.mark.parametrize(("name", "silent"), [("in.mp4", 0), ("in.ts", 0), ("late.mkv", 8)])
def test_a_slide_show_keeps_its_audio_on_many_cores(name, silent, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("rtyolo.pipeline.capture.cores", lambda: 16)
    ffmpeg("-i", write_clip(tmp_path / "slides.mp4", 7, rate=Fraction(1, 2)), tmp_path / "b frames.mp4")
    source = with_beeps(tmp_path / "b frames.mp4", tmp_path / name, "-c:a", "aac", "-af", f"atrim={silent}")
    rtyolo.run(source, model=toy, record=tmp_path / "out.mp4")
    assert beeps(tmp_path / "out.mp4") == pytest.approx([n + 0.5 for n in range(silent, 14)], abs=0.04)


def test_a_duration_cuts_video_and_audio_alike(toy, clip, tmp_path):
    rtyolo.run(with_beeps(clip, tmp_path / "in.mp4"), model=toy, record=tmp_path / "out.mp4", duration=1)
    assert len(frames_of(tmp_path / "out.mp4")) == 30
    assert seconds_of(tmp_path / "out.mp4") == pytest.approx(1, abs=0.03)


@pytest.fixture
def resized(tmp_path):
    parts = [
        write_clip(tmp_path / f"{n}.h264", 20, size=size) for n, size in enumerate([(320, 240), (128, 192)])
    ]
    (tmp_path / "resized.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    return tmp_path / "resized.h264"


def test_a_change_of_size_is_letterboxed_into_the_recording(resized, toy, tmp_path):
    rtyolo.run(resized, model=toy, record=tmp_path / "out.mp4", jsonl=tmp_path / "out.jsonl")
    assert [line["width"] for line in lines_of(tmp_path / "out.jsonl")] == [320] * 20 + [128] * 20
    frames = frames_of(tmp_path / "out.mp4")
    assert len(frames) == 40
    assert np.abs(frames[-1][1][140, [20, 120, 200]].astype(int) - [(0, 0, 0), RED, GREEN]).max() < 12


def test_a_change_of_size_starts_a_segment(resized, toy, tmp_path):
    rtyolo.run(resized, model=toy, record=tmp_path / "out", segment=60)
    found = sorted(
        (frames[0][1].shape, len(frames)) for frames in map(frames_of, (tmp_path / "out").iterdir())
    )
    assert found == [((192, 128, 3), 20), ((240, 320, 3), 20)]


def test_overwriting_never_replaces_a_segment_of_this_run(resized, toy, tmp_path):
    sizes = [(320, 240), (128, 192)] * 2
    resized.write_bytes(
        b"".join(write_clip(tmp_path / "n.h264", 3, size=size).read_bytes() for size in sizes)
    )
    for _ in range(2):
        rtyolo.run(resized, model=toy, record=tmp_path / "out", segment=60, overwrite=True)
        assert [len(frames_of(path)) for path in (tmp_path / "out").iterdir()] == [3] * 4


def test_a_finished_encoder_is_freed_without_the_garbage_collector(resized, toy, tmp_path):
    def encoders():
        return sum(type(one) is av.VideoCodecContext and one.is_encoder for one in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = encoders()
        rtyolo.run(resized, model=toy, record=tmp_path / "out", segment=60)
        wait_for(lambda: encoders() == before, 5)
    finally:
        gc.enable()


def test_segments_lose_no_frame_and_no_sound(toy, tmp_path):
    source = with_beeps(write_clip(tmp_path / "v.mp4", 100, speed=2), tmp_path / "in.mp4")
    events = []
    rtyolo.run(source, model=toy, record=tmp_path / "out", segment=1, conf=1, on_event=events.append)
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"in_00h00m0{second}s.mp4" for second in range(4)]
    assert [(event.frame, event.details["path"]) for event in events] == [
        (30 * n, str(p)) for n, p in enumerate(paths)
    ]
    lefts = [np.argmax(pixels[120, :, 2] > 135) for path in paths for _, pixels in frames_of(path)]
    assert lefts == pytest.approx(list(range(40, 240, 2)), abs=1)
    for path in paths[:3]:
        assert seconds_of(path) == pytest.approx(1, abs=0.04)
        assert beeps(path) == pytest.approx([0.5], abs=0.02)


def test_keep_deletes_only_this_sources_own_oldest_segments(toy, tmp_path):
    source, out = write_clip(tmp_path / "door.mp4", 180), tmp_path / "out"
    rtyolo.run(rtyolo.Source(source, "yard"), model=toy, record=out, segment=1)
    size = (out / "yard_00h00m03s.mp4").stat().st_size
    strangers = [*out.iterdir(), out / "door_20200101T000000Z.mp4", out / "door.mp4"]
    for path in strangers[-2:]:
        shutil.copy(source, path)
    shutil.copy(out / "yard_00h00m00s.mp4", out / "door_20200101T000001Z.mp4")
    strangers.append(out / "door_20200101T000001Z.mp4")
    rtyolo.run(source, model=toy, record=out, segment=1, keep=f"{2.5 * size}B")
    assert sorted(set(out.iterdir()) - set(strangers)) == [
        out / "door_00h00m04s.mp4",
        out / "door_00h00m05s.mp4",
    ]
    assert all(path.exists() for path in strangers)
    rtyolo.run(source, model=toy, record=out, segment=1, keep=f"{2.5 * size}B", duration=3, overwrite=True)
    assert {path.name for path in set(out.iterdir()) - set(strangers)} == {
        "door_00h00m01s.mp4",
        "door_00h00m02s.mp4",
    }


def files_of_at_most(size):
    """For `cli`. Python would cut its own cached bytecode short, and then fail to import it."""
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        "env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    }


@pytest.mark.parametrize("output", ["--record", "--jsonl"])
def test_a_full_disk_is_an_error_that_keeps_what_was_written(output, toy, tmp_path):
    source, out = write_clip(tmp_path / "in.mp4", 300), tmp_path / "out.mp4"
    rtyolo.run(source, model=toy, **{output[2:]: out})
    room = out.stat().st_size * 2 // 3
    out.unlink()
    done = cli("run", source, "-m", toy, output, out, **files_of_at_most(room))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"error: can't write {out}: File too large.")
    if output == "--record":
        assert 120 <= len(frames_of(out)) < 300
        ffmpeg("-xerror", "-i", out, "-f", "null", "-")
    else:
        assert out.read_text().endswith("}\n")
        assert 150 < len(lines_of(out)) < 300


def test_a_disk_that_fills_while_the_index_is_written_loses_no_frame(toy, clip, tmp_path):
    out = tmp_path / "out.mp4"
    rtyolo.run(clip, model=toy, record=out)
    room = out.stat().st_size - 100
    assert (
        cli("run", clip, "-m", toy, "--record", out, "--overwrite", **files_of_at_most(room)).returncode == 1
    )
    assert len(frames_of(out)) == 60


@pytest.mark.parametrize("sound", [None, (8000, 1)])
def test_an_outage_at_the_end_is_recorded(sound, tmp_path):
    Camera(record=tmp_path / "out.mp4", sound=sound).play(0, 2.8, sound).close(until=10)
    assert seconds_of(tmp_path / "out.mp4") == pytest.approx(10, abs=0.15)


def test_audio_that_a_camera_gains_goes_on_in_a_second_file(tmp_path):
    camera = Camera(record=tmp_path / "out.mp4").play(0, 2).play(5, 8, sound=True)
    camera.close()
    first, second = (tmp_path / name for name in names(tmp_path))
    assert [event.details["path"] for event in camera.events] == [str(second)]
    assert len(frames_of(first)) + len(frames_of(second)) == camera.frames
    assert seconds_of(first) + seconds_of(second) == pytest.approx(8, abs=0.15)
    assert beeps(second) == pytest.approx([0], abs=0.15)


def test_a_recording_that_appears_after_the_checks_is_not_replaced(tmp_path):
    camera = Camera(record=tmp_path / "out.mp4")
    (tmp_path / "out.mp4").write_text("a lost worker's")
    camera.play(0, 1).close()
    assert (tmp_path / "out.mp4").read_text() == "a lost worker's"
    assert len(frames_of(tmp_path / "out_20270101T000000Z.mp4")) == 5
    assert [event.details["path"] for event in camera.events] == [str(tmp_path / "out_20270101T000000Z.mp4")]
