"""How far the model can be trusted, and how well the counts are known by now."""

from typing import Any

import numpy as np

from ...analysis.shift.accuracy import estimate_accuracy
from ...engine.store.run import Run
from ...engine.wording import many
from ..checking import Review
from .index import RowIndex

# Advice is about the classes that have this share of the images, and aims at this precision.
_COMMON, _PRECISION = 0.05, 0.2


def distrusted_days(run: Run, timezone: str | None) -> dict[str, Any]:
    """Worst first, with the estimate for the whole run."""
    trust = estimate_accuracy(run, timezone=timezone)
    days = [day for day in trust.distrusted() if day.period[0].isdigit()]  # not "undated"
    return {"days": days, "accuracy": trust.overall.estimated_accuracy, "fits": trust.verdict.fits}


def corrected_counts(review: Review, index: RowIndex) -> dict[str, Any]:
    """In the order of the model's counts, which checking does not change."""
    counts, progress = review.counts(), review.progress()
    called = np.zeros(len(counts.classes), int)
    for part in index.parts():
        called += np.bincount(part.taxa, minlength=len(called))
    found = counts.abundance
    classes = [
        {
            "name": counts.classes[number],
            "model": int(called[number]),
            "count": float(found.count[0, number]),
            "low": float(found.low[0, number]),
            "high": float(found.high[0, number]),
        }
        for number in np.argsort(-called, kind="stable")
        if called[number] or found.count[0, number]
    ]
    common = [row["name"] for row in classes if row["count"] >= _COMMON * called.sum()]
    is_done = 0 < progress.drawn == progress.answered
    return vars(progress) | {
        "classes": classes,
        "advice": _advice(review, common) if is_done else "",
    }


def _advice(review: Review, common: list[str]) -> str:
    needed = review.labels_needed(_PRECISION)
    if not common or not needed.keys() >= set(common):
        return ""
    aim = f"each class with {_COMMON:.0%} of the images or more to within {_PRECISION:.0%}"
    more = max(needed[name] for name in common)
    return f"About {many(more, 'more image')} would count {aim}." if more else f"It counts {aim}."
