"""What the pipeline asks of a source of images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import UnreadableImage
from ..images.measuring import Content
from .locators import Locator, load


@dataclass(slots=True)
class Entry:
    """One image. `time` is in microseconds since 1970, UTC.

    `file` is its locator's path as an id would spell it, from the top of its input. An entry with
    a `failure` ends as an error row, unless it has a locator too and turns out to be a copy.
    `instrument` is set where `id` is no path, but an instrument's own name for the organism.
    """

    id: str
    sample: str
    time: int | None
    file: str
    locator: Locator | None
    failure: UnreadableImage | None = None
    instrument: str | None = None

    def load(self) -> Content:
        return self.failure or load(self.locator or Locator(""))


@dataclass(frozen=True)
class Acquisition:
    """A part of an EcoTaxa sample, which other sources may hold more of: see `acquisitions.py`."""

    name: str
    volume_ml: float | None
    fraction: str
    pixel_um: float | None
    position: tuple[float, float] | None = None
    depths: tuple[float, float] | None = None


@dataclass(frozen=True)
class Sample:
    """A row of the run's samples table. An empty sample has one too.

    `volume_ml` is that of the water which its images stand for.
    """

    name: str
    time: int | None = None
    volume_ml: float | None = None
    instrument: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    depth_min_m: float | None = None
    depth_max_m: float | None = None
    pixel_um: float | None = None
    acquisitions: tuple[Acquisition, ...] = ()


@dataclass(frozen=True)
class PassedOver:
    """A file that is not an image to classify."""


@dataclass(frozen=True)
class SetAside(PassedOver):
    """What earlier releases took for organisms or a sample. A run that holds it gives it up."""

    ids: tuple[str, ...] = ()
    sample: str | None = None


Item = Entry | Sample | PassedOver


class Source(Protocol):
    """A folder's own files, or a container: the unit by which a run remembers what it has done.

    `name` is unique within a run. At most `max_shards` share it, or any number if that is None,
    and each of them lists all of it. Sources with one `shard_key` go to the same shards.
    `signature` changes whenever the items may have. It is None if the source cannot be read.
    What follows its last `@`, or else all of it, changes when the old items may be others.
    """

    name: str
    shard_key: str
    max_shards: int | None

    @property
    def signature(self) -> Any: ...  # str | None, which pyright does not see in a cached_property

    def items(self) -> Iterator[Item]:
        """Stream the contents. Damage becomes a `failed` entry and never an exception."""
        ...

    def estimate(self) -> int:
        """Roughly how many images there are, cheaply, for the time left."""
        ...


def read_anew(signature: str | None) -> str | None:
    """The signature of a kind of source that earlier releases read otherwise.

    Raise the number when the reading changes, and stored runs list such sources once more.
    """
    return signature and f"2@{signature}"


def failed(id: str, sample: str, reason: str, code: str) -> Entry:
    """An entry that ends as an error row."""
    return Entry(id, sample, None, id, None, UnreadableImage(reason, code))


def unread_flowcam_run(id: str, sample: str) -> Entry:
    """For a sheet, mask or background of a run whose list is missing, or lies in a tar."""
    reason = "a FlowCam's sheets are no organisms: give the run as a folder or zip, with its .lst"
    return failed(id, sample, reason, "unnamed_image")
