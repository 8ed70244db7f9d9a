"""Do the CPU's work on each image: decode it, make the model's input and measure it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...kernels.brightfield import contrast, contrast_crop_index, is_bright_field
from ...kernels.columns import DESCRIPTORS, EXTENTS, SIZES
from ...kernels.descriptors import describe
from ...kernels.pixels import crop_index
from ...kernels.sizes import measure_sizes
from ..errors import UnreadableImage
from .bit_depth import may_be_deep
from .decoding import as_rgb, decode_stored, depth_of_file, read_bytes, read_stored
from .footers import without_footer
from .preprocessing import Preprocessing

# An image comes as a file's path, as a name and bytes, as pixels, or as the error of its source.
Stored = str | tuple[str, bytes] | np.ndarray | UnreadableImage


@dataclass(slots=True)
class Described:
    """This pairs an image with what its input, table or row says about how to read it.

    `bit_depth` applies if it has 16 bits. Its footer has `footer` rows, or lies below row `height`.
    """

    stored: Stored
    bit_depth: int | None = None
    footer: int = 0
    height: int | None = None


Content = Stored | Described


@dataclass(frozen=True)
class Measured:
    """The arrays hold the readable images in order, and `failures` has the rest by position.

    `pixels` is uint8 (N, size, size, 3), `extents` int32 (N, 3), `descriptors` float32 (N, 67) and
    `sizes` float32 (N, 5). `bright` counts the bright-field images, which are measured by contrast
    with their background.
    """

    pixels: np.ndarray
    extents: np.ndarray
    descriptors: np.ndarray
    sizes: np.ndarray
    failures: dict[int, str]
    bright: int = 0

    @classmethod
    def join(cls, singles: Sequence["Measured"]) -> "Measured":
        """Put together the results for one image each."""
        return cls(
            np.concatenate([one.pixels for one in singles]),
            np.concatenate([one.extents for one in singles]),
            np.concatenate([one.descriptors for one in singles]),
            np.concatenate([one.sizes for one in singles]),
            {i: one.failures[0] for i, one in enumerate(singles) if one.failures},
            sum(one.bright for one in singles),
        )


def measure(
    contents: Sequence[Content],
    preprocessing: Preprocessing,
    read: Callable[[Any], np.ndarray] | None = None,
) -> Measured:
    """Prepare and measure images. A caller that has read them gives `read` to replace
    `pixels_of`."""
    pixels = np.empty((len(contents), preprocessing.size, preprocessing.size, 3), np.uint8)
    extents = np.empty((len(contents), len(EXTENTS)), np.int32)
    descriptors = np.empty((len(contents), len(DESCRIPTORS)), np.float32)
    sizes = np.empty((len(contents), len(SIZES)), np.float32)
    failures: dict[int, str] = {}
    good = bright = 0
    for position, content in enumerate(contents):
        try:
            image = (read or pixels_of)(content)
        except UnreadableImage as error:
            failures[position] = str(error)
            continue
        pixels[good] = preprocessing.apply(image)
        organism = preprocessing.crop(image)
        on_black, extents[good], is_bright = light_on_black(organism)
        descriptors[good], sizes[good] = describe(on_black), measure_sizes(organism, is_bright)
        bright += is_bright
        good += 1
    return Measured(
        pixels[:good], extents[:good], descriptors[:good], sizes[:good], failures, bright
    )


def light_on_black(image: np.ndarray) -> tuple[np.ndarray, tuple[int, int, int], bool]:
    """Return the image as the descriptors take it, its extents, and whether it is bright-field."""
    (height, width, _), touching = image.shape, crop_index(image)
    # The crop index counts the border that is not black, which clears a dark field at no cost.
    is_bright = touching > (height + width) // 2 - 1 and is_bright_field(image)
    if is_bright:
        image = contrast(image)
        touching = contrast_crop_index(image)
    return image, (width, height, touching), is_bright


def pixels_of(content: Content) -> np.ndarray:
    """Return the organism as a person sees it, in uint8 RGB. Every reader of images comes here."""
    image = content if isinstance(content, Described) else Described(content)
    stored, bit_depth = image.stored, image.bit_depth
    if isinstance(stored, UnreadableImage):
        raise stored
    if isinstance(stored, str):
        stored, bit_depth = read_stored(stored, bit_depth)
    elif isinstance(stored, tuple):
        stored = decode_stored(stored[1], stored[0])
    pixels = as_rgb(stored, bit_depth)
    return without_footer(pixels, len(pixels) - image.height if image.height else image.footer)


def stored_form(content: Content) -> Stored:
    return content.stored if isinstance(content, Described) else content


def depth_of_content(content: Content) -> int:
    """Return the bit depth that a 16-bit file calls for, or 0 for any other image."""
    stored = stored_form(content)
    with suppress(UnreadableImage):
        if isinstance(stored, str) and may_be_deep(stored):
            return depth_of_file(read_bytes(stored))
    return depth_of_file(stored[1]) if isinstance(stored, tuple) and may_be_deep(stored[0]) else 0
