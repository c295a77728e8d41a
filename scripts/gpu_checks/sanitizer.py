"""compute-sanitizer watches the kernels for bad addresses, races and misused barriers."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from .rows import Unavailable, guarded

WORK = """
from contextlib import suppress
from harness.gpu_cases import cases
from rtyolo.cuda.device import Gpu

boxes = "layout_darknet", "layout_yolov8", "format_NV12", "dense_boxes_need_many_passes"
for name in (*boxes, "task_segment", "task_pose", "task_obb"):
    cases("kernel_cases", "shape_cases")[name](Gpu(0))
with suppress(ModuleNotFoundError):  # The kernels' own check reports it.
    cases("paint_cases")["every_shape_is_painted_as_numpy_paints_it"](Gpu(0))
"""


def run(settings):
    import cupy  # noqa: F401

    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        raise Unavailable("compute-sanitizer isn't on PATH.")
    for tool in ("memcheck", "synccheck", "racecheck"):
        yield from guarded(f"sanitizer: {tool}", partial(_watch, program, tool))


def _watch(program, tool):
    command = [program, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    command += "--launch-timeout", "120"  # Python's imports can outlast the usual ten seconds.
    root = Path(__file__).parents[2]
    done = subprocess.run([*command, sys.executable, "-c", WORK], cwd=root, capture_output=True, text=True)
    lines = [line.strip("= ") for line in (done.stdout + done.stderr).splitlines() if line.strip("= ")]
    if refusal := next((line for line in lines if "not supported" in line or "Unable to" in line), None):
        raise Unavailable(refusal)
    assert done.returncode == 0, "; ".join(lines[1:4] + lines[-1:])
    return lines[-1]
