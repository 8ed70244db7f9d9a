"""In the cascade, images from any sample wait before each stage until they fill a batch.

Exact mode is a cascade of one stage. In fast mode an image leaves at the first stage that is
sure of it. An audited image then goes on to the full ensemble, which only notes its label.

Answers leave in order, so an image has a `row` in a long ring until all before it are answered.
Its pixels and the scores of its passes have a `slot` in a short store, and only while some stage
still needs them.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Generic, TypeVar

import numpy as np

from ..backends.contract import Backend, full_batch
from ..bundle.embedding import WIDTH, quantise
from ..bundle.manifest import Manifest, Mean, Stage, count_passes
from .scoring import Answers, margins, mean_of_passes

T = TypeVar("T")

MAX_CHUNK = 256
# These limit the ring's size. Chunks are limited because each keeps its owner alive.
_MOST_ROWS, _MOST_SCORES, _MOST_CHUNKS = 1 << 16, 1 << 23, 1 << 13
# An image waits at most this many seconds for a full batch, which bounds the work that a kill
# loses.
_PATIENCE = 4.0
_NONE = -1


@dataclass(frozen=True)
class _Chunk(Generic[T]):
    owner: T
    rows: np.ndarray
    arrived: float


@dataclass(frozen=True)
class _Batch:
    stage: int
    rows: np.ndarray
    scores_and_embeddings: Future[tuple[np.ndarray, np.ndarray]]


class Cascade(Generic[T]):
    """A cascade holds a bounded number of images, and keeps the back end's lanes busy with them."""

    def __init__(
        self, backend: Backend, manifest: Manifest, stages: tuple[Stage, ...], embeds: bool = False
    ) -> None:
        self._backend = backend
        self._mean: Mean = manifest.mean
        # A last stage that starts afresh is the full ensemble, so the audit can fill its batches.
        self._stages = stages if stages[-1].fresh else (*stages, manifest.exact)
        self._sizes = [full_batch(s.passes, manifest, backend.batch_size) for s in self._stages]
        self._spent = np.cumsum([count_passes(stage) for stage in stages])
        self._taken_over = _passes_taken_over(self._stages)
        self._most_running = 2 * backend.lanes
        in_flight = self._most_running * max(self._sizes)

        # A chunk is let in only while no stage has a full batch waiting, so this cannot run out.
        slots, side = sum(self._sizes) + in_flight + MAX_CHUNK, manifest.preprocessing.size
        self._pixels = np.empty((slots, side, side, 3), np.uint8)
        self._free_slots = np.arange(slots)
        classes = len(manifest.classes)
        self._log_scores = np.empty((slots, max(self._taken_over), classes), np.float32)

        rows = 2 * in_flight
        # A longer ring lets the stages that few images reach fill batches.
        if len(self._stages) > 1:
            rows = max(rows, min(48 * in_flight, _MOST_ROWS, _MOST_SCORES // classes))
        self._length = rows = rows + 2 * MAX_CHUNK
        self._slot = np.full(rows, _NONE)
        self._raw = np.empty((rows, classes))
        self._embeddings = np.empty((rows, WIDTH if embeds else 0), np.int8)
        self._audit_embeddings = np.zeros((rows, WIDTH if manifest.is_general else 0), np.int8)
        self._answered_by = np.empty(rows, np.int64)
        self._audited = np.empty(rows, bool)
        self._audit_label = np.empty(rows, np.int64)

        self._admitted = self._released = self._running = 0
        self._waiting = [np.empty(0, np.int64) for _ in self._stages]
        self._chunks: deque[_Chunk[T]] = deque()
        self._done: SimpleQueue[_Batch] = SimpleQueue()

    def answer(
        self, chunks: Iterable[tuple[T, np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[T, Answers]]:
        """Answer chunks of (owner, pixels, which to audit), of up to MAX_CHUNK images, in order.

        A chunk's pixels are copied before the next is asked for.
        """
        chunks, more = iter(chunks), True
        lanes = ThreadPoolExecutor(self._backend.lanes, "infer")
        try:
            while more or self._chunks:
                while self._hungry() and self._launch(lanes, partial=False):
                    pass
                blocked = not more or not self._has_room()
                pressed = blocked or self._overdue()
                if self._hungry() and pressed and self._launch(lanes, partial=True):
                    continue
                if self._hungry() and not blocked and self._done.empty():
                    more = self._admit_next(chunks)
                elif self._running:
                    self._settle(self._done.get())
                while self._chunks and (self._slot[self._chunks[0].rows] == _NONE).all():
                    yield self._release(self._chunks.popleft())
        finally:
            lanes.shutdown(cancel_futures=True)

    def _hungry(self) -> bool:
        return self._running < self._most_running

    def _has_room(self) -> bool:
        held = self._admitted - self._released
        return held + MAX_CHUNK <= self._length and len(self._chunks) < _MOST_CHUNKS

    def _overdue(self) -> bool:
        return bool(self._chunks) and time.monotonic() - self._chunks[0].arrived > _PATIENCE

    def _admit_next(self, chunks: Iterator[tuple[T, np.ndarray, np.ndarray]]) -> bool:
        if (chunk := next(chunks, None)) is None:
            return False
        owner, pixels, audited = chunk
        count = len(pixels)
        rows = np.arange(self._admitted, self._admitted + count) % self._length
        slots, self._free_slots = self._free_slots[:count], self._free_slots[count:]
        self._admitted += count
        self._pixels[slots] = pixels
        self._slot[rows], self._audited[rows] = slots, audited
        self._answered_by[rows] = self._audit_label[rows] = _NONE
        self._enqueue(0, rows)
        self._chunks.append(_Chunk(owner=owner, rows=rows, arrived=time.monotonic()))
        return True

    def _enqueue(self, stage: int, rows: np.ndarray) -> None:
        if len(rows):
            self._waiting[stage] = np.concatenate([self._waiting[stage], rows])

    def _launch(self, lanes: ThreadPoolExecutor, partial: bool) -> bool:
        """Start the deepest stage's full batch or, if `partial`, one with the oldest chunk."""
        for stage in reversed(range(len(self._stages))):
            waiting, size = self._waiting[stage], self._sizes[stage]
            if len(waiting) >= size or (partial and self._holds_oldest(waiting)):
                self._start(lanes, stage, waiting[:size])
                self._waiting[stage] = waiting[size:]
                return True
        return False

    def _holds_oldest(self, waiting: np.ndarray) -> bool:
        places = (waiting - self._released) % self._length
        return len(waiting) > 0 and places.min() < len(self._chunks[0].rows)

    def _start(self, lanes: ThreadPoolExecutor, stage: int, rows: np.ndarray) -> None:
        found = lanes.submit(self._infer, stage, self._slot[rows])
        batch = _Batch(stage=stage, rows=rows, scores_and_embeddings=found)
        found.add_done_callback(lambda _: self._done.put(batch))
        self._running += 1

    def _infer(self, number: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Make a stage's passes in a lane. No other thread uses these slots meanwhile."""
        stage, classes = self._stages[number], self._raw.shape[1]
        outputs = self._backend.run_passes(stage.passes, self._pixels, slots)
        earlier = self._log_scores[slots, : self._taken_over[number]]
        log_scores = np.concatenate([earlier, outputs[..., :classes]], axis=1)
        if stage.margin is not None and self._taken_over[number + 1]:
            self._log_scores[slots, : log_scores.shape[1]] = log_scores
        raw = mean_of_passes(log_scores, self._mean, stage.weights)
        return raw, outputs[..., classes:].sum(axis=1)

    def _settle(self, batch: _Batch) -> None:
        self._running -= 1
        stage, rows = self._stages[batch.stage], batch.rows
        raw, embeddings = batch.scores_and_embeddings.result()
        if batch.stage == 0 and embeddings.size:  # Only the first stage sees every image.
            self._embeddings[rows] = quantise(embeddings)
        audited = self._audited[rows]
        if stage.margin is None:  # These are the scores of the full ensemble.
            self._audit_label[rows[audited]] = raw[audited].argmax(axis=1)
            if self._audit_embeddings.size:
                self._audit_embeddings[rows[audited]] = quantise(embeddings[audited])
            unanswered = self._answered_by[rows] == _NONE
            self._raw[rows[unanswered]] = raw[unanswered]
            self._answered_by[rows[unanswered]] = batch.stage
            self._free(rows)
            return
        self._raw[rows] = raw
        sure = margins(raw) > stage.margin
        self._answered_by[rows[sure]] = batch.stage
        self._enqueue(batch.stage + 1, rows[~sure])
        self._enqueue(len(self._stages) - 1, rows[sure & audited])
        self._free(rows[sure & ~audited])

    def _free(self, rows: np.ndarray) -> None:
        # The slots that were used last are used first, while they are still in a cache.
        self._free_slots = np.concatenate([self._slot[rows], self._free_slots])
        self._slot[rows] = _NONE

    def _release(self, chunk: _Chunk[T]) -> tuple[T, Answers]:
        self._released += len(chunk.rows)
        stage = self._answered_by[chunk.rows]
        return chunk.owner, Answers(
            raw=self._raw[chunk.rows],
            passes=self._spent[stage],
            stage=stage,
            audit=self._audit_label[chunk.rows],
            embeddings=self._embeddings[chunk.rows],
            audit_embeddings=self._audit_embeddings[chunk.rows],
        )


def _passes_taken_over(stages: tuple[Stage, ...]) -> list[int]:
    """Return how many of the earlier stages' passes count in each stage's answer."""
    counts, made = [], 0
    for stage in stages:
        counts.append(0 if stage.fresh else made)
        made = counts[-1] + count_passes(stage)
    return counts
