"""This code runs in a worker process: it fetches, hashes, decodes and measures each image."""

import faulthandler
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import numpy as np

from ...kernels import jit
from ...kernels.columns import DESCRIPTORS, EXTENTS, SIZES
from ...kernels.descriptors import describe
from ...kernels.sizes import measure_sizes
from ..errors import UnreadableImage
from ..images.measuring import Described, light_on_black, measure, pixels_of
from ..images.preprocessing import Preprocessing
from ..sources.locators import Fetched, Locator, Reader
from ..sources.storage import stamp_of
from .shared_pixels import open_pixels

A = TypeVar("A")
B = TypeVar("B")

READY, COMPILING = "ready", "compiling"
TIMED_OUT = 1  # This is the exit status that faulthandler's watchdog gives.
# A worker holds about this many bytes of files, and as many of decoded pixels.
_GROUP_BYTES = 4 << 20


@dataclass(frozen=True)
class Setup:
    preprocessing: Preprocessing
    timeout: float
    pixels_path: str


@dataclass(frozen=True)
class Task:
    """A worker prepares these images, and puts their pixels in the shared rows from `first` on.

    Locators are plain tuples, which pickle faster. An image whose digest is the one `expected` at
    its position is not decoded. `bit_depths` holds the depth of each image's input. Where that is
    not known yet, a 16-bit image fails as `TooDeep`.
    """

    locators: list[tuple[Any, ...] | None]
    expected: dict[int, int]
    first: int
    bit_depths: list[int | None] | None = None


@dataclass(frozen=True)
class Prepared:
    """A worker returns a row for each locator. A digest is 0 where nothing was read.

    `stamps` holds the stamps of the loose files among the `failures`.
    """

    digests: np.ndarray
    is_measured: np.ndarray
    is_bright: np.ndarray
    extents: np.ndarray
    descriptors: np.ndarray
    sizes: np.ndarray
    failures: dict[int, UnreadableImage] = field(default_factory=dict)
    stamps: dict[int, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, count: int) -> "Prepared":
        return cls(
            digests=np.zeros(count, np.int64),
            is_measured=np.zeros(count, bool),
            is_bright=np.zeros(count, bool),
            extents=np.zeros((count, len(EXTENTS)), np.int32),
            descriptors=np.zeros((count, len(DESCRIPTORS)), np.float32),
            sizes=np.zeros((count, len(SIZES)), np.float32),
        )

    def put(self, position: int, single: "Prepared") -> None:
        for name, values in vars(single).items():
            if len(values):
                getattr(self, name)[position] = values[0]

    def fail(self, position: int, error: UnreadableImage, locator: tuple[Any, ...] | None) -> None:
        self.failures[position] = error
        if locator and not (file := Locator(*locator)).packing and position not in self.stamps:
            self.stamps[position] = file.stamp or stamp_of(file.path)


def serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not write into the replies.
    jit.log.setLevel(logging.INFO)
    jit.log.addFilter(lambda _: bool(send(COMPILING, replies)))
    with suppress(EOFError, OSError, pickle.UnpicklingError), replies:
        setup: Setup = pickle.load(requests)
        pixels = open_pixels(setup.pixels_path, setup.preprocessing.size)
        # The first call may compile the kernels, which must not count against an image's time.
        measure([np.zeros((300, 300, 3), np.uint8)], setup.preprocessing)
        send(READY, replies)
        with open(os.devnull, "w") as null:
            while True:
                task = pickle.load(requests)
                with closing(_Watchdog(setup.timeout, null)) as watchdog:
                    prepared = prepare(task, setup.preprocessing, pixels, watchdog.feed)
                send(prepared, replies)


def prepare(
    task: Task, preprocessing: Preprocessing, pixels: np.ndarray, before_each: Callable[[], None]
) -> Prepared:
    """Take many images through each step before the next, so that its code stays in the cache.

    That is a fifth quicker than taking each image through all the steps.
    """
    with closing(Reader()) as reader:
        steps = _Steps(task, preprocessing, pixels, reader, before_each)
        locators = ((n, locator) for n, locator in enumerate(task.locators) if locator)
        for files in _in_groups(steps.each(steps.fetch, locators), lambda file: len(file.data)):
            for images in _in_groups(steps.each(steps.decode, files), np.size):
                for step in (steps.describe, steps.measure_sizes, steps.make_input):
                    images = list(steps.each(step, images))
    return steps.prepared


class _Steps:
    """Each step takes an image's position and what the step before it returned."""

    def __init__(
        self,
        task: Task,
        preprocessing: Preprocessing,
        pixels: np.ndarray,
        reader: Reader,
        before_each: Callable[[], None],
    ) -> None:
        self._task, self._preprocessing, self._pixels = task, preprocessing, pixels
        self._reader, self._before_each = reader, before_each
        self._row = task.first
        self._stamps: dict[int, str | None] = {}
        self._footers: dict[int, int] = {}
        self.prepared = Prepared.of(len(task.locators))

    def each(
        self, step: Callable[[int, A], B | None], images: Iterable[tuple[int, A]]
    ) -> Iterator[tuple[int, B]]:
        """Yield the step's results. An image that fails or gives None goes no further."""
        for position, image in images:
            self._before_each()
            try:
                if (result := step(position, image)) is not None:
                    yield position, result
            except Exception as error:  # This catches MemoryError too.
                if not isinstance(error, UnreadableImage):
                    error = UnreadableImage(f"could not be measured: {error!r}", "crash")
                if stamp := self._stamps.get(position):  # The file may have grown since.
                    self.prepared.stamps[position] = stamp
                self.prepared.fail(position, error, self._task.locators[position])

    def fetch(self, position: int, locator: tuple[Any, ...]) -> Fetched | None:
        fetched = self._reader.fetch(place := Locator._make(locator))
        self._stamps[position], self._footers[position] = fetched.stamp, place.footer
        self.prepared.digests[position] = digest = fetched.digest()
        return None if digest == self._task.expected.get(position) else fetched

    def decode(self, position: int, fetched: Fetched) -> np.ndarray:
        depths = self._task.bit_depths
        bit_depth = (depths[position] or 0) if depths else 0
        return pixels_of(Described(fetched.content(), bit_depth, self._footers[position]))

    def describe(self, position: int, image: np.ndarray) -> np.ndarray:
        on_black, extents, is_bright = light_on_black(self._preprocessing.crop(image))
        self.prepared.extents[position], self.prepared.is_bright[position] = extents, is_bright
        self.prepared.descriptors[position] = describe(on_black)
        return image

    def measure_sizes(self, position: int, image: np.ndarray) -> np.ndarray:
        is_bright = self.prepared.is_bright.item(position)
        self.prepared.sizes[position] = measure_sizes(self._preprocessing.crop(image), is_bright)
        return image

    def make_input(self, position: int, image: np.ndarray) -> None:
        self._pixels[self._row] = self._preprocessing.apply(image)
        self.prepared.is_measured[position] = True
        self._row += 1


def _in_groups(
    images: Iterable[tuple[int, A]], bytes_of: Callable[[A], int]
) -> Iterator[list[tuple[int, A]]]:
    group, size = [], 0
    for position, image in images:
        group.append((position, image))
        if (size := size + bytes_of(image)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


class _Watchdog:
    """This ends the process unless fed in time. It needs no GIL, so it ends a loop in C too."""

    def __init__(self, timeout: float, log: IO[str]) -> None:
        self._timeout, self._log, self._due = timeout, log, 0.0

    def feed(self) -> None:
        # Setting the timer starts a thread, which is too slow to do for every image.
        if (now := time.monotonic()) >= self._due:
            faulthandler.dump_traceback_later(self._timeout, exit=True, file=self._log)
            self._due = now + self._timeout / 4

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()


def send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, protocol=5)
    pipe.flush()
