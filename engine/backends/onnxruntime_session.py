"""Loading a graph into ONNX Runtime."""

from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..errors import CodendError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(
    graph: Path, provider: str, choices: dict[str, Any], embeds: bool = False
) -> ort.InferenceSession:
    model: Path | bytes = graph
    if embeds:
        from .graph_editing import embedding_graph  # onnx is slow to import

        model = embedding_graph(graph)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    try:
        return ort.InferenceSession(model, options, providers=[(provider, choices)])
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise CodendError(f"ONNX Runtime {ort.__version__} cannot load {graph}: {error}") from None
