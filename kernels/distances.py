"""Distances between histograms, along the last axis of counts that are each normalised first.

They broadcast, and give NaN where either histogram is empty. Hellinger is in `histogram.py`.
"""

import math

import numpy as np

from .histogram import paired_rows
from .jit import kernel

KL_FLOOR = 1e-14


def wasserstein(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The earth mover's distance, for bins of equal width that together span 1."""
    p, q, shape = paired_rows(p, q)
    return _wasserstein(p, q).reshape(shape)


def kullback_leibler(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """KL(p ‖ q) = sum(p log(p / q)), in nats. `KL_FLOOR` in every bin keeps it finite."""
    p, q, shape = paired_rows(p, q)
    return _kullback_leibler(p, q).reshape(shape)


@kernel
def _wasserstein(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    out = np.empty(len(p))
    for i in range(len(p)):
        p_total, q_total, carried, work = p[i].sum(), q[i].sum(), 0.0, 0.0
        for k in range(p.shape[1]):
            carried += p[i, k] / p_total - q[i, k] / q_total
            work += abs(carried)
        out[i] = work / p.shape[1]
    return out


@kernel
def _kullback_leibler(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    out = np.zeros(len(p))
    for i in range(len(p)):
        p_total, q_total = p[i].sum(), q[i].sum()
        for k in range(p.shape[1]):
            share = p[i, k] / p_total + KL_FLOOR
            out[i] += share * math.log(share / (q[i, k] / q_total + KL_FLOOR))
    return out
