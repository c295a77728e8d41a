"""A model's graph on ONNX Runtime, for one picture of one size."""

import numpy as np

from rtyolo.geometry import Size
from rtyolo.models.cache import Converted, cached
from rtyolo.models.description import Model
from rtyolo.models.runtime import Session


class Engine(Session):
    """Tuned for the CPU, and warmed up."""

    def __init__(self, model: Model, size: Size, threads: int) -> None:
        tuned = cached(model.name, ["cpu", model.digest], lambda: _tuned(model)).path
        axes = {"batch": 1, "height": size.height, "width": size.width}
        super().__init__(model.name, tuned if tuned.stat().st_size else model.path, threads, axes)
        outputs = self.run(np.zeros((1, 3, size.height, size.width), np.float32))
        model.description.check_outputs(model.name, [output.shape[1:] for output in outputs], size)


def _tuned(model: Model) -> Converted:
    """Empty where there is nothing to gain, which spares the cache a second copy of the weights."""
    from rtyolo.models.graph import Graph
    from rtyolo.models.tune import tune

    graph = Graph.read(model.path)
    before = repr((graph.inputs, graph.nodes))
    tune(graph)
    return Converted(
        b"" if repr((graph.inputs, graph.nodes)) == before else graph.to_bytes(), model.description
    )
