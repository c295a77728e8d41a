"""scripts/gpu_check.py on pretend GPUs, so that its time on a real one isn't spent on slips in Python."""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest

pytest.importorskip("cupy")

from harness.pretend import pretend_environment
from harness.support import ROOT
from scripts import gpu_check
from scripts.gpu_checks.rows import FAILED, MEASURED, MISSED, NOT_RUN, PASSED, Settings, guarded


def run_script(folder, *arguments, **options):
    command = [sys.executable, ROOT / "scripts" / "gpu_check.py", "--quick", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, **options)
    rows = json.loads((folder / "gpu-report.json").read_text())["rows"]
    assert all(row["name"] in (folder / "gpu-report.md").read_text() for row in rows)
    return done.returncode, {row["name"]: row["state"] for row in rows}


@pytest.mark.parametrize(
    ("name", "results"),
    [
        ("arrays", 1),
        ("torch_engine", 1),
        ("stage_speed", 6),
        ("python_cost", 5),
        ("pipeline", 2),
        ("engine_speed", 2),
    ],
)
def test_a_check_runs_through(name, results, model, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from harness.pretend import nvdec, pytorch

    if name in ("torch_engine", "stage_speed"):
        pytorch.install(monkeypatch)
    nvdec.install(monkeypatch)
    settings = Settings(tmp_path, str(model.path), quick=True)
    rows = list(guarded(name, lambda: import_module(f"scripts.gpu_checks.{name}").run(settings)))
    assert not [row for row in rows if row.state == FAILED]
    assert sum(row.state in (PASSED, MISSED, MEASURED) for row in rows) >= results, rows


def test_it_reports_what_passed_and_what_could_not_run(model, tmp_path):
    arguments = "--only", "engines", "video_speed", "--ultralytics", "absent", "--model", model.path
    status, states = run_script(tmp_path, *arguments, env=pretend_environment())
    assert status == 0 and states.pop("video_speed") == NOT_RUN
    assert len(states) == 5 and set(states.values()) == {PASSED}


def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert run_script(tmp_path, "--only", "kernels", env=environment) == (1, {"kernels": NOT_RUN})


def test_a_check_that_hangs_fails_and_one_that_runs_out_of_time_does_not(tmp_path):
    (hung,) = gpu_check.run_round({"kernels": 0}, tmp_path, 60, [])
    (late,) = gpu_check.run_round({"kernels": 90}, tmp_path, 0, [])
    assert (hung.state, late.state) == (FAILED, NOT_RUN) and "--only kernels" in late.detail
