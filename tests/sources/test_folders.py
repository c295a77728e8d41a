"""What is found in a folder, and what it is named."""

from pathlib import Path

import pytest

from rtyolo.errors import SourceError
from rtyolo.sources.source import Source, resolve

DAYS = ["cam1/2027-01-01/10", "cam1/2027-01-02/10", "cam2/2027-01-01/10"]


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [
        *(f"{day}.mp4" for day in DAYS),
        "top.VOB",
        "a.jpe",
        "cam2/b.jpg",
        "notes.txt",
        "out/old.mp4",
    ]:
        (tmp_path / "arc" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "arc" / name).touch()
    (tmp_path / "arc/cam2/loop").symlink_to(tmp_path / "arc")


def names(*sources, **options):
    return [(one.name, one.nested) for one in resolve(list(map(Source, sources)), options)]


def test_what_is_passed_over_is_said(caplog):
    assert names("arc") == [("arc", False), ("top", False)]
    assert caplog.messages == ["arc: passed over 1 .txt file, 3 subfolders, which --recursive would read."]
    with pytest.raises(
        SourceError, match="holds no pictures or videos, only 2 subfolders, which --recursive"
    ):
        names("arc/cam1")


def test_subfolders_are_read_once_and_outputs_are_not():
    inner = [(name, True) for name in (*DAYS[:2], "cam2", DAYS[2])]
    assert names("arc", recursive=True, record="arc/out") == [("arc", False), ("top", False), *inner]
    assert names("site=arc/cam1", recursive=True)[0] == ("site/2027-01-01/10", True)


def test_videos_that_would_share_a_name_are_named_by_their_paths():
    assert names(*sorted(Path("arc").glob("cam?/2*/10.mp4"))) == [(day, True) for day in DAYS]
    assert names(f"arc/{DAYS[0]}.mp4", "arc/top.VOB") == [("10", False), ("top", False)]
    assert names("arc/top.VOB", "arc/top.VOB") == [("top", False), ("top-2", False)]
