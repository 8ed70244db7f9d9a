"""The folder that training writes, which `codend export` reads with no further flags.

model.json                  classes, recipe, members, and where the images are
split.csv                   id, label, split, cell, and file where the id is no path
test.csv                    id, label and cell of the test images, for `codend evaluate --labels`
problems.csv                unreadable, duplicate and conflicting images, if there are any
member-N.safetensors        a finished member's weights: its best epoch's, or as the recipe keeps
member-N.last.safetensors   its last epoch's (member-N.best.safetensors, if the last is kept)
member-N.json, curves.png   the figures, epoch by epoch
member-N.checkpoint         only while it trains
out_of_fold.npz             a probe's cross-validated scores, in place of its figures
reference/taxonomy.csv      if one was given
"""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import pyarrow as pa
from safetensors.torch import save_file

from ...engine.errors import CodendError
from ...engine.files import atomic, read_json, refuse_occupied, write_json
from ...engine.labels.labelled_images import LabelledImage
from ...engine.sources.names import printable
from ...engine.tables import defuse
from ..data.corpus import Corpus
from ..data.split import cells_of, fingerprint
from ..recipes.recipe import Recipe, parse_recipe
from .member import Weights


def begin_folder(
    header: Path, recipe: Recipe, corpus: Corpus, heads: object = None
) -> dict[str, Any]:
    """Write a new folder's header, or check that an old one's images and recipe are these."""
    output = header.parent
    facts = {"classes": corpus.classes, "split_sha256": fingerprint(corpus.parts)}
    stored = read_json(header) if header.exists() else {}
    if not stored:
        refuse_occupied(output)
        output.mkdir(parents=True, exist_ok=True)
    elif any(stored.get(key) != value for key, value in facts.items()):
        raise CodendError(
            f"{output} was begun with other images, labels or split: use a new folder"
        )
    elif parse_recipe(stored["recipe"]) != recipe:
        raise CodendError(f"{output} was begun with another recipe: use a new folder")
    elif stored.get("heads") != heads:
        raise CodendError(
            f"{output} was begun with another strategy, taxonomy or backbone: use a new folder"
        )
    if heads:
        facts["heads"] = heads
    stored |= {**facts, "recipe": asdict(recipe), "images": str(corpus.root.resolve())}
    stored["members"] = [
        {"architecture": asdict(one.architecture), "input_size": one.input_size}
        for one in recipe.roster()
    ]
    write_json(header, stored)
    return stored


def open_folder(output: Path, recipe: Recipe, corpus: Corpus, heads: object = None) -> None:
    """`heads` describes a model of `strategies.py`."""
    begin_folder(output / "model.json", recipe, corpus, heads)
    cells = cells_of(corpus.parts)
    rows, tested = [], []
    for part, images in corpus.parts.items():
        split, cell = ("test", part) if part in cells else (part, "")
        for image in images:
            rows.append((image.id, image.label, split, cell, _file(image, corpus.root)))
            if split == "test":
                tested.append((image.id, image.label, cell or "test"))
    _write_csv(output / "split.csv", ("id", "label", "split", "cell", "file"), rows)
    _write_csv(output / "test.csv", ("id", "label", "cell"), tested)
    if corpus.problems:
        _write_csv(output / "problems.csv", ("id", "reason", "used"), map(astuple, corpus.problems))


def _file(image: LabelledImage, root: Path) -> str:
    if image.path == root / image.id:
        return ""
    return printable(image.path.relative_to(root).as_posix())


def weights_path(output: Path, number: int, which: str | None = None) -> Path:
    name = f"member-{number}.{which}" if which else f"member-{number}"
    return output / f"{name}.safetensors"


def write_weights(path: Path, weights: Weights) -> None:
    # Rounded to 16 bits here, so that a half-size bundle holds exactly these weights.
    halved = {
        name: (value.half() if value.is_floating_point() else value).contiguous()
        for name, value in weights.items()
    }
    with atomic(path) as draft:
        save_file(halved, draft)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = [defuse(pa.array(map(str, cells))).to_pylist() for cells in zip(*rows, strict=True)]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
