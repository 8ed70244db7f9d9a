"""Transposing bytes, 16 x 16 at a time in vector registers.

LLVM does not find this by itself: a plain loop takes half the time of resampling a large image.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import kernel

_SIDE = 16


@intrinsic
def _tile(_typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """One tile, between two addresses. Interleaving rows i and i + 8 four times transposes it."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(8), _SIDE)

        def row(side: int, number: int) -> Any:
            address, stride = arguments[2 * side : 2 * side + 2]
            offset = builder.mul(stride, stride.type(number))
            return builder.inttoptr(builder.add(address, offset), vector.as_pointer())

        halves = [
            ir.Constant(ir.VectorType(ir.IntType(32), _SIDE), picks)
            for picks in np.arange(2 * _SIDE).reshape(2, _SIDE).T.reshape(2, _SIDE).tolist()
        ]
        rows = [builder.load(row(0, number), align=1) for number in range(_SIDE)]
        for _ in range(4):
            pairs = zip(rows[: _SIDE // 2], rows[_SIDE // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for number, values in enumerate(rows):
            builder.store(values, row(1, number), align=1)

    return types.void(types.intp, types.intp, types.intp, types.intp), generate


@kernel
def transpose(rows: np.ndarray) -> np.ndarray:
    """uint8 (height, width) to (width, height), both C-contiguous."""
    rows = np.ascontiguousarray(rows)
    height, width = rows.shape
    if min(height, width) < _SIDE:
        return rows.T.copy()
    out = np.empty((width, height), np.uint8)
    # Bands keep both sides of a large image in cache. The last tile overlaps the one before.
    for band in range(0, height, 4 * _SIDE):
        for left in range(0, width, _SIDE):
            for top in range(band, min(band + 4 * _SIDE, height), _SIDE):
                y, x = min(top, height - _SIDE), min(left, width - _SIDE)
                source, target = rows.ctypes.data + y * width + x, out.ctypes.data + x * height + y
                _tile(source, width, target, height)  # pyright: ignore[reportCallIssue]
    return out
