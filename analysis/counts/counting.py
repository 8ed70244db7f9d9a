"""Abundances over time: `codend counts`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...engine.errors import CodendError
from ...engine.labels.specimens import Specimens
from ...engine.store.run import Run
from ...engine.wording import many
from ..inputs.checked_images import CheckedImages
from ..inputs.class_tables import ClassMerger, Superclasses, Thresholds, read_thresholds
from ..inputs.database import connect
from ..inputs.periods import UNDATED
from ..inputs.predictions import as_run, listed, no_images, warn_if_fast, warn_if_incomplete
from ..inputs.sampling_effort import read_samples, sampled_periods
from ..inputs.stray_times import find_dates
from ..inputs.survey import weigh
from ..scoring.quantify import ADJUSTED, Rates, estimate
from ..scoring.ranks import TaxonomySource
from ..scoring.reference import EXPORT_CURE, held_out_answers
from .abundances import Counts
from .counted_rows import Labelling
from .reviewed import Corrector, require_labels
from .settings import REVIEWED, CountSettings
from .sums import sum_by_period, sum_by_sample

log = logging.getLogger(__name__)

_SLICE_CELLS = 500_000


def count(
    run: str | Path | Run,
    *,
    by: str = "day",
    method: str = "cc",
    threshold: Thresholds | None = None,
    superclasses: Superclasses | None = None,
    volumes: str | Path | None = None,
    rank: str | None = None,
    taxonomy: TaxonomySource | None = None,
    back_off: float | None = None,
    specimens: str | Path | Specimens | None = None,
    decide: str | None = None,
    precision: float | None = None,
    timezone: str | None = None,
) -> Counts:
    """Count a run's images by class and by hour, day, week, month, year (all UTC), sample or all.

    `method` is cc, ac, pcc, pac or reviewed. Images at or below the `threshold` are counted apart.
    The rest are the command's flags.
    """
    settings = CountSettings(
        by=by,
        method=method,
        threshold=threshold,
        superclasses=superclasses,
        volumes=volumes,
        rank=rank,
        taxonomy=taxonomy,
        back_off=back_off,
        specimens=specimens,
        decide=decide,
        precision=precision,
        timezone=timezone,
    )
    return count_at_once(run, settings)


def count_at_once(run: str | Path | Run, settings: CountSettings) -> Counts:
    (counts,) = count_in_slices(run, settings, whole=True)
    return counts


def count_in_slices(
    run: str | Path | Run, settings: CountSettings, *, whole: bool = False
) -> Iterator[Counts]:
    """Some periods at a time, since a million samples by class outgrow memory."""
    run = as_run(run)
    settings.check()
    checked = CheckedImages(run)
    survey = weigh(checked) if settings.method == REVIEWED else None
    if survey:
        require_labels(run, survey)
    labels = survey.labels if survey else checked.labels()
    if settings.method in ADJUSTED and len(labels):
        log.warning(
            "%s adjusts the model's own answers, and uses no checked label: try --method reviewed",
            settings.method.upper(),
        )
        labels = labels[:0]
    labelling = Labelling(run, settings, labels, checked.classes(labels))
    thresholds = read_thresholds(settings.threshold, run.classes)
    merger = ClassMerger.of(labelling.classes, labelling.mapping)
    rates = None
    if settings.method in ADJUSTED:
        rates = _held_out_rates(run, settings.method, thresholds, labelling.mapping)
    if settings.sums_scores:
        warn_if_fast(run, settings.method.upper())
    elif thresholds is not None:
        warn_if_fast(run, "abstention")

    with connect() as database:
        rows = labelling.read(database)
        samples = read_samples(database, run, settings.volumes, stored=rows.samples)
        samples.warn_of_losses()
        sums = sum_by_sample(
            database,
            rows.answers,
            samples,
            by=settings.by,
            classes=labelling.classes,
            thresholds=thresholds,
            with_scores=settings.sums_scores,
        )
        dates = find_dates(sums.rows, rows.samples, labelling.unit)
        dates.warn()
        with_images = database.store(sums.rows.select("key, sample").distinct())
        periods = sampled_periods(database, samples, with_images, settings.by, dates.ranges)
        sampled, volume_ml = periods["sampled"].to_numpy(), periods["volume_ml"].to_numpy()
        if not sampled.any():
            raise no_images(run)
        warn_if_incomplete(run)
        has_volume = np.isfinite(volume_ml[sampled])
        _warn_of_volumes(has_volume, given=bool(settings.volumes))

        corrector = survey and Corrector(database, survey, rows.labels, sums, samples)
        if corrector:
            corrector.warn_of_gaps()
        size = len(periods) if whole else max(_SLICE_CELLS // len(labelling.classes), 1)
        for part in sum_by_period(database, sums, periods["period"], size):
            names, needed = periods["period"][part.span].to_pylist(), None
            if corrector:
                correction = corrector.correction(names, part, merger)
                abundance = correction.estimate()
                needed = (
                    correction.labels_needed(settings.precision) if settings.precision else None
                )
            else:
                abundance = estimate(merger.add_up(part.votes), rates)
            counts = Counts(
                periods=names,
                classes=merger.names,
                sampled=sampled[part.span],
                images=part.images.sum(axis=1),
                volume_ml=volume_ml[part.span],
                abundance=abundance,
                abstained=None if thresholds is None else merger.add_up(part.images - part.kept),
                unit=labelling.unit,
                with_volumes=bool(has_volume.any()),
                after_gap=periods["after_gap"][part.span].to_numpy(),
                stray_times=dates.strays,
                labels_needed=needed,
            )
            if settings.by != "sample":
                _warn_of_undated(counts)
            yield counts


def _held_out_rates(
    run: Run, method: str, thresholds: np.ndarray | None, mapping: dict[str, str]
) -> Rates:
    held_out = held_out_answers(run)
    if held_out is None:
        raise CodendError(
            f"{method.upper()} needs labelled held-out images, which the model of {run.path} "
            f"lacks: use cc or pcc, or {EXPORT_CURE}"
        )
    if thresholds is not None:
        held_out = held_out.abstaining(thresholds)
    classes = ClassMerger.of(run.classes, mapping).names
    rates = Rates.of(held_out.merged(mapping), method, classes)
    if missing := [name for name, known in zip(classes, rates.measured, strict=True) if not known]:
        log.warning("Too few held-out images were right to adjust by, for %s", listed(missing))
    return rates


def _warn_of_volumes(has_volume: np.ndarray, given: bool) -> None:
    if (given or has_volume.any()) and not has_volume.all():
        log.warning(
            "No concentration for %s: a sample is of unknown volume, or spans several periods",
            many(int((~has_volume).sum()), "period"),
        )


def _warn_of_undated(counts: Counts) -> None:
    if counts.periods[-1] == UNDATED and counts.images[-1]:
        undated = f"{counts.images[-1]:,} {counts.unit}"
        log.warning("%s have no time and count as %s: try --by sample", undated, UNDATED)
