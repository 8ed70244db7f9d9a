"""Each label's chance of being right is calibrated on held-out images and degraded copies.

Held-out images alone are too easy: a good model gets a handful wrong, and none is unlike its
training images. The degraded copies stand in for the harder images of days to come.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from ..engine.bundle.bundle import Bundle
from ..engine.bundle.reference import descriptors_of
from ..engine.errors import UnreadableImage
from ..engine.images.decoding import read_image
from ..engine.images.measuring import measure
from ..engine.images.perturbations import spoil
from ..engine.inference.chances import SIGNALS, load_chances, save_chances, signals
from ..engine.inference.familiarity import Familiarity
from ..engine.inference.logistic import fit_logistic
from ..engine.inference.model import Model
from ..engine.inference.scoring import Answers
from ..engine.labels.labelled_images import LabelledImage
from ..engine.pipeline.heads import Heads
from ..engine.pipeline.streams import batched
from ..engine.settings import Settings
from .reference_images import OutOfFold, ReferenceImages

log = logging.getLogger(__name__)

_COPIES, _MOST_COPIES = 3, 1500
_MOST_FOR_FAST = 600
_CONFIDENCE = np.array([name == "confidence" for name in SIGNALS], float)


def write_chances(
    bundle: Bundle, images: ReferenceImages | None, for_fast: Sequence[Path], earlier: Bundle | None
) -> None:
    """Write `chances.npz`, if the reference has labelled held-out rows.

    The images `for_fast` calibrate fast mode, and need no labels. With no `images`, the reference
    was copied, and an `earlier` bundle with the same ensemble lends its calibration of exact mode.
    """
    folder = bundle.path / "reference"
    if not (folder / "held_out.parquet").exists():
        return
    held_out = pq.read_table(folder / "held_out.parquet")
    held_out = held_out.filter(held_out["truth"].is_valid())
    if not len(held_out):
        log.warning("With no labelled --held-out images, accuracy is estimated by confidence alone")
        return
    log.info("Calibrating the chances of being right on %d held-out images", len(held_out))
    if scores := images and images.out_of_fold:
        familiarity = Familiarity.fit(scores.appearance, scores.labels, len(bundle.classes))
    else:
        familiarity = Familiarity.of_reference(folder, bundle.classes)
    if not images and earlier and (lent := load_chances(earlier.path, "exact")):
        weights = {"exact": lent.weights}
    elif scores:
        weights = {"exact": _fit_out_of_fold(scores)[None]}
    else:
        labelled = [image for image in images.held_out if image.label] if images else []
        weights = {"exact": _fit_exact(bundle, familiarity, held_out, labelled)[None]}
    if bundle.manifest.fast:
        weights["fast"] = _fit_fast(bundle, familiarity, weights["exact"][0], for_fast)
    save_chances(bundle.path, familiarity, weights)


def _fit_exact(
    bundle: Bundle, familiarity: Familiarity, held_out: pa.Table, labelled: Sequence[LabelledImage]
) -> np.ndarray:
    found = signals(_stored_answers(held_out, bundle), descriptors_of(held_out), familiarity)
    right = held_out["label"].to_numpy() == held_out["truth"].to_numpy()
    originals = (list(labelled) * _COPIES)[:_MOST_COPIES]
    if originals := [image for image in originals if _is_readable(image.path)]:
        images = _degraded([image.path for image in originals])
        copies, more = _answer(bundle, "exact", familiarity, images)
        truth = [bundle.classes.index(str(image.label)) for image in originals]
        found, right = np.vstack([found, more]), np.append(right, copies.label == truth)
    return fit_logistic(found, right.astype(float), guess=_CONFIDENCE)


def _fit_out_of_fold(scores: OutOfFold) -> np.ndarray:
    originals = np.append(np.arange(len(scores.ids)), scores.copied)
    found = np.empty((len(originals), len(SIGNALS)))
    folds = Familiarity.folds(scores.appearance, scores.labels, scores.raw.shape[1])
    for fold, familiarity in folds:
        own = fold[originals]
        answers = Answers.of_scores(scores.raw[own])
        found[own] = signals(answers, scores.descriptors[own], familiarity)
    right = scores.raw.argmax(axis=1) == scores.labels[originals]
    return fit_logistic(found, right.astype(float), guess=_CONFIDENCE)


def _fit_fast(
    bundle: Bundle, familiarity: Familiarity, exact: np.ndarray, paths: Sequence[Path]
) -> np.ndarray:
    """Fit each stage to the chance that exact mode gives its label, so that the two modes agree."""
    paths = [path for path in paths[:_MOST_FOR_FAST] if _is_readable(path)]
    (full, full_signals), (fast, fast_signals) = (
        _answer(bundle, mode, familiarity, chain(map(read_image, paths), _degraded(paths)))
        for mode in ("exact", "fast")
    )
    rows, chance = np.arange(len(full.label)), expit(full_signals @ exact)
    others = (1 - full.scores[rows, full.label]).clip(1e-9)
    second = (1 - chance) * (full.scores[rows, fast.label] / others).clip(0, 1)
    right = np.where(fast.label == full.label, chance, second)
    stages = (fast.stage == number for number in range(len(bundle.stages("fast"))))
    return np.array([fit_logistic(fast_signals[own], right[own], exact) for own in stages])


def _stored_answers(rows: pa.Table, bundle: Bundle) -> Answers:
    scores = np.stack(rows["scores"].to_numpy().tolist()).astype(np.float64)
    total = rows["raw_confidence"].to_numpy() / rows["confidence"].to_numpy().clip(1e-30)
    picks = np.array([[bundle.classes.index(label)] for label in rows["label"].to_pylist()])
    return Answers.of_scores(scores * total[:, None], picks=picks)


def _answer(
    bundle: Bundle, mode: str, familiarity: Familiarity, images: Iterable[np.ndarray]
) -> tuple[Answers, np.ndarray]:
    """Return the answers to these images in one mode, and their signals."""
    with closing(Model(bundle, Settings(mode=mode))) as model:
        chunks = batched(images, model.chunk_size)
        measured = (measure(chunk, bundle.manifest.preprocessing) for chunk in chunks)
        inputs = ((m.descriptors, m.pixels, np.zeros(len(m.pixels), bool)) for m in measured)
        heads = Heads(model)
        answered = [(d, heads.among_classes(found, d)) for d, found in model.answer(inputs)]
    found = np.vstack([signals(one, descriptors, familiarity) for descriptors, one in answered])
    return Answers.join([one for _, one in answered]), found


def _degraded(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    return (spoil(read_image(path), random) for path in paths)


def _is_readable(path: Path) -> bool:
    with suppress(UnreadableImage):  # Writing the reference has reported it already.
        return read_image(path).size > 0
    return False
