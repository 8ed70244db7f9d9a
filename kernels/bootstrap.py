"""Histograms of many resamples of the same rows."""

import numpy as np

from .jit import kernel


def add_resamples(counts: np.ndarray, bins: np.ndarray, picks: np.ndarray) -> None:
    """Add the rows `bins[picks[r]]` to each `counts[r]`.

    `counts` is (R, D, B), `bins` (N, D) holds each value's bin, and `picks` (R, M) names rows.
    """
    if counts.shape[:2] != (len(picks), bins.shape[1]) or bins.max() >= counts.shape[2]:
        raise ValueError(f"bins {bins.shape} and picks {picks.shape} do not fit {counts.shape}")
    if bins.dtype.kind != "u" or picks.dtype.kind != "u" or picks.max() >= len(bins):
        raise ValueError(f"bins and picks must be unsigned, and picks below {len(bins)}")
    _add(counts, bins, picks)


@kernel
def _add(counts: np.ndarray, bins: np.ndarray, picks: np.ndarray) -> None:
    for r in range(len(picks)):
        for pick in picks[r]:
            for d in range(bins.shape[1]):
                counts[r, d, bins[pick, d]] += 1
