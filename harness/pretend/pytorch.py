"""PyTorch's CPU in the place of its GPU."""

import numpy as np

from harness import torch_gpu
from harness.pretend import cuda


def install(patch):
    patch.setattr(torch_gpu, "device", lambda: "cpu")
    patch.setattr(torch_gpu, "view", _view)
    patch.setattr(torch_gpu, "captured", lambda work: work)
    patch.setattr(torch_gpu, "queue", lambda stream, work: cuda.find_stream(stream.ptr).put(work))


def _view(address, shape):
    import torch

    return torch.from_numpy(cuda.host_view(address, shape, np.float32))
