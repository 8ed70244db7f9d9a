"""All that the report says, worked out before any of it is drawn."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...engine.errors import CodendError
from ...engine.store.run import Run
from ...engine.store.summary import Summary
from ..alarm import Alarm
from ..baseline import choose_baseline
from ..classes import Superclasses
from ..counting import Counts, count
from ..evaluation import Evaluation, evaluate
from ..predictions import read_labels
from ..shift import Shift, diagnosed, monitored
from .gallery import CONFIDENCE_BINS, Gallery, gather_gallery

_ERRORS = 20


@dataclass(frozen=True)
class Findings:
    """`left_out` says why the shift, or its diagnosis, could not be had."""

    run: Run
    by: str
    summary: Summary
    counts: Counts
    gallery: Gallery
    errors: list[dict[str, str]]
    evaluation: Evaluation | None
    shift: Shift | None = None
    reference_confidences: np.ndarray | None = None
    left_out: str | None = None


def gather(
    run: Run,
    by: str,
    labels: str | Path | None,
    reference: Run | None,
    superclasses: Superclasses | None,
    volumes: str | Path | None,
) -> Findings:
    summary = run.summary()
    if not summary.images:
        raise CodendError(f"{run.path} holds no classified images: see codend info {run.path}")
    by = by if summary.days else "sample"
    truth = None if labels is None else read_labels(labels)
    found = Findings(
        run=run,
        by=by,
        summary=summary,
        counts=count(run, by=by, superclasses=superclasses, volumes=volumes),
        evaluation=None
        if truth is None
        else evaluate(run, truth, by=by, superclasses=superclasses),
        gallery=gather_gallery(run),
        errors=run.errors().head(_ERRORS).to_pylist(),
    )
    try:
        baseline = choose_baseline(run, reference)
        shift = monitored(run, baseline, by, Alarm())
        held_out = np.histogram(baseline.held_out["confidence"], CONFIDENCE_BINS, (0, 1))[0]
        found = replace(found, shift=shift, reference_confidences=held_out)
        if truth is not None:
            # Classes need true labels on both sides, which only the model's own reference has.
            own = choose_baseline(run) if reference else baseline
            shift = diagnosed(shift, run, truth, own, by)
            found = replace(found, shift=replace(shift, forecast=None) if reference else shift)
    except CodendError as error:
        found = replace(found, left_out=str(error))
    return found
