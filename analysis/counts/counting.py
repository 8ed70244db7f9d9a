"""This module counts a run by period and class, for `codend counts` and all that shows counts."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...engine.store.run import Run, describe_unnamed
from ...engine.store.tally import UNDATED as NO_DAY
from ...engine.wording import many
from ..query.class_tables import ClassMerger, read_thresholds
from ..query.columns import indices_of
from ..query.database import Database, Relation, connect
from ..query.periods import UNDATED, Periods, utc
from ..query.predictions import as_run, warn_if_fast, warn_if_incomplete
from ..query.selection import nothing_chosen
from ..query.stray_times import RunDates, find_dates
from ..samples.effort import read_effort
from ..samples.facts import Samples
from ..samples.sample_table import correct_samples
from ..scoring.quantify import ADJUSTED, Abundance, estimate, weighted_estimate
from ..scoring.reference import held_out_rates
from ..shift.accuracy import AccuracyEstimator
from ..shift.verdict_wording import warn_of_distrust
from ..survey.checked_images import CheckedImages
from ..survey.draw_weights import Survey, weigh
from . import spectra
from .abundances import Amounts, Counts
from .calendar import Calendar, make_calendar, with_effort
from .corrections import Correction
from .counted_rows import Labelling, samples_and_answers
from .groups import group_samples
from .measures import COLUMNS, SUMS, Measurer, with_biovolume
from .reviewed import Corrector, counts_by_scores, require_labels
from .settings import REVIEWED, CountSettings
from .sums import PeriodSums, SampleSums, sum_by_period, sum_by_sample

log = logging.getLogger(__name__)

_SLICE_CELLS = 500_000
_EFFORTS = ("hours", "effort")


def count_at_once(run: str | Path | Run, settings: CountSettings) -> Counts:
    (counts,) = count_in_slices(run, settings, whole=True)
    return counts


def count_in_slices(
    run: str | Path | Run,
    settings: CountSettings,
    *,
    whole: bool = False,
    accuracy: AccuracyEstimator | None = None,
) -> Iterator[Counts]:
    """Yield the counts of some periods at a time, since the whole table may not fit in memory."""
    run = as_run(run)
    settings.check()
    if settings.method == REVIEWED and settings.precision is None:
        require_labels(run)
    correct_samples(run, settings.samples, settings.timezone, by_specimen=bool(settings.specimens))
    checked = CheckedImages(run)
    survey = weigh(checked) if settings.method == REVIEWED or checked.store.path.exists() else None
    with connect() as database, run.reading():
        counter = RunCounter(database, checked, survey, settings, accuracy)
        counter.warn()
        rows = counter.calendar.rows
        size = len(rows) if whole else max(_SLICE_CELLS // len(counter.sums.classes), 1)
        for part in sum_by_period(database, counter.sums, rows, size):
            counts = counter.counts(part, settings.precision)
            if settings.periods.by != "sample":
                _warn_of_undated(counts)
            yield counts


class RunCounter:
    """This sums a run's rows once, and then turns any slice of the `sums` into `Counts`. The
    `survey` may be None for a run without labels, unless the counts are to be reviewed ones. A
    caller that has already estimated the `accuracy` of these periods may pass that on."""

    def __init__(
        self,
        database: Database,
        checked: CheckedImages,
        survey: Survey | None,
        settings: CountSettings,
        accuracy: AccuracyEstimator | None = None,
    ) -> None:
        run = checked.run
        self._database, self._run, self._settings = database, run, settings
        labels = _usable_labels(checked, survey, settings.method)
        self._labelling = labelling = Labelling(run, settings, labels, checked.classes(labels))
        self._thresholds = read_thresholds(settings.threshold, run.classes)
        zone = settings.periods.zone
        self._effort = read_effort(Path(settings.effort), zone) if settings.effort else None
        self._merger = ClassMerger.of(labelling.classes, labelling.mapping)
        self._shown = self._merger.choose(settings.taxa)
        self._rates = None
        if settings.method in ADJUSTED:
            self._rates = held_out_rates(run, settings.method, self._thresholds, labelling.mapping)
        if settings.sums_scores or self._thresholds is not None:
            warn_if_fast(run, settings.method.upper() if settings.sums_scores else "abstention")

        rows = labelling.read(database)
        samples, answers = samples_and_answers(database, run, rows, settings)
        self._groups = group_samples(database, samples, settings.columns)
        samples, measure = self._groups.samples, labelling.measure()
        if measure:
            answers = measure.of(database, with_biovolume(database, answers, samples))
        is_reviewed = settings.method == REVIEWED and not settings.specimens
        self.by_scores = bool(is_reviewed and survey and counts_by_scores(run, survey))
        self.sums = self._sum(answers, samples)
        self._dates = self._find_dates(samples)
        self.calendar = self._make_calendar(samples, self._dates)

        if settings.spectrum:
            self._merger = ClassMerger.of(spectra.BINS, {})
            self._shown = spectra.occupied_bins(self.sums)
        self._measurer = measure and Measurer(measure, self.sums, self._merger)
        if self._measurer:
            self._measurer.check(samples, self._shown)
        self._corrector = None
        if survey and settings.method == REVIEWED:
            self._corrector = Corrector(
                *(database, survey, rows.labels, self.sums, samples, self.calendar),
                measurer=self._measurer,
                scores_of=checked.scores if self.by_scores else None,
            )
        self.accuracy = accuracy or AccuracyEstimator(run, settings.periods)
        self._mark_distrusted(survey)

    def update(self, survey: Survey) -> None:
        """Bring reviewed counts of images up to date with newer labels of the same classes."""
        with self._database.scratch():
            if self._corrector:
                self._corrector.update(survey)
        self._mark_distrusted(survey)

    def warn(self) -> None:
        """Say where the figures are uncorrected, or should not be used."""
        _tell_of_window(self._settings.periods, undated=self.accuracy.tally.days[NO_DAY])
        if self._corrector:
            self._corrector.warn_of_gaps()
        if self._run.is_unnamed and not self._corrector:
            log.warning("Unchecked images count as unnamed: %s", describe_unnamed(self._run))
        elif self._distrust.any() and not self._run.is_unnamed:
            warn_of_distrust(self._run, self._assessment, int(self._distrust.sum()))

    def _mark_distrusted(self, survey: Survey | None) -> None:
        self._assessment = found = self.accuracy.assess(survey)
        marks = found.distrust if self._corrector else found.distrust_of_raw_counts
        rows = self.calendar.rows
        # A period that the estimate does not know goes by the verdict on the whole run.
        marks = np.append(marks[:-1], marks[-1] and found.misfit is not None)
        self._distrust = marks[indices_of(rows["period"], self.accuracy.period_names)]
        self._distrust &= rows["sampled"].to_numpy()

    def counts(self, part: PeriodSums, precision: float | None) -> Counts:
        merger = self._merger
        needed = correction = predicted = is_corrected = None
        if self._corrector:
            correction = self._corrector.correction(part, merger)
            abundance, is_corrected = correction.estimate(), correction.is_corrected()
            predicted = merger.add_up(self._corrector.predicted(part))
            needed = correction.labels_needed(precision) if precision else None
        else:
            abundance = estimate(merger.add_up(part.votes), self._rates)
        rows = self.calendar.rows[part.span]
        efforts = {name: rows[name].to_numpy() for name in _EFFORTS if name in rows.column_names}
        volumes = self.calendar.rows["water_ml"]
        counts = Counts(
            periods=rows["period"].to_pylist(),
            classes=merger.names,
            sampled=rows["sampled"].to_numpy(),
            images=part.images.sum(axis=1),
            volume_ml=rows["volume_ml"].to_numpy(),
            water_ml=rows["water_ml"].to_numpy(),
            abundance=abundance,
            abstained=None if self._thresholds is None else merger.add_up(part.images - part.kept),
            unit=self._labelling.unit,
            with_volumes=volumes.null_count < len(volumes),
            after_gap=rows["after_gap"].to_numpy(),
            stray_times=self._dates.strays,
            labels_needed=needed,
            predicted=predicted,
            corrected=is_corrected,
            distrust=self._distrust[part.span],
            starts=self.calendar.starts(part.span),
            groups=self._groups.columns(rows["sample_group"].to_numpy()),
            effort=efforts,
            organisms=self._organisms(part, abundance, correction),
            amounts=self._amounts(part, correction),
        )
        return counts.of_classes(self._shown)

    def _organisms(
        self, part: PeriodSums, abundance: Abundance, correction: Correction | None
    ) -> Abundance | None:
        """Return the `abundance` with each image's weight, unless every weight is 1."""
        if not part.weighted:
            return None
        merger, weight = self._merger, self._max_weight(part)
        if self._corrector and correction:
            found = self._corrector.organisms(correction, part.weighted, merger, weight)
        else:
            sums = (
                merger.add_up(one) for one in (part.weighted.votes, part.weighted.vote_variances)
            )
            found = weighted_estimate(*sums, max_weight=weight, rates=self._rates)
        # Where all images weigh the same, their own estimate is exact, and needs only scaling.
        has_one = self.calendar.rows[part.span]["has_one_weight"].to_numpy()[:, None]
        scaled = {name: values * weight for name, values in vars(abundance).items()}
        return Abundance(**{n: np.where(has_one, scaled[n], of) for n, of in vars(found).items()})

    def _amounts(self, part: PeriodSums, correction: Correction | None) -> Amounts | None:
        if not (measurer := self._measurer):
            return None

        def summed(sums: PeriodSums, max_weight: np.ndarray | None = None) -> Abundance:
            if self._corrector and correction:
                return self._corrector.amounts(correction, sums, self._merger, max_weight)
            return measurer.summed(sums, 1 if max_weight is None else max_weight)

        return Amounts(
            column=COLUMNS[measurer.measure.name],
            sums=summed(part),
            weighted=part.weighted and summed(part.weighted, self._max_weight(part)),
            unsized=measurer.unsized(part).round().astype(np.int64),
        )

    def _max_weight(self, part: PeriodSums) -> np.ndarray:
        return self.calendar.rows[part.span]["max_weight"].to_numpy()[:, None]

    def _sum(self, answers: Relation, samples: Samples) -> SampleSums:
        settings, classes = self._settings, self._labelling.classes
        if settings.spectrum:
            chosen = np.flatnonzero(np.isin(self._merger.into, self._shown))
            answers = spectra.in_bins(self._database, answers, [classes[c] for c in chosen])
            if not settings.taxa:
                log.info("The spectrum is of every class, dirt too: --taxa chooses among them")
        return sum_by_sample(
            self._database,
            answers,
            samples,
            periods=settings.periods,
            classes=spectra.BINS if settings.spectrum else classes,
            thresholds=self._thresholds,
            with_scores=settings.sums_scores or self.by_scores,
            more=SUMS if settings.needs_sizes else {},
        )

    def _find_dates(self, samples: Samples) -> RunDates:
        starts = samples.rows.filter(self._settings.periods.window.sql("start"))
        starts = starts.select(f"sample, {utc('start')} AS time")
        dates = find_dates(self.sums.rows, starts, self._labelling.unit)
        dates.warn()
        return dates

    def _make_calendar(self, samples: Samples, dates: RunDates) -> Calendar:
        database, settings, effort = self._database, self._settings, self._effort
        with_images = database.store(self.sums.rows.select("key, sample").distinct())
        calendar = make_calendar(
            database, samples, with_images, settings.periods, dates.ranges, effort
        )
        if not calendar.rows["sampled"].to_numpy().any():
            raise nothing_chosen(self._run, settings.periods)
        if effort:
            images = database.read(self._run, window=settings.periods.window)
            calendar = with_effort(database, calendar, effort, images, samples.unread)
        warn_if_incomplete(self._run)
        sampled = calendar.rows.filter(calendar.rows["sampled"])
        unknown = sampled["water_ml"].null_count
        if unknown and (unknown < len(sampled) or len(samples.rows.filter("water_ml NOT NULL"))):
            log.warning(
                "No concentration for %s: a %s is of unknown volume, or spans several periods",
                many(unknown, "period"),
                "row of the effort" if effort and "volume_ml" in effort.amounts else "sample",
            )
        return calendar


def _usable_labels(checked: CheckedImages, survey: Survey | None, method: str) -> pa.Table:
    if survey and method == REVIEWED:
        return survey.asked
    if method in ADJUSTED and len(answers := checked.store.answers()):
        log.warning(
            "%s adjusts the model's own answers, and uses no checked label: try --method reviewed",
            method.upper(),
        )
        return checked.locate(answers[:0])
    return checked.labels()


def _tell_of_window(periods: Periods, undated: int) -> None:
    if periods.window:
        which = "the samples with images" if periods.by == "sample" else "the images"
        log.info("Counting %s %s", which, periods.window.in_words(periods.zone))
        if undated:
            log.warning("The window leaves out %s with no time", many(undated, "image"))


def _warn_of_undated(counts: Counts) -> None:
    if images := counts.images[np.array(counts.periods) == UNDATED].sum():
        undated = f"{images:,} {counts.unit}"
        log.warning("%s have no time and count as %s: try --by sample", undated, UNDATED)
