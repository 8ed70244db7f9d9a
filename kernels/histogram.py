"""Histograms with open-ended bins, and the Hellinger distance between them."""

import math

import numpy as np

from .jit import kernel


def histogram(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count (N, D) values between ascending inner `edges` (D, bins - 1), as int64 (D, bins).

    A value on an edge goes in the bin above it. NaN is not counted.
    """
    return grouped_histogram(values, edges, np.zeros(len(values), np.int64), 1)[0]


def grouped_histogram(
    values: np.ndarray, edges: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """One `histogram` for each of `count` groups, as (count, D, bins); `groups` is (N,)."""
    if values.ndim != 2 or edges.ndim != 2 or values.shape != (len(groups), len(edges)):
        raise ValueError(f"values {values.shape} do not fit edges {edges.shape}")
    if len(groups) and not 0 <= groups.min() <= groups.max() < count:
        raise ValueError(f"groups must lie between 0 and {count - 1}")
    counts = np.zeros((count, len(edges), edges.shape[1] + 1), np.int64)
    _count(values, np.ascontiguousarray(edges.T), groups, counts)
    return counts


def hellinger(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """sqrt(sum((sqrt(p) - sqrt(q))²) / 2) along the last axis of counts, each normalised first.

    0 for equal distributions and 1 for disjoint ones; NaN where either is empty. Broadcasts.
    """
    p, q, shape = paired_rows(p, q)
    return _hellinger(p, q).reshape(shape)


def paired_rows(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Two arrays of histograms broadcast to float64 (M, bins), and the shape of their distances."""
    p, q = np.broadcast_arrays(p, q)
    first, second = (np.array(c, np.float64, order="C").reshape(-1, p.shape[-1]) for c in (p, q))
    return first, second, p.shape[:-1]


@kernel
def _count(values: np.ndarray, edges: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
    # Comparing with every edge has no branch to mispredict, and vectorises across dimensions.
    bins = np.empty(values.shape[1], np.uint32)
    for i in range(len(values)):
        row, target = values[i], counts[groups[i]]
        bins[:] = 0
        for k in range(len(edges)):
            for d in range(len(row)):
                bins[d] += row[d] >= edges[k, d]
        for d in range(len(row)):
            target[d, bins[d]] += not math.isnan(row[d])


@kernel
def _hellinger(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    out = np.empty(len(p))
    for i in range(len(p)):
        p_total, q_total, squares = p[i].sum(), q[i].sum(), 0.0
        for k in range(p.shape[1]):
            squares += (math.sqrt(p[i, k] / p_total) - math.sqrt(q[i, k] / q_total)) ** 2
        out[i] = math.sqrt(squares / 2)
    return out
