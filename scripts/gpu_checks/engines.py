"""TensorRT builds engines that give the CPU's boxes."""

import time
from dataclasses import replace
from functools import partial

from rtyolo.models.load import load_model

from .compare import compare_lanes, need_tensorrt
from .kernels import watching_capture
from .rows import guarded


def run(settings):
    need_tensorrt()
    yield from watching_capture("TensorRT: graph capture", partial(_engines, settings))


def _engines(settings):
    from rtyolo.detect.cpu.engine import Engine
    from rtyolo.detect.gpu.backend import GpuBackend
    from rtyolo.detect.gpu.builder import build_engine
    from rtyolo.detect.gpu.tiny import check_engine

    model = load_model(settings.model)
    description = model.description
    on_cpu = Engine(model, description.size, 2).run

    def compare(model, precision):
        start = time.perf_counter()
        backend = GpuBackend(model, description.size, precision, 0, 2, 1 if precision == "fp32" else 8)
        ready = f"ready in {time.perf_counter() - start:.1f} s"
        strays = 0 if precision == "fp32" else 0.05
        detail = compare_lanes(backend.lanes, backend.max_batch, description, on_cpu, settings, strays)
        return f"{detail}; {ready}"

    def compare_ready():
        path = build_engine(model, description.size, "fp16", 0, 8)
        return compare(replace(model, path=path, is_plan=True), "fp16")

    yield from guarded("TensorRT: a tiny engine", partial(check_engine, 0))
    yield from guarded(f"TensorRT: {model.name} in FP16", partial(compare, model, "fp16"))
    yield from guarded("TensorRT: the same from the cache, as a ready engine", compare_ready)
    yield from guarded(f"TensorRT: {model.name} in FP32", partial(compare, model, "fp32"))
