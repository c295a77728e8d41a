"""Every kernel's cases against NumPy, for the sanitizers and for a real GPU."""

from importlib import import_module

GROUPS = ("kernel_cases", "shape_cases", "paint_cases")


def cases(*groups):
    """By name. Each takes a `Gpu`."""
    modules = (import_module(f"harness.{group}") for group in groups or GROUPS)
    return {name: case for module in modules for name, case in module.CASES.items()}
