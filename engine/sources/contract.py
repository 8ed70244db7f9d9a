"""What the pipeline asks of a source of images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from ..errors import UnreadableImage
from ..measuring import Content


@dataclass(slots=True)
class Entry:
    """One image. `load` is called, if at all, before the source is asked for its next.

    `time` is in microseconds since 1970, UTC.
    """

    id: str
    sample: str
    time: int | None
    load: Callable[[], Content]


@dataclass(frozen=True)
class Sample:
    """A row of the run's samples table. An empty sample has one too."""

    name: str
    time: int | None = None
    volume_ml: float | None = None


@dataclass(frozen=True)
class PassedOver:
    """A file that is not an image to classify."""


Item = Entry | Sample | PassedOver


class Source(Protocol):
    """A folder's own files, or a container: the unit by which a run remembers what it has done.

    `name` is unique within a run. `spread` is the most shards that share it, each of which lists
    all of it; None is no limit.
    """

    name: str
    spread: int | None

    def signature(self) -> str:
        """Changes whenever the items may have. After `items`, it describes what that gave."""
        ...

    def items(self) -> Iterator[Item]:
        """Stream the contents. Damage becomes a `failed` entry and never an exception."""
        ...

    def estimate(self) -> int:
        """Roughly how many images there are, cheaply, for the time left."""
        ...


def failed(id: str, sample: str, reason: str) -> Entry:
    """An entry that ends as an error row."""
    return Entry(id, sample, None, lambda: UnreadableImage(reason))
