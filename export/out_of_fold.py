"""Scores for a model's own training images, each from a head that never saw that image.

A model that trained on every label has no held-out images, and these stand in for them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..engine.files import atomic
from ..engine.inference.familiarity import PLACES
from ..engine.inference.scoring import Answers

FILE = "out_of_fold.npz"


@dataclass(frozen=True)
class OutOfFold:
    """`raw`, as in `Answers`, and `descriptors` have a row for each of `ids`, and then one for a
    spoilt copy of each of the rows `copied`. `labels` are class numbers."""

    ids: np.ndarray
    labels: np.ndarray
    copied: np.ndarray
    raw: np.ndarray
    descriptors: np.ndarray

    @property
    def looks(self) -> np.ndarray:
        """Of the originals, as `Familiarity` takes them."""
        return self.descriptors[: len(self.ids), PLACES]

    def save(self, folder: Path) -> None:
        with atomic(folder / FILE) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **asdict(self))

    def answers(self, ids: Sequence[str], passes: int) -> Answers:
        rows = {id: row for row, id in enumerate(self.ids.tolist())}
        return as_answers(self.raw[[rows[id] for id in ids]], passes)


def load_out_of_fold(folder: Path) -> OutOfFold | None:
    if not (folder / FILE).is_file():
        return None
    with np.load(folder / FILE) as stored:
        return OutOfFold(**stored)


def as_answers(raw: np.ndarray, passes: int) -> Answers:
    """As exact mode would give them."""
    first = np.zeros(len(raw), np.int64)
    return Answers(raw=raw, passes=first + passes, stage=first, audit=first - 1)
