"""This module estimates how often the model is right in each period, with or without labels.

`classify` calls it at its end, so days are estimated from the parts' footers, without DuckDB.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...engine.errors import CodendError
from ...engine.inference.agreement import Agreement
from ...engine.store.checked import CheckedLabels
from ...engine.store.run import Run, open_run
from ...engine.store.summary import total_tally
from ...engine.store.tally import CHANCE_BINS
from ..query.columns import NO_ANSWER, indices_of
from ..query.periods import TIMELESS, UNDATED, Periods
from ..query.windows import When
from .accuracy_model import CheckedAnswers, WitnessCorrection, WitnessSample, estimate
from .verdict import Assessment, Evidence, Trust, assess, basis_of, foreign_share
from .verdict_wording import in_words

if TYPE_CHECKING:
    from ..survey.draw_weights import Survey

MIN_ACCURACY = 0.8

# These are the standard deviations, in logits, of the two offsets in `accuracy_model.py`.
_SPREADS = {"calibrated": 0.5, "mixed": 1.0, "confidence": 1.0}
# The second witness's view of why labels are wrong counts as much as this many drawn errors.
_WITNESS_WORTH = 5


def estimate_accuracy(
    run: str | Path | Run,
    *,
    by: str = "day",
    min_accuracy: float = MIN_ACCURACY,
    timezone: str | None = None,
    since: When | None = None,
    until: When | None = None,
) -> Trust:
    """Estimate the share of each period's labels that are right, and judge the run by it.

    A period of ten images or more is distrusted if it is estimated below `min_accuracy`, until a
    finished draw has corrected its counts.
    """
    run = run if isinstance(run, Run) else open_run(run)
    return AccuracyEstimator(run, Periods(by, timezone).within(since, until)).judge(min_accuracy)


class AccuracyEstimator:
    """This reads a run's chances once, and then judges its periods by the labels of any survey."""

    def __init__(self, run: Run, periods: Periods) -> None:
        self._run, self._periods, self.tally = run, periods, total_tally(run.path)
        chances = {day or UNDATED: bins for day, bins in self.tally.chances.items()}
        if chances and periods.by == "all" and not periods.window:
            chances = {"all": np.sum(list(chances.values()), axis=0)}
        elif chances and not periods.are_utc_days:
            chances = _chances_by_period(run, periods)
        self.period_names = sorted(chances)
        self._binned = np.reshape(
            [chances[name] for name in self.period_names], (-1, 2, CHANCE_BINS)
        )
        self._witnessed = WitnessSample(run, periods, self.period_names)

    def judge(self, min_accuracy: float = MIN_ACCURACY) -> Trust:
        """Judge the periods that the window chooses, by all the run's checked labels."""
        survey = None
        if CheckedLabels(self._run.path).path.exists():
            from ..survey.checked_images import CheckedImages
            from ..survey.draw_weights import weigh

            survey = weigh(CheckedImages(self._run), tally=self.tally)
        return self.trust(survey, min_accuracy)

    def trust(self, survey: "Survey | None", min_accuracy: float = MIN_ACCURACY) -> Trust:
        if not self.period_names:
            raise CodendError(f"{self._run.path} holds no images yet: run codend classify")
        found, names = self.assess(survey, min_accuracy), self.period_names
        if self._periods.window:
            from ..query.selection import places_in_window

            chosen = places_in_window(self._run, self._periods, names)
            found, names = found.of_periods(np.array(chosen)), [names[place] for place in chosen]
        return in_words(self._run, found, self._periods, names, basis_of(self.tally))

    def assess(self, survey: "Survey | None", min_accuracy: float = MIN_ACCURACY) -> Assessment:
        """Return what `trust` rests on, as arrays. A run without labels needs no `survey`."""
        images = self._binned[:, 0].sum(axis=1).round().astype(np.int64)
        images = np.append(images, images.sum())
        checks, spread = CheckedAnswers.none(), _SPREADS[basis_of(self.tally)]
        covered = corrected = np.zeros(len(images), bool)
        digests, is_new = pa.array([], pa.int64()), np.zeros(0, bool)
        if survey and self.period_names:
            from ..survey.draw_weights import coverage_of

            coverage = coverage_of(survey, self._periods, self.period_names, images)
            labels, covered, corrected = coverage.labels, coverage.covered, coverage.corrected
            checks = CheckedAnswers(
                period=labels["period"].to_numpy(),
                chance=labels["chance_right"].to_numpy().astype(np.float64),
                right=labels["is_right"].to_numpy().astype(np.float64),
                weight=labels["weight"].to_numpy(),
            )
            digests = labels["digest"].combine_chunks()
            is_new = indices_of(labels["label"], self._run.classes) == NO_ANSWER
        checked = np.bincount(checks.period, minlength=len(self.period_names))
        correction = self._witnessed.correction(images[:-1] - checked, digests)
        with np.errstate(invalid="ignore"):  # A run may have no images yet.
            accuracy = undrawn = estimate(self._binned, checks, spread, correction)
            if checks.weight.any():
                picked = replace(checks, weight=0 * checks.weight)
                undrawn = estimate(self._binned, picked, spread, correction)
        evidence = Evidence(
            images=images,
            checked=np.append(checked, checked.sum()),
            accuracy=accuracy,
            without_draws=undrawn.value,
            new_kinds=correction and _new_kinds(images, accuracy.value, checks, is_new, correction),
            covered=covered,
            corrected=corrected,
            least_right=_least_right(checks, images[-1]),
            foreign=self._foreign,
            bright=self.tally.bright / max(images[-1], 1),
        )
        return assess(self._run, evidence, min_accuracy)

    @cached_property
    def _foreign(self) -> float | None:
        return foreign_share(self._run) if self.period_names else None


def _new_kinds(
    images: np.ndarray,
    accuracy: np.ndarray,
    checks: CheckedAnswers,
    is_new: np.ndarray,
    correction: WitnessCorrection,
) -> np.ndarray:
    """Return the share of each period, and last of the run, that is of kinds that the model lacks.

    It is a part of the wrong labels. `is_new` marks the `checks` that people put in such a kind.
    """
    periods, errors = len(images) - 1, checks.weight * (1 - checks.right)
    part = correction.new_kinds
    if drawn := np.count_nonzero(errors):
        seen = np.average(is_new, weights=errors)
        part = (_WITNESS_WORTH * part + drawn * seen) / (_WITNESS_WORTH + drawn)
    unchecked_errors = (images * (1 - accuracy))[:-1]
    unchecked_errors -= np.bincount(checks.period, 1 - checks.right, periods)
    new = np.bincount(checks.period, is_new, periods) + part * unchecked_errors.clip(0)
    return np.append(new, new.sum()) / images


def _least_right(checks: CheckedAnswers, images: int) -> float:
    """Return the share of the run that the labels alone show to be right."""
    weight = checks.weight.clip(1)
    if not len(weight):
        return 0.0
    worth = round(weight.sum() ** 2 / (weight**2).sum())  # This is Kish's effective size.
    right = Agreement.of(round(worth * np.average(checks.right, weights=weight)), worth)
    return right.low * min(weight.sum() / images, 1)


def _chances_by_period(run: Run, periods: Periods) -> dict[str, np.ndarray]:
    from ..query.chances import read_with_chances
    from ..query.database import connect

    bins = CHANCE_BINS
    # A time zone's clock is slow to read, so it is read once a minute and not once an image.
    minute = "make_timestamptz(floor(epoch_us(time) / 60e6)::BIGINT * 60_000_000)"
    key = f"{periods.key()} AS key" if periods.by in TIMELESS else f"{minute} AS time"
    with connect() as database:
        cells = database.query(
            f"""SELECT {periods.name("key" if periods.by in TIMELESS else None)} AS period,
                       bin, sum(images)::BIGINT AS images, sum(chances) AS chances
                FROM (SELECT {key}, count(*) AS images, sum(chance_right) AS chances,
                             least(floor(chance_right::DOUBLE * {bins}), {bins} - 1)::INT AS bin
                      FROM images GROUP BY ALL)
                GROUP BY ALL""",
            images=read_with_chances(database, run),
        ).to_arrow_table()
    names = cells["period"].combine_chunks().dictionary_encode()
    binned = np.zeros((len(names.dictionary), 2, bins))
    totals = np.column_stack([cells["images"], cells["chances"]])
    binned[names.indices.to_numpy(), :, cells["bin"].to_numpy()] = totals
    return dict(zip(names.dictionary.to_pylist(), binned, strict=True))
