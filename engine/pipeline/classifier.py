"""Classifying images that a program already has, with no run on disk."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..bundle.bundle import Bundle, open_bundle
from ..errors import CodendError
from ..images.measuring import Content, Measured, measure
from ..inference.model import Model
from ..settings import Settings
from ..store.relabelling import relabelled
from ..store.rows import last_columns, last_fields, result_columns, result_schema
from .streams import batched, map_ahead

Image = np.ndarray | str | Path


class Classifier:
    """A loaded model. `options`: `mode`, `backend`, `device`, `precision`, `cores`, `batch_size`
    and `embeddings`.

    with Classifier() as classifier:
        labels = classifier.predict([pixels, "crop.jpeg"])["label"]
    """

    def __init__(self, model: str | Path | Bundle | None = None, **options: Any) -> None:
        self._model = Model(open_bundle(model), Settings(**options))

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of the `scores` column."""
        return self._model.bundle.classes

    def predict(self, images: Iterable[Image]) -> pa.Table:
        """A row for each image, in order, with a run's columns from `label` on.

        An image is a file's path, or a uint8 or uint16 array: grey (height, width), or RGB
        (height, width, 3). One that cannot be read raises `CodendError`.
        """
        if isinstance(images, str | Path) or (isinstance(images, np.ndarray) and images.ndim < 4):
            raise CodendError("predict takes a list of images: put a single one in brackets")
        levels = self._model.bundle.manifest.levels
        batches, schema = [], pa.schema([*result_schema(levels), *last_fields(self._model.embeds)])
        for measured, answers in self._model.answer(self._prepare(images)):
            if not np.isfinite(answers.scores).all():
                raise CodendError("the model's output is not finite")
            columns = result_columns(
                answers,
                measured.extents,
                measured.descriptors,
                self._model.bundle.manifest.classes,
                self._model.stages,
                levels,
                self._model.chances,
            )
            columns += last_columns(answers, measured.sizes)
            batches.append(pa.record_batch(columns, schema=schema))
        rows = pa.Table.from_batches(batches, schema)
        if self._model.refitted:
            return relabelled(rows, self._model.refitted, self.classes)
        return rows

    def _prepare(
        self, images: Iterable[Image]
    ) -> Iterator[tuple[Measured, np.ndarray, np.ndarray]]:
        def work(numbered: Sequence[tuple[int, Content]]) -> Measured:
            preprocessing = self._model.bundle.manifest.preprocessing
            measured = measure([content for _, content in numbered], preprocessing)
            for position, reason in measured.failures.items():
                number, content = numbered[position]
                raise CodendError(
                    f"image {content if isinstance(content, str) else number}: {reason}"
                )
            return measured

        # Arrays are copied, because a caller's generator may fill one buffer again and again.
        contents = (os.fspath(i) if isinstance(i, str | Path) else np.array(i) for i in images)
        chunks = batched(enumerate(contents), self._model.chunk_size)
        for measured in map_ahead(work, chunks, threads=2, depth=4):
            yield measured, self._model.inputs(measured), np.zeros(len(measured.pixels), bool)

    def close(self) -> None:
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
