"""Train an ensemble into a folder that `codend export` reads with no further flags.

model.json               classes, recipe, and where the images are
split.csv                id, label, split
member-N.safetensors     a finished member's weights
member-N.json            its figures, epoch by epoch
member-N.checkpoint      only while it trains
"""

import csv
import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save_file

from ..engine.errors import CodendError
from ..engine.files import atomic, read_json, refuse_occupied, write_json
from ..engine.labels import read_class_folders
from .dataset import load_dataset
from .member import train_member
from .recipe import Recipe, load_recipe
from .split import Split, given_split, stratified_split


def train(
    labelled: str | Path,
    output: str | Path,
    *,
    recipe: str | Path | Recipe = "quick",
    split: str | Path | None = None,
) -> Path:
    """Train on a folder of class folders. The same call goes on from where it was stopped."""
    labelled, output = Path(labelled), Path(output)
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    images = [image for image in read_class_folders(labelled) if image.label]
    parts = given_split(images, Path(split)) if split else stratified_split(images, recipe.seed)
    classes = sorted({str(image.label) for image in parts["train"]})
    if len(classes) < 2:
        raise CodendError(f"{labelled} needs training images in at least two class folders")
    parts["val"] = [image for image in parts["val"] if image.label in classes]
    data = [load_dataset(parts[p], classes, recipe.preprocessing) for p in ("train", "val")]
    if not all(len(part.targets) for part in data):
        raise CodendError("no readable image is left for training or for validation: add images")
    _open_folder(output, labelled, recipe, classes, parts)

    for number in range(1, recipe.members + 1):
        weights = output / f"member-{number}.safetensors"
        checkpoint = weights.with_suffix(".checkpoint")
        if not weights.exists():
            member = train_member(recipe, number, len(classes), data[0], data[1], checkpoint)
            write_json(weights.with_suffix(".json"), member.history)
            # Rounded to 16 bits here, so that a half-size bundle holds exactly these weights.
            halved = {
                name: (value.half() if value.is_floating_point() else value).contiguous()
                for name, value in member.weights.items()
            }
            with atomic(weights) as draft:
                save_file(halved, draft)
        checkpoint.unlink(missing_ok=True)
    return output


def _open_folder(
    output: Path, labelled: Path, recipe: Recipe, classes: list[str], parts: Split
) -> None:
    rows = [(image.id, image.label, part) for part, images in parts.items() for image in images]
    model = {
        "classes": classes,
        "recipe": json.loads(json.dumps(asdict(recipe))),
        "split_sha256": hashlib.sha256(json.dumps(rows).encode()).hexdigest(),
    }
    if (output / "model.json").exists():
        stored = read_json(output / "model.json")
        if any(stored.get(key) != value for key, value in model.items()):
            raise CodendError(f"{output} was begun with other images or settings: use a new folder")
    else:
        refuse_occupied(output)
        output.mkdir(parents=True, exist_ok=True)
    write_json(output / "model.json", {**model, "images": str(labelled.resolve())})
    with (
        atomic(output / "split.csv") as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([("id", "label", "split"), *rows])
