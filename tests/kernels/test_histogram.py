import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.spatial.distance import euclidean

from codend.bench.histograms import histogram_speedup
from codend.kernels import hellinger, histogram, kullback_leibler, wasserstein
from codend.kernels.bootstrap import add_resamples
from codend.kernels.histogram import grouped_histogram

COUNTS = arrays(np.int64, 10, elements=st.integers(0, 1000)).filter(np.any)


@given(arrays(np.float64, (30, 2), elements=st.sampled_from([-9, -1, 0, 0.5, 1, 9, np.nan])))
def test_histogram_equals_numpy_with_open_ends_and_no_nan(values):
    edges = np.array([[-1, 0, 1], [0, 0, 0.5]])
    for found, column, inner in zip(histogram(values, edges), values.T, edges, strict=True):
        assert list(found) == list(np.histogram(column[~np.isnan(column)], [-99, *inner, 99])[0])


def test_each_group_has_the_histogram_of_its_rows():
    random = np.random.default_rng(0)
    values, groups = random.normal(size=(200, 3)), random.integers(4, size=200)
    edges = np.sort(random.normal(size=(3, 9)))
    expected = [histogram(values[groups == group], edges) for group in range(5)]
    np.testing.assert_array_equal(grouped_histogram(values, edges, groups, 5), expected)
    with pytest.raises(ValueError, match="groups"):
        grouped_histogram(values, edges, groups, 3)


@given(COUNTS, COUNTS)
def test_distances_equal_scipy(p, q):
    a, b, places = p / p.sum(), q / q.sum(), np.arange(10) / 10
    assert hellinger(p, q) == pytest.approx(euclidean(a**0.5, b**0.5) / 2**0.5)
    assert wasserstein(p, q) == pytest.approx(stats.wasserstein_distance(places, places, p, q))
    assert kullback_leibler(p, q) == pytest.approx(stats.entropy(a + 1e-14, b + 1e-14), abs=1e-9)


@pytest.mark.parametrize("distance", [hellinger, wasserstein, kullback_leibler])
def test_distances_broadcast_and_are_undefined_for_empty_histograms(distance):
    found = distance(np.array([[[2, 6], [0, 0], [1, 0]]]), np.array([1, 3]))
    assert found.shape == (1, 3)
    assert found[0, 0] == 0 and np.isnan(found[0, 1]) and found[0, 2] > 0


def test_resamples_add_the_picked_rows():
    random = np.random.default_rng(0)
    bins, picks = (
        random.integers(4, size=(9, 2), dtype="u1"),
        random.integers(9, size=(3, 7), dtype="u4"),
    )
    counts = np.ones((3, 2, 4), np.int32)
    add_resamples(counts, bins, picks)
    np.testing.assert_array_equal(counts, 1 + np.eye(4)[bins[picks]].sum(axis=1))
    with pytest.raises(ValueError, match="below 9"):
        add_resamples(counts, bins, picks + 9)


def test_the_benchmarks_two_sides_agree():
    assert histogram_speedup() > 0  # it raises if they do not
