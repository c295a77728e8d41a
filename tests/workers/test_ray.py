"""Ray calls outside addresses, so it only ever runs in a network namespace that has nothing but loopback."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.support import ROOT, program


def test_a_site_on_two_ray_nodes(tmp_path):
    if not find_spec("ray"):
        pytest.skip("the ray extra is not installed")
    for name in "ip", "mount", "ffmpeg", "mediamtx", "mosquitto":
        program(name)
    # With its own process ids too, nothing that Ray starts can outlive the test.
    apart = [program("unshare"), "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    apart += ["sh", "-c", 'ip link set lo up && mount -t tmpfs none /dev/shm && exec "$@"', "sh"]
    if (tried := subprocess.run([*apart, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"can't make a network namespace: {tried.stderr.strip()}")
    inside = [sys.executable, "-m", "pytest", "-xqs", "--no-skips", "-p", "no:cacheprovider"]
    inside += [f"--basetemp={tmp_path / 'inside'}", Path(__file__).with_name("on_two_nodes.py")]
    result = subprocess.run([*apart, *inside], cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    print(*(line for line in result.stdout.splitlines() if "resumed after" in line), sep="\n")
