"""Whether a model fits a run's images at all, and what to do about it."""

import math
import shlex
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...engine.bundle.reference import is_out_of_fold
from ...engine.inference.familiarity import COLUMNS, Familiarity, looks_of
from ...engine.store.parts import list_parts, read_part
from ...engine.store.run import Run
from ...engine.store.summary import is_dark_field
from ...engine.store.tally import Tally
from ...engine.wording import many
from .alarm import MIN_HELD_OUT, MIN_IMAGES

# Whether all rows have a calibrated chance of being right, or confidence stands in for all or some.
Basis = Literal["calibrated", "confidence", "mixed"]

_CAVEATS = {
    "calibrated": None,
    "confidence": "This is only the mean confidence, which tends to flatter: the model has no "
    "calibrated chances. To get them, export it again with labelled --held-out images.",
    "mixed": "Earlier rows have no calibrated chance, so their confidence stands in, which tends "
    "to flatter.",
}
# An image is foreign beyond this many times the distance that 99% of held-out images keep within.
_FOREIGN = 3
_SAMPLED_PARTS, _SAMPLED_ROWS = 8, 500


@dataclass(frozen=True)
class Estimate:
    """The share of a period's images that the model names rightly, and its 95% interval."""

    period: str
    images: int
    estimated_accuracy: float
    low: float
    high: float
    distrust: bool
    checked: int
    start: str | None = None

    def in_words(self) -> str:
        labels = many(self.checked, "checked label") if self.checked else "no labels"
        interval = f"95% interval {self.low:.0%} to {self.high:.0%}"
        return f"{self.estimated_accuracy:.0%} ({interval}), estimated with {labels}"


@dataclass(frozen=True)
class Verdict:
    """`foreign` is the share of the run's images that are far from all the training images.

    `distrusted` holds periods, worst first. `caveat` says what an uncalibrated estimate is.
    """

    fits: bool
    headline: str
    advice: str
    overall: Estimate
    distrusted: list[Estimate]
    min_accuracy: float
    basis: Basis
    caveat: str | None
    foreign: float | None

    @property
    def is_warning(self) -> bool:
        return not self.fits or self.overall.distrust or bool(self.distrusted)

    @property
    def names_periods(self) -> bool:
        """It is no news that a misfit's days are bad, or the run's only one."""
        return self.fits and any(one.images < self.overall.images for one in self.distrusted)

    def accuracy_in_words(self) -> str:
        if self.fits or self.overall.estimated_accuracy < 0.5:
            return self.overall.in_words()
        return "unknown: the model is sure of itself, but that means nothing on such images"

    def distrusted_in_words(self, most: int = 5) -> str:
        names = [f"{one.period} ({one.estimated_accuracy:.0%})" for one in self.distrusted[:most]]
        more = len(self.distrusted) - len(names)
        return ", ".join(names) + (f" and {more:,} more" if more else "")


@dataclass(frozen=True)
class Trust:
    """The verdict on a run, and an estimate for each period that has images, in order."""

    verdict: Verdict
    periods: list[Estimate]

    @property
    def overall(self) -> Estimate:
        return self.verdict.overall

    def distrusted(self) -> list[Estimate]:
        """Worst first."""
        return self.verdict.distrusted


def judge(
    run: Run,
    tally: Tally,
    overall: Estimate,
    periods: list[Estimate],
    *,
    by: str,
    min_accuracy: float,
    proven: bool,
) -> Trust:
    """Foreign images are forgiven if people's checks have `proven` the labels mostly right.
    Every period of a misfit is distrusted."""
    foreign, basis = foreign_share(run), basis_of(tally)
    cause = None if proven else _misfit(run, overall, foreign, tally.bright / overall.images)
    if cause:
        overall, *periods = (replace(one, distrust=True) for one in (overall, *periods))
    distrusted = sorted((p for p in periods if p.distrust), key=lambda p: p.estimated_accuracy)
    review = shlex.join(["codend", "review", str(run.path)])
    check = f"Before you use the counts, check some images: {review}"
    below = f"estimated below {min_accuracy:.0%} right"
    if cause:
        headline = f"This model does not fit these images: {cause}."
        advice = (
            "Do not use its labels. Sort some of your images into class folders, then: "
            "codend train FOLDERS -o model"
        )
        if run.header.get("embeddings"):
            advice = f"Do not use its labels. Check more images, then codend refit: {review}"
    elif overall.images < MIN_IMAGES:
        headline, advice = "There are too few images to judge.", check
    elif overall.distrust:
        headline, advice = f"Distrust this run: as a whole it is {below}.", check
    elif distrusted:
        headline = f"The model fits, but distrust {many(len(distrusted), by)}, {below}."
        advice = check
    else:
        headline = "The model fits these images."
        advice = f"To measure its accuracy and correct the counts, check some images: {review}"
    verdict = Verdict(
        fits=not cause,
        headline=headline,
        advice=advice,
        overall=overall,
        distrusted=distrusted,
        min_accuracy=min_accuracy,
        basis=basis,
        caveat=_CAVEATS[basis],
        foreign=foreign,
    )
    return Trust(verdict=verdict, periods=periods)


def basis_of(tally: Tally) -> Basis:
    if not tally.calibrated:
        return "confidence"
    return "calibrated" if tally.calibrated == tally.days.total() else "mixed"


def _misfit(run: Run, overall: Estimate, foreign: float | None, bright: float) -> str | None:
    if bright > 0.5 and is_dark_field(run.header):
        return f"{bright:.0%} are bright-field, and it is for dark-field images"
    if foreign is not None and foreign > 0.5:
        return f"{foreign:.0%} are unlike any that it was trained on"
    if overall.images >= MIN_IMAGES and overall.estimated_accuracy < 0.5:
        return "it is estimated to be wrong more often than right"
    return None


def foreign_share(run: Run) -> float | None:
    """From a sample of the rows. None without a reference, or with too few held-out images."""
    folder = run.path / "reference"
    if not (folder / "held_out.parquet").exists():
        return None
    held_out = pq.ParquetFile(folder / "held_out.parquet").read(["truth", *COLUMNS])
    if len(held_out) < MIN_HELD_OUT:
        return None
    familiarity = Familiarity.of_reference(folder, run.classes)

    def nearest(rows: pa.Table) -> np.ndarray:
        return familiarity.distances(looks_of(rows)).min(axis=1)

    usual = nearest(held_out)
    if is_out_of_fold(folder):
        names, labels = np.unique(held_out["truth"].to_numpy(), return_inverse=True)
        for own, others in Familiarity.folds(looks := looks_of(held_out), labels, len(names)):
            usual[own] = others.distances(looks[own]).min(axis=1)
    limit = _FOREIGN * np.quantile(usual, 0.99)
    parts = list_parts(run.path / "predictions")
    shares, sizes = [], []
    for part in parts[:: math.ceil(len(parts) / _SAMPLED_PARTS)]:
        rows = read_part(part, COLUMNS)
        if len(rows):
            picks = np.arange(0, len(rows), math.ceil(len(rows) / _SAMPLED_ROWS))
            shares.append(np.mean(nearest(rows.take(picks)) > limit))
            sizes.append(len(rows))
    return float(np.average(shares, weights=sizes)) if sizes else None
