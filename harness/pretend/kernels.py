"""CUDA C++ compiled by g++ against cuda_on_cpu.h."""

import ctypes
import hashlib
import math
import subprocess
import threading
from functools import cache
from pathlib import Path

import numpy as np

from rtyolo.system.paths import replacing

_HERE = Path(__file__).parent
_BUILT = _HERE / "__pycache__"
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-gnu-unique", "-fcf-protection=none"]
_SANITIZED = ["-O1", "-g1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_TYPES = {"P": np.uint64, "i": np.int32, "I": np.uint32, "f": np.float32}
# threadIdx and shared memory are a library's globals, and two threads that miss the cache at once share one.
_LAUNCHING = threading.Lock()


def sanitizer_environment():
    """What a Python process needs for its kernels to be built with, and run under, AddressSanitizer."""
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    return {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }


@cache
class CpuKernel:
    def __init__(self, source, name):
        header = (_HERE / "cuda_on_cpu.h").read_text()
        text = "\n".join([header, source.replace("#include <cuda_fp16.h>", ""), f"EXPORT({name})"])
        flags = _FLAGS + (_SANITIZED if hasattr(ctypes.CDLL(None), "__asan_init") else ["-O2"])
        path = _BUILT / f"{name}-{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:16]}.so"
        if not path.exists():
            with replacing(path) as scratch:
                subprocess.run(
                    ["g++", *flags, "-xc++", "-", "-o", scratch], input=text, text=True, check=True
                )
        self._library = ctypes.CDLL(path)
        self._library.parameters.restype = ctypes.c_char_p
        self.types = [_TYPES[letter] for letter in self._library.parameters().decode()]
        self._has_barriers = "_sync" in source

    def check(self, grid, block, arguments):
        assert list(map(type, arguments)) == self.types, "CuPy would pass these bytes on unchecked"
        assert type(grid) is type(block) is tuple and min(*grid, *block) > 0
        assert math.prod(block) <= 1024 and max(grid[1:], default=1) <= 65535

    def run(self, grid, block, arguments, order):
        sizes = (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        values = [np.array(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _LAUNCHING:
            finished = self._library.launch(sizes, pointers, self._has_barriers, order)
        assert finished, "some threads wait at a barrier that others never reach"
