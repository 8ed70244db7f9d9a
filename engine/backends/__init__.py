"""Runtimes that execute a bundle's graphs. A new one is a file and a line in `_BACKENDS`."""

from collections.abc import Callable, Collection

from ..bundle import Bundle
from ..errors import CodendError
from ..settings import Settings
from .contract import Backend

Opener = Callable[[Bundle, Collection[str], Settings], Backend]


def _onnxruntime(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    from .onnxruntime import OnnxRuntime

    return OnnxRuntime(bundle, graphs, settings)


_BACKENDS: dict[str, Opener] = {"onnxruntime": _onnxruntime}


def open_backend(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    """Load the named graphs. A back end or device that was asked for and is missing is an error."""
    name = "onnxruntime" if settings.backend == "auto" else settings.backend
    if name not in _BACKENDS:
        raise CodendError(f"there is no back end {name}: choose from {', '.join(_BACKENDS)}")
    return _BACKENDS[name](bundle, graphs, settings)
