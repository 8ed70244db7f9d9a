"""The ONNX Runtime back end runs on the CPU, or through its CUDA provider on a GPU.

On the CPU each core runs whole batches, through sessions that all cores share. That is faster than
splitting each operator across cores, because nothing waits for a core that is busy decoding.
"""

import logging
import threading
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ..bundle.bundle import Bundle
from ..errors import CodendError
from ..machine import Gpu, usable_cores
from ..settings import Settings
from .contract import (
    CPU_PIXELS,
    GPU_LANES,
    Backend,
    Device,
    OutOfGpuMemory,
    Passes,
    full_batch,
    gpu_failure,
    images_in,
)
from .shapes import shapes_of

log = logging.getLogger(__name__)

WINOGRAD = "winograd"
# The CPU and GPU builds write the same files, so the GPU's must be written last.
_INSTALL = (
    'pip install ".[onnxruntime-gpu]" && pip install --force-reinstall --no-deps onnxruntime-gpu'
)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def why_unavailable(gpu: bool) -> str | None:
    if gpu and CUDA not in ort.get_available_providers():
        return f"ONNX Runtime needs {_INSTALL} in the codend folder"
    return None


def open_cpu(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    return OnnxRuntime(bundle, graphs, settings)


def open_gpu(bundle: Bundle, graphs: Collection[str], gpu: Gpu, batch_size: int) -> Device:
    if bundle.manifest.precision == "bf16":
        raise CodendError(
            "ONNX Runtime lacks bf16 forms of some operators on a GPU: "
            "use --precision fp16, or another --backend"
        )
    if hasattr(ort, "preload_dlls"):  # From 1.21, this finds the CUDA libraries that pip installed.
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


def open_session(
    graph: Path, provider: str, choices: dict[str, Any], embeds: bool = False
) -> ort.InferenceSession:
    model: Path | bytes = graph
    if embeds:
        from .graph_editing import embedding_graph  # onnx is slow to import.

        model = embedding_graph(graph)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if provider == CPU:
        _share_one_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    try:
        return ort.InferenceSession(model, options, providers=[(provider, choices)])
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise CodendError(f"ONNX Runtime {ort.__version__} cannot load {graph}: {error}") from None


@cache
def _share_one_arena() -> None:
    """Let all graphs work in one pool of memory. Otherwise each would keep a pool of its own."""
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


class OnnxRuntimeDevice:
    """This device is one GPU. With no `gpu`, the CPU runs the GPU's graphs, in order to test them.

    The CUDA provider plans a convolution again whenever its input changes shape
    (microsoft/onnxruntime issue 23006). So every call is padded to a full batch, and each number of
    passes has a session of its own.
    """

    name = "onnxruntime"
    lanes = GPU_LANES

    def __init__(
        self, bundle: Bundle, graphs: Collection[str], gpu: Gpu | None, batch_size: int
    ) -> None:
        from .gpu_graph import gpu_graph  # onnx is slow to import.

        self.device, self.batch_size = f"cuda:{gpu.number}" if gpu else "cpu", batch_size
        self._gpu, self._manifest = gpu, bundle.manifest
        # Calls are padded to this batch size, which is halved whenever memory runs out.
        self._matching_weights = batch_size
        self._sessions: dict[tuple[str, int], ort.InferenceSession] = {}
        self._images: dict[int, ort.OrtValue] = {}
        # One lane gathers its images while the other has the GPU.
        self._computing = threading.Lock()
        for graph in graphs:
            shapes = shapes_of(bundle.manifest, graph, batch_size)
            with gpu_graph(bundle, graph) as path, self._current():
                for passes in {shape.images * shape.views for shape in shapes}:
                    self._sessions[graph, passes] = self._open(path)

    def _open(self, graph: Path) -> ort.InferenceSession:
        if self._gpu is None:
            return open_session(graph, CPU, {})
        # TF32 is switched off, because it is less precise than fp32.
        session = open_session(graph, CUDA, {"device_id": self._gpu.number, "use_tf32": 0})
        # Left to itself, ONNX Runtime moves to the CPU when CUDA fails.
        session.disable_fallback()
        if CUDA not in session.get_providers():
            raise CodendError(
                f"ONNX Runtime cannot start CUDA on {self.device}: "
                "install the CUDA and cuDNN that onnxruntime-gpu was built for"
            )
        return session

    def run_passes(self, passes: Passes, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        size = full_batch(passes, self._manifest, self.batch_size)
        fitting, outputs = self._matching_weights, []
        padded = pixels[
            np.resize(rows, max(full_batch(passes, self._manifest, fitting), len(rows)))
        ]
        with self._computing, self._current():
            try:
                images = self._upload(padded)
                for graph, views in passes.items():
                    inputs = {"images": images, "views": np.array(views, np.int64)}
                    outputs += self._sessions[graph, size * len(views)].run(None, inputs)
            except Exception as error:  # ONNX Runtime's errors have no common base class.
                failure = gpu_failure(f"ONNX Runtime failed on {self.device}: {error}")
                if isinstance(failure, OutOfGpuMemory):
                    self._matching_weights = min(self._matching_weights, fitting // 2)
                raise failure from None
        return np.concatenate(outputs, axis=1)[: len(rows)]

    def _upload(self, images: np.ndarray) -> ort.OrtValue:
        if len(images) not in self._images:
            kind, number = ("cuda", self._gpu.number) if self._gpu else ("cpu", 0)
            self._images[len(images)] = ort.OrtValue.ortvalue_from_shape_and_type(
                list(images.shape), np.uint8, kind, number
            )
        self._images[len(images)].update_inplace(images)
        return self._images[len(images)]

    def _current(self) -> AbstractContextManager[None]:
        """Make this GPU the thread's current device, or ONNX Runtime would copy to GPU 0."""
        return self._gpu.current() if self._gpu else nullcontext()

    def close(self) -> None:
        with self._current():
            self._images.clear()
            self._sessions.clear()
