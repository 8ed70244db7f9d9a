"""Time each step of the pipeline alone, to show which one limits the speed of a run."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..engine.inference.model import Model
from ..engine.inference.scoring import Answers, mean_of_passes
from ..engine.pipeline.duplicates import ChunkOutcome, DuplicateFilter
from ..engine.pipeline.heads import Heads
from ..engine.pipeline.intake import Chunk, Intake
from ..engine.pipeline.preparing import Prepared, Task, prepare
from ..engine.pipeline.writer import Writer
from ..engine.settings import Settings
from ..engine.sharding import Shard
from ..engine.sources.locators import digest_of
from ..engine.sources.walk import walk
from ..engine.store.attempts import Attempt
from ..engine.store.ledger import Ledger
from ..engine.store.opening import HeldRun, take_run
from .timing import Trial, timed
from .workload import repeat

COPIES = "find copies"
# A save has a fixed cost. In a fast run, about this many rows share it.
_ROWS_A_SAVE = 8192


def model_alone(model: Model, pixels: np.ndarray, count: int) -> Trial:
    """Return a trial of the model on `count` images that are ready in memory, with no pipeline."""
    backend, manifest = model.backend, model.bundle.manifest
    rows = np.arange(count) % len(pixels)

    def bare() -> None:
        def score(start: int) -> None:
            batch = rows[start : start + backend.batch_size]
            mean_of_passes(backend.run_passes(manifest.exact.passes, pixels, batch), manifest.mean)

        with ThreadPoolExecutor(backend.lanes) as lanes:
            list(lanes.map(score, range(0, count, backend.batch_size)))

    def cascade() -> None:
        groups = np.array_split(rows, -(-count // model.chunk_size))
        list(model.answer((None, pixels[group], np.zeros(len(group), bool)) for group in groups))

    return timed(bare if model.stages == (manifest.exact,) else cascade, count)


def host_stages(model: Model, paths: Sequence[Path], scratch: Path) -> dict[str, Trial]:
    """Return trials of listing, preparing, finding copies and writing, each on one core."""
    host = _Host(model, paths, scratch)
    host.time_writing()  # This warms up, because the first save also loads a kernel.
    return {
        "list": host.time_listing,
        "prepare": timed(host.prepare, len(paths)),
        COPIES: host.time_copies,
        "write": host.time_writing,
    }


class _Host:
    """The images are one chunk, and each trial has a new run."""

    def __init__(self, model: Model, paths: Sequence[Path], scratch: Path) -> None:
        self._model, self._paths, self._count = model, paths, len(paths)
        self._archive = repeat(paths, len(paths), scratch / "host")
        with self._new_run() as (held, ledger):
            chunks = self._list(held, ledger)
        self._chunk = Chunk(
            entries=[entry for chunk in chunks for entry in chunk.entries],
            sources=[source for chunk in chunks for source in chunk.sources],
        )
        self._prepared = self.prepare()

    def time_listing(self) -> float:
        with self._new_run() as (held, ledger):
            return timed(lambda: self._list(held, ledger), self._count)()

    def prepare(self) -> Prepared:
        recipe = self._model.bundle.manifest.preprocessing
        locators = [entry.locator and tuple(entry.locator) for entry in self._chunk.entries]
        pixels = np.empty((self._count, recipe.size, recipe.size, 3), np.uint8)
        return prepare(Task(locators=locators, expected={}, first=0), recipe, pixels, lambda: None)

    def time_copies(self) -> float:
        """Time the search for copies, with the hashing that is also part of preparing an image."""
        files = [(path.name, path.read_bytes()) for path in self._paths]

        def find() -> None:
            for name, data in files:
                digest_of(name, data)
            self._sort_out(held, ledger)

        with self._new_run() as (held, ledger):
            return timed(find, self._count)()

    def time_writing(self) -> float:
        count, classes = self._count, len(self._model.bundle.classes)
        answers = Answers(
            raw=np.random.default_rng(0).dirichlet(np.ones(classes), count),
            passes=np.ones(count),
            stage=np.zeros(count, int),
            audit=np.full(count, -1),
        )
        rounds = math.ceil(_ROWS_A_SAVE / count)

        def write() -> None:
            for _ in range(rounds):
                writer.add(outcome, answers)
            writer.commit()

        with self._new_run() as (held, ledger):
            outcome = self._sort_out(held, ledger)
            outcome.audit_shares = np.zeros(count, np.float32)
            writer = Writer(held, Attempt(name="bench", shard=str(Shard())), Heads(self._model))
            return timed(write, rounds * count)()

    def _list(self, held: HeldRun, ledger: Ledger) -> list[Chunk]:
        intake = Intake(held.run, ledger, Shard(), self._count, final=False)
        return list(intake.chunks(walk(self._archive)))

    def _sort_out(self, held: HeldRun, ledger: Ledger) -> ChunkOutcome:
        with closing(DuplicateFilter(held.run, ledger, final=False)) as duplicate_filter:
            return duplicate_filter.sort_out(self._chunk, self._prepared)

    @contextmanager
    def _new_run(self) -> Iterator[tuple[HeldRun, Ledger]]:
        with (
            TemporaryDirectory() as folder,
            take_run(Path(folder), self._model.bundle, [self._archive], Settings()) as held,
        ):
            yield held, Ledger(held.run, held.tables)
