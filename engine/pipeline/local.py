"""Classify one shard on this machine.

The steps are to list, prepare, drop duplicates, infer and write. They all run at once, with bounded
queues between them.
"""

import logging
import os
import socket
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..buckets.urls import Place, Url
from ..bundle.bundle import BUILT_IN, DEFAULT_MODEL, open_bundle
from ..errors import CodendError
from ..inference.model import Model
from ..machine import default_workers
from ..settings import Settings
from ..sources.contract import Source
from ..sources.names import prefix_of
from ..sources.walk import walk
from ..store.attempts import Attempt
from ..store.bit_depths import BitDepths
from ..store.inputs import prefixes
from ..store.ledger import Ledger
from ..store.opening import HeldRun, take_run
from .audit import Auditor
from .duplicates import ChunkOutcome, DuplicateFilter
from .heads import Heads
from .intake import Chunk, Intake, Limit, downloading
from .preparing import Prepared
from .progress import Progress, ProgressMeter
from .streams import BackgroundCalls
from .workers import Workers
from .writer import Writer

log = logging.getLogger(__name__)

Report = Callable[[Progress], None]

# The printed command that continues a run must repeat these options.
_REPEATED = (
    *("mode", "backend", "device", "precision", "cores", "workers", "batch_size", "audit"),
    *("image_timeout", "keep_copies", "embeddings"),
)


def classify_shard(
    inputs: Sequence[Place],
    output: Path,
    settings: Settings,
    progress: Report | None = None,
    flags: tuple[str, ...] = (),
    model_type: type[Model] = Model,
) -> None:
    """Classify a shard. `flags` are added to the command that is recorded to continue the run."""
    bundle = open_bundle(settings.model)
    with ExitStack() as stack:
        # The workers load their kernels while the model loads.
        count = settings.workers or default_workers(settings.cores, settings.device)
        workers = Workers(count, bundle.manifest.preprocessing, settings.image_timeout)
        stack.enter_context(closing(workers))
        model = stack.enter_context(closing(model_type(bundle, settings)))
        stack.enter_context(saving_to(output))
        held = stack.enter_context(take_run(output, model.bundle, inputs, settings))
        heads = Heads(model, held.head, held.run.classes)
        attempt = stack.enter_context(_attempt(held, inputs, settings, model, count, flags))
        auditor = Auditor(settings.audit if settings.mode == "fast" and heads.can_audit else 0)
        pipeline = _Pipeline(held, inputs, workers, model, Writer(held, attempt, heads), auditor)
        if settings.retry_failed:
            retry_failed(held, inputs)
        # An image with more bits than expected changes how its input is read, so all is redone.
        readings = None
        while readings != (readings := [one.get("reading") for one in held.run.header["inputs"]]):
            pipeline.classify_inputs(attempt, settings.limit, progress)


@dataclass(frozen=True)
class _Pipeline:
    held: HeldRun
    inputs: Sequence[Place]
    workers: Workers
    model: Model
    writer: Writer
    auditor: Auditor

    def classify_inputs(self, attempt: Attempt, most: int | None, progress: Report | None) -> None:
        attempt.passed_over = 0
        limit = Limit.over(self._sources(signed=False), most) if most else None
        postponed = self._first_round(limit, progress)
        if limit and limit.is_short and (limit.has_left_out or postponed):
            attempt.state = "limited"
            log.warning(
                "--limit chose %s of the archive's %s images, so counts will be of those alone. "
                "Run the command without --limit to classify the others",
                *(f"{limit.wanted:,}", f"{limit.total:,}"),
            )
        elif postponed:
            passed_over = attempt.passed_over
            self._final_round(postponed)
            attempt.passed_over = passed_over

    def _first_round(self, limit: Limit | None, progress: Report | None) -> set[str]:
        """Return the sources that can only be judged once all copies are known."""
        run, ledger = self.held.run, Ledger(self.held.run, self.held.tables)
        intake, duplicates = self._intake(ledger, False, limit), DuplicateFilter(run, ledger, False)
        total, shard = limit and min(limit.wanted, limit.total), self.held.tables.shard
        counted = self._sources(signed=False)
        with closing(ProgressMeter(progress, counted, ledger, shard, total)) as meter:
            self._flow(intake.chunks(self._sources()), duplicates, meter)
        own = set(prefixes(run, self.inputs).values())
        ledger.forget_unlisted(lambda name: prefix_of(name) in own and not intake.has_met(name))
        return intake.postponed | duplicates.postponed

    def _final_round(self, postponed: set[str]) -> None:
        ledger = Ledger(self.held.run, self.held.tables)
        sources = (source for source in self._sources() if source.name in postponed)
        chunks = self._intake(ledger, final=True).chunks(sources)
        self._flow(chunks, DuplicateFilter(self.held.run, ledger, final=True))

    def _flow(
        self,
        chunks: Iterator[Chunk],
        duplicates: DuplicateFilter,
        meter: ProgressMeter | None = None,
    ) -> None:
        reads_buckets = any(isinstance(place, Url) for place in self.inputs)
        with (
            closing(duplicates),
            downloading(chunks) if reads_buckets else nullcontext(chunks) as ready,
            closing(self.workers.prepare(ready, BitDepths(self.held.run))) as prepared,
            closing(BackgroundCalls(depth=64)) as background,
        ):
            try:
                new = (self._new_images(duplicates, *one) for one in prepared)
                for outcome, answers in self.model.answer(new):
                    background.call(self.writer.add, outcome, answers)
                    if meter:
                        meter.advance(outcome.chunk)
            finally:
                # Ctrl-C lands in this thread, never inside the writer, which saves all it has.
                background.call(self.writer.commit)

    def _new_images(
        self, duplicates: DuplicateFilter, chunk: Chunk, prepared: Prepared, pixels: np.ndarray
    ) -> tuple[ChunkOutcome, np.ndarray, np.ndarray]:
        """Return the outcome, the pixels of its new organisms, and which of them to audit."""
        outcome = duplicates.sort_out(chunk, prepared)
        if len(outcome.new) < len(pixels):
            pixels = pixels[np.cumsum(prepared.is_measured)[outcome.new] - 1]
        outcome.audit_shares = self.auditor.choose([chunk.entries[n] for n in outcome.new])
        return outcome, pixels, outcome.audit_shares > 0

    def _intake(self, ledger: Ledger, final: bool, limit: Limit | None = None) -> Intake:
        size = min(self.model.chunk_size, self.workers.chunk_size)
        return Intake(self.held.run, ledger, self.held.tables.shard, size, final, limit)

    def _sources(self, signed: bool = True) -> Iterator[Source]:
        for path, prefix in prefixes(self.held.run, self.inputs).items():
            yield from walk(path, prefix, avoid=self.held.run.path, signed=signed)


def retry_failed(held: HeldRun, inputs: Sequence[Place]) -> None:
    own = set(prefixes(held.run, inputs).values())
    Ledger(held.run, held.tables).forget_errors(lambda id: prefix_of(id) in own)


@contextmanager
def saving_to(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise CodendError(
            f"cannot write to {output}: {cause}. Put that right, and the same command goes on"
        ) from error
    except sqlite3.OperationalError as error:
        raise CodendError(f"cannot use temporary files ({error}): set TMPDIR") from error


def _command(inputs: Sequence[Place], output: Path, settings: Settings, bundle: Path) -> list[str]:
    command = ["codend", "classify", *map(str, inputs), "-o", str(output)]
    if bundle != DEFAULT_MODEL:
        is_built_in = bundle in BUILT_IN.values()
        command += ["--model", bundle.name if is_built_in else str(bundle.resolve())]
    for name in _REPEATED:
        flag, value = f"--{name.replace('_', '-')}", getattr(settings, name)
        if value != getattr(Settings, name):
            command += [flag] if value is True else [flag, str(value)]
    return command


@contextmanager
def _attempt(
    held: HeldRun,
    inputs: Sequence[Place],
    settings: Settings,
    model: Model,
    workers: int,
    flags: tuple[str, ...],
) -> Iterator[Attempt]:
    output, shard, backend = held.run.path, held.tables.shard, model.backend
    attempt = Attempt(
        name=f"{shard}-{uuid.uuid4().hex[:12]}",
        shard=str(shard),
        inputs=list(map(str, inputs)),
        command=[*_command(inputs, output, settings, model.bundle.path), *flags],
        host=socket.gethostname(),
        backend=backend.name,
        device=backend.device,
        batch_size=backend.batch_size,
        workers=workers,
        placement=model.placement,
    )
    attempt.save(output)
    what, places = f"{model.bundle.manifest.name}, {settings.mode} mode", _places(model.placement)
    log.info("Classifying with the model %s, by %s on %s", what, backend.name, backend.device)
    log.debug("The stages run as follows: %s", places)
    attempt.log(output, f"started on {attempt.host}: {what}. {places}")
    try:
        yield attempt
    except BaseException as error:
        attempt.state = "failed" if isinstance(error, Exception) else "stopped"
        attempt.log(output, f"{attempt.state}: {error!r}")
        with suppress(OSError):
            attempt.save(output)
        raise
    held.finish(attempt)


def _places(placement: dict[str, str]) -> str:
    stages: dict[str, list[str]] = {}
    for stage, place in placement.items():
        stages.setdefault(place, []).append(stage)
    return "; ".join(f"{', '.join(names)}: {place}" for place, names in stages.items())
