"""Whole lanes, side by side, with PyTorch in TensorRT's place."""

import onnx
import torch

from rtyolo.cuda.device import Gpu
from rtyolo.detect.gpu.lane import GpuLane
from rtyolo.models.description import METADATA_KEY, Description, Model
from rtyolo.models.load import load_model
from rtyolo.system.paths import shipped
from scripts.torch_graph import TorchGraph

from .compare import compare_lanes
from .pytorch import TorchNetwork
from .rows import PASSED, Row


def run(settings):
    model, gpu = load_model(settings.model) if settings.model else _bundled(), Gpu(0)
    network, on_cpu = TorchNetwork(model, 3), TorchGraph(model.path)
    lanes = [GpuLane(network, model.description, gpu) for _ in range(2)]
    detail = compare_lanes(
        lanes,
        network.batches[-1],
        model.description,
        lambda pictures: on_cpu(torch.from_numpy(pictures)),
        settings,
    )
    yield Row(f"{model.name} on PyTorch, two lanes", PASSED, detail)


def _bundled():
    """Read directly, because `load_model` needs ONNX Runtime."""
    path = shipped("engines") / "bundled.onnx"
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return Model("bundled", Description.from_json(metadata[METADATA_KEY]), path, path.name)
