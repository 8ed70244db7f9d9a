"""A student's training set holds the inputs of an archive's images, with the ensemble's scores."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
import torch

from ...engine.backends.contract import INT8_SUFFIX
from ...engine.bundle.bundle import Bundle
from ...engine.bundle.manifest import FastMode, Stage
from ...engine.bundle.member_module import shrink_input
from ...engine.errors import CodendError, UnreadableImage
from ...engine.files import atomic
from ...engine.images.measuring import Content, pixels_of
from ...engine.inference.model import Model
from ...engine.pipeline.streams import batched
from ...engine.settings import Settings
from ...engine.sharding import stable_hash
from ...engine.sources.subset import sample_images
from ...engine.store.run import open_run
from ...export.fast.calibration import CALIBRATION_SALT
from ...export.fast.candidates import by_graph, interleave
from ...export.fast.student import input_hash
from ...export.reference_images import MAX_HELD_OUT
from ...kernels.resample import shrink
from .copies import changed_copy

log = logging.getLogger(__name__)

_PART_IMAGES = 1024
# With so many images, calibration can prove the default promise although two of them disagree.
_FOR_CALIBRATION = 1800
# The teacher stops after so many passes if its top class leads by so much. A student needs good
# scores only for close calls, and 3 passes stray from the ensemble far less than a student does.
_TEACHER_STAGES = {1: 4.0, 2: 2.0, 3: None}


@dataclass(frozen=True)
class TrainingSet:
    """This holds uint8 `pixels` at the student's size, their `scores`, and each input's hash."""

    pixels: np.ndarray
    scores: np.ndarray
    hashes: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["TrainingSet"]) -> "TrainingSet":
        names = [field.name for field in fields(cls)]
        return cls(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


def gather_training_set(
    archive: Path,
    bundle: Bundle,
    folder: Path,
    *,
    images: int,
    copies: int,
    size: int,
    run: Path | None,
    device: str,
) -> tuple[TrainingSet, TrainingSet]:
    """Return the training set and the held-out set. Scored parts are cached in `folder`."""
    contents = sample_images(archive, images)
    ids = sorted(contents, key=lambda id: stable_hash(id, CALIBRATION_SALT))
    sample, held = [(id, contents[id]) for id in ids], held_out_of(len(ids))
    too_few = CodendError(f"{archive} has too few readable images to distil from: give thousands")
    if held < 2:
        raise too_few
    known = _scores_in(run, bundle, ids) if run else {}
    folder.mkdir(exist_ok=True)
    with closing(Model(_as_teacher(bundle), Settings(device=device, mode="fast"))) as model:
        teacher = _Teacher(model, known, size)
        held_out = teacher.score(sample[:held], 0, folder / "held-out")
        training = teacher.score(sample[held:], copies, folder / "lessons")
    if min(len(held_out.scores), len(training.scores)) < 2:
        raise too_few
    return training, held_out


def held_out_of(images: int) -> int:
    """Return how many to hold out: a tenth, or up to a quarter if calibration needs more."""
    return min(max(images // 10, min(images // 4, _FOR_CALIBRATION)), MAX_HELD_OUT)


def _as_teacher(bundle: Bundle) -> Bundle:
    """Return the bundle with a fast mode of a few of exact mode's passes, in int8 if possible."""
    manifest = bundle.manifest
    graphs = [
        name + INT8_SUFFIX if bundle.graph(name + INT8_SUFFIX).is_file() else name
        for name in manifest.exact.passes
    ]
    passes = interleave(graphs, len(manifest.views))
    stages = [
        Stage(f"teacher-{stop}", by_graph(passes[start:stop]), margin, fresh=start == 0)
        for start, (stop, margin) in zip(
            [0, *_TEACHER_STAGES], _TEACHER_STAGES.items(), strict=False
        )
        if start < len(passes)
    ]
    stages[-1] = replace(stages[-1], margin=None)
    return Bundle(bundle.path, replace(manifest, fast=FastMode(tuple(stages), agreement=0)))


def _scores_in(path: Path, bundle: Bundle, ids: list[str]) -> dict[str, np.ndarray]:
    run = open_run(path)
    if run.header["fingerprint"] != bundle.fingerprint("exact"):
        raise CodendError(f"{path} is not an exact-mode run of this model")
    rows = run.predictions().to_table(["id", "scores"], ds.field("id").isin(ids))
    log.info("%d of %d images have scores in %s", len(rows), len(ids), path)
    return dict(zip(rows["id"].to_pylist(), rows["scores"].to_numpy(), strict=True))


@dataclass(frozen=True)
class _Teacher:
    """`known` maps ids to scores that need not be computed. `size` is the student's input side."""

    model: Model
    known: dict[str, np.ndarray]
    size: int

    def score(self, images: list[tuple[str, Content]], copies: int, folder: Path) -> TrainingSet:
        folder.mkdir(exist_ok=True)
        parts = []
        for number, batch in enumerate(batched(images, _PART_IMAGES)):
            path = folder / f"{number:05}.npz"
            if not path.exists():
                part = self._part(batch, copies, np.random.default_rng(number))
                with atomic(path) as draft, draft.open("wb") as file:
                    np.savez(file, allow_pickle=False, **vars(part))
                log.info("Scored %d of %d images", number * _PART_IMAGES + len(batch), len(images))
            with np.load(path) as stored:
                parts.append(TrainingSet(**stored))
        return TrainingSet.join(parts)

    def _part(
        self, images: list[tuple[str, Content]], copies: int, random: np.random.Generator
    ) -> TrainingSet:
        preprocessing = self.model.bundle.manifest.preprocessing
        known, inputs, sources = [], [], []
        for id, content in images:
            try:
                image = pixels_of(content)
            except UnreadableImage as error:
                log.warning("Left out %s: %s", id, error)
                continue
            known.append(self.known.get(id))
            inputs.append(preprocessing.apply(image))
            sources.append(shrink(preprocessing.crop(image), preprocessing.canvas))
        parts = [self._score_inputs(inputs, known)]
        # Rare classes are copied more often, or the student would hardly meet them.
        labels = parts[0].scores.argmax(axis=1)
        weights = np.bincount(labels)[labels] ** -0.5
        for _ in range(copies if inputs else 0):
            chosen = random.choice(len(inputs), len(inputs), p=weights / weights.sum())
            changed = [
                changed_copy(sources[number], other, preprocessing, random)
                for number, other in zip(chosen, inputs, strict=True)
            ]
            parts.append(self._score_inputs(changed, [None] * len(changed)))
        return TrainingSet.join(parts)

    def _score_inputs(
        self, inputs: list[np.ndarray], known: list[np.ndarray | None]
    ) -> TrainingSet:
        scores = np.empty((len(inputs), len(self.model.bundle.classes)), np.float32)
        pixels = np.empty((len(inputs), self.size, self.size, 3), np.uint8)
        for rows in batched(range(len(inputs)), 64):
            batch = torch.from_numpy(np.stack([inputs[row] for row in rows])).permute(0, 3, 1, 2)
            pixels[rows] = shrink_input(batch.float(), self.size).permute(0, 2, 3, 1).round()
        for row, stored in enumerate(known):
            if stored is not None:
                scores[row] = stored
        unscored = (row for row, stored in enumerate(known) if stored is None)
        chunks = (
            (rows, np.stack([inputs[row] for row in rows]), np.zeros(len(rows), bool))
            for rows in batched(unscored, self.model.chunk_size)
        )
        for rows, answers in self.model.answer(chunks):
            scores[rows] = answers.scores
        hashes = np.array([input_hash(image) for image in inputs], np.int64)
        return TrainingSet(pixels=pixels, scores=scores, hashes=hashes)
