import numpy as np
import pytest
from archives import drawn
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from codend.engine import CodendError, Preprocessing
from codend.engine.images.measuring import measure
from codend.kernels import DESCRIPTORS, describe
from codend.kernels.brightfield import background, is_bright_field

SMALL = Preprocessing(size=32, canvas=64)
images = arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3)))


def slide(left=20):
    """A dark 30 x 12 bar on a noisy grey 80 x 40 background."""
    grey = np.random.default_rng(0).integers(165, 181, (40, 80), np.uint8)
    grey[10:22, left : left + 30] = 60
    return np.dstack([grey] * 3)


def border(image):
    inside = np.zeros(image.shape[:2], bool)
    inside[1:-1, 1:-1] = True
    return image[~inside]


@given(images)
def test_background_and_verdict_follow_their_definitions(image):
    assert (background(image) == np.median(border(image), axis=0).round()).all()
    lit = (border(image).max(axis=1) >= 64).mean() > 0.75
    assert is_bright_field(image) == lit
    assert measure([image], SMALL).bright == lit


def test_a_bright_field_object_is_measured_and_not_its_background():
    measured = measure([slide(), slide(left=0)], SMALL)
    found = dict(zip(DESCRIPTORS, measured.descriptors[0], strict=True))
    # The descriptors' 2 x 2 blur widens any object by one pixel.
    assert (found["width"], found["height"]) == (31, 13)
    assert found["intensity_G_mean"] == pytest.approx(172 - 60, rel=0.15)
    assert measured.extents.tolist() == [[80, 40, 0], [80, 40, 12]]


def test_dark_field_images_are_untouched_whatever_their_batch_mates():
    measured = measure([slide(), *drawn()], SMALL)
    assert measured.bright == 1
    expected = np.array([describe(image) for image in drawn()], np.float32)
    np.testing.assert_array_equal(measured.descriptors[1:], expected)


def test_edge_padding_continues_the_background():
    pixels = Preprocessing(size=128, canvas=128, fill="edge").apply(slide())
    assert abs(int(pixels[0, 0, 0]) - 172) <= 1


@pytest.mark.parametrize("fit", ["pad", "squash", "zoom"])
def test_a_footer_reaches_neither_the_model_nor_the_descriptors(fit):
    vignette = np.concatenate([slide(), np.zeros((15, 80, 3), np.uint8)])
    cropped = measure([vignette], Preprocessing(size=32, fit=fit, footer=15))
    plain = measure([slide()], Preprocessing(size=32, fit=fit))
    for name in ("pixels", "extents", "descriptors"):
        np.testing.assert_array_equal(getattr(cropped, name), getattr(plain, name))


def test_an_image_no_taller_than_the_footer_is_left_whole():
    assert Preprocessing(footer=40).crop(slide()).shape == (40, 80, 3)


@pytest.mark.parametrize("footer", [-1, 2.5, "31", True])
def test_a_footer_is_a_count_of_rows(footer):
    with pytest.raises(CodendError, match="footer"):
        Preprocessing(footer=footer)
