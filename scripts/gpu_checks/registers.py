"""NVRTC compiles each kernel for each kind of GPU, and ptxas says what it takes. Needs no GPU."""

from harness.nvrtc import ARCHITECTURES, KERNELS, resources

from .rows import Row, judged


def run(settings):
    for name in KERNELS:
        used = {f"sm_{architecture}": resources(name, architecture) for architecture in ARCHITECTURES}
        registers = {target: each["registers"] for target, each in used.items()}
        spilled, shared = (max(each[key] for each in used.values()) for key in ("spilled", "shared"))
        listed = ", ".join(f"{count} on {target}" for target, count in registers.items())
        detail = f"{listed}; {shared} bytes of shared memory; {spilled} bytes spilled"
        yield Row(f"registers, {name}", judged(not spilled), detail, registers)
