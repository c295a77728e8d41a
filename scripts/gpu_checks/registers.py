"""Rung 1: NVRTC compiles each kernel for each kind of GPU, and ptxas says what it takes. Needs no GPU."""

import re

import cupy

from rtyolo.cuda.device import COMPILER_OPTIONS, kernel_source

from .rows import Row, judged

KERNELS, ARCHITECTURES = ("letterbox", "decode", "nms"), (75, 87, 90, 120)


def run(settings):
    for name in KERNELS:
        used = {f"sm_{architecture}": resources(name, architecture) for architecture in ARCHITECTURES}
        registers = {target: each["registers"] for target, each in used.items()}
        spilled, shared = (max(each[key] for each in used.values()) for key in ("spilled", "shared"))
        listed = ", ".join(f"{count} on {target}" for target, count in registers.items())
        detail = f"{listed}; {shared} bytes of shared memory; {spilled} bytes spilled"
        yield Row(f"registers, {name}", judged(not spilled), detail, registers)


def resources(name, architecture):
    """Compiled with the options that CuPy adds to ours."""
    from cuda.pathfinder import find_nvidia_header_directory

    nvrtc, headers = cupy.cuda.nvrtc, find_nvidia_header_directory("cudart")
    options = [*COMPILER_OPTIONS, f"-I{headers}", "-ftz=true", "--device-as-default-execution-space"]
    program = nvrtc.createProgram(kernel_source(name), f"{name}.cu", [], [])
    more = [f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if nvrtc.getVersion() >= (12, 9):
        more.append("--no-cache")  # A cached result comes without ptxas's report.
    try:
        nvrtc.compileProgram(program, [*options, *more])
    except nvrtc.NVRTCError as error:
        raise AssertionError(nvrtc.getProgramLog(program)) from error
    log = nvrtc.getProgramLog(program)
    assert nvrtc.getCUBIN(program).startswith(b"\x7fELF") and "warning" not in log, log

    def total(pattern):
        return sum(map(int, re.findall(pattern, log)))

    assert total(r"Used (\d+) registers"), log
    return {
        "registers": total(r"Used (\d+) registers"),
        "spilled": total(r"(\d+) bytes (?:stack frame|spill stores)"),
        "shared": total(r"(\d+) bytes smem"),
    }
