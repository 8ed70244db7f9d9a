"""The one way in which kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, cache on disk and release the GIL. No fastmath: NaN has a meaning."""
    # numba's cache notices a change in a kernel's own file, but not in the kernels that it calls.
    # Its files are named after the function, so this name retires them after any edit or upgrade.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return cast(Callable[P, R], numba.njit(cache=True, nogil=True, error_model="numpy")(function))
