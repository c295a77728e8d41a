"""CuPy runs the kernels, inside a captured graph, on every case that the tests run on the CPU."""

import logging
from functools import partial
from logging.handlers import BufferingHandler

from harness.gpu_cases import GROUPS, cases
from harness.kernel_cases import ties_go_to_the_lower_index_every_time
from rtyolo.cuda.device import Gpu
from rtyolo.detect.gpu.selftest import check_kernels

from .rows import FAILED, PASSED, Row, guarded


def run(settings):
    gpu = Gpu(0)
    yield from watching_capture("kernels: graph capture", partial(_cases, gpu, settings))


def _cases(gpu, settings):
    yield from guarded("kernels: a picture to boxes", partial(check_kernels, gpu.index))
    for group in GROUPS:  # Painting needs more libraries, and their absence shouldn't cost the rest.
        yield from guarded(f"kernels: {group}", partial(_group, group, gpu))
    ties = partial(ties_go_to_the_lower_index_every_time, gpu, 10 if settings.quick else 1000)
    yield from guarded("kernels: ties go to the lower index every time", ties)


def _group(group, gpu):
    for name, case in cases(group).items():
        yield from guarded(f"kernels: {name.replace('_', ' ')}", partial(case, gpu))


def watching_capture(name, check):
    """The check's rows, then one on whether a lane had to do without its CUDA graph."""
    logger, handler = logging.getLogger("rtyolo"), BufferingHandler(1000)
    logger.addHandler(handler)
    try:
        yield from check()
    finally:
        logger.removeHandler(handler)
    refusals = [message for record in handler.buffer if "CUDA graph" in (message := record.getMessage())]
    yield Row(name, FAILED, refusals[0]) if refusals else Row(name, PASSED)
