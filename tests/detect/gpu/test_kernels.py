"""The .cu files, run on the CPU, against NumPy."""

import itertools
import subprocess
import sys

import pytest

pytest.importorskip("cupy")

from harness import gpu_cases, shape_cases
from harness import kernel_cases as cases
from harness.pretend import pretend_environment
from harness.pretend.kernels import sanitizer_environment
from rtyolo.cuda import device as cuda
from rtyolo.errors import DeviceError

UNDER_SANITIZER = """
from rtyolo.cuda import device as cuda
from harness.gpu_cases import cases

for name, case in cases().items():
    case(cuda.Gpu(0))
print("all passed", flush=True)

source = cuda.kernel_source
cuda.compiled.cache_clear()
cuda.kernel_source = lambda name: source(name).replace("x >= width", "x > width")
cases()["an_enlarged_edge_stays_within_its_levels"](cuda.Gpu(0))
"""


@pytest.mark.parametrize("order", [0, 1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("name", cases.CASES | shape_cases.CASES)
def test_case(machine, gpu, name, order):
    machine.orders = itertools.repeat(order)
    gpu_cases.cases()[name](gpu)


def test_ties_go_to_the_lower_index_in_a_thousand_orders(gpu):
    cases.ties_go_to_the_lower_index_every_time(gpu)


def test_sanitizers_pass_every_case_and_catch_a_planted_overrun():
    environment = pretend_environment() | sanitizer_environment()
    done = subprocess.run(
        [sys.executable, "-c", UNDER_SANITIZER], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "all passed\n", done.stderr
    assert "AddressSanitizer: heap-buffer-overflow" in done.stderr


def test_a_planted_missing_barrier_is_caught(gpu, monkeypatch):
    source = cuda.kernel_source
    barrier = "s.alive[me / 32] = votes;\n        __syncthreads();"
    assert barrier in source("nms")
    monkeypatch.setattr(cuda, "kernel_source", lambda name: source(name).replace(barrier, barrier[:25]))
    with pytest.raises(DeviceError):
        cases.dense_boxes_need_many_passes(gpu)


@pytest.mark.gpu
def test_every_case_on_a_real_gpu():
    from rtyolo.cuda.probe import gpu_problem

    if problem := gpu_problem(0):
        pytest.skip(problem)
    for case in (*gpu_cases.cases().values(), cases.ties_go_to_the_lower_index_every_time):
        case(cuda.Gpu(0))
