"""Our kernels against the same steps in PyTorch, for a 1080p frame that is on the GPU."""

import time
from functools import partial

import cupy

from rtyolo.cuda.arrays import device_pictures
from rtyolo.cuda.device import Gpu, captured
from rtyolo.detect.gpu.lane import GpuLane
from rtyolo.detect.gpu.selftest import FixedNetwork, check_boxes, unmatched
from rtyolo.detect.gpu.stages import Stages
from rtyolo.system.stopwatch import Stopwatch
from rtyolo.thresholds import Thresholds

from . import scenes
from .compare import job_for
from .rows import Row, guarded, judged, microseconds


def run(settings):
    gpu, pixels = Gpu(0), scenes.scene(scenes.FULL_HD)
    (picture,) = device_pictures(cupy.asarray(pixels))
    for name, description, outputs in (
        ("YOLOv3-416", scenes.YOLOV3, scenes.yolov3_heads()),
        ("YOLO11-640", scenes.YOLO11, scenes.yolo11_heads()),
    ):
        network = FixedNetwork(outputs, description.size)
        job = job_for(pixels, description, Thresholds())._replace(picture=picture)
        times = _kernel_times(network, description, job, gpu, settings)
        total, parts = sum(times.values()), ", ".join(f"{stage} {us:.1f}" for stage, us in times.items())
        detail = f"{total:.1f} us by CUDA events ({parts}); the target is 50 on an H100"
        yield Row(f"kernel time, {name}", judged(total <= 50, "H100" in gpu.name), detail, times)

        detect = partial(GpuLane(network, description, gpu).detect, [job], Stopwatch())
        yield _host_time(name, detect, settings)
        title = f"against PyTorch, {name}"
        yield from guarded(
            title, partial(_against_pytorch, title, detect, (pixels, outputs, job, description), settings)
        )


def _kernel_times(network, description, job, gpu, settings):
    """Graphs of the first one, two and three stages, repeated so that Python's launches don't count."""
    repeats, times, so_far = 1 if settings.quick else 100, {}, []
    with gpu:
        stream, start, end = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event(), cupy.cuda.Event()
        stages = Stages(network, description, gpu.index, stream)
        stages.jobs.fill([job], 1)
        steps = stages.steps(1)
        del steps["engine"]

        def enqueue(count):
            for step in so_far * count:
                step()

        for stage, step in steps.items():
            so_far.append(step)
            enqueue(1)
            launch, samples = captured(partial(enqueue, repeats), stream), []
            for _ in range(1 if settings.quick else 21):
                start.record(stream)
                launch()
                end.record(stream)
                end.synchronize()
                samples.append(cupy.cuda.get_elapsed_time(start, end) * 1000 / repeats)
            times[stage] = sorted(samples)[len(samples) // 2] - sum(times.values())
    return times


def _host_time(name, detect, settings):
    runs, start = 1 if settings.quick else 2000, time.thread_time()
    for _ in range(runs):
        detect()
    us = (time.thread_time() - start) / runs * 1e6
    detail = f"{us:.0f} us of CPU a frame, CUDA's calls included; the target is 150"
    return Row(f"host time, {name}", judged(us <= 150), detail, {"host_us": us})


def _against_pytorch(title, detect, arguments, settings):
    from .pytorch import TorchStages

    theirs, (found,) = TorchStages(*arguments), detect()
    if theirs.has_nms:
        check_boxes(found, theirs())
    assert len(found) >= 20 and not unmatched(found, theirs(), 0.01, 1e-5)
    figures = {"rtyolo_us": microseconds(detect, settings), "pytorch_us": microseconds(theirs, settings)}
    ratio = figures["pytorch_us"] / figures["rtyolo_us"]
    detail = "{:.1f}x: {:.0f} us against {:.0f}, wall time to boxes on the host; the target is 10x"
    note = "" if theirs.has_nms else ". PyTorch's lacks NMS, as torchvision isn't installed"
    yield Row(
        title, judged(ratio >= 10, theirs.has_nms), detail.format(ratio, *figures.values()) + note, figures
    )
