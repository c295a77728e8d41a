"""The parts of CuPy that need a driver. It is as strict as CUDA may be and as late as it may be:
new memory holds junk, and queued work waits until something synchronises."""

import ctypes
import threading
import time
import weakref
from collections import deque
from functools import partial
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from harness.pretend.kernels import CpuKernel
from harness.pretend.machine import HOST, OUT_OF_MEMORY

_libc = ctypes.CDLL(None)
_NOT_WHILE_CAPTURING = 900

machine = None


def install(patch, installed):
    """Only names that the real CuPy has can be replaced."""
    patch.setitem(globals(), "machine", installed)
    for kind in (Memory, PinnedMemory, Stream, Event):
        patch.setattr(cupy.cuda, kind.__name__, kind)
    patch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: (end.time - start.time) * 1000)
    for function in (RawKernel, asarray):
        patch.setattr(cupy, function.__name__, function)
    for function in (memcpy, memcpy2D, memcpyAsync, streamSynchronize, pointerGetAttributes):
        patch.setattr(runtime, function.__name__, function)
    patch.setattr(runtime, "setDevice", installed.set_device)
    patch.setattr(runtime, "getDevice", installed.device)
    patch.setattr(runtime, "getDeviceProperties", installed.properties)
    patch.setattr(runtime, "free", lambda address: installed.device())
    patch.setattr(driver, "ctxGetCurrent", lambda: installed.thread.context)
    patch.setattr(driver, "ctxSetCurrent", lambda context: setattr(installed.thread, "context", context))


def host_view(address, shape, dtype, strides=None):
    interface = {"data": (address, False), "shape": tuple(shape), "typestr": np.dtype(dtype).str}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"strides": strides, "version": 3}))


class Memory:
    """From malloc, so that AddressSanitizer knows its bounds."""

    ptr = 0
    complains = True
    """CuPy prints a traceback when a broken GPU refuses to free it."""

    def __init__(self, size, owner=None):
        self._machine, self._device, self.size = machine, machine.device(), size
        if size > machine.free_bytes:
            raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
        address = ctypes.c_void_p()
        assert _libc.posix_memalign(ctypes.byref(address), 256, ctypes.c_size_t(size)) == 0
        self.ptr = address.value
        ctypes.memset(self.ptr, 0xFF, min(size, 2**22))
        machine.allocations[self.ptr] = size, self._device if owner is None else owner
        machine.counts["allocations"] += 1

    def __del__(self, free=_libc.free, pointer=ctypes.c_void_p):
        if self.ptr:
            if self.complains:
                self._machine.check(self._device)
                if not self._machine.thread.context:
                    self._machine.started.add(0)
            del self._machine.allocations[self.ptr]
            free(pointer(self.ptr))


class PinnedMemory(Memory):
    def __init__(self, size, flags=0):
        super().__init__(size, HOST)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.device, self.ptr, self.non_blocking = machine.device(), id(self), non_blocking
        self._queue, self._captured, self._running = deque(), None, threading.RLock()
        machine.streams[self.ptr] = weakref.ref(self)

    def put(self, work):
        assert machine.device() == self.device, "the stream belongs to another GPU"
        (self._queue if self._captured is None else self._captured).append(work)

    def synchronize(self):
        if self.is_capturing():
            raise runtime.CUDARuntimeError(_NOT_WHILE_CAPTURING)
        machine.check(self.device)
        with self._running:
            while self._queue:
                self._queue.popleft()()

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        work, self._captured = self._captured, None
        return Graph(work)


def find_stream(pointer):
    if pointer > runtime.streamPerThread:
        return machine.streams[pointer]()
    key = "default", machine.device()
    return machine.streams.get(key) or machine.streams.setdefault(key, Stream())


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream):
        for work in self._work:
            stream.put(work)
        machine.counts["graph launches"] += 1
        if machine.fail_after is not None and machine.counts["graph launches"] == machine.fail_after + 1:
            machine.broken.add(stream.device)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._device, self._timed = machine.device(), not disable_timing

    def record(self, stream):
        assert stream.device == self._device and not stream.is_capturing()
        self._stream = stream
        vars(self).pop("time", None)
        stream.put(lambda: self._timed and setattr(self, "time", time.perf_counter()))

    def synchronize(self):
        self._stream.synchronize()


class RawKernel:
    def __init__(self, code, name, options=()):
        self._code, self._name = code, name

    def compile(self):
        machine.counts["compilations"] += 1
        time.sleep(0.001)  # NVRTC lets other threads run.
        self._kernel, self._device = CpuKernel(self._code, self._name), machine.device()

    def __call__(self, grid, block, args, *, stream):
        assert stream.device == self._device, "CuPy would compile it again, whatever other threads do"
        self._kernel.check(grid, block, args)
        machine.counts["kernel launches"] += 1
        stream.put(partial(self._run, grid, block, args, stream.device))

    def _run(self, grid, block, args, device):
        owners = {machine.owner(int(value)) for value in args if isinstance(value, np.uint64) and value}
        assert owners <= {device, HOST}, "a pointer to memory that was freed, or is another GPU's"
        self._kernel.run(grid, block, args, next(machine.orders))


def memcpyAsync(dst, src, size, kind, stream):
    assert all(type(number) is int for number in (dst, src, size, kind, stream))
    upload, queue = kind == runtime.memcpyHostToDevice, find_stream(stream)
    there, here = (dst, src) if upload else (src, dst)
    assert machine.owner(there, size) == queue.device and machine.owner(here, size) in (HOST, None)
    machine.counts["bytes up" if upload else "bytes down"] += size
    if upload and machine.owner(src) is None:  # CUDA copies memory that isn't pinned before it returns.
        assert not queue.is_capturing()
        src = ctypes.string_at(src, size)
    queue.put(partial(ctypes.memmove, dst, src, size))


def memcpy(dst, src, size, kind):
    memcpyAsync(dst, src, size, kind, 0)
    streamSynchronize(0)


def memcpy2D(dst, dpitch, src, spitch, width, height, kind):
    assert kind == runtime.memcpyDeviceToHost and width <= min(dpitch, spitch)
    assert machine.owner(src, (height - 1) * spitch + width) == machine.device()
    streamSynchronize(0)
    machine.counts["bytes down"] += width * height
    target, source = (
        host_view(at, (height, width), "B", (step, 1)) for at, step in ((dst, dpitch), (src, spitch))
    )
    target[:] = source


def streamSynchronize(stream):
    find_stream(stream).synchronize()


def pointerGetAttributes(address):
    owner = machine.owner(address)
    return SimpleNamespace(device=-2 if owner is None else owner)


class DeviceArray:
    """Like cupy.ndarray, it can't be read as a NumPy array."""

    def __init__(self, view, owner):
        self._view, self._owner = view, owner
        self.shape, self.strides, self.dtype, self.size = view.shape, view.strides, view.dtype, view.size
        self.data = SimpleNamespace(ptr=view.ctypes.data, device_id=machine.owner(view.ctypes.data))
        self.__cuda_array_interface__ = view.__array_interface__ | {"stream": runtime.streamLegacy}

    def __getitem__(self, index):
        return DeviceArray(self._view[index], self._owner)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def copy(self):
        memory = Memory(max(self._view.nbytes, 1))
        copy = DeviceArray(host_view(memory.ptr, self.shape, self.dtype), memory)
        find_stream(0).put(lambda: np.copyto(copy._view, self._view))
        return copy

    def get(self):
        if stream := machine.streams.get(("default", self.data.device_id)):
            stream.synchronize()
        machine.counts["bytes down"] += self._view.nbytes
        return self._view.copy()


def asarray(source):
    if interface := getattr(source, "__cuda_array_interface__", None):
        address = interface["data"][0]
        assert machine.owner(address) == machine.device(), "CuPy would copy it to the current GPU"
        return DeviceArray(
            host_view(address, interface["shape"], interface["typestr"], interface["strides"]), source
        )
    memory, values = Memory(max(source.nbytes, 1)), source.copy()
    array = DeviceArray(host_view(memory.ptr, source.shape, source.dtype), memory)
    find_stream(0).put(lambda: np.copyto(array._view, values))
    return array
