import math
import zipfile

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import pdist

from codend.bench.sizes import draw_solids, errors
from codend.engine import Preprocessing
from codend.engine.images.measuring import measure
from codend.kernels.columns import SIZES
from codend.kernels.silhouette import halve, luma, silhouette

SEEDS = st.integers(0, 2**32 - 1)


def sizes_of(grey, **recipe):
    (sizes,) = measure([np.asarray(grey, np.uint8)], Preprocessing(size=8, **recipe)).sizes
    return dict(zip(SIZES, sizes, strict=True))


def blots(seed, side=60):
    random = np.random.default_rng(seed)
    noise = random.normal(size=random.integers(2, side, 2))
    return ndimage.gaussian_filter(noise, random.uniform(0, 5)) > 0


def largest(mask):
    labels, _ = ndimage.label(ndimage.binary_fill_holes(mask), np.ones((3, 3)))
    return labels == np.bincount(labels.ravel())[1:].argmax() + 1


def distance_volume(piece):
    outline = piece & ~ndimage.binary_erosion(piece)
    distances = ndimage.distance_transform_edt(~outline)[piece] + 1
    x = 4 * distances.mean() - 2
    return math.pi * distances.sum() * x**2 / (x**2 + 2 * x + 0.5)


def test_drawn_solids_of_every_size():
    diameter, volume = abs(errors(draw_solids([24, 24, 24, 50, 130, 330, 1200]))).max(axis=0)
    assert diameter < 0.04 and volume < 0.12


@given(SEEDS)
@settings(max_examples=150)
def test_any_mask_measures_as_in_scipy_and_opencv(seed):
    mask = np.pad(blots(seed), 1)
    found = sizes_of(255 * mask)
    if not mask.any():
        assert np.isnan(list(found.values())).all()
        return
    piece = largest(mask)
    hull = cv2.convexHull(np.argwhere(piece).astype(np.int32))
    corners, angles = hull[:, 0], np.linspace(0, math.pi, 2000)
    widths = np.ptp(corners @ [np.cos(angles), np.sin(angles)], axis=0)
    assert found["area_px"] == piece.sum()
    assert found["length_px"] == pytest.approx(pdist(corners).max(initial=0) + 1)
    assert found["width_px"] == pytest.approx(widths.min() + 1, abs=0.05)
    assert 0 < found["biovolume_px"] <= math.pi / 4 * piece.sum() * found["length_px"] * 1.3
    moments = cv2.moments(piece.astype(np.uint8))
    spread = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
    major = 4 * math.sqrt(np.linalg.eigvalsh(spread)[1] / piece.sum())
    is_ragged = cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 > 1.201 * piece.sum()
    if is_ragged and found["diameter_px"] < 0.8 * major:
        assert found["biovolume_px"] == pytest.approx(distance_volume(piece), rel=1e-3)


@pytest.mark.parametrize(("side", "thickness"), [(200, 5), (200, 41), (900, 3), (900, 120)])
def test_a_large_bent_chain_is_sampled_within_two_percent(side, thickness):
    mask = np.zeros((side, side), np.uint8)
    corners = np.array([[(0.15, 0.15), (0.85, 0.15), (0.6, 0.85)]]) * side
    cv2.polylines(mask, corners.astype(np.int32), False, 255, thickness)
    found = sizes_of(mask)
    assert found["area_px"] == pytest.approx(np.count_nonzero(mask), rel=0.01)
    assert found["biovolume_px"] == pytest.approx(distance_volume(mask > 0), rel=0.02)


@given(SEEDS)
def test_the_silhouette_is_as_in_scipy(seed):
    shape = blots(seed)
    grey = np.pad(np.random.default_rng(seed).integers(0, 160, shape.shape) * shape, 4)
    contrast = np.where(grey > 10, grey, 0)
    strong = (contrast > 0) & (2 * contrast >= ndimage.maximum_filter(contrast, 5))
    expected = np.argwhere(ndimage.binary_closing(strong, np.ones((3, 3))) & (contrast > 0))
    plane, width = silhouette(grey.astype(np.uint8))
    found = np.column_stack(np.divmod(np.flatnonzero(plane), width))
    np.testing.assert_array_equal(found - found[:1], expected - expected[:1])


def test_grey_and_halving_are_as_in_opencv():
    image = np.random.default_rng(0).integers(0, 256, (70, 202, 3), np.uint8)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    np.testing.assert_allclose(luma(image, True), 255.0 - grey, atol=1)
    half = cv2.resize(grey, (101, 35), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(halve(grey), half.astype(int), atol=1)


@pytest.mark.parametrize("field", [lambda a: a, lambda a: a + 30, lambda a: 230 - a])
def test_a_clear_shell_counts_whole_and_what_lies_beside_it_does_not(field):
    image = np.zeros((140, 120), np.uint8)
    cv2.circle(image, (60, 50), 30, 25, 1)
    cv2.circle(image, (60, 50), 6, 220, -1)
    image[5:12, 5:12] = image[115:135, 2:118] = 200  # a speck, and a scale bar in the footer
    assert sizes_of(field(image), footer=30)["diameter_px"] == pytest.approx(61, rel=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70_000), (70_000, 1), (300, 300)])
@pytest.mark.parametrize("level", [0, 40, 255])
def test_a_plain_image_has_no_size(shape, level):
    assert np.isnan(list(sizes_of(np.full(shape, level)).values())).all()


def test_whois_masks_give_whois_sizes(data):
    stem = data / "ifcb/features/IFCB5_2012_028_081515"
    rows = list(pd.read_csv(f"{stem}_features_v4.csv").itertuples())
    assert len(rows) == 5
    with zipfile.ZipFile(f"{stem}_blobs_v4.zip") as masks:
        for row in rows:
            mask = np.array(Image.open(masks.open(f"{stem.name}_{row.roi_number:05}.png")))
            found = sizes_of(255 * (mask > 0))
            assert found["area_px"] == row.Area
            assert found["biovolume_px"] == pytest.approx(row.Biovolume, rel=0.01)
            assert found["length_px"] == pytest.approx(row.maxFeretDiameter, abs=0.5)
            assert found["width_px"] == pytest.approx(row.minFeretDiameter, abs=0.7)
