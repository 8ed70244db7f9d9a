"""int8 graphs always run on ONNX Runtime's CPU kernels, so that they answer alike everywhere."""

from collections.abc import Collection, Sequence

import numpy as np

from ..bundle import Bundle
from ..settings import Settings
from . import open_backend
from .contract import Backend

SUFFIX = ".int8"


def open_with_int8(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    """`open_backend`, for graphs of which some may be quantised."""
    quantised = [graph for graph in graphs if graph.endswith(SUFFIX)]
    backend = open_backend(bundle, [graph for graph in graphs if graph not in quantised], settings)
    return _WithInt8(backend, bundle, quantised) if quantised else backend


class _WithInt8:
    def __init__(self, backend: Backend, bundle: Bundle, graphs: list[str]) -> None:
        from .onnxruntime import cpu_session

        self.name, self.device = backend.name, backend.device
        self.lanes, self.batch_size = backend.lanes, backend.batch_size
        self._backend = backend
        self._sessions = {graph: cpu_session(bundle.graph(graph)) for graph in graphs}

    def run(self, graph: str, images: np.ndarray, views: Sequence[int]) -> np.ndarray:
        if graph not in self._sessions:
            return self._backend.run(graph, images, views)
        inputs = {"images": images, "views": np.array(views, np.int64)}
        return np.asarray(self._sessions[graph].run(None, inputs)[0])

    def close(self) -> None:
        self._sessions.clear()
        self._backend.close()
