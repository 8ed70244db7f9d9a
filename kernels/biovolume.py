"""The two volumes of Moberg and Sosik (2012), in cubic pixels, as WHOI's IFCB software takes them.

`mask` is uint8 (height, width) of 0 and 1: one piece with no holes, from (1, 1) on, in zeros.
"""

import math

import numpy as np

from .jit import kernel

# A larger object is sampled at this many places a side, or in about this many rows.
_SAMPLES, _ROWS = 64, 32


@kernel
def revolved_volume(mask: np.ndarray, hull: np.ndarray, x: float, y: float, angle: float) -> float:
    """Slices across the long axis are discs, joined by cones. The axis passes through the centroid
    (`x`, `y`), at `angle` radians from the rows."""
    height, width = mask.shape
    cos, sin = math.cos(angle), math.sin(angle)
    # Where the turned grid falls moves a small cell's volume by a few percent, so it falls as
    # WHOI's does: about the middle of the least square that is centred on the centroid.
    half = max(x - 1, hull[:, 0].max() + 1 - x, y - 1, height - 1 - y)
    middle = (math.ceil(2 * half) - 1) / 2
    x, y = middle + 1 - math.floor(half - x + 1), middle + 1 - math.floor(half - y + 1)
    first, step, slices = _grid(hull, x, y, cos, sin, middle)
    side, pitch, places = _grid(hull, x, y, -sin, cos, middle)

    volume = opening = latest = previous = 0.0
    found = 0
    for i in range(slices):
        along, inside = first + i * step, 0
        x0, y0 = x + along * cos - side * sin + 0.5, y + along * sin + side * cos + 0.5
        for j in range(places):
            column = min(max(int(x0 - j * pitch * sin), 0), width - 1)
            row = min(max(int(y0 + j * pitch * cos), 0), height - 1)
            inside += mask[np.uint64(row), np.uint64(column)]
        if inside:
            radius, found = inside * pitch / 2, found + 1
            previous = previous if found > 1 else radius
            latest = math.pi / 3 * (radius * radius + radius * previous + previous * previous)
            volume += latest if found > 1 else 0.0
            opening, previous = latest if found <= 2 else opening, radius
    return step * (volume + (opening + latest) / 2)  # the end cones reach half a slice further


@kernel
def _grid(
    hull: np.ndarray, x: float, y: float, dx: float, dy: float, phase: float
) -> tuple[float, float, int]:
    """Places that cover the hull from (x, y) along (dx, dy): the first, their step and number."""
    low, high = math.inf, -math.inf
    for i in range(len(hull)):
        along = (hull[i, 0] - x) * dx + (hull[i, 1] - y) * dy
        low, high = min(low, along), max(high, along)
    corner = (abs(dx) + abs(dy)) / 2
    first, last = math.ceil(low - corner + phase), math.floor(high + corner + phase)
    count = min(last - first + 1, _SAMPLES)
    step = (last - first + 1) / count
    return first - phase + (step - 1) / 2, step, count


@kernel
def distance_volume(mask: np.ndarray, area: int) -> float:
    """π ΣD x² / (x² + 2x + 0.5), with D the distance to the outline plus 1 and x = 4 mean(D) - 2.

    Distances are exact: first along the columns, and then the least across them.
    """
    height, width = mask.shape
    depths, inner, flat = np.zeros((height, width), np.uint16), np.int32(0), mask.ravel()
    row, below, target = flat[width - 1 :], flat[2 * width :], depths.ravel()[width:]
    for i in range(len(below)):
        target[i] = is_inner = flat[i] & below[i] & row[i] & row[i + 1] & row[i + 2]
        inner = np.int32(inner + is_inner)
    for y in range(height - 1):
        before, depth = depths[y], depths[y + 1]
        for x in range(width):
            depth[x] = np.uint16(before[x] + 1) if depth[x] else np.uint16(0)
    for y in range(height - 2, 0, -1):
        depth, after = depths[y], depths[y + 1]
        for x in range(width):
            depth[x] = min(depth[x], np.uint16(after[x] + 1))

    # Four rows or more cross the object's mean thickness, or they could miss a limb.
    step = max(min(height // _ROWS, area // (area - inner) // 2), 1)
    size = len(range(step // 2, height, step)) * width
    squares, least, sampled = np.empty(size, np.float32), np.empty(size, np.float32), np.int32(0)
    for i in range(size // width):
        y = step // 2 + i * step
        square, best = squares[i * width :], least[i * width :]
        for x in range(width):
            square[x] = best[x] = np.float32(depths[y, x]) * np.float32(depths[y, x])
            sampled = np.int32(sampled + mask[y, x])
    shift = np.int64(1)
    while _lower(least, squares, shift):
        shift += 1
    total = 0
    for i in range(size):  # in 256ths, as only a sum of whole numbers is vectorised
        total += np.int32(np.sqrt(least[i]) * np.float32(256) + np.float32(0.5))
    mean = total / 256 / sampled + 1
    x = 4 * mean - 2
    return math.pi * mean * area * x * x / (x * x + 2 * x + 0.5)


@kernel
def _lower(least: np.ndarray, squares: np.ndarray, shift: np.int64) -> bool:
    """Try the columns `shift` to each side. Whether any further ones could still be nearer."""
    left, right, target = squares, squares[2 * shift :], least[shift:]
    across, beyond, is_open = np.float32(shift**2), np.float32((shift + 1) ** 2), False
    for i in range(len(right)):
        target[i] = value = min(target[i], min(left[i], right[i]) + across)
        is_open |= value > beyond
    return is_open
