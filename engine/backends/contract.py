"""What the pipeline asks of a back end."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import numpy as np

from ..bundle.bundle import Bundle
from ..bundle.manifest import Manifest
from ..errors import CodendError
from ..machine import Gpu
from ..settings import Settings

# For each graph, the numbers of its views, as in `Stage.passes`.
Passes = Mapping[str, Sequence[int]]

INT8_SUFFIX = ".int8"

# While one lane's batch is computed, the other's is copied.
GPU_LANES = 2

# Input pixels in one call on a CPU. Past about this many, activations fall out of a core's cache.
CPU_PIXELS = 32 * 64 * 64


class OutOfGpuMemory(CodendError):
    """A smaller batch may fit."""


def gpu_failure(message: str) -> CodendError:
    """CUDA, its libraries and each runtime report a lack of memory only in words of their own."""
    words = "out ?of ?memory|failed to allocate|alloc(ation)?_failed|insufficient (device )?memory"
    return (OutOfGpuMemory if re.search(words, message, re.IGNORECASE) else CodendError)(message)


class Device(Protocol):
    """Networks loaded in one place. Up to `lanes` threads call it at once, so that work overlaps.

    `batch_size` counts images seen in all the bundle's views. A call with fewer views brings
    more images in proportion: see `full_batch`.
    """

    name: str
    device: str
    lanes: int
    batch_size: int

    def run_passes(self, passes: Passes, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Some `rows` of uint8 (any, size, size, 3) to float32 log-scores (rows, passes, classes).

        If the bundle `embeds`, each pass's embedding follows its log-scores on the last axis.
        It gathers the rows itself, straight into the memory that they are sent from, and sends
        them once for all the graphs. A GPU takes only the calls that `shapes.py` foresees.
        """
        ...

    def close(self) -> None: ...


class Backend(Device, Protocol):
    """A device that takes any call. A subclass that defines `run` inherits `run_passes`."""

    def run(self, graph: str, images: np.ndarray, views: Sequence[int]) -> np.ndarray:
        """uint8 (N, size, size, 3) to float32 log-scores (N, len(views), classes)."""
        ...

    def run_passes(self, passes: Passes, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        images = pixels[rows]
        outputs = [self.run(graph, images, views) for graph, views in passes.items()]
        return np.concatenate(outputs, axis=1)


class Runtime(Protocol):
    """A back end's module. It imports its heavy libraries only once it is opened."""

    def lacks(self, gpu: bool) -> str | None:
        """Why it cannot run on a GPU, or on the CPU, and the cure. None if it can."""
        ...

    def open_cpu(self, bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend: ...

    def open_gpu(
        self, bundle: Bundle, graphs: Collection[str], gpu: Gpu, batch_size: int
    ) -> Device: ...


def images_in(pixels: int, manifest: Manifest) -> int:
    """The batch size at which all views come to about this many pixels."""
    return max(1, pixels // (len(manifest.views) * manifest.preprocessing.size**2))


def full_batch(passes: Passes, manifest: Manifest, batch_size: int) -> int:
    """The images at which the busiest graph has as much to do as `batch_size` in all views."""
    return batch_size * len(manifest.views) // max(map(len, passes.values()))
