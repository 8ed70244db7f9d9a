import io

import numpy as np
import pytest
from archives import drawn, encode
from PIL import ExifTags, Image, ImageOps

from codend.engine.images.decoding import decode

PIXELS = drawn()[0][:30, :20]


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG", "WEBP"])
def test_every_format_is_turned_as_a_viewer_turns_it(format, orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    shown = Image.fromarray(decode(encode(PIXELS, format), "a"))
    shown.info["exif"] = tags.tobytes()
    found = decode(encode(PIXELS, format, exif=tags), "a")
    np.testing.assert_array_equal(found, ImageOps.exif_transpose(shown))
    assert found.flags.writeable and found.flags.c_contiguous


def test_damaged_tags_leave_the_picture():
    data = encode(PIXELS, exif=b"Exif\0\0MM\0*\xff\xff")
    assert decode(data, "a").shape[1::-1] == Image.open(io.BytesIO(data)).size
