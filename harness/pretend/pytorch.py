"""PyTorch's CPU in the place of its GPU, for scripts/gpu_checks."""

import numpy as np
import torch

from harness.pretend import cuda
from scripts.gpu_checks import pytorch


def install(patch):
    patch.setattr(pytorch, "device", lambda: "cpu")
    patch.setattr(
        pytorch, "view", lambda address, shape: torch.from_numpy(cuda.host_view(address, shape, np.float32))
    )
    patch.setattr(pytorch, "queue", lambda stream, work: cuda.find_stream(stream.ptr).put(work))
