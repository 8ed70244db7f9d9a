"""This module works out all that the report says, before any of it is drawn."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...engine.bundle.taxonomy import Lineage, carries_taxonomy
from ...engine.errors import CodendError
from ...engine.store.run import Run
from ...engine.store.summary import Summary
from ..counts.abundances import Counts
from ..counts.counting import count_at_once
from ..counts.settings import CountSettings
from ..query.class_tables import read_superclasses
from ..query.periods import Periods
from ..query.predictions import read_labels
from ..query.stray_times import RunDates
from ..samples.facts import Samples
from ..samples.sample_table import correct_samples
from ..samples.unread import UnreadImages
from ..scoring.evaluation import Evaluation
from ..scoring.expert_comparison import SideBySide, side_by_side
from ..scoring.fairness import Truth
from ..scoring.ranks import UNIDENTIFIED, ClassTree
from ..scoring.reference import load_reference
from ..shift.accuracy import AccuracyEstimator
from ..shift.alarm import Alarm
from ..shift.measurement import Shift, shift_by_period, with_diagnosis
from ..shift.verdict import Trust
from ..shift.verdict_wording import warn_of_distrust
from .gallery import CONFIDENCE_BINS, Gallery, gather_gallery
from .reviewed import Reviewed, gather_reviewed

# Fewer taxa than this make a figure that says little.
_ENOUGH_TAXA = 4

_ERRORS = 20


@dataclass(frozen=True)
class Branch:
    """`within` counts the answers at a taxon or below it, and `here` those that end at it.

    `name` joins the names of nested taxa that hold the same answers.
    """

    depth: int
    name: str
    rank: str
    within: int
    here: int


@dataclass(frozen=True)
class TaxonomySection:
    """This lays a run's answers out along its taxonomy. The `counts` are at the `rank`."""

    rank: str
    back_off: float | None
    counts: Counts
    branches: list[Branch]


def gather_taxa(run: Run, settings: CountSettings) -> TaxonomySection | None:
    """Return the section on taxa, or None if neither the run nor the settings have a taxonomy."""
    if not (settings.needs_taxonomy or settings.taxonomy or carries_taxonomy(run.path)):
        return None
    tree = ClassTree.of(run, settings.taxonomy)
    rank = settings.rank or _default_rank(tree)
    chosen = settings.taxa if settings.needs_taxonomy else ()  # --taxa may name classes instead.
    at_rank = replace(settings, rank=rank, superclasses=None, taxa=chosen)
    taxonomy = None if settings.back_off is None else tree.taxonomy
    as_answered = replace(at_rank, rank=None, taxonomy=taxonomy, taxa=())
    return TaxonomySection(
        rank=rank,
        back_off=settings.back_off,
        counts=count_at_once(run, at_rank),
        branches=_branches(tree, count_at_once(run, as_answered)),
    )


def _branches(tree: ClassTree, counts: Counts) -> list[Branch]:
    """Return the taxa that have answers, each followed by its children, from counts by class."""
    totals = counts.abundance.count.sum(axis=0).tolist()
    here: Counter[Lineage] = Counter()
    within: Counter[Lineage] = Counter()
    for stop, total in zip(tree.stops, totals, strict=False):
        if answers := round(total):
            here[stop] = answers
            within.update({stop[:depth]: answers for depth in range(1, len(stop) + 1)})
    branches = []
    if at_root := here[()]:
        branches.append(Branch(depth=0, name=UNIDENTIFIED, rank="", within=at_root, here=at_root))
    # A parent whose answers all lie in one child shares that child's line.
    merged = {taxon[:-1] for taxon in within if within[taxon] == within[taxon[:-1]]}
    for taxon in sorted(within.keys() - merged):
        above = [depth for depth in range(1, len(taxon)) if taxon[:depth] not in merged]
        branches.append(
            Branch(
                depth=len(above),
                name=" › ".join(one.name for one in taxon[max(above, default=0) :]),
                rank=tree.taxonomy.ranks[taxon[-1].rank],
                within=within[taxon],
                here=here[taxon],
            )
        )
    return branches


def _default_rank(tree: ClassTree) -> str:
    """Return the highest rank that divides the classes into several taxa."""
    for rank in tree.taxonomy.ranks:
        if len(set(tree.names(rank)[: len(tree.classes)])) >= _ENOUGH_TAXA:
            return rank
    return tree.taxonomy.ranks[0]


@dataclass(frozen=True)
class Findings:
    """`left_out` says why the shift, or its diagnosis, could not be measured."""

    run: Run
    by: str
    timezone: str | None
    periods: Periods
    summary: Summary
    trust: Trust
    counts: Counts
    gallery: Gallery
    errors: list[dict[str, str]]
    taxa: TaxonomySection | None
    side_by_side: SideBySide | None
    evaluation: Evaluation | None
    reviewed: Reviewed | None
    shift: Shift | None = None
    reference_confidences: np.ndarray | None = None
    left_out: str | None = None


def gather_findings(
    run: Run, settings: CountSettings, *, labels: str | Path | None, reference_run: Run | None
) -> Findings:
    summary = run.summary()
    if not summary.images:
        raise CodendError(f"{run.path} holds no classified images: see codend info {run.path}")
    if not summary.days and not settings.periods.window:
        settings = replace(settings, by="sample")
    by_specimen = settings.by == "sample" and str(settings.specimens).lower() == "folder"
    given = None if labels is None else Truth.of(labels)
    truth = None if given is None else read_labels(given.labels)
    with _each_warning_once():
        chosen = () if settings.needs_taxonomy else settings.taxa  # --taxa may name a rank's taxa.
        by_class = replace(settings, rank=None, taxonomy=None, back_off=None, taxa=chosen)
        counts = count_at_once(run, by_class)
        taxa = gather_taxa(run, settings)
        scores = None
        if given and labels is not None and truth is not None:
            scores = side_by_side(
                [run],
                labels if given.survey else truth,  # A run's own labels have weights.
                taxonomy=settings.taxonomy,
                specimens=settings.specimens,
                decide=[settings.decide] if settings.decide else [],
                back_off=settings.back_off,
                by="day" if by_specimen else settings.by,
                timezone=settings.timezone,
                superclasses=settings.superclasses,
            )
    findings = Findings(
        run=run,
        by=settings.by,
        timezone=settings.timezone,
        periods=settings.periods,
        summary=summary,
        trust=AccuracyEstimator(run, settings.periods).judge(),
        counts=counts,
        taxa=taxa,
        reviewed=gather_reviewed(run),
        side_by_side=scores,
        evaluation=scores.detail if scores else None,
        gallery=gather_gallery(run, settings.periods, _members(run, by_class, counts)),
        errors=run.errors().head(_ERRORS).to_pylist(),
    )
    if by_specimen:
        cause = "each folder is a specimen, too small to judge; codend shift judges the whole run"
        return replace(findings, left_out=cause)
    return _with_shift(findings, reference_run, None if settings.specimens else truth)


def _members(run: Run, settings: CountSettings, counts: Counts) -> list[str] | None:
    """Return the model's classes that make up the chosen taxa, or None if none was chosen."""
    if not settings.taxa:
        return None
    merged = read_superclasses(settings.superclasses, run.classes)
    return [name for name in run.classes if merged.get(name, name) in counts.classes]


def _with_shift(findings: Findings, reference_run: Run | None, truth: pa.Table | None) -> Findings:
    """Add as much of the shift as can be measured, and the cause if something cannot be."""
    run, periods = findings.run, findings.periods
    try:
        reference = load_reference(run, reference_run)
        shift = shift_by_period(run, reference, periods, Alarm(), findings.trust)
        confidences, _ = np.histogram(reference.held_out["confidence"], CONFIDENCE_BINS, (0, 1))
        findings = replace(findings, shift=shift, reference_confidences=confidences)
        if truth is None:
            return findings
        # Classes need true labels on both sides, which only the model's own reference has.
        own = load_reference(run) if reference_run else reference
        shift = with_diagnosis(shift, run, truth, reference=own, periods=periods)
        if reference_run:  # The periods' distances are then not on the cells' scale.
            shift = replace(shift, forecast=None)
        return replace(findings, shift=shift)
    except CodendError as error:
        return replace(findings, left_out=str(error))


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Drop repeated warnings, since the page counts the same run in several ways."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(said)
        said.add(record.getMessage())
        return len(said) > before

    speakers = count_at_once, Samples, UnreadImages, correct_samples, RunDates, read_labels
    speakers += load_reference, warn_of_distrust
    logs = [logging.getLogger(speaker.__module__) for speaker in speakers]
    for log in logs:
        log.addFilter(is_new)
    try:
        yield
    finally:
        for log in logs:
            log.removeFilter(is_new)
