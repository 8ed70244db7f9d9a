"""Abundances over time: `codend counts`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..engine.errors import CodendError
from ..engine.store.run import Run
from ..engine.wording import many
from .baseline import EXPORT_CURE, held_out_answers
from .classes import Merger, Superclasses, Thresholds, read_thresholds
from .database import UNDATED, Database, connect, fetch, period_name
from .predictions import as_run, listed, warn_if_fast, warn_if_incomplete
from .quantify import ADJUSTED, METHODS, PROBABILISTIC, Estimate, Rates, estimate
from .sampling import attach_samples, counting_key, sampled_periods, warn_of_losses
from .scored import places_of
from .units import Units

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    """Arrays are (periods,) or (periods, classes). `volume_ml` is NaN where it is not known.

    `images` includes those `abstained` from, which are by the class that they would have had.
    It is in the `unit` that was counted: images or specimens.
    """

    periods: list[str]
    classes: tuple[str, ...]
    sampled: np.ndarray
    images: np.ndarray
    volume_ml: np.ndarray
    abundance: Estimate
    abstained: np.ndarray | None
    unit: str = "images"

    def long(self) -> pa.Table:
        """A row for each period and class. Figures are null where nothing was sampled."""
        period, name = np.indices(self.abundance.count.shape).reshape(2, -1)
        count, low, high = (values.ravel() for values in vars(self.abundance).values())
        figures = {"count": count, "low": low, "high": high, self.unit: self.images[period]}
        if self.abstained is not None:
            figures["abstained"] = self.abstained.ravel()
        if np.isfinite(volume := self.volume_ml[period]).any():
            figures["volume_ml"] = volume
            figures |= {"per_ml": count / volume, "per_ml_low": low / volume}
            figures["per_ml_high"] = high / volume
        names = {
            "period": _text(self.periods).take(period),
            "class": _text(self.classes).take(name),
        }
        return self._table(names, figures, self.sampled[period])

    def wide(self, per_ml: bool = False) -> pa.Table:
        """A row for each period, and a column for each class: its count, or its concentration."""
        figures = {self.unit: self.images}
        if self.abstained is not None:
            figures["abstained"] = self.abstained.sum(axis=1)
        if np.isfinite(self.volume_ml).any():
            figures["volume_ml"] = self.volume_ml
        elif per_ml:
            raise CodendError("no period has a known volume: give --volumes TABLE, or --by sample")
        for name, counts in zip(self.classes, self.abundance.count.T, strict=True):
            taken = name in ("period", "sampled", self.unit, "abstained", "volume_ml")
            figures[f"class:{name}" if taken else name] = (
                counts / self.volume_ml if per_ml else counts
            )
        return self._table({"period": _text(self.periods)}, figures, self.sampled)

    @staticmethod
    def _table(
        names: dict[str, pa.Array], figures: dict[str, np.ndarray], sampled: np.ndarray
    ) -> pa.Table:
        columns = {k: pa.array(v, mask=~sampled | np.isnan(v)) for k, v in figures.items()}
        return pa.table({**names, "sampled": sampled, **columns})


def count(
    run: str | Path | Run,
    *,
    by: str = "day",
    method: str = "cc",
    threshold: Thresholds | None = None,
    superclasses: Superclasses | None = None,
    volumes: str | Path | None = None,
    **units: Any,
) -> Counts:
    """Count a run's images by class and by hour, day, week, month (all UTC) or sample.

    `method` is cc, ac, pcc or pac. Images at or below the `threshold` are counted apart.
    `units` are the flags `rank`, `taxonomy`, `back_off`, `specimens` and `decide`.
    """
    run = as_run(run)
    if method not in METHODS:
        raise CodendError(f"the counting methods are {', '.join(METHODS)}, not {method}")
    counted = Units(run, method, threshold is not None, superclasses, **units)
    thresholds, classes = read_thresholds(threshold, run.classes), counted.classes
    merger = Merger.of(classes, counted.mapping)
    rates = _rates(run, method, thresholds, counted.mapping) if method in ADJUSTED else None
    if method in PROBABILISTIC or thresholds is not None:
        warn_if_fast(run, "abstention" if method not in PROBABILISTIC else method.upper())
    with connect() as database:
        attach_samples(database, run, volumes, counted.attach(database))
        warn_of_losses(database)
        sums = _sums(database, classes, by, thresholds, method in PROBABILISTIC)
        periods = sampled_periods(database, run, by)
    names, sampled = periods["period"].to_pylist(), periods["sampled"].to_numpy()
    if not sampled.any():
        raise CodendError(f"{run.path} holds no images yet: run codend classify")

    at = places_of(sums["period"], names), places_of(sums["label"], classes)
    kept, images = np.zeros((2, len(names), len(classes)), np.int64)
    kept[at], images[at] = sums["kept"].to_numpy(), sums["images"].to_numpy()
    votes = kept
    if method in PROBABILISTIC:
        votes = np.zeros(kept.shape)
        np.add.at(votes, at[0], np.column_stack([c.to_numpy() for c in sums.columns[4:]]))
    counts = Counts(
        periods=names,
        classes=merger.names,
        sampled=sampled,
        images=images.sum(axis=1),
        volume_ml=periods["volume_ml"].to_numpy(),
        abundance=estimate(merger.add_up(votes), rates),
        abstained=None if thresholds is None else merger.add_up(images - kept),
        unit=counted.unit,
    )
    _warn_of_gaps(run, by, counts, bool(volumes))
    return counts


def _sums(
    database: Database, classes: Sequence[str], by: str, thresholds: np.ndarray | None, scores: bool
) -> pa.Table:
    """`period`, `label`, `images`, `kept`, then with `scores` each class's sum over those kept."""
    limits = np.full(len(classes), -1, np.float32) if thresholds is None else thresholds
    database.register("limits", pa.table({"label": classes, "threshold": limits}))
    columns = range(1, len(classes) + 1) if scores else ()
    database.execute(
        f"""CREATE TABLE sums AS
            SELECT {counting_key(by)} AS key, sample, label, raw_confidence > threshold AS kept,
                   count(*) AS images {"".join(f", sum(scores[{i}]) AS s{i}" for i in columns)}
            FROM predictions JOIN limits USING (label) LEFT JOIN samples USING (sample)
            GROUP BY ALL;
            CREATE TABLE seen AS SELECT DISTINCT key, sample FROM sums"""
    )
    return fetch(
        database,
        f"""SELECT {period_name(by, "key")} AS period, label, sum(images)::BIGINT AS images,
                   sum(images * kept::INT)::BIGINT AS kept
                   {"".join(f", sum(s{i} * kept::INT)" for i in columns)}
            FROM sums GROUP BY key, label""",
    )


def _rates(run: Run, method: str, thresholds: np.ndarray | None, mapping: dict[str, str]) -> Rates:
    held_out = held_out_answers(run)
    if held_out is None:
        raise CodendError(
            f"{method.upper()} needs labelled held-out images, which the model of {run.path} "
            f"lacks: use cc or pcc, or {EXPORT_CURE}"
        )
    held_out = (held_out if thresholds is None else held_out.abstaining(thresholds)).merged(mapping)
    classes = Merger.of(run.classes, mapping).names
    rates = Rates.of(held_out, method, classes)
    if missing := [name for name, known in zip(classes, rates.measured, strict=True) if not known]:
        log.warning("Too few held-out images were right to adjust by, for %s", listed(missing))
    return rates


def _warn_of_gaps(run: Run, by: str, counts: Counts, volumes: bool) -> None:
    warn_if_incomplete(run)
    if by != "sample" and counts.periods[-1] == UNDATED and counts.images[-1]:
        undated = f"{counts.images[-1]:,}"
        log.warning(
            "%s %s have no time and count as %s: try --by sample", undated, counts.unit, UNDATED
        )
    known = np.isfinite(counts.volume_ml[counts.sampled])
    if (volumes or known.any()) and not known.all():
        log.warning(
            "No concentration for %s: a sample is of unknown volume, or spans several periods",
            many(int(sum(~known)), "period"),
        )


def _text(names: list[str] | tuple[str, ...]) -> pa.Array:
    return pa.array(names, pa.string())
