"""The few calls that put PyTorch's work on a lane's GPU. The pretend GPUs replace each of them."""

from types import SimpleNamespace


def device():
    """None if this PyTorch can't use the GPU."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    return "cuda" if torch.cuda.is_available() else None


def view(address, shape):
    import torch

    interface = {"data": (address, False), "shape": shape, "typestr": "<f4", "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def captured(work):
    """`work` as one launch of a CUDA graph."""
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(2):  # cuDNN chooses its kernels, which can't be captured.
            work()
        stream.synchronize()
        # In the default mode, any decoder's call on another thread would break the capture.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()

    def replay(_alive=work):  # It holds the weights that the graph reads.
        graph.replay()

    return replay


def queue(stream, work):
    import torch

    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        work()
