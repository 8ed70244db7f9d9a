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
    """One `histogram` for each of `count` groups, as (count, D, bins); `groups` is (N,).

    Fastest when `values` is stored column by column and `groups` ascends.
    """
    if values.ndim != 2 or edges.ndim != 2 or values.shape != (len(groups), len(edges)):
        raise ValueError(f"values {values.shape} do not fit edges {edges.shape}")
    if len(groups) and not 0 <= groups.min() <= groups.max() < count:
        raise ValueError(f"groups must lie between 0 and {count - 1}")
    columns, bins = values.T, edges.shape[1] + 1
    if (groups[1:] < groups[:-1]).any():
        order = np.argsort(groups)
        columns, groups = columns.take(order, axis=1), groups[order]
    # Each bin's lower edge, then NaN, which nothing reaches, to fill the kernel's last five.
    floors = np.full((len(edges), -(-bins // 5) * 5), np.nan, np.result_type(values, edges, "f4"))
    floors[:, 0], floors[:, 1:bins] = -np.inf, edges
    reaching = np.zeros((count, len(edges), floors.shape[1] + 1), np.int64)
    starts = np.searchsorted(groups, np.arange(count + 1))
    _count_reaching(np.ascontiguousarray(columns), floors, starts, reaching)
    return reaching[:, :, :bins] - reaching[:, :, 1 : bins + 1]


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
def _count_reaching(
    columns: np.ndarray, floors: np.ndarray, starts: np.ndarray, reaching: np.ndarray
) -> None:
    # Counting the values at or above each edge needs no branch and no scattered write, so it
    # vectorises. Five edges share each load, and 32-bit totals fill twice the lanes of 64.
    for d in range(len(columns)):
        for group in range(len(starts) - 1):
            run = columns[d, starts[group] : starts[group + 1]]
            for k in range(0, floors.shape[1], 5):
                e0, e1, e2, e3, e4 = floors[d, k : k + 5]
                n0 = n1 = n2 = n3 = n4 = np.int32(0)
                for i in range(len(run)):
                    n0 = np.int32(n0 + (run[i] >= e0))
                    n1 = np.int32(n1 + (run[i] >= e1))
                    n2 = np.int32(n2 + (run[i] >= e2))
                    n3 = np.int32(n3 + (run[i] >= e3))
                    n4 = np.int32(n4 + (run[i] >= e4))
                for j, total in enumerate((n0, n1, n2, n3, n4)):
                    reaching[group, d, k + j] = total


@kernel
def _hellinger(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    out = np.empty(len(p))
    for i in range(len(p)):
        p_total, q_total, squares = p[i].sum(), q[i].sum(), 0.0
        for k in range(p.shape[1]):
            squares += (math.sqrt(p[i, k] / p_total) - math.sqrt(q[i, k] / q_total)) ** 2
        out[i] = math.sqrt(squares / 2)
    return out
