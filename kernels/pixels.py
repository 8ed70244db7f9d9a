"""The descriptors that are sums over pixels, with OpenCV's integer arithmetic.

They are defined on a black canvas. Only the image and the one-pixel rim that filters reach
into are visited; the rest of the canvas enters as a count of zeros.
"""

import math

import numpy as np

from .jit import kernel

# OpenCV's 8-bit HSV divides through these tables, in 12-bit fixed point.
_SATURATION = np.rint((255 << 12) / np.arange(256).clip(1)).astype(np.int32)
_HUE = np.rint((180 << 12) / (6 * np.arange(256).clip(1))).astype(np.int32)
# The least sum of a 2 x 2 block that OpenCV's box blur turns into a value above 20.
_OBJECT = 81


@kernel
def crop_index(image: np.ndarray) -> int:
    """How many border pixels, each counted once, have a channel at 5 or more."""
    height, width = image.shape[:2]
    count = 0
    for y in range(height):
        step = 1 if y == 0 or y == height - 1 else max(width - 1, 1)
        for x in range(0, width, step):
            count += max(image[y, x, 0], image[y, x, 1], image[y, x, 2]) >= 5
    return count


@kernel
def cut_window(image: np.ndarray, side: int) -> tuple[np.ndarray, int, int]:
    """The part of the canvas that matters, as rows of RGB bytes, and its corner (x, y).

    The window's outermost pixels are a halo, only ever read as neighbours. Where they lie
    outside the canvas they mirror it, as OpenCV's default border does.
    """
    height, width = image.shape[:2]
    left, top = (side - width) // 2, (side - height) // 2
    x0, x1 = max(left - 1, 0) - 1, min(left + width + 1, side) + 1
    y0, y1 = max(top - 1, 0) - 1, min(top + height + 1, side) + 1
    window = np.zeros((y1 - y0, (x1 - x0) * 3), np.uint8)
    rows = image.reshape(height, width * 3)
    for y in range(height):
        source, row = rows[y], window[top - y0 + y]
        target = row[(left - x0) * 3 :]
        for i in range(width * 3):
            target[i] = source[i]
        for channel in range(3):
            if x0 < 0:
                row[channel] = row[6 + channel]
            if x1 > side:
                row[channel - 3] = row[channel - 9]
    for i in range(window.shape[1]):
        if y0 < 0:
            window[0, i] = window[2, i]
        if y1 > side:
            window[-1, i] = window[-3, i]
    return window, x0, y0


@kernel
def measure_pixels(window: np.ndarray, side: int, out: np.ndarray) -> np.ndarray:
    """One sweep down the window. Returns the object's mask, in which the halo is 0.

    `out` gets the means, then the population deviations, of R, G, B under the mask; the same of
    hue, saturation and brightness; and blurriness and noise over the whole canvas.
    """
    height, width = window.shape[0], window.shape[1] // 3
    mask = np.zeros((height, width), np.uint8)
    above, grey = np.empty(width, np.uint16), np.empty(width, np.uint16)
    chosen = np.empty((3, width), np.int32)
    colour = np.zeros((2, 6), np.int64)
    edges = total = squares = count = 0
    _grey(window[0], grey)
    for y in range(1, height - 1):
        above, grey = grey, above
        _grey(window[y], grey)
        _threshold(above, grey, mask[y])
        row_edges, row_total, row_squares = _texture(window[y - 1], window[y], window[y + 1])
        edges, total, squares = edges + row_edges, total + row_total, squares + row_squares
        found = _choose(window[y], mask[y], chosen)
        _add_colour(chosen[0], chosen[1], chosen[2], found, colour)
        count += found

    for i in range(6):
        out[i + i // 3 * 3] = colour[0, i] / count
        out[i + i // 3 * 3 + 3] = math.sqrt(count * colour[1, i] - colour[0, i] ** 2) / count
    values = side * side * 3
    out[12] = edges / values
    out[13] = math.sqrt(values * squares - total**2) / values
    return mask


@kernel
def _grey(row: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = (row[3 * x] * 9798 + row[3 * x + 1] * 19235 + row[3 * x + 2] * 3735 + 16384) >> 15


@kernel
def _threshold(above: np.ndarray, grey: np.ndarray, mask: np.ndarray) -> None:
    for x in range(len(mask) - 2):
        mask[x + 1] = above[x] + above[x + 1] + grey[x] + grey[x + 1] >= _OBJECT


@kernel
def _texture(above: np.ndarray, row: np.ndarray, below: np.ndarray) -> tuple[int, int, int]:
    """A row's sums of the absolute Laplacian, of the values and of their squares."""
    # numba widens to 64 bits unless told not to, which would halve the lanes of a vector.
    edges = total = squares = np.int32(0)
    for i in range(len(row) - 6):
        value = np.int32(row[i + 3])
        around = np.int32(above[i + 3] + below[i + 3] + row[i] + row[i + 6])
        edges = np.int32(edges + abs(np.int32(around - 4 * value)))
        total = np.int32(total + value)
        squares = np.int32(squares + value * value)
    return int(edges), int(total), int(squares)


@kernel
def _choose(row: np.ndarray, mask: np.ndarray, chosen: np.ndarray) -> int:
    """Gather the pixels under the mask into planes of R, G and B, and count them."""
    count = np.uint64(0)
    for x in range(len(mask)):
        if mask[x]:
            chosen[0, count] = row[3 * x]
            chosen[1, count] = row[3 * x + 1]
            chosen[2, count] = row[3 * x + 2]
            count += np.uint64(1)
    return int(count)


@kernel
def _add_colour(
    reds: np.ndarray, greens: np.ndarray, blues: np.ndarray, count: int, colour: np.ndarray
) -> None:
    """Add the sums (row 0) and sums of squares (row 1) of R, G, B, H, S and V."""
    r1 = g1 = b1 = h1 = s1 = v1 = r2 = g2 = b2 = h2 = s2 = v2 = 0
    for i in range(count):
        r, g, b = reds[i], greens[i], blues[i]
        v = max(r, g, b)
        spread = v - min(r, g, b)
        s = (spread * _SATURATION[np.uint8(v)] + 2048) >> 12
        h = g - b if v == r else b - r + 2 * spread if v == g else r - g + 4 * spread
        h = (h * _HUE[np.uint8(spread)] + 2048) >> 12
        h += 180 if h < 0 else 0
        r1, g1, b1, h1, s1, v1 = r1 + r, g1 + g, b1 + b, h1 + h, s1 + s, v1 + v
        r2, g2, b2 = r2 + r * r, g2 + g * g, b2 + b * b
        h2, s2, v2 = h2 + h * h, s2 + s * s, v2 + v * v
    sums, squares = (r1, g1, b1, h1, s1, v1), (r2, g2, b2, h2, s2, v2)
    for i in range(6):
        colour[0, i] += sums[i]
        colour[1, i] += squares[i]
