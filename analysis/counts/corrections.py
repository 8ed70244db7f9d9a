"""The model's counts, corrected by checked labels: the survey sampler's difference estimator.

    count = checked as this class + unchecked and called so - those that are not + those missed

The last two are weighted sums over the errors in the draws. Each has a gamma interval (Fay and
Feuer 1997), which allows for an error that was not drawn, and the two are joined in quadrature.
Biovolume and carbon are corrected alike, with each image's amount in place of 1.
"""

from dataclasses import dataclass

import numpy as np

from ..scoring.quantify import Estimate, gamma_quantile

_TAIL = 0.025
# The part of one more error, of the usual weight, that an upper limit imagines, as Jeffreys' does.
_IMAGINED = 0.5
_GROWTH = 1.05 ** np.arange(1, 300)


@dataclass(frozen=True, kw_only=True)
class Population:
    """(periods, classes). `checked` is by the person's class, and `unchecked` by the model's.

    `blind` are those of the unchecked that no draw stands for.
    """

    checked: np.ndarray
    unchecked: np.ndarray
    blind: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Checks:
    """One for each label. `truth` is -1 where the person was unsure.

    `variance` is what an error there adds to that of a total: for one image, weight × (weight - 1).
    Neighbours in a systematic draw have consecutive `turn`s, and all others NaN.
    """

    period: np.ndarray
    predicted: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    variance: np.ndarray
    drawn: np.ndarray
    turn: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The amounts of a `population`, and the sum of the `squares` of its unchecked ones.

    Each of the `Checks` has an amount `as_predicted` and one `as_checked`. `typical` (classes,) is
    that of an image which the model has missed.
    """

    population: Population
    squares: np.ndarray
    as_predicted: np.ndarray
    as_checked: np.ndarray
    typical: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _Flow:
    """Errors into or out of each class: those that the draws `find` beyond themselves, with their
    `variance`, less those `picked` by hand since. The person was unsure of `doubt` more."""

    find: np.ndarray
    variance: np.ndarray
    picked: np.ndarray
    doubt: np.ndarray

    @property
    def left(self) -> np.ndarray:
        return (self.find - self.picked).clip(0)

    def margins(
        self, usual: np.ndarray, scale: np.ndarray, size: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Below and above `left`, if the labels' weights were `scale` times what they are.

        The upper limit imagines a part of one more error or, given its `size`, a whole one: a
        sum of amounts turns on a few large images, which a draw easily misses.
        """
        usual, variance = usual * scale, self.variance * scale
        low = gamma_quantile(self.find, variance, _TAIL)
        imagined, each = (_IMAGINED * usual, 1) if size is None else (usual * size, size)
        variance = variance + imagined * (usual + 1) * each
        high = gamma_quantile(self.find + imagined, variance, 1 - _TAIL)
        below = self.left - (low - self.picked).clip(0)
        return below.clip(0), ((high - self.picked).clip(0) - self.left).clip(0)


class Correction:
    def __init__(self, population: Population, checks: Checks) -> None:
        self._population, self._checks = population, checks
        periods, classes = population.checked.shape
        sure = checks.truth >= 0
        wrong = sure & (checks.truth != checks.predicted)
        unsure = self._sum(checks.predicted, checks.weight, ~sure)
        # An image that nobody could name may be any class that its predicted one has proved to be.
        confused = np.zeros((classes, classes))
        confused[checks.predicted[wrong], checks.truth[wrong]] = 1
        self._out = self._flow(checks.predicted, wrong, doubt=unsure)
        self._in = self._flow(checks.truth, wrong, doubt=unsure @ confused)
        self._confused = confused

        asked = sure & checks.drawn & (checks.weight > 0)
        self.answers = np.bincount(checks.period[asked], minlength=periods)[:, None]
        self._open = population.unchecked.sum(axis=1, keepdims=True)
        ones = np.ones(len(asked))
        sums = [
            self._sum(checks.predicted, of, asked) for of in (ones, checks.weight, checks.variance)
        ]
        sums.append(population.unchecked - population.blind)
        self._usual_in = _usual_weight(*(of.sum(axis=1, keepdims=True) for of in sums))
        self._usual_out = np.where(sums[0] > 0, _usual_weight(*sums), self._usual_in)

    def estimate(self) -> Estimate:
        """Each period's counts add up to its images, and none is below what people have seen."""
        return self._estimate(np.ones(self._open.shape))

    def labels_needed(self, precision: float) -> np.ndarray:
        """(periods, classes): how many more a draw must take, for half the interval to be within
        `precision` of the count. NaN for a count of 0, and in a period with no answered draw."""
        now = self.estimate()
        needed = np.where(now.high - now.low <= 2 * precision * now.count, 0.0, self._open)
        everything = self._open + self.answers
        # By bisection: the steps of `_GROWTH` below `short` are too few, and `ample` is enough.
        short = np.zeros(needed.shape, np.int64)
        ample = np.where((needed > 0) & (self.answers > 0) & (now.count > 0), len(_GROWTH), 0)
        while (sought := short < ample).any():
            step = np.where(sought, (short + ample) // 2, 0)
            more = np.ceil(self.answers * (_GROWTH[step] - 1))
            scale = sought * (everything / (self.answers + more).clip(1) - 1).clip(0)
            then = self._estimate(scale * self.answers / self._open.clip(1), blind=False)
            enough = sought & (then.high - then.low <= 2 * precision * now.count)
            needed = np.where(enough, np.minimum(needed, more), needed)
            ample = np.where(enough | (sought & (more >= needed)), step, ample)
            short = np.where(sought & (ample > step), step + 1, short)
        return np.where((now.count > 0) & ((self.answers > 0) | (needed == 0)), needed, np.nan)

    def amounts(self, sizes: Sizes) -> Estimate:
        """Where no answered draw stands for some images, nothing bounds the amount from above."""
        checks, population = self._checks, sizes.population
        sure = checks.truth >= 0
        wrong = sure & (checks.truth != checks.predicted)
        wrong |= sure & (sizes.as_checked != sizes.as_predicted)  # merged classes of two laws
        unsure = self._sum(checks.predicted, checks.weight * sizes.as_predicted, ~sure)
        doubt = np.maximum(self._in.doubt * sizes.typical, unsure @ self._confused)
        out = self._flow(checks.predicted, wrong, unsure, sizes.as_predicted)
        into = self._flow(checks.truth, wrong, doubt, sizes.as_checked)
        unchecked = population.unchecked
        raw = unchecked - out.left + into.left
        largest = sizes.squares / unchecked.clip(1e-300)
        scale = np.ones(self._open.shape)
        below, above = self._margins(out, into, unchecked, scale, largest, sizes.typical)
        amount = np.where(self._open > 0, raw.clip(0), 0)
        low = np.where(self.answers > 0, raw - below - population.blind, 0).clip(0, amount)
        is_blind = (self.answers == 0) | (self._population.blind.sum(axis=1, keepdims=True) >= 0.5)
        high = np.where(is_blind, np.nan, np.maximum(raw + above, amount))
        high = np.where(self._open > 0, high, 0)
        checked = population.checked
        return Estimate(count=checked + amount, low=checked + low, high=checked + high)

    def _margins(
        self,
        out: _Flow,
        into: _Flow,
        unchecked: np.ndarray,
        scale: np.ndarray,
        size_out: np.ndarray | None = None,
        size_in: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Below and above the estimate, before any blind images."""
        fewer_out, more_out = out.margins(self._usual_out, scale, size_out)
        fewer_in, more_in = into.margins(self._usual_in, scale, size_in)
        # Neither can take away more than is there.
        more_out = np.minimum(more_out, (unchecked - out.left).clip(0))
        fewer_out = np.maximum(fewer_out, out.left - unchecked)
        return np.hypot(more_out, fewer_in) + out.doubt, np.hypot(fewer_out, more_in) + into.doubt

    def _estimate(self, scale: np.ndarray, blind: bool = True) -> Estimate:
        checked, unchecked = self._population.checked, self._population.unchecked
        raw = unchecked - self._out.left + self._in.left
        count = np.where(raw.clip(0).any(axis=1, keepdims=True), raw.clip(0), unchecked)
        count = count * self._open / count.sum(axis=1, keepdims=True).clip(1e-300)

        below, above = self._margins(self._out, self._in, unchecked, scale)
        unseen = self._population.blind * blind
        low = raw - below - unseen
        high = raw + above + unseen.sum(axis=1, keepdims=True) - unseen
        low = np.where(self.answers > 0, low, 0).clip(0, count)
        high = np.where(self.answers > 0, high, np.inf).clip(count, self._open.clip(count))
        return Estimate(count=checked + count, low=checked + low, high=checked + high)

    def _flow(
        self, column: np.ndarray, wrong: np.ndarray, doubt: np.ndarray, size: np.ndarray | int = 1
    ) -> _Flow:
        checks, others = self._checks, (self._checks.weight - 1) * size
        # By successive differences: a draw that is spread evenly measures a run of errors well.
        order = np.flatnonzero(wrong)[np.argsort(checks.turn[wrong])]
        first, second = order[:-1], order[1:]
        alike = (column[first] == column[second]) & (checks.period[first] == checks.period[second])
        alike &= checks.turn[second] - checks.turn[first] == 1
        variance = checks.variance * size**2
        variance[second] -= alike * np.sqrt(variance[first] * variance[second])
        return _Flow(
            find=self._sum(column, others.clip(0), wrong),
            variance=self._sum(column, variance, wrong),
            picked=self._sum(column, (-others).clip(0), wrong),
            doubt=doubt,
        )

    def _sum(self, column: np.ndarray, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        sums = np.zeros(self._population.checked.shape)
        np.add.at(sums, (self._checks.period[which], column[which]), values[which])
        return sums


def _usual_weight(
    answers: np.ndarray, weight: np.ndarray, variance: np.ndarray, unchecked: np.ndarray
) -> np.ndarray:
    """How many others an error among the `unchecked` would have stood for, had it been drawn."""
    return np.maximum(variance / weight.clip(1e-300), unchecked / answers.clip(1))
