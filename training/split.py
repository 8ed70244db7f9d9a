"""Which images train a model, which choose it, and which only test it."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..engine.errors import CodendError
from ..engine.labels import LabelledImage
from ..engine.tables import read_table

log = logging.getLogger(__name__)

Split = dict[str, list[LabelledImage]]

_PARTS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def stratified_split(images: list[LabelledImage], seed: int) -> Split:
    """80% train, 5% val and 15% test of each class. A class of under three images only trains."""
    by_class = defaultdict(list)
    for image in images:
        by_class[image.label].append(image)
    random = np.random.default_rng(seed)
    split: Split = {"train": [], "val": [], "test": []}
    for group in by_class.values():
        group = [group[i] for i in random.permutation(len(group))]
        val, test = (max(1, round(len(group) * s)) * (len(group) >= 3) for s in (0.05, 0.15))
        split["val"] += group[:val]
        split["test"] += group[val : val + test]
        split["train"] += group[val + test :]
    return split


def given_split(images: list[LabelledImage], path: Path) -> Split:
    """Follow a table of `id` (or `path`) and `split`. Images that it leaves out are not used."""
    table = read_table(path, [("id", "path"), "split"])
    parts: dict[str, str] = {}
    for id, word in zip(table["id"].to_pylist(), table["split"].to_pylist(), strict=True):
        id, part = id.replace("\\", "/").removeprefix("./"), _PARTS.get(word.lower())
        if part is None:
            raise CodendError(f"{path}: the split of {id} is {word!r}, not train, val or test")
        if parts.setdefault(id, part) != part:
            raise CodendError(f"{path}: {id} is in both {parts[id]} and {part}")
    split: Split = {"train": [], "val": [], "test": []}
    for image in images:
        if image.id in parts:
            split[parts.pop(image.id)].append(image)
    if parts:
        raise CodendError(
            f"{path} names {len(parts)} images that are not there, such as {min(parts)}: "
            "give paths below the folder of classes"
        )
    if unused := len(images) - sum(map(len, split.values())):
        log.warning("%d images are not in %s, and are left out", unused, path)
    return split
