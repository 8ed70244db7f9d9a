"""The general network turns labelled images into rows of a run, on which a head is fitted."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...engine.bundle.bundle import Bundle
from ...engine.bundle.embedding import EMBEDDING, embedding_column
from ...engine.bundle.manifest import Stage
from ...engine.errors import UnreadableImage
from ...engine.images.measuring import Measured, measure, pixels_of
from ...engine.inference.model import Model
from ...engine.labels.labelled_images import LabelledImage
from ...engine.pipeline.streams import batched, map_ahead
from ...engine.settings import Settings
from ...engine.store.rows import result_columns, result_schema
from ..data.labelled import Screening

log = logging.getLogger(__name__)

_CHUNK = 64
# The inputs of this many images are kept, in order to try fast mode on them.
_KEPT_INPUTS = 1000


@dataclass(frozen=True, kw_only=True)
class Embedded:
    """`rows` are exact mode's rows for the `images`. `inputs` holds the first images' pixels."""

    images: list[LabelledImage]
    rows: pa.Table
    inputs: np.ndarray
    _in_stages: dict[str, pa.Table] = field(default_factory=dict)

    def in_stage(self, networks: Bundle, stage: Stage) -> pa.Table:
        """Return the rows that have `inputs`, with the embeddings that a fast stage gives them."""
        if stage.name not in self._in_stages:
            self._in_stages[stage.name] = self._embed_in(networks, stage)
        return self._in_stages[stage.name]

    def _embed_in(self, networks: Bundle, stage: Stage) -> pa.Table:
        assert networks.manifest.fast
        fast = replace(networks.manifest.fast, stages=(stage,))
        bundle = replace(networks, manifest=replace(networks.manifest, fast=fast))
        pieces = np.split(self.inputs, range(_CHUNK, len(self.inputs), _CHUNK))
        chunks = ((None, piece, np.zeros(len(piece), bool)) for piece in pieces)
        with closing(Model(bundle, Settings(mode="fast", device="cpu"))) as model:
            embeddings = np.vstack([answers.embeddings for _, answers in model.answer(chunks)])
        rows = self.rows[: len(self.inputs)].drop_columns([EMBEDDING.name])
        return rows.append_column(EMBEDDING, [embedding_column(embeddings)])


def embed(images: Sequence[LabelledImage], networks: Bundle, device: str = "auto") -> Embedded:
    """Pass the images through the network. Report and leave out unreadable ones and duplicates."""
    manifest, screening = networks.manifest, Screening()

    def prepare(chunk: list[LabelledImage]) -> tuple[list[LabelledImage], Measured]:
        readable, pictures = [], []
        for image in chunk:
            try:
                pictures.append(pixels_of(image.content()))
            except UnreadableImage as error:
                screening.add_unreadable(image, error)
            else:
                readable.append(image)
                screening.add(image, pictures[-1])
        return readable, measure(pictures, manifest.preprocessing, read=np.asarray)

    def chunks() -> Iterator[tuple[tuple[list[LabelledImage], Measured], np.ndarray, np.ndarray]]:
        for readable, measured in map_ahead(prepare, batched(images, _CHUNK), threads=2, depth=4):
            if readable:
                yield (readable, measured), measured.pixels, np.zeros(len(readable), bool)

    log.info("Passing %s images through the general network", f"{len(images):,}")
    schema, side = result_schema(()).append(EMBEDDING), manifest.preprocessing.size
    read, batches, inputs = [], [], [np.empty((0, side, side, 3), np.uint8)]
    with closing(Model(networks, Settings(device=device))) as model:
        for (readable, measured), answers in model.answer(chunks()):
            measurements = measured.extents, measured.descriptors
            columns = result_columns(answers, *measurements, manifest.classes, model.stages)
            embeddings = embedding_column(answers.embeddings)
            batches.append(pa.record_batch([*columns, embeddings], schema))
            inputs += [measured.pixels] if len(read) < _KEPT_INPUTS else []
            read += readable
    dropped = {problem.id for problem in screening.report()}
    is_sound, kept = np.array([image.id not in dropped for image in read], bool), np.vstack(inputs)
    return Embedded(
        images=[image for image in read if image.id not in dropped],
        rows=pa.Table.from_batches(batches, schema).filter(is_sound),
        inputs=kept[is_sound[: len(kept)]],
    )
