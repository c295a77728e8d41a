"""A wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile

from harness.support import ROOT
from harness.toy import frames_of, lines_of

DEMO = """
import sys
sys.modules["torch"] = None
import rtyolo.cli.main, rtyolo.system.paths
print(*sorted(path.name for path in rtyolo.system.paths.shipped("kernels").iterdir()), rtyolo.__file__)
sys.exit(rtyolo.cli.main.call(["demo", "--device", "cpu", "--jsonl", "demo.jsonl"]))
"""


def test_the_demo_runs_from_a_wheel_with_an_empty_home(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = {"HOME": tmp_path, "PYTHONPATH": tmp_path / "site", "PATH": os.defpath}
    done = subprocess.run(
        [sys.executable, "-c", DEMO], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    *kernels, package = done.stdout.split()
    assert package.startswith(str(tmp_path))
    assert kernels == sorted(path.name for path in (ROOT / "kernels").iterdir())
    assert "recorded to rtyolo-demo.mp4" in done.stderr
    assert "FPS with bundled" in done.stderr
    lines = lines_of(tmp_path / "demo.jsonl")
    assert len(lines) == len(frames_of(tmp_path / "rtyolo-demo.mp4"))
    assert {"person", "cat"} <= {found["label"] for line in lines for found in line["detections"]}
