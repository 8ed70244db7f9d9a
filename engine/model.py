"""A bundle loaded on a back end."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from .backends.check import check_backend
from .backends.int8 import open_with_int8
from .bundle import Bundle
from .cascade import MAX_CHUNK, Cascade
from .scoring import Answers, count_passes
from .settings import Settings

T = TypeVar("T")

_CHUNK_SECONDS = 2.0


class Model:
    """`rough_rate` is the first stage's images a second, from the check of the back end.

    `chunk_size` is small for a slow model, whose rows would otherwise wait long to be saved.
    """

    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self.bundle, self.stages = bundle, bundle.stages(settings.mode)
        stages = (*self.stages, bundle.manifest.exact)
        graphs = dict.fromkeys(graph for stage in stages for graph in stage.passes)
        self.backend = open_with_int8(bundle, graphs, settings)
        try:
            self.rough_rate = check_backend(self.backend, bundle) / count_passes(self.stages[0])
        except BaseException:
            self.close()
            raise
        self.chunk_size = min(max(round(self.rough_rate * _CHUNK_SECONDS), 1), MAX_CHUNK)

    def answer(
        self, chunks: Iterable[tuple[T, np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[T, Answers]]:
        """See `Cascade.answer`."""
        return Cascade[T](self.backend, self.bundle.manifest, self.stages).answer(chunks)

    def close(self) -> None:
        self.backend.close()
