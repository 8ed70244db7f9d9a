"""An organism's size, in the pixels of the original image."""

import math

import numpy as np

from .columns import SIZES
from .jit import kernel

_COUNT = len(SIZES)
_OBJECT = 20


@kernel
def measure_sizes(image: np.ndarray) -> np.ndarray:
    """uint8 (height, width, 3), bright on black, to float64 (5,) in `SIZES` order, or NaNs."""
    out = np.full(_COUNT, np.nan)
    area = sx = sy = sxx = sxy = syy = 0
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            if max(image[y, x, 0], image[y, x, 1], image[y, x, 2]) > _OBJECT:
                area, sx, sy = area + 1, sx + x, sy + y
                sxx, sxy, syy = sxx + x * x, sxy + x * y, syy + y * y
    if area:
        x, y = sx / area, sy / area
        xx, xy, yy = sxx / area - x * x, sxy / area - x * y, syy / area - y * y
        total, gap = xx + yy + 1 / 6, math.hypot(xx - yy, 2 * xy)
        out[0], out[1] = area, 2 * math.sqrt(area / math.pi)
        out[2], out[3] = math.sqrt(8 * (total + gap)), math.sqrt(8 * (total - gap))
        out[4] = 2 / 3 * area * out[3]
    return out
