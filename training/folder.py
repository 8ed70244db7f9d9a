"""The folder that training writes, which `codend export` reads with no further flags.

model.json                  classes, recipe, and where the images are
split.csv                   id, label, split, cell
problems.csv                unreadable, duplicate and conflicting images, if there are any
member-N.safetensors        a finished member's weights: its best epoch's, or as the recipe keeps
member-N.last.safetensors   its last epoch's (member-N.best.safetensors, if the last is kept)
member-N.json, curves.png   the figures, epoch by epoch
member-N.checkpoint         only while it trains
"""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple
from pathlib import Path

from safetensors.torch import save_file

from ..engine.errors import CodendError
from ..engine.files import atomic, read_json, refuse_occupied, write_json
from .dataset import Corpus
from .member import Weights
from .recipe import Recipe, parse_recipe
from .split import cells_of, fingerprint


def open_folder(output: Path, recipe: Recipe, corpus: Corpus) -> None:
    """Begin a folder, or check that it was begun with the same images and recipe."""
    facts = {"classes": corpus.classes, "split_sha256": fingerprint(corpus.parts)}
    if (output / "model.json").exists():
        stored = read_json(output / "model.json")
        same_images = all(stored.get(key) == value for key, value in facts.items())
        if not same_images or parse_recipe(stored["recipe"]) != recipe:
            raise CodendError(f"{output} was begun with other images or settings: use a new folder")
    else:
        refuse_occupied(output)
        output.mkdir(parents=True, exist_ok=True)
    images = str(corpus.root.resolve())
    write_json(output / "model.json", {**facts, "recipe": asdict(recipe), "images": images})
    cells = cells_of(corpus.parts)
    rows = [
        (image.id, image.label, *(("test", part) if part in cells else (part, "")))
        for part, members in corpus.parts.items()
        for image in members
    ]
    _write_csv(output / "split.csv", ("id", "label", "split", "cell"), rows)
    if corpus.problems:
        _write_csv(output / "problems.csv", ("id", "reason", "used"), map(astuple, corpus.problems))


def weights_path(output: Path, number: int, which: str | None = None) -> Path:
    return output / ".".join(filter(None, (f"member-{number}", which, "safetensors")))


def write_weights(path: Path, weights: Weights) -> None:
    # Rounded to 16 bits here, so that a half-size bundle holds exactly these weights.
    halved = {
        name: (value.half() if value.is_floating_point() else value).contiguous()
        for name, value in weights.items()
    }
    with atomic(path) as draft:
        save_file(halved, draft)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
