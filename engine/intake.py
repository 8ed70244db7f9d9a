"""Reading: the images that a shard has still to do, in chunks that span samples and sources."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .measuring import Content
from .shard import Shard, seat_of
from .sources.contract import Entry, Sample, Source
from .store.ledger import Ended, Ledger

_CHUNK_BYTES = 16 << 20
_CHUNK_SECONDS = 1.0


@dataclass
class Chunk:
    """Some images, with the bookkeeping that becomes true once they are saved.

    `keys` holds (id, sample, time). `skipped` counts this shard's images that were done before.
    """

    keys: list[tuple[str, str, int | None]] = field(default_factory=list)
    contents: list[Content] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)
    samples: list[Sample] = field(default_factory=list)
    ended: list[Ended] = field(default_factory=list)
    skipped: float = 0
    passed_over: int = 0
    bytes: int = 0


class Intake:
    def __init__(self, ledger: Ledger, shard: Shard, size: int) -> None:
        self._ledger, self._shard, self._size = ledger, shard, size
        self._chunk = Chunk()

    def chunks(self, sources: Iterable[Source]) -> Iterator[Chunk]:
        """A chunk also leaves after a second, even empty, so that saving and progress go on."""
        due = time.monotonic() + _CHUNK_SECONDS
        for source in sources:
            for _ in self._read(source):
                chunk = self._chunk
                full = len(chunk.keys) >= self._size or chunk.bytes >= _CHUNK_BYTES
                if full or time.monotonic() >= due:
                    self._chunk = Chunk()
                    yield chunk
                    due = time.monotonic() + _CHUNK_SECONDS
        yield self._chunk

    def _read(self, source: Source) -> Iterator[None]:
        """Add a source to the current chunk, pausing after each item."""
        seat, seats = self._shard.seat(source.name, source.spread)
        leads = seat == 0  # one shard records what belongs to the source as a whole
        if seat >= seats:
            return
        if ended := self._ledger.finished(source, seat):
            self._chunk.skipped += ended.images / seats
            self._chunk.passed_over += ended.passed_over * leads
            yield
            return
        begun = self._ledger.recall(source.name)
        images = passed_over = 0
        for item in source.items():
            if isinstance(item, Entry):
                images += 1
                if seat_of(item.id, seats) == seat:
                    self._take(item, source.name, begun)
            elif isinstance(item, Sample):
                if leads and self._ledger.claim_sample(item.name):
                    self._chunk.samples.append(item)
            else:
                passed_over += 1
            yield
        self._chunk.passed_over += passed_over * leads
        self._chunk.ended.append(
            Ended(source.name, source.signature(), seat, seats, images, passed_over)
        )
        yield

    def _take(self, entry: Entry, source: str, begun: bool) -> None:
        chunk = self._chunk
        if begun and self._ledger.is_done(entry.id):
            chunk.skipped += 1
            return
        content = entry.load()
        chunk.keys.append((entry.id, entry.sample, entry.time))
        chunk.contents.append(content)
        chunk.sources.add(source)
        if isinstance(content, tuple):
            chunk.bytes += len(content[1])
        elif isinstance(content, np.ndarray):
            chunk.bytes += content.nbytes
