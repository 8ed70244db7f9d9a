"""ONNX Runtime on the CPU.

Each core runs whole batches on its own, through sessions that all cores share. That beats
splitting each operator across cores: nothing waits at a barrier while a decoder has the core.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

from ..bundle import Bundle
from ..errors import CodendError
from ..machine import usable_cores
from ..settings import Settings

# Input pixels in one call. Past about this many, activations fall out of the core's cache.
_PIXELS = 32 * 64 * 64


class OnnxRuntime:
    name = "onnxruntime"
    device = "cpu"

    def __init__(self, bundle: Bundle, graphs: Collection[str], settings: Settings) -> None:
        if settings.device not in ("auto", "cpu"):
            raise CodendError(
                f"ONNX Runtime has no device {settings.device} here: use --device cpu"
            )
        manifest = bundle.manifest
        image = len(manifest.views) * manifest.preprocessing.size**2
        self.batch_size = settings.batch_size or max(1, _PIXELS // image)
        self.lanes = settings.cores or usable_cores()
        self._sessions = {name: cpu_session(bundle.graph(name)) for name in graphs}

    def run(self, graph: str, images: np.ndarray, views: Sequence[int]) -> np.ndarray:
        inputs = {"images": images, "views": np.array(views, np.int64)}
        return np.asarray(self._sessions[graph].run(None, inputs)[0])

    def close(self) -> None:
        self._sessions.clear()


def cpu_session(graph: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    try:
        return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise CodendError(f"ONNX Runtime {ort.__version__} cannot load {graph}: {error}") from None
