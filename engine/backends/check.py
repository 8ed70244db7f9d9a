"""No back end answers for a run before it has reproduced the bundle's stored scores."""

import time

import numpy as np

from ..bundle import Bundle
from ..errors import CodendError
from ..scoring import count_passes
from .contract import Backend

TOLERANCE = {"fp32": 1e-3}


def check_backend(backend: Backend, bundle: Bundle) -> float:
    """Refuse a back end that disagrees with eager torch. Returns its rough passes a second."""
    stored, manifest = bundle.check(), bundle.manifest
    images = stored["images"][: backend.batch_size][: 2 if backend.device == "cpu" else None]
    began = time.perf_counter()
    for graph, views in manifest.exact.passes.items():
        expected = np.exp(stored[graph][: len(images)])
        error = np.abs(np.exp(backend.run(graph, images, views)) - expected).max()
        if not error <= TOLERANCE[manifest.precision]:
            raise CodendError(
                f"{backend.name} on {backend.device} does not reproduce the bundle's scores for "
                f"{graph} (off by {error:.2g}): try another --backend"
            )
    passes = len(images) * count_passes(manifest.exact)
    return backend.lanes * passes / (time.perf_counter() - began)
