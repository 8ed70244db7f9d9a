"""The passes over members and views are added up here into one answer for each image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from types import EllipsisType

import numpy as np

from ..bundle.manifest import Mean


@dataclass(frozen=True)
class Answers:
    """Each array has a row for each image. `audit` is the full ensemble's class number, or -1.

    `raw` (N, classes) is the mean over passes, before a geometric mean is normalised.
    `stage` numbers the stage that answered. Where heads answer, `picks` (N, 1 + levels) holds
    class numbers: the label's, then one within the taxon that each level chose.
    `embeddings` are int8 (N, WIDTH), or (N, 0) if none were asked for. `audit_embeddings` are
    those of the full ensemble, where it audited a model that answers by them.
    """

    raw: np.ndarray
    passes: np.ndarray
    stage: np.ndarray
    audit: np.ndarray
    picks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    embeddings: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    audit_embeddings: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))

    def __post_init__(self) -> None:
        for name in ("picks", "embeddings", "audit_embeddings"):
            if (absent := getattr(self, name)).ndim == 1:
                object.__setattr__(self, name, absent.reshape(len(self.raw), 0))

    @classmethod
    def of_scores(cls, raw: np.ndarray, passes: int = 0, **arrays: np.ndarray) -> "Answers":
        """Return answers that all come from the first stage, and none of which is audited."""
        zeros = np.zeros(len(raw), np.int64)
        return cls(raw=raw, passes=zeros + passes, stage=zeros, audit=zeros - 1, **arrays)

    @classmethod
    def join(cls, parts: Sequence["Answers"], rows: np.ndarray | EllipsisType = ...) -> "Answers":
        """Put parts together, and keep these `rows` of the whole."""
        names = [column.name for column in fields(cls)]
        return cls(**{n: np.concatenate([getattr(a, n) for a in parts])[rows] for n in names})

    @property
    def label(self) -> np.ndarray:
        """Return the class numbers. A head's pick need not be the class with the highest score."""
        return self.picks[:, 0] if self.picks.shape[1] else self.raw.argmax(axis=1)

    @property
    def scores(self) -> np.ndarray:
        return self.raw / self.raw.sum(axis=1, keepdims=True)


def mean_of_passes(
    log_scores: np.ndarray, mean: Mean, weights: Sequence[float] | None = None
) -> np.ndarray:
    """Return exp(mean(log p)) or mean(p) of log-scores (N, passes, classes), as float64."""
    terms = log_scores if mean == "geometric" else np.exp(log_scores)
    if weights is None:
        middle = terms.mean(axis=1, dtype=np.float64)
    else:  # A pass without weight must not spoil the mean if it is not finite.
        counted = np.flatnonzero(weights)
        middle = np.einsum("npc,p->nc", terms[:, counted], np.array(weights)[counted])
    return np.exp(middle) if mean == "geometric" else middle


def margins(raw: np.ndarray) -> np.ndarray:
    """Return log(top score / second score) for each row, or NaN where a score is NaN."""
    if raw.shape[1] == 1:
        return raw[:, 0] * np.inf
    second, top = np.partition(raw, -2, axis=1)[:, -2:].T
    return np.log(top + 1e-300) - np.log(second + 1e-300)
