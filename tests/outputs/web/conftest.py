from contextlib import ExitStack, closing

import pytest

from harness.toy import write_clip
from rtyolo import Stream
from rtyolo.outputs.web import WebServer
from rtyolo.settings.watching import RunOptions


@pytest.fixture
def watch(toy):
    """Starts a run with a page on a free port, which lasts for the test."""
    with ExitStack() as runs:
        yield lambda *sources, **options: runs.enter_context(
            Stream(sources, {"model": toy, "web": 0, **options}, iterable=False)
        )


@pytest.fixture
def serve():
    """Starts a server for a `StagedRun`."""
    with ExitStack() as servers:
        yield lambda run, **options: servers.enter_context(
            closing(WebServer(RunOptions(web=0, **options), run, run.control))
        )


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """Two minutes at 4 FPS. A file that is only watched plays at its own speed, and so holds a run open."""
    return write_clip(tmp_path_factory.mktemp("long") / "yard.mp4", frames=480, rate=4)


@pytest.fixture(scope="session")
def crossing_clip(tmp_path_factory):
    """Half a second, in which the block passes the middle from left to right."""
    return write_clip(tmp_path_factory.mktemp("crossing") / "door.mp4", frames=15, speed=10)
