"""Fitting one head: kernel logistic regression on top of the networks' log-scores.

Its answers on the run's unchecked images then give the two terms that those images share.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ...engine.inference.refitted import FLOOR, Head, memberships, nearness
from .space import clusters_of

_MOST_LANDMARKS = 800
# Beside the kernel's own variance: that of each class's bias.
_BIAS = 0.05
_SLOPE_DEVIATION = 0.5
_DISCRIMINANT, _RIDGE = 0.1, 0.3
_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A `head` that shares, and its logits for all points: those of its own, and those `shared`."""

    head: Head
    own: np.ndarray
    shared: np.ndarray
    shared_bias: np.ndarray

    def scaled(self, gain: float, sharing: bool) -> Head:
        head, gain32 = self.head, np.float32(gain)
        bias = head.bias + sharing * self.shared_bias
        scaled = {name: gain32 * getattr(head, name) for name in ("slope", "weights", "directions")}
        return replace(head, **scaled, bias=gain32 * bias, sharing=np.asarray(gain32 * sharing))


class Fitter:
    """For `points` (N, D) and their `priors` (N, classes), of which the first have `targets`."""

    def __init__(
        self,
        points: np.ndarray,
        priors: np.ndarray,
        targets: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        self._points, self._priors, self._targets = points, priors, targets
        self._landmarks = points[in_turns(targets.argmax(axis=1), random)[:_MOST_LANDMARKS]]
        self._clusters = clusters_of(points, random)
        self._members = memberships(points, self._clusters)
        # Nyström's features, on which the kernel's prior is an ordinary ridge.
        among = nearness(self._landmarks, self._landmarks).astype(np.float64) + _BIAS
        sizes, axes = np.linalg.eigh(among)
        kept = sizes > 1e-3
        self._basis = (axes[:, kept] / np.sqrt(sizes[kept])).astype(np.float32)
        self._features = (nearness(points, self._landmarks) + np.float32(_BIAS)) @ self._basis

    def fit(self, taught: np.ndarray, variance: float) -> Fit:
        """From the targets that are `taught`, and from no others."""
        rows = np.flatnonzero(taught)
        features, priors, targets = self._features[rows], self._priors[rows], self._targets[rows]
        slope, weights = _regress(features, priors, targets, variance)
        own = slope * self._priors + self._features @ weights
        scores = softmax(own, axis=1)
        scores[rows] = targets
        scores = scores.clip(1e-12)
        votes = self._members.T @ scores / self._members.sum(axis=0)[:, None]
        directions, bias = _discriminant(self._points, scores)
        weights = self._basis @ weights
        head = Head(
            slope=np.asarray(slope),
            landmarks=self._landmarks,
            weights=weights,
            bias=np.float32(_BIAS) * weights.sum(axis=0),
            directions=directions,
            clusters=self._clusters,
            votes=votes,
            sharing=np.asarray(np.float32(1)),
        )
        shared = self._points @ directions + bias + np.log(self._members @ votes + FLOOR)
        return Fit(head=head, own=own, shared=shared, shared_bias=bias)


def in_turns(classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order of rows in which the classes take turns, so that its start holds the rare ones."""
    order = np.lexsort([random.random(len(classes)), classes])
    turn = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[np.argsort(turn, kind="stable")]


def _regress(
    features: np.ndarray, priors: np.ndarray, targets: np.ndarray, variance: float
) -> tuple[np.float32, np.ndarray]:
    """The likeliest slope, near 1, and weights, each of this `variance` about 0."""
    # Steps are scaled by a guess at each parameter's curvature, which L-BFGS then need not learn.
    steps = 1 / np.sqrt(0.05 * (features**2).sum(axis=0)[:, None] + np.float32(1 / variance))
    slope_step = 1 / np.sqrt(len(features) / 3 + 1)

    def unpack(values: np.ndarray) -> tuple[np.float32, np.ndarray]:
        weights = values[1:].astype(np.float32).reshape(len(steps), -1) * steps
        return np.float32(1 + slope_step * values[0]), weights

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, weights = unpack(values)
        logs = log_softmax(slope * priors + features @ weights, axis=1)
        errors, strain = np.exp(logs.clip(-40)) - targets, (slope - 1) / _SLOPE_DEVIATION**2
        misfit = -(logs * targets).sum(dtype=np.float64) + strain * (slope - 1) / 2
        misfit += (weights**2).sum(dtype=np.float64) / (2 * variance)
        by_weights = (features.T @ errors + weights / variance) * steps
        return misfit, np.append(slope_step * ((errors * priors).sum() + strain), by_weights)

    start = np.zeros(1 + len(steps) * targets.shape[1])
    options = {"maxiter": _STEPS, "ftol": 1e-4, "maxcor": 5}
    return unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _discriminant(points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's, for classes with these shares in each point, as (D, classes) and (classes,)."""
    sizes = scores.sum(axis=0) + np.float32(1e-3)
    means = scores.T @ points / sizes[:, None]
    within = (points.T @ points - (means.T * sizes) @ means) / len(points)
    within += np.eye(len(within), dtype=np.float32) * (_RIDGE * within.diagonal().mean() + 1e-6)
    directions = np.float32(_DISCRIMINANT) * np.linalg.solve(within, means.T)
    return directions, -(means.T * directions).sum(axis=0) / 2
