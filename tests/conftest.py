import os

import pytest
from hypothesis import settings

from harness.mediamtx import MediaMtx
from harness.support import ROOT
from harness.toy import write_clip, write_model
from rtyolo.cli.main import call

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a skipped test, unless it needs a GPU")
    parser.addoption("--require-gpu", action="store_true", help="fail a skipped GPU test")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return _refuse_skip(
        report, item.config, "--require-gpu" if item.get_closest_marker("gpu") else "--no-skips"
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _refuse_skip(report, collector.config, "--no-skips")


def _refuse_skip(report, config, flag):
    if report.skipped and config.getoption(flag):
        report.outcome = "failed"
        report.longrepr = f"skipped under {flag}: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RTYOLO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """Reference data that belongs to other people, kept beside the checkout."""
    folder = ROOT.parent / "shared"
    return folder if (folder / "models").is_dir() else pytest.skip("no reference data in ../shared")


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The model of harness/toy.py."""
    return write_model(tmp_path_factory.mktemp("toy") / "toy.onnx")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Two seconds of the toy scene, 320x240 at 30 FPS."""
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", frames=60)


@pytest.fixture
def mediamtx(tmp_path_factory):
    with MediaMtx(tmp_path_factory.mktemp("mediamtx")) as server:
        yield server


@pytest.fixture
def command(capfd):
    """Runs a command line in this process, which is quicker than `cli`. Gives (status, stdout, stderr)."""

    def run(*arguments):
        status = call([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run
