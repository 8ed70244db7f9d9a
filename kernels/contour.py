"""Outlines as polygons: int64 (points, 2) of x and y, through the centres of border pixels."""

import numpy as np

from .jit import kernel

# The eight neighbours, counter-clockwise on the screen from the east.
_DX = np.array([1, 1, 0, -1, -1, -1, 0, 1])
_DY = np.array([0, -1, -1, -1, 0, 1, 1, 1])
_WEST = 4
_TRACED = 2


@kernel
def largest_contour(mask: np.ndarray) -> np.ndarray:
    """The outer border of largest area among the 8-connected objects; the last one of equals.

    `mask` is uint8 of 0 and 1 with a rim of 0, and is overwritten. No object gives no points.
    """
    points = np.empty((2 * mask.size, 2), np.int64)
    best, best_area = points[:0].copy(), 0.0
    for y in range(1, mask.shape[0] - 1):
        row = mask[y]
        for x in range(mask.shape[1] - 2):
            if row[x + 1] == 1 and row[x] == 0:
                border = points[: _trace(mask, x + 1, y, points)]
                # A hole's border runs the other way round, so its area is negative.
                area = signed_area(border)
                if area >= best_area:
                    best, best_area = border.copy(), area
    return best


@kernel
def _trace(mask: np.ndarray, x0: int, y0: int, points: np.ndarray) -> int:
    """Follow a border from a pixel with background to its west (Suzuki and Abe 1985)."""
    back = (_WEST - 1) & 7
    while back != _WEST and mask[y0 + _DY[back], x0 + _DX[back]] == 0:
        back = (back - 1) & 7
    if back == _WEST:
        points[0, 0], points[0, 1] = x0, y0
        return 1
    last_x, last_y = x0 + _DX[back], y0 + _DY[back]
    x, y, count = x0, y0, 0
    while True:
        mask[y, x] = _TRACED
        points[count, 0], points[count, 1] = x, y
        count += 1
        step = (back + 1) & 7
        while mask[y + _DY[step], x + _DX[step]] == 0:
            step = (step + 1) & 7
        if x == last_x and y == last_y and x + _DX[step] == x0 and y + _DY[step] == y0:
            return count
        x, y, back = x + _DX[step], y + _DY[step], (step + 4) & 7


@kernel
def signed_area(polygon: np.ndarray) -> float:
    """Positive where the polygon runs counter-clockwise on the screen."""
    twice = 0
    for i in range(len(polygon)):
        twice += polygon[i, 0] * polygon[i - 1, 1] - polygon[i - 1, 0] * polygon[i, 1]
    return twice / 2


@kernel
def perimeter(polygon: np.ndarray) -> float:
    length = 0.0
    for i in range(len(polygon)):
        dx, dy = polygon[i, 0] - polygon[i - 1, 0], polygon[i, 1] - polygon[i - 1, 1]
        length += np.sqrt(dx * dx + dy * dy)
    return length


@kernel
def convex_hull(contour: np.ndarray) -> np.ndarray:
    """The corners of a connected contour's hull: down the left ends of its rows, up the right."""
    top = contour[:, 1].min()
    rows = contour[:, 1].max() - top + 1
    left, right = np.full(rows, 1 << 30), np.full(rows, -(1 << 30))
    for i in range(len(contour)):
        row = contour[i, 1] - top
        left[row], right[row] = min(left[row], contour[i, 0]), max(right[row], contour[i, 0])
    hull = np.empty((2 * rows, 2), np.int64)
    count = floor = 0
    for i in range(2 * rows):
        if i == rows:
            floor = count
        row = i if i < rows else 2 * rows - 1 - i
        x, y = left[row] if i < rows else right[row], top + row
        while count >= floor + 2:
            ax, ay = hull[count - 2, 0], hull[count - 2, 1]
            if (hull[count - 1, 0] - ax) * (y - ay) < (hull[count - 1, 1] - ay) * (x - ax):
                break
            count -= 1
        hull[count, 0], hull[count, 1] = x, y
        count += 1
    return hull[:count]
