"""The embeddings of a bundle's training and held-out images, for each of its modes."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..engine.backends.contract import full_batch
from ..engine.bundle.bundle import Bundle
from ..engine.bundle.embedding import WIDTH, NoEmbeddings, embedding_column, quantise
from ..engine.bundle.reference import EMBEDDINGS, embeddings_file
from ..engine.images.measuring import measure
from ..engine.inference.model import Model
from ..engine.labels.labelled_images import LabelledImage
from ..engine.pipeline.streams import batched, map_ahead
from ..engine.settings import Settings
from ..engine.store.rows import conform

log = logging.getLogger(__name__)

# Of each kind. Every image costs all of exact mode's passes.
MOST_IMAGES = 1000


def write_embeddings(
    bundle: Bundle,
    training: Sequence[LabelledImage],
    held_out: Sequence[LabelledImage],
    most: int = MOST_IMAGES,
) -> None:
    """Both come in a fair order, and the readable ones of `held_out` are that file's rows."""
    held_out = held_out[:most]
    paths = {image.path for image in held_out}
    training = _in_turns([image for image in training if image.path not in paths])[:most]
    log.info("Taking the embeddings of %d images", len(training) + len(held_out))
    for mode in ("exact", "fast") if bundle.manifest.fast else ("exact",):
        try:
            model = Model(bundle, Settings(mode=mode, embeddings=True))
        except NoEmbeddings:
            return
        with closing(model):
            trained, kept = _embed(model, training), _embed(model, held_out)
        kept = kept.append_column("held_out", [np.arange(len(kept), dtype=np.int32)])
        rows = pa.concat_tables(conform(part, EMBEDDINGS) for part in (trained, kept))
        path = embeddings_file(Path(bundle.path, "reference"), bundle.embedding_space(mode))
        pq.write_table(rows, path, compression="zstd", use_dictionary=["truth"])  # pyright: ignore


def _in_turns(images: list[LabelledImage]) -> list[LabelledImage]:
    """Each class's first, then each one's second, and so on."""
    seen: Counter[str | None] = Counter()

    def turn(image: LabelledImage) -> int:
        seen[image.label] += 1
        return seen[image.label]

    return sorted(images, key=turn)


def _embed(model: Model, images: Sequence[LabelledImage]) -> pa.Table:
    """`truth` and `embedding` of the readable ones. Later stages would add nothing."""
    manifest, passes, backend = model.bundle.manifest, model.stages[0].passes, model.backend
    truth: list[str | None] = []

    def inputs() -> Iterator[np.ndarray]:
        for chunk in batched(images, full_batch(passes, manifest, backend.batch_size)):
            measured = measure([str(image.path) for image in chunk], manifest.preprocessing)
            truth.extend(one.label for n, one in enumerate(chunk) if n not in measured.failures)
            if len(measured.pixels):
                yield measured.pixels

    def embed(pixels: np.ndarray) -> np.ndarray:
        return backend.run_passes(passes, pixels, np.arange(len(pixels)))[..., -WIDTH:].sum(axis=1)

    vectors = map_ahead(embed, inputs(), backend.lanes, 2 * backend.lanes)
    embeddings = embedding_column(quantise(np.vstack([np.empty((0, WIDTH), np.float32), *vectors])))
    return pa.table({"truth": pa.array(truth, pa.string()), "embedding": embeddings})
