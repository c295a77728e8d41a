"""TensorRT's optimiser and runtime, played by ONNX Runtime. The parser and the settings stay real."""

import json
import threading
from functools import partial

import numpy as np
import onnxruntime

from harness.pretend import cuda
from rtyolo.detect.gpu.library import trt

_TYPES = {"tensor(float)": "FLOAT", "tensor(float16)": "HALF", "tensor(int64)": "INT64"}
_SCRATCH_BYTES = 1024
_RealRuntime = trt.Runtime
_building = threading.local()


def install(patch):
    parse, add_profile = trt.OnnxParser.parse, trt.IBuilderConfig.add_optimization_profile

    def noting_parse(parser, graph, path):
        _building.graph, _building.profile = graph, None
        return parse(parser, graph, path)

    def noting_add_profile(config, profile):
        _building.profile = profile
        return add_profile(config, profile)

    patch.setattr(trt.OnnxParser, "parse", noting_parse)
    patch.setattr(trt.IBuilderConfig, "add_optimization_profile", noting_add_profile)
    patch.setattr(trt.Builder, "build_serialized_network", _build)
    patch.setattr(trt, "Runtime", Runtime)


def plan(graph, shapes=None, forks=2):
    """A plan for the current machine. `shapes` are the smallest, tuned and largest input of an open graph.

    It runs on `forks` auxiliary streams, as TensorRT may choose to unless it is told otherwise.
    """
    header = b"vtrt".ljust(24, b"\0") + bytes(int(part) for part in trt.__version__.split("."))
    about = {"shapes": shapes, "capability": cuda.machine.capability, "bytes": len(graph), "forks": forks}
    return header + json.dumps(about).encode() + b"\n" + graph


def _build(builder, network, config):
    cuda.machine.counts["engines built"] += 1
    profile = _building.profile
    shapes = profile and [list(shape) for shape in profile.get_shape(network.get_input(0).name)]
    return plan(_building.graph, shapes, 2 if config.max_aux_streams else 0)


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, content):
        about, _, graph = content[28:].partition(b"\n")
        if not content.startswith(plan(b"")[:28]) or json.loads(about)["bytes"] != len(graph):
            return _RealRuntime(self._logger).deserialize_cuda_engine(content)  # It fails in its own words.
        about = json.loads(about)
        if tuple(about["capability"]) != cuda.machine.capability:
            words = "The engine plan file is generated on an incompatible device, expecting compute"
            return self._logger.log(trt.ILogger.Severity.ERROR, words)
        return Engine(graph, about["shapes"], about["forks"], self._logger)


class Engine:
    device_memory_size_v2 = _SCRATCH_BYTES

    def __init__(self, graph, shapes, forks, logger):
        self.num_aux_streams = forks
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._device, self._shapes, self._logger = cuda.machine.device(), shapes, logger
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        # TensorRT doesn't promise the graph's order, so this reverses it.
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()][::-1]
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self.num_io_tensors = len(tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self._inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return trt.Dims([side if isinstance(side, int) else -1 for side in self._tensors[name].shape])

    def get_tensor_profile_shape(self, name, profile_index):
        return [trt.Dims(shape) for shape in self._shapes]

    def get_tensor_dtype(self, name):
        return getattr(trt.DataType, _TYPES[self._tensors[name].type])

    def get_tensor_format(self, name):
        return trt.TensorFormat.LINEAR

    def create_runtime_config(self):
        return RuntimeConfig()

    def create_execution_context(self, strategy):
        strategy = strategy._strategy if isinstance(strategy, RuntimeConfig) else strategy
        assert strategy == trt.ExecutionContextAllocationStrategy.USER_MANAGED
        assert cuda.machine.device() == self._device
        return Context(self)


class RuntimeCache:
    pass


class RuntimeConfig:
    __slots__ = ("_strategy", "dynamic_shapes_kernel_specialization_strategy")

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return RuntimeCache()

    def set_runtime_cache(self, cache):
        return True


class Context:
    def __init__(self, engine):
        self._engine, self._input = engine, engine._inputs[0]
        self._shape = tuple(engine.get_tensor_shape(self._input))
        self._addresses, self._has_scratch, self._has_run = {}, False, False

    def set_input_shape(self, name, shape):
        smallest, _, largest = self._engine._shapes
        self._shape, self._has_run = tuple(shape), False
        return all(low <= side <= high for low, side, high in zip(smallest, shape, largest, strict=True))

    def get_tensor_shape(self, name):
        pictures = np.zeros(self._shape, self._dtype(self._input))
        return trt.Dims(list(self._engine._session.run([name], {self._input: pictures})[0].shape))

    def set_device_memory(self, memory, size):
        self._has_scratch = (
            size >= _SCRATCH_BYTES and cuda.machine.owner(memory, size) == self._engine._device
        )

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return type(memory) is int and memory % 256 == 0 and name in self._engine._tensors

    def set_aux_streams(self, aux_streams):
        self._forks = {handle for handle in aux_streams if cuda.find_stream(handle).non_blocking}

    def execute_async_v3(self, stream_handle):
        forks = vars(self).pop("_forks", set()) - {stream_handle}
        assert len(forks) >= self._engine.num_aux_streams, "its own streams would clash with NVDEC's"
        assert self._has_scratch and self._addresses.keys() == self._engine._tensors.keys()
        stream = cuda.find_stream(stream_handle)
        assert stream.device == self._engine._device
        if stream.is_capturing() and not (self._has_run and cuda.machine.can_capture):
            self._engine._logger.log(
                trt.ILogger.Severity.ERROR, "operation not permitted when stream is capturing"
            )
            return False
        self._has_run = True
        stream.put(partial(self._run, self._shape, dict(self._addresses)))
        return True

    def _run(self, shape, addresses):
        def view(name, shape):
            found = cuda.host_view(addresses[name], shape, self._dtype(name))
            assert cuda.machine.owner(addresses[name], found.nbytes) == self._engine._device
            return found

        cuda.machine.counts[f"batches of {shape[0]}"] += 1
        names = [name for name in addresses if name != self._input]
        outputs = self._engine._session.run(names, {self._input: view(self._input, shape)})
        for name, output in zip(names, outputs, strict=True):
            view(name, output.shape)[:] = output

    def _dtype(self, name):
        return trt.nptype(self._engine.get_tensor_dtype(name))
