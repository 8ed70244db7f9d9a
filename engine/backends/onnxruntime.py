"""ONNX Runtime on the CPU, and through `onnxruntime_device.py` on a GPU.

Each core runs whole batches on its own, through sessions that all cores share. That beats
splitting each operator across cores: nothing waits at a barrier while a decoder has the core.
"""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

from ..bundle.bundle import Bundle
from ..errors import CodendError
from ..machine import Gpu, usable_cores
from ..settings import Settings
from .contract import CPU_PIXELS, Backend, Device, images_in
from .onnxruntime_session import CPU, CUDA, open_session

log = logging.getLogger(__name__)

WINOGRAD = "winograd"
# The CPU and GPU builds write the same files, so the GPU's must be written last.
_INSTALL = (
    'pip install ".[onnxruntime-gpu]" && pip install --force-reinstall --no-deps onnxruntime-gpu'
)


def lacks(gpu: bool) -> str | None:
    if gpu and CUDA not in ort.get_available_providers():
        return f"ONNX Runtime needs {_INSTALL} in the codend folder"
    return None


def open_cpu(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    return OnnxRuntime(bundle, graphs, settings)


def open_gpu(bundle: Bundle, graphs: Collection[str], gpu: Gpu, batch_size: int) -> Device:
    from .onnxruntime_device import OnnxRuntimeDevice

    if bundle.manifest.precision == "bf16":
        raise CodendError(
            "ONNX Runtime lacks bf16 forms of some operators on a GPU: "
            "use --precision fp16, or another --backend"
        )
    if hasattr(ort, "preload_dlls"):  # from 1.21: finds CUDA libraries that pip installed
        ort.preload_dlls()
    return OnnxRuntimeDevice(bundle, graphs, gpu, batch_size)


class OnnxRuntime(Backend):
    name = "onnxruntime"
    device = "cpu"

    def __init__(self, bundle: Bundle, graphs: Collection[str], settings: Settings) -> None:
        if bundle.manifest.precision == "bf16":
            raise CodendError("ONNX Runtime cannot run bf16 on the CPU: use --backend torch")
        if bundle.manifest.precision == "fp16":
            log.warning("ONNX Runtime has no fp16 on the CPU, and computes in fp32")
        self.batch_size = settings.batch_size or images_in(CPU_PIXELS, bundle.manifest)
        self.lanes = settings.cores or usable_cores()
        self._sessions = {
            name: cpu_session(_fastest_on_cpu(bundle, name), bundle.embeds) for name in graphs
        }

    def run(self, graph: str, images: np.ndarray, views: Sequence[int]) -> np.ndarray:
        inputs = {"images": images, "views": np.array(views, np.int64)}
        return np.asarray(self._sessions[graph].run(None, inputs)[0])

    def close(self) -> None:
        self._sessions.clear()


def _fastest_on_cpu(bundle: Bundle, name: str) -> Path:
    twin = bundle.graph(name, WINOGRAD)
    return twin if twin.is_file() else bundle.graph(name)


def cpu_session(graph: Path, embeds: bool = False) -> ort.InferenceSession:
    return open_session(graph, CPU, {}, embeds)
