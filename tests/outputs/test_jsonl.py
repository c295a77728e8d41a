"""JSON Lines through restarts, rotation and interruptions."""

import pytest

import rtyolo
from harness.support import wait_for
from harness.toy import lines_of
from rtyolo.errors import OptionError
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
