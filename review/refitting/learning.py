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
from .heads import Fitter
from .space import fit_space, neighbours

_VARIANCES = (20.0, 300.0)
_GAINS = np.geomspace(0.2, 2, 21).tolist()
_FOLDS = 10
# Among so many of an image's neighbours, a random sample would have this many labels. With one or
# none, which it has 3 times in 1,000, nobody has looked at such images.
_EXPECTED_LABELS = 8
_MOST_ANCHORS = 400
_FAIRLY_COVERED = 0.95
_BY_CONFIDENCE = np.array([0.0, 1.0, 0.0, 0.0])


@dataclass(frozen=True, kw_only=True)
class Learnt:
    """For each checked row: `logits` from a head that had not seen it, and whether that head and
    the networks are right. `covered` is the share of the run that is like some checked image."""

    model: Refitted
    classes: tuple[str, ...]
    logits: np.ndarray
    right_before: np.ndarray
    right_after: np.ndarray
    covered: float

    @property
    def is_new_site(self) -> bool:
        return bool((self.model.origins < 0).all())

    @property
    def is_fair(self) -> bool:
        return self.covered >= _FAIRLY_COVERED


def learn(
    checked: pa.Table, labels: pa.Array, others: pa.Table, base_classes: Sequence[str], fits: bool
) -> Learnt:
    """`others` are a sample of the unchecked rows, and `fits` says if the networks suit them.

    Where nobody has looked, their answers are anchors: or else the labels of one class, or only of
    errors, would teach that the networks are always wrong.
    """
    random, count = np.random.default_rng(0), len(checked)
    rows = pa.concat_tables([checked, others])
    space = fit_space(rows)
    points, (base, base_chance) = space.points(rows), base_answers(rows)
    unseen = count + np.flatnonzero(_is_unseen(points, count))
    covered = 1 - len(unseen) / max(len(others), 1)
    named = set(labels.to_pylist())
    is_new_site = named.isdisjoint(base_classes) and (not fits or covered > 0.5)
    kept = () if is_new_site else tuple(base_classes)
    classes = (*kept, *sorted(named - set(kept)))
    if len(classes) < 2:
        raise CodendError(f"every checked image is {min(named)}: label some of another class too")
    origins = np.append(np.arange(len(kept)), np.full(len(classes) - len(kept), -1))

    anchors = random.permutation(unseen)[: _MOST_ANCHORS if fits and kept else 0]
    first = np.append(np.arange(count), anchors)
    order = np.append(first, np.setdiff1d(np.arange(len(rows)), first))
    before = reordered(base[first] / base[first].sum(axis=1, keepdims=True), origins)
    truth = indices_of(labels, classes)
    targets = np.vstack([np.eye(len(classes), dtype=np.float32)[truth], before[count:]])
    fitter = Fitter(points[order], priors_of(base[order], origins), targets, random)
    best = _cross_validate(fitter, targets, random)
    logits = best.logits

    after, earlier = logits.argmax(axis=1), before.argmax(axis=1)
    right_before, right_after = (earlier[:count] == truth) & bool(kept), after[:count] == truth
    chance = np.nan_to_num(base_chance.to_numpy(), nan=1)[anchors]
    upheld = np.minimum(chance, before[count:].max(axis=1)) * (after == earlier)[count:]
    head, chances = None, np.empty(0)
    if is_new_site or _gains(right_before, right_after):
        head = fitter.fit(np.ones(len(targets), bool), best.variance).scaled(
            best.gain, best.sharing
        )
    if head and (covered >= _FAIRLY_COVERED or len(anchors)):
        found = signals(softmax(logits, axis=1), reordered(base[first], origins))
        chances = fit_logistic(found, np.append(right_after, upheld), guess=_BY_CONFIDENCE)
    return Learnt(
        model=Refitted(origins=origins, space=space, head=head, chances=chances),
        classes=classes,
        logits=logits[:count],
        right_before=right_before,
        right_after=right_after,
        covered=covered,
    )


def _is_unseen(points: np.ndarray, checked: int) -> np.ndarray:
    """For each point after the `checked` ones."""
    if checked == len(points):
        return np.zeros(0, bool)
    count = min(round(_EXPECTED_LABELS * len(points) / checked), len(points) // 4 + 1)
    labels = (neighbours(points[checked:], points, count) < checked).sum(axis=1)
    return labels <= (1 if count * checked / len(points) > _EXPECTED_LABELS - 1 else 0)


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
