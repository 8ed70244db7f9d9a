"""Decode a file's bytes to uint8 RGB (height, width, 3), or raise `UnreadableImage`."""

import io
import os
import stat
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UnreadableImage
from .bit_depth import SAMPLE_SIZE, TooDeep, depth_for, may_be_deep
from .camera_names import is_camera_name
from .footers import without_footer
from .sixteen_bits import WhiteIsZero, has_16_bits, read_16_bits, stated_peak
from .transparency import on_background

MAX_PIXELS = 64_000_000
MAX_BYTES = 256 << 20
TOO_LARGE = f"file is larger than the limit of {MAX_BYTES >> 20} MiB"

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_JPEG_HEAD = 1 << 17
# For each EXIF orientation, this has whether rows and columns swap, and the steps down and across.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Return the organism in a file, with its folder's bit depth and without any footer."""
    return without_footer(as_rgb(*read_stored(os.fspath(path))))


def read_stored(path: str, bit_depth: int | None = None) -> tuple[np.ndarray, int | None]:
    """Return a file's stored pixels, and their bit depth: the given one, or else its folder's."""
    pixels = decode_stored(read_bytes(path), os.path.basename(path))
    if bit_depth is None and pixels.itemsize == 2:
        folder = os.path.dirname(os.path.abspath(path))
        bit_depth = max(_depth_in(folder, os.stat(folder).st_mtime_ns), depth_of(pixels))
    return pixels, bit_depth


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("not a regular file", "not_an_image")
        if status.st_size > MAX_BYTES:
            raise UnreadableImage(TOO_LARGE, "too_large")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise UnreadableImage(f"cannot be read: {error.strerror}", "unreadable_file") from None


def decode(data: bytes, name: str) -> np.ndarray:
    """Decode a whole picture to RGB, as a viewer shows it."""
    return as_rgb(decode_stored(data, name))


def decode_stored(data: bytes, name: str) -> np.ndarray:
    """Decode by content, and keep any alpha channel and all 16 bits.

    The name only tells a raw crop from other TIFFs.
    """
    if not data:
        raise UnreadableImage("empty file", "empty_file")
    try:
        return _decode_jpeg(data) if data[:2] == b"\xff\xd8" else _decode_other(data, name)
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage(
            "not an image, or damaged beyond recognition", "not_an_image"
        ) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(
            f"image is above the limit of {MAX_PIXELS:,} pixels", "too_large"
        ) from None
    except Exception as error:  # Decoders raise many kinds of error on damaged input.
        raise UnreadableImage(f"damaged or truncated image: {error}") from None


def as_rgb(pixels: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """Turn grey, RGB or RGBA pixels of 8 or 16 bits into contiguous uint8 RGB.

    16-bit pixels keep the top 8 of their `bit_depth` bits, which is by default the least that
    holds them. If they do not fit in it, as none do in 0 bits, `TooDeep` is raised.
    """
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise UnreadableImage(
            f"pixels are {pixels.dtype}: convert them to uint8 or uint16", "unsupported_image"
        )
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UnreadableImage(
            f"shape {pixels.shape} is not (height, width) with 1, 3 or 4 channels",
            "unsupported_image",
        )
    _check_size(pixels.shape[1], pixels.shape[0])
    if pixels.itemsize == 2:
        pixels = _top_bits(pixels, bit_depth)
    if pixels.shape[2] != 3:
        pixels = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else on_background(pixels)
    # A read-only array would make numba compile every kernel a second time.
    return pixels if pixels.flags.carray else np.array(pixels, order="C")


def depth_of(pixels: np.ndarray) -> int:
    """Return the least bit depth that holds the colours of uint16 pixels, or 0 for any others."""
    if pixels.dtype.kind != "u" or pixels.itemsize != 2 or not pixels.size:
        return 0
    return depth_for(int((pixels[:, :, :3] if pixels.ndim == 3 else pixels).max()))


def depth_of_file(data: bytes) -> int:
    """Return the bit depth that a 16-bit file's tags or values call for, or 0 for any other."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Damage is reported later.
        if has_16_bits(image := _open(data)):
            tagged = depth_for(peak) if (peak := stated_peak(image)) else 0
            return max(depth_of(decode_stored(data, "")), tagged)
    return 0


def depth_of_files(paths: Iterable[str]) -> int:
    """Return the bit depth of an even sample of these files, or 0 if none of it has 16 bits."""
    candidates, depth = sorted(filter(may_be_deep, paths)), 0
    for path in candidates[:: len(candidates) // SAMPLE_SIZE + 1]:
        with suppress(UnreadableImage):
            depth = max(depth, depth_of_file(read_bytes(path)))
    return depth


@lru_cache(maxsize=1024)
def _depth_in(folder: str, _modified: int) -> int:
    with suppress(OSError):
        return depth_of_files(os.path.join(folder, name) for name in os.listdir(folder))
    return 0


def _top_bits(pixels: np.ndarray, bit_depth: int | None) -> np.ndarray:
    needed = depth_of(pixels)
    if bit_depth is not None and needed > bit_depth:
        raise TooDeep(needed)
    scaled = (pixels >> ((bit_depth or needed) - 8)).astype(np.uint8)
    if isinstance(pixels, WhiteIsZero):
        return 255 - np.asarray(scaled)
    if pixels.shape[2] == 4:
        alpha = pixels[:, :, 3]
        scaled[:, :, 3] = alpha >> (depth_of(alpha) - 8)
    return scaled


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            f"{width} x {height} is above the limit of {MAX_PIXELS:,} pixels", "too_large"
        )


def _decode_jpeg(data: bytes) -> np.ndarray:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except ValueError:  # Pillow accepts some odd headers, such as those with padded segments.
        return _decode_other(data, "")
    _check_size(int(width), int(height))
    # Without `strict`, libjpeg paints the missing part of a damaged image grey.
    pixels = simplejpeg.decode_jpeg(data, "RGB", strict=True)
    # CMYK comes in an inverted Adobe flavour too, which only Pillow tells apart.
    if colours in ("CMYK", "YCCK"):
        return _decode_other(data, "")
    if data.find(b"Exif\0\0", 0, _JPEG_HEAD) < 0:
        return pixels
    with warnings.catch_warnings(action="ignore"):
        return _upright(pixels, Image.open(io.BytesIO(data), formats=["JPEG"]))


def _decode_other(data: bytes, name: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        image = _open(data)
        _check_size(*image.size)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UnreadableImage(
                "a stack of several images: save each as its own file", "unsupported_image"
            )
        if image.mode.startswith("I;16") and image.format == "TIFF" and is_camera_name(name):
            raise UnreadableImage("raw Bayer crop: convert it first, with SPCConvert", "raw_bayer")
        if has_16_bits(image):
            pixels = read_16_bits(partial(_open, data))
        elif image.mode[0] in "IF":
            pixels = np.asarray(image)
        else:
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        # Pillow turns a TIFF as it loads it, and no other format.
        return _upright(pixels, image) if "exif" in image.info else pixels


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _upright(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    with suppress(Exception):  # A picture with damaged tags is still sound.
        swap, down, across = _TURNS[image.getexif()[ExifTags.Base.Orientation]]
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])
    return pixels
