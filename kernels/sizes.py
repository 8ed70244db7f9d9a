"""An organism's size, in the pixels of the original image."""

import math

import numpy as np

from .biovolume import distance_volume, revolved_volume
from .columns import SIZES
from .contour import convex_hull, perimeter, signed_area
from .jit import kernel
from .runs import largest_piece
from .silhouette import halve, luma, silhouette, whole_vectors

_COUNT = len(SIZES)
# A larger image is halved until it is not, unless that leaves its organism narrower than this, or
# thinner on average than this: a pixel more or less would then matter.
_MOST_PIXELS, _NARROWEST, _THINNEST = 256 * 256, 24, 8


def measure_sizes(image: np.ndarray, is_bright: bool) -> np.ndarray:
    """uint8 (height, width, 3) to float64 (5,) in `SIZES` order; NaN with no object.

    The organism is the largest piece of the silhouette, with its holes filled. Length and width
    are its greatest and least caliper (Feret) diameters.
    """
    coarse = grey = luma(np.ascontiguousarray(image), is_bright)
    scale = 1
    while coarse.size > _MOST_PIXELS and min(coarse.shape) > 2 * _NARROWEST:
        coarse, scale = halve(coarse), 2 * scale
    if scale > 1:
        area, _, length, width, _ = sizes = _measure(*silhouette(coarse))
        if width >= _NARROWEST and area >= _THINNEST * length:
            return sizes * (scale**2, scale, scale, scale, scale**3)
    return _measure(*silhouette(grey))


@kernel
def _measure(plane: np.ndarray, width: int) -> np.ndarray:
    out = np.full(_COUNT, np.nan)
    runs = largest_piece(plane, width)
    if not len(runs):
        return out
    mask, ends = _draw(runs, width)
    hull = convex_hull(ends)
    area, x, y, major, minor, angle = _ellipse(ends)
    diameter = 2 * math.sqrt(area / math.pi)
    out[0], out[1] = area, diameter
    out[2], out[3] = _calipers(hull)
    # The hull passes through pixels' centres, so it lacks half a pixel all round.
    is_convex = signed_area(hull) + perimeter(hull) / 2 < 1.2 * area
    is_round = math.sqrt(1 - (minor / major) ** 2) < 0.8 and diameter > 0.8 * major
    if is_convex or is_round:
        out[4] = revolved_volume(mask, hull, x, y, angle)
    else:
        out[4] = distance_volume(mask, area)
    return out


@kernel
def _draw(runs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The piece alone, from (1, 1) on, and there each run's first and last pixel (x, y)."""
    ends = np.empty((2 * len(runs), 2), np.int64)
    left, right, y, row = width, 0, 1, runs[0, 0] // width * width
    for i in range(len(runs)):
        if runs[i, 0] >= row + width:
            y, row = y + 1, row + width
        first, last = runs[i, 0] - row, runs[i, 1] - row - 1
        ends[2 * i, 0], ends[2 * i, 1], ends[2 * i + 1, 0], ends[2 * i + 1, 1] = first, y, last, y
        left, right = min(left, first), max(right, last)
    mask = np.zeros((y + 2, whole_vectors(right - left + 3)), np.uint8)
    for i in range(0, len(ends), 2):
        ends[i, 0] -= left - 1
        ends[i + 1, 0] -= left - 1
        for x in range(np.uint64(ends[i, 0]), np.uint64(ends[i + 1, 0] + 1)):
            mask[ends[i, 1], x] = 1
    return mask, ends


@kernel
def _ellipse(ends: np.ndarray) -> tuple[int, float, float, float, float, float]:
    """The area and centroid, then the axes and angle of the ellipse with the same moments."""
    area, sx, sy, sxx, sxy, syy = 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(0, len(ends), 2):
        count, x, y = ends[i + 1, 0] - ends[i, 0] + 1, (ends[i + 1, 0] + ends[i, 0]) / 2, ends[i, 1]
        area, sx, sy = area + count, sx + count * x, sy + count * y
        sxx += count * (x * x + count * count / 12)
        sxy += count * x * y
        syy += count * (y * y + 1 / 12)
    x, y = sx / area, sy / area
    xx, xy, yy = sxx / area - x * x, sxy / area - x * y, syy / area - y * y
    gap = math.hypot(xx - yy, 2 * xy)
    major, minor = math.sqrt(8 * (xx + yy + gap)), math.sqrt(8 * (xx + yy - gap))
    return area, x, y, major, minor, math.atan2(2 * xy, xx - yy) / 2


@kernel
def _calipers(hull: np.ndarray) -> tuple[float, float]:
    """The greatest and least distance between parallel tangents, plus half a pixel each side."""
    longest, narrowest = 0, math.inf
    for i in range(len(hull)):
        dx, dy, depth = hull[i, 0] - hull[i - 1, 0], hull[i, 1] - hull[i - 1, 1], 0
        for j in range(len(hull)):
            x, y = hull[j, 0] - hull[i, 0], hull[j, 1] - hull[i, 1]
            longest, depth = max(longest, x * x + y * y), max(depth, abs(x * dy - y * dx))
        if dx or dy:
            narrowest = min(narrowest, depth / math.sqrt(dx * dx + dy * dy))
    return math.sqrt(longest) + 1, min(narrowest, math.sqrt(longest)) + 1
