"""Several GPUs in one machine. They are pretend ones, which refuse memory that belongs to another."""

import pytest

pytest.importorskip("cupy")

import rtyolo
from harness.pretend import pretend_gpus
from harness.toy import block, overlap
from rtyolo.config import Site
from rtyolo.pipeline.route import Route


@pytest.fixture
def site(tmp_path, toy, clip):
    cameras = "".join(f"{name} = '{clip}'\n" for name in "abcde")
    shared = f"model = '{toy}'\ndevice = ['cuda:0', 'cuda:2']\nprecision = 'fp32'\nmax_frames = 3\n"
    (tmp_path / "site.toml").write_text(f"{shared}[cameras]\n{cameras}")
    return Site(tmp_path / "site.toml")


def test_cameras_are_dealt_out_to_one_detector_on_each_gpu_named(site, monkeypatch):
    dealt, make = {}, Route.__init__

    def noted(route, task, scheduler, *rest):
        dealt[task.source.name] = scheduler.detector.gpu
        make(route, task, scheduler, *rest)

    monkeypatch.setattr(Route, "__init__", noted)
    with pretend_gpus(3) as machine, rtyolo.stream(*site.sources, **site.options) as stream:
        results = list(stream)
    assert [detector.gpu for detector in stream.detectors] == [0, 2] and machine.started == {0, 2}
    assert dealt == {"a": 0, "b": 2, "c": 0, "d": 2, "e": 0}
    assert sorted((result.source, result.frame) for result in results) == [
        (n, i) for n in "abcde" for i in range(3)
    ]
    assert all(overlap(result.detections.boxes[0], block()) > 0.9 for result in results)


def test_a_gpu_that_is_not_there_is_refused_before_anything_starts(site):
    with pretend_gpus(2) as machine, pytest.raises(rtyolo.DeviceError, match="there is no GPU 2"):
        rtyolo.stream(*site.sources, **site.options)
    assert not machine.counts["graph launches"]
