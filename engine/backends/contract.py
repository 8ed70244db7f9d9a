"""What the pipeline asks of a back end."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class Backend(Protocol):
    """`run` is called from up to `lanes` threads at once, which is how work overlaps.

    `batch_size` counts images seen in all the bundle's views. A call with fewer views brings
    more images in proportion, so no call exceeds `batch_size` x the bundle's views in passes.
    """

    name: str
    device: str
    lanes: int
    batch_size: int

    def run(self, graph: str, images: np.ndarray, views: Sequence[int]) -> np.ndarray:
        """uint8 (N, size, size, 3) to float32 log-scores (N, len(views), classes)."""
        ...

    def close(self) -> None: ...
