"""From a file's bytes to uint8 RGB (height, width, 3), or to the reason why not."""

import io
import os
import stat
import warnings
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UnreadableImage
from .camera_names import is_camera_name

MAX_PIXELS = 64_000_000
MAX_BYTES = 256 << 20
TOO_LARGE = f"file is larger than the limit of {MAX_BYTES >> 20} MiB"

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_JPEG_HEAD = 1 << 17
# By EXIF orientation: whether rows and columns swap, and then the steps down and across.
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
    """Read and decode one file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("not a regular file", "not_an_image")
        if status.st_size > MAX_BYTES:
            raise UnreadableImage(TOO_LARGE, "too_large")
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError as error:
        raise UnreadableImage(f"cannot be read: {error.strerror}", "unreadable_file") from None
    return decode(data, os.path.basename(path))


def decode(data: bytes, name: str) -> np.ndarray:
    """Decode by content, as a viewer shows it. The name only tells a raw crop from other TIFFs."""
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
    except Exception as error:  # decoders raise many kinds on damaged input
        raise UnreadableImage(f"damaged or truncated image: {error}") from None


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Grey, RGB or RGBA, of 8 or 16 bits, to contiguous uint8 RGB. Alpha is dropped."""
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
        pixels = pixels >> 8
    rgb = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[:, :, :3]
    # A read-only array would make numba compile every kernel a second time.
    return np.require(rgb, np.uint8, ["C", "W"])


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            f"{width} x {height} is above the limit of {MAX_PIXELS:,} pixels", "too_large"
        )


def _decode_jpeg(data: bytes) -> np.ndarray:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except ValueError:  # such as padding between the header's segments, which Pillow passes over
        return _decode_other(data, "")
    _check_size(int(width), int(height))
    # Strict, because libjpeg otherwise paints the missing part of a damaged image grey.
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
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_size(*image.size)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UnreadableImage(
                "a stack of several images: save each as its own file", "unsupported_image"
            )
        if image.mode.startswith("I;16") and image.format == "TIFF" and is_camera_name(name):
            raise UnreadableImage("raw Bayer crop: convert it first, with SPCConvert", "raw_bayer")
        if image.format == "PPM" and image.mode == "I":  # how Pillow opens a 16-bit PGM
            image = image.convert("I;16")
        deep = image.mode[0] in "IF"
        pixels = as_rgb(np.asarray(image if deep else image.convert("RGB")))
        # Pillow turns a TIFF as it loads it, and no other format.
        return _upright(pixels, image) if "exif" in image.info else pixels


def _upright(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    with suppress(Exception):  # damaged tags leave a sound picture
        swap, down, across = _TURNS[image.getexif()[ExifTags.Base.Orientation]]
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])
    return pixels
