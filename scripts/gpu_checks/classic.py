"""The classic TensorRT loop: OpenCV letterbox, pinned copies there and back, NumPy decode and NMS."""

from importlib.util import find_spec
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import runtime

from rtyolo.cuda.device import DeviceBuffer, Mirror
from rtyolo.detect.cpu.letterbox import letterbox
from rtyolo.detect.gpu.selftest import numpy_boxes


class ClassicLoop:
    """Its CPU stages are rtyolo's own, which reject boxes early, so it is no straw man."""

    def __init__(self, network, description):
        self._description = description
        self.copies = _PyCuda() if find_spec("pycuda") else _CuPy()
        self._buffers = [self.copies.pair(tensor.shape) for tensor in (network.input, *network.outputs)]
        self._scratch = DeviceBuffer(max(network.scratch_bytes, 1))
        addresses = [address for _, address in self._buffers]
        self._enqueue = network.bind(1, addresses, self._scratch.address, self.copies.stream)

    def __call__(self, job):
        (pictures, address), *outputs = self._buffers
        letterbox(job.picture, job.letterbox, self._description, pictures)
        self.copies.up(address, pictures)
        self._enqueue()
        for output, address in outputs:
            self.copies.down(output, address)
        self.copies.stream.synchronize()
        return numpy_boxes([output for output, _ in outputs], job, self._description)


class _PyCuda:
    name = "PyCUDA"

    def __init__(self):
        import pycuda.autoprimaryctx
        import pycuda.driver

        self._driver, self._stream, self._held = pycuda.driver, pycuda.driver.Stream(), []
        self.stream = SimpleNamespace(
            ptr=self._stream.handle, synchronize=self._stream.synchronize, is_capturing=bool
        )

    def pair(self, shape):
        host = self._driver.pagelocked_empty(shape, np.float32)
        self._held.append(self._driver.mem_alloc(host.nbytes))
        return host, int(self._held[-1])

    def up(self, address, host):
        self._driver.memcpy_htod_async(address, host, self._stream)

    def down(self, host, address):
        self._driver.memcpy_dtoh_async(host, address, self._stream)


class _CuPy:
    name = "CuPy, as PyCUDA isn't installed"

    def __init__(self):
        self.stream, self._held = cupy.cuda.Stream(non_blocking=True), []

    def pair(self, shape):
        self._held.append(mirror := Mirror(4 * int(np.prod(shape))))
        return mirror.host.bytes.view(np.float32).reshape(shape), mirror.device.address

    def up(self, address, host):
        runtime.memcpyAsync(
            address, host.ctypes.data, host.nbytes, runtime.memcpyHostToDevice, self.stream.ptr
        )

    def down(self, host, address):
        runtime.memcpyAsync(
            host.ctypes.data, address, host.nbytes, runtime.memcpyDeviceToHost, self.stream.ptr
        )
