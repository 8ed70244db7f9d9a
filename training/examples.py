"""What a head learns from."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    """`features` (N, width), and `targets` (N,), which are class or group numbers."""

    features: np.ndarray
    targets: np.ndarray

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.features[rows], self.targets[rows])

    def grouped(self, groups: np.ndarray) -> "Examples":
        """Those that have a part in a choice, with their groups for targets."""
        return Examples(self.features, groups[self.targets]).take(groups[self.targets] >= 0)

    def loss(self, scores: np.ndarray) -> float:
        """Log loss. As in Platt's scaling, one more image is imagined that could be of any group,
        so that a few right answers are not taken for certainty."""
        logs, count = np.log(np.maximum(scores, 1e-30)), len(self.targets)
        return float(-(logs[np.arange(count), self.targets].sum() + logs.mean()) / (count + 1))
