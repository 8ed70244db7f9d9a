"""Which pixels of an image belong to an object.

A plane is a picture's rows end to end, with a rim of zeros, so that a filter is one long loop.
numba widens numbers to 64 bits unless each step is cast, which would leave a vector few lanes.
"""

import numpy as np

from .jit import kernel

# The least contrast of an object, in grey levels. ZooScan's own software asks for 12.
_FAINTEST = 10
_RIM = 3
_PLAIN, _INVERTED = np.uint8(0), np.uint8(255)


@kernel
def whole_vectors(count: int) -> int:
    """Rounded up. In a short row, the odd pixels at the end would cost more than all the others."""
    return (count + 15) // 16 * 16


@kernel
def luma(image: np.ndarray, is_negative: bool) -> np.ndarray:
    """uint8 (height, width) from RGB. JPEG keeps it sharper than any one colour."""
    grey, flip = np.empty(image.shape[:2], np.uint8), _INVERTED if is_negative else _PLAIN
    source, target = image.ravel(), grey.ravel()
    for i in range(len(target)):
        red, green = np.uint16(source[3 * i] * 77), np.uint16(source[3 * i + 1] * 150)
        total = np.uint16(np.uint16(red + green) + np.uint16(source[3 * i + 2] * 29))
        target[i] = np.uint8(total >> 8) ^ flip
    return grey


@kernel
def halve(grey: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 pixels. An odd last row or column is dropped."""
    half = np.empty((grey.shape[0] // 2, grey.shape[1] // 2), np.uint8)
    for y in range(len(half)):
        upper, lower, target = grey[2 * y], grey[2 * y + 1], half[y]
        for x in range(len(target)):
            left = np.uint16(upper[2 * x] + lower[2 * x])
            right = np.uint16(upper[2 * x + 1] + lower[2 * x + 1])
            target[x] = np.uint16(left + right) >> 2
    return half


@kernel
def silhouette(grey: np.ndarray) -> tuple[np.ndarray, int]:
    """A plane of 0 and 1 around all that is brighter than the background, and its width.

    A pixel must stand out from the background's noise, and have half the greatest contrast within
    two pixels, which puts a blurred edge where a sharp one would be. That rule would cut faint
    parts off from strong ones, so a pixel that stands out also counts in a gap of one or two.
    """
    background, noise = _background(grey)
    rows, columns = _peaks(grey)
    peak = 0
    for value in rows:
        peak = max(peak, value - background)
    # JPEG's ripples around an edge grow with its contrast.
    least = max(_FAINTEST, 3 * noise, peak // 16)
    zero, level = np.uint8(background), np.uint8(min(background + least, 255))
    (top, bottom), (left, right) = _span(rows, level), _span(columns, level)
    whole = min(whole_vectors(right - left), len(columns))
    left = min(left, len(columns) - whole)
    right = left + whole
    width = right - left + 2 * _RIM
    size = ((bottom - top + 2 * _RIM) * width + 7) // 8 * 8
    planes = np.zeros((3, size), np.uint8)
    contrast, first, second = planes[0], planes[1], planes[2]
    for y in range(bottom - top):
        source, target = grey[top + y, left:], contrast[(y + _RIM) * width + _RIM :]
        for x in range(right - left):
            target[x] = np.uint8(source[x] - zero) if source[x] > level else np.uint8(0)

    _dilate(contrast, first, width, _PLAIN)
    _dilate(first, second, width, _PLAIN)
    for i in range(size):
        first[i] = (contrast[i] > 0) & (contrast[i] >= np.uint8(second[i] - contrast[i]))
    _dilate(first, second, width, _PLAIN)
    _dilate(second, first, width, _INVERTED)
    for i in range(size):
        first[i] &= contrast[i] > 0
    return first, width


@kernel
def _background(grey: np.ndarray) -> tuple[int, int]:
    """The border's level and deviation, from its darkest quarter, as the rest may be object.

    In normal noise the 5th and 25th centiles lie 1.64 and 0.67 deviations below the mean.
    """
    height, width = grey.shape
    counts, total = np.zeros(256, np.int32), 0
    for x in range(0, width, 1 + width // 64):
        counts[grey[0, x]] += 1
        counts[grey[-1, x]] += 1
        total += 2
    for y in range(0, height, 1 + height // 64):
        counts[grey[y, 0]] += 1
        counts[grey[y, -1]] += 1
        total += 2
    below, low, quartile = counts[0], 0, 0
    while 4 * below < total:
        low += 20 * below < total
        quartile += 1
        below += counts[quartile]
    noise = quartile - low
    return min(quartile + (2 * noise + 1) // 3, 255), noise


@kernel
def _peaks(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The greatest value in each row, with a few pixels after it, and in each column."""
    height, width = grey.shape
    flat = grey.ravel()
    rows, columns = np.zeros(height, np.uint8), np.zeros(whole_vectors(width), np.uint8)
    for y in range(height):
        peak, row = np.uint8(0), flat[y * width :]
        for x in range(min(len(columns), len(row))):
            peak, columns[x] = max(peak, row[x]), max(columns[x], row[x])
        rows[y] = peak
    return rows, columns[:width]


@kernel
def _span(peaks: np.ndarray, level: np.uint8) -> tuple[int, int]:
    start, stop = 0, len(peaks)
    while start < stop and peaks[start] <= level:
        start += 1
    while start < stop and peaks[stop - 1] <= level:
        stop -= 1
    return start, stop


@kernel
def _dilate(plane: np.ndarray, out: np.ndarray, width: int, flip: np.uint8) -> None:
    """The greatest of each 3 x 3 pixels or, inverted, the least."""
    above, row, below, target = plane, plane[width:], plane[2 * width :], out[width + 1 :]
    for i in range(len(below) - 2):
        most = np.uint8(0)
        for j in range(3):
            for value in (above[i + j], row[i + j], below[i + j]):
                most = max(most, np.uint8(value ^ flip))
        target[i] = most ^ flip
