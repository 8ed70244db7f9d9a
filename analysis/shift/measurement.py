"""`codend shift` measures each period's distance and, given labels, diagnoses what it cost."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ...engine.display import Tabular
from ...engine.errors import CodendError
from ...engine.store.run import Run, describe_unnamed
from ..query.matching import join_labels
from ..query.periods import Periods
from ..query.predictions import (
    as_run,
    read_labels,
    read_predictions,
    warn_if_fast,
    warn_if_incomplete,
)
from ..query.stray_times import warn_of_stray_times
from ..query.windows import When
from ..scoring.reference import MEASURES, Reference, load_reference
from .accuracy import MIN_ACCURACY, AccuracyEstimator
from .alarm import LEVEL, MIN_DISTANCE, Alarm
from .diagnosis import Diagnosis, diagnose
from .forecast import Forecast, forecast
from .monitor import Period, measure_periods
from .regression import DropEstimate
from .verdict import Trust, Verdict


@dataclass(frozen=True)
class Shift(Tabular):
    """`reference` names what was measured against, and `confidence` is its held-out mean."""

    verdict: Verdict
    reference: str
    held_out: int
    confidence: float | None
    level: float
    min_distance: float
    periods: list[Period]
    diagnosis: Diagnosis | None = None
    forecast: Forecast | None = None

    def worst_first(self) -> list[Period]:
        """Return the shifted periods, with the one that is farthest past its threshold first."""
        shifted = (period for period in self.periods if period.shifted)
        return sorted(shifted, key=lambda period: (period.threshold or 0) - period.hellinger)

    def table(self) -> pa.Table:
        """Return arow for each period."""
        forecasts = {one.period: one for one in self.forecast.periods} if self.forecast else {}
        rows = []
        for period in self.periods:
            moved = ", ".join(f"{move.descriptor} {move.direction}" for move in period.moved)
            row = {**vars(period), "moved": moved}
            if forecasts:
                own = forecasts.get(period.period)
                row |= _estimate_columns("estimated_f1_drop", own.f1 if own else None)
                row |= _estimate_columns("estimated_accuracy_drop", own.accuracy if own else None)
            rows.append(row)
        return pa.Table.from_pylist(rows)

    def _caption(self) -> str:
        return self.verdict.headline


def _estimate_columns(name: str, estimate: DropEstimate | None) -> dict[str, float | None]:
    return {
        name: estimate.drop if estimate else None,
        f"{name}_low": estimate.low if estimate else None,
        f"{name}_high": estimate.high if estimate else None,
    }


def measure_shift(
    run: str | Path | Run,
    *,
    by: str = "day",
    labels: str | Path | pa.Table | None = None,
    reference: str | Path | Run | None = None,
    reference_labels: str | Path | pa.Table | None = None,
    level: float = LEVEL,
    min_distance: float = MIN_DISTANCE,
    distance: str = "hellinger",
    own_scale: bool = False,
    min_accuracy: float = MIN_ACCURACY,
    timezone: str | None = None,
    since: When | None = None,
    until: When | None = None,
) -> Shift:
    """Estimate each period's accuracy, and measure its distance from the model's training images,
    or from the run `reference`.

    With `labels`, also diagnose the labelled images. A `reference` is then cut down to the images
    in `reference_labels`, or else in `labels`. The other options are the flags of `codend shift`.
    """
    run, alarm = as_run(run), Alarm(level=level, min_distance=min_distance)
    if run.is_unnamed:
        raise CodendError(f"there is no model to judge: {describe_unnamed(run)}")
    periods = Periods(by, timezone).within(since, until)
    truth = None if labels is None else read_labels(labels)
    other_truth = truth if reference_labels is None else read_labels(reference_labels)
    other_run = None if reference is None else as_run(reference)
    reference_images = load_reference(run, other_run, other_truth)
    warn_if_incomplete(run)
    warn_if_fast(run, "mean confidence")
    warn_of_stray_times(run)
    with run.reading():
        trust = AccuracyEstimator(run, periods).judge(min_accuracy)
        shift = shift_by_period(run, reference_images, periods, alarm, trust)
    if truth is None:
        return shift
    return with_diagnosis(shift, run, truth, reference_images, periods, distance, own_scale)


def shift_by_period(
    run: Run, reference: Reference, periods: Periods, alarm: Alarm, trust: Trust
) -> Shift:
    """Return the figures that need no labels."""
    confidences = reference.held_out["confidence"].to_numpy()
    return Shift(
        verdict=trust.verdict,
        reference=reference.name,
        held_out=len(confidences),
        confidence=float(confidences.mean()) if len(confidences) else None,
        level=alarm.level,
        min_distance=alarm.min_distance,
        periods=measure_periods(run, reference, periods, alarm, trust.periods),
    )


def with_diagnosis(
    shift: Shift,
    run: Run,
    labels: pa.Table,
    reference: Reference,
    periods: Periods,
    distance: str = "hellinger",
    own_scale: bool = False,
) -> Shift:
    """Add the diagnosis of the labelled images, and a forecast for the unlabelled periods."""
    joined = join_labels(read_predictions(run), labels, periods, MEASURES)
    diagnosis = diagnose(joined, run.classes, reference, distance=distance, own_scale=own_scale)
    cells = {cell.cell for cell in diagnosis.cells}
    pairs = joined.rows.group_by(["cell", "period"]).aggregate([]).to_pylist()
    diagnosed = {pair["period"] for pair in pairs if pair["cell"] in cells}
    unlabelled = [period for period in shift.periods if period.period not in diagnosed]
    return replace(shift, diagnosis=diagnosis, forecast=forecast(diagnosis.cells, unlabelled))
