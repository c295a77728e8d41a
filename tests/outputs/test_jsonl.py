"""JSON Lines through restarts, rotation and interruptions."""

import json
import shutil

import pytest
from PIL import Image

import rtyolo
from harness.support import wait_for
from harness.toy import frames_of, lines_of, scene, write_clip
from rtyolo.errors import OptionError, OutputError
from rtyolo.outputs.jsonl import JsonLines
from rtyolo.results import Event, JsonLine


def line(frame):
    return JsonLine.of(Event("door", frame, 0, None, "connected", {}), "door", True)


WHOLE = line(0).text + b"\n"


@pytest.mark.parametrize(
    ("there", "kept"),
    [
        (WHOLE, WHOLE),
        (WHOLE + WHOLE[:4], WHOLE),
        (WHOLE + b'{"source": "' + b"x" * 200_000, WHOLE),
        (WHOLE + bytes(100), WHOLE),
        (WHOLE[:-1], WHOLE),
        (b"someone's notes", b"someone's notes\n"),
    ],
    ids=["whole", "half", "long half", "power cut", "no ending", "not ours"],
)
def test_appending_mends_the_end(there, kept, tmp_path):
    (tmp_path / "a").write_bytes(there)
    lines = JsonLines(tmp_path / "a", append=True)
    lines.write(line(0))
    lines.close()
    assert (tmp_path / "a").read_bytes() == kept + WHOLE


def test_standard_output_that_is_a_file_is_mended_too(capfdbinary):
    with open(1, "wb", closefd=False) as output:
        output.write(WHOLE + WHOLE[:20])
    JsonLines(None).write(line(0))
    assert capfdbinary.readouterr().out == WHOLE * 2


def test_a_truncated_or_moved_file_is_followed(tmp_path):
    path = tmp_path / "a.jsonl"
    lines, written = JsonLines(path), []
    lines.write(line(0))
    path.write_bytes(b"")
    lines.write(line(0))
    assert path.read_bytes() == WHOLE
    path.rename(tmp_path / "old")
    wait_for(lambda: written.append(lines.write(line(len(written) + 1))) or path.exists())
    lines.close()
    assert [one["frame"] for one in lines_of(tmp_path / "old") + lines_of(path)] == [*range(len(written) + 1)]


def test_a_second_run_appends(toy, clip, tmp_path):
    for _ in range(2):
        rtyolo.run(clip, model=toy, jsonl=tmp_path / "a.jsonl", append=True, max_frames=2)
    assert [one["frame"] for one in lines_of(tmp_path / "a.jsonl")] == [0, 1, 0, 1]


def test_a_csv_points_to_the_report(toy, clip, tmp_path):
    with pytest.raises(OptionError, match=r"rtyolo report \S*out\.jsonl"):
        rtyolo.run(clip, model=toy, jsonl=tmp_path / "out.csv")


@pytest.fixture
def archive(tmp_path):
    for name in "cam1/2027-01-01/10", "cam1/2027-01-02/10", "cam2/10":
        path = tmp_path / "arc" / f"{name}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_clip(path, 12, rate=10, size=(160, 120), speed=8)
    return tmp_path / "arc"


def test_resuming_gives_each_line_once_and_whole_recordings(archive, toy, tmp_path):
    def by_source():
        return sorted(map(json.dumps, lines_of(path)), key=lambda text: json.loads(text)["source"])

    path, out = tmp_path / "a.jsonl", tmp_path / "out"
    options = {"recursive": True, "jsonl": path, "record": out, "lines": "mid=50%,0,50%,100%", "model": toy}
    rtyolo.run(archive, resume=True, **options)
    whole, lines = by_source(), path.read_bytes().splitlines(keepends=True)
    videos = sorted(out.rglob("*.mp4"))
    assert [one.relative_to(out) for one in videos] == sorted(
        one.relative_to(archive) for one in archive.rglob("*.mp4")
    )

    # One video is finished, one stopped between a result and its event, and one was never started.
    done, half = ([one for one in lines if name in one] for name in (b"01-01", b"01-02"))
    crossing = next(n for n, one in enumerate(half) if b"crossing" in one)
    path.write_bytes(b"".join(done + half[:crossing]) + half[crossing][:30])
    finished = videos[0].stat()
    videos[1].write_bytes(videos[1].read_bytes()[:2000])
    shutil.copy(archive / "cam2/10.mp4", videos[2])
    with pytest.raises(OutputError, match=r"cam2/10\.mp4 exists"):
        rtyolo.run(archive, resume=True, **options)
    videos[2].unlink()
    assert len(rtyolo.run(archive, resume=True, **options)) == 2
    assert by_source() == whole
    assert videos[0].stat().st_mtime_ns == finished.st_mtime_ns
    assert [len(frames_of(one)) for one in videos] == [12] * 3
    assert not rtyolo.run(archive, resume=True, **options)
    assert by_source() == whole


def test_resuming_pictures(toy, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abcd":
        Image.fromarray(scene(64, 48)).save(tmp_path / "in" / f"{name}.png")
    path, options = tmp_path / "a.jsonl", {"model": toy, "record": tmp_path / "out", "resume": True}
    rtyolo.run(tmp_path / "in", jsonl=path, max_frames=3, **options)
    (tmp_path / "out/b.png").write_bytes(b"")
    [status] = rtyolo.run(tmp_path / "in", jsonl=path, **options)
    assert status.frames == 3
    assert [one["source"][-5:] for one in lines_of(path)] == ["a.png", "b.png", "c.png", "d.png"]
    assert [Image.open(one).size for one in (tmp_path / "out").iterdir()] == [(64, 48)] * 4
