"""From checked rows to a refitted model, and to answers that no label has flattered.

Everything is decided by cross-validation: the head's freedom, whether the unchecked images have a
say, the temperature, the chances of being right, and whether to change any answer at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from ...analysis.inputs.columns import indices_of
from ...engine.errors import CodendError
from ...engine.inference.logistic import fit_logistic
from ...engine.inference.refitted import Refitted, priors_of, reordered, signals
from ...engine.store.relabelling import base_answers
from .coverage import Coverage
from .heads import Fitter
from .space import fit_space

_VARIANCES = (30.0, 1000.0)
_GAINS = np.geomspace(0.2, 2, 21).tolist()
_FOLDS = 10
_MOST_ANCHORS = 400
_BY_CONFIDENCE = np.array([0.0, 1.0, 0.0, 0.0])


@dataclass(frozen=True, kw_only=True)
class Learnt:
    """For each checked row: `logits` from a head that had not seen it, and whether the networks
    and that head are right. A new site has only the classes that its labels name."""

    model: Refitted
    classes: tuple[str, ...]
    is_new_site: bool
    coverage: Coverage
    logits: np.ndarray
    right_before: np.ndarray
    right_after: np.ndarray


def learn(
    checked: pa.Table, labels: pa.Array, others: pa.Table, base_classes: Sequence[str], fits: bool
) -> Learnt:
    """`others` are a sample of the unchecked rows, and `fits` is the verdict on the networks.

    Where nobody has looked, their answers are anchors: or else the labels of one class, or only of
    errors, would teach that the networks are always wrong.
    """
    random, count = np.random.default_rng(0), len(checked)
    rows = pa.concat_tables([checked, others])
    space = fit_space(rows)
    points, (base, base_chance) = space.points(rows), base_answers(rows)
    coverage, known = Coverage.of(points, count), indices_of(labels, base_classes)
    right_before = base[:count].argmax(axis=1) == known
    is_misfit = not fits and right_before.mean() < 0.5
    is_new_site = bool(is_misfit or (coverage.is_fair and (known < 0).all()))
    classes = _classes(labels, () if is_new_site else base_classes)
    origins = indices_of(pa.array(classes), base_classes)

    anchors = random.permutation(coverage.unseen)[: 0 if is_new_site else _MOST_ANCHORS]
    anchored = reordered(base[anchors] / base[anchors].sum(axis=1, keepdims=True), origins)
    truth, taught = indices_of(labels, classes), np.append(np.arange(count), anchors)
    targets = np.vstack([np.eye(len(classes), dtype=np.float32)[truth], anchored])
    order = np.append(taught, np.setdiff1d(np.arange(len(rows)), taught))
    fitter = Fitter(points[order], priors_of(base[order], origins), targets, random)
    best = _cross_validate(fitter, targets, random)
    right = best.logits.argmax(axis=1) == targets.argmax(axis=1)

    head, chances = None, np.empty(0)
    if is_new_site or _gains(right_before, right[:count]):
        head = fitter.fit(np.ones(len(taught), bool), best.variance).scaled(best.gain, best.sharing)
    if head and (coverage.is_fair or len(anchors)):
        # To agree with an anchor is to be right as often as the networks are.
        worth = np.fmin(base_chance.to_numpy()[anchors], anchored.max(axis=1))
        found = signals(softmax(best.logits, axis=1), reordered(base[taught], origins))
        chances = fit_logistic(found, right * np.append(np.ones(count), worth), _BY_CONFIDENCE)
    return Learnt(
        model=Refitted(origins=origins, space=space, head=head, chances=chances),
        classes=classes,
        is_new_site=is_new_site,
        coverage=coverage,
        logits=best.logits[:count],
        right_before=right_before,
        right_after=right[:count],
    )


def _classes(labels: pa.Array, kept: Sequence[str]) -> tuple[str, ...]:
    classes = [*kept, *sorted(set(labels.to_pylist()) - set(kept))]
    if len(classes) < 2:
        raise CodendError(f"every checked image is {labels[0]}: label some of another class too")
    return tuple(classes)


@dataclass(frozen=True, kw_only=True)
class _Trial:
    """A head's settings, and its `logits` out of fold. `gain` is 1 / temperature."""

    variance: float
    sharing: bool
    gain: float
    logits: np.ndarray


def _cross_validate(fitter: Fitter, targets: np.ndarray, random: np.random.Generator) -> _Trial:
    """The best settings. Each fold's logits are from those that were best on the other folds."""
    count = len(targets)
    folds = np.empty(count, int)
    folds[np.lexsort([random.random(count), targets.argmax(axis=1)])] = np.arange(count) % _FOLDS
    trials = []
    for variance in _VARIANCES:
        own, shared = np.zeros_like(targets), np.zeros_like(targets)
        for fold in range(_FOLDS):
            fit, held = fitter.fit(folds != fold, variance), folds == fold
            own[held], shared[held] = fit.own[:count][held], fit.shared[:count][held]
        for sharing, logits in ((False, own), (True, own + shared)):
            gain = _best_gain(logits, targets)
            trials.append(
                _Trial(variance=variance, sharing=sharing, gain=gain, logits=gain * logits)
            )
    losses = np.array([np.bincount(folds, _losses(one.logits, targets)) for one in trials])
    totals = losses.sum(axis=1, keepdims=True)
    chosen = (totals - losses).argmin(axis=0)[folds]
    logits = np.array([one.logits for one in trials])[chosen, np.arange(count)]
    return replace(trials[totals.argmin()], logits=logits)


def _losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Brier's. A log-loss would be ruled by the classes with one label, which no fold can know."""
    return ((softmax(logits, axis=1) - targets) ** 2).sum(axis=1)


def _best_gain(logits: np.ndarray, targets: np.ndarray) -> float:
    return min(_GAINS, key=lambda gain: _losses(gain * logits, targets).sum())


def _gains(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether more answers are mended than spoilt, by over a standard error (McNemar)."""
    mended, spoilt = int((after & ~before).sum()), int((before & ~after).sum())
    return mended - spoilt > np.sqrt(mended + spoilt)
