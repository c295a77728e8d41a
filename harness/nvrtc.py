"""What NVRTC and ptxas make of a kernel. It needs no GPU."""

import re

import cupy

from rtyolo.cuda.device import COMPILER_OPTIONS, kernel_source
from rtyolo.system.paths import shipped

KERNELS = sorted(path.stem for path in shipped("kernels").glob("*.cu"))
ARCHITECTURES = (75, 87, 90, 120)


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
