"""The TensorRT back end: `tensorrt_engines.py` builds, and `tensorrt_device.py` runs."""

from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec

from ..bundle.bundle import Bundle
from ..errors import CodendError
from ..machine import Gpu
from ..settings import Settings
from .contract import Backend, Device
from .tensorrt_device import TensorRtDevice

_OLDEST = (10, 12)
_INSTALL = 'pip install ".[tensorrt]" in the codend folder'
_NO_GPU = "TensorRT needs an NVIDIA GPU, and none is visible or chosen: use another back end"


def lacks(gpu: bool) -> str | None:
    if not gpu:
        return _NO_GPU
    if not all(map(find_spec, ("tensorrt", "pycuda"))):
        return f"TensorRT needs {_INSTALL}"
    try:
        version = import_module("tensorrt").__version__
        import_module("pycuda.driver")
    except (ImportError, OSError) as error:
        return f"TensorRT is installed but does not load ({error})"
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        return f"TensorRT {version} is too old and needs {_INSTALL}"
    return None


def open_cpu(bundle: Bundle, graphs: Collection[str], settings: Settings) -> Backend:
    raise CodendError(_NO_GPU)


def open_gpu(bundle: Bundle, graphs: Collection[str], gpu: Gpu, batch_size: int) -> Device:
    trt, cuda = import_module("tensorrt"), import_module("pycuda.driver")
    return TensorRtDevice(trt, cuda, bundle, graphs, gpu, batch_size)
