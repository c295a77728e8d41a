"""Helpers for any test."""

import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RTYOLO = [sys.executable, "-m", "rtyolo"]


def program(name):
    """The path of an outside program, or a skip."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.02)
    return value


def cli(*arguments, **options):
    """Run the command as a user would."""
    command = [*RTYOLO, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
