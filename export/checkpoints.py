"""Reading trained weights, and what their files say of the model. Never runs code from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from ..engine.architecture import Architecture
from ..engine.errors import CodendError
from ..engine.files import read_json
from ..engine.manifest import Mean
from ..engine.preprocessing import Preprocessing


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    architecture: Architecture

    def weights(self) -> dict[str, torch.Tensor]:
        try:
            if self.path.suffix == ".safetensors":
                return load_file(self.path)
            return torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:  # each format raises its own kinds
            cause = str(error).strip().partition("\n")[0]
            raise CodendError(f"{self.path} cannot be read as weights: {cause}") from None


@dataclass(frozen=True)
class Ensemble:
    """`images` and `split` say where the training images are, if that is known."""

    members: tuple[Checkpoint, ...]
    classes: tuple[str, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    rotations: int = 4
    mean: Mean = "geometric"
    images: Path | None = None
    split: Path | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


def read_ensemble(
    paths: Sequence[Path], arch: str | None, classes: Sequence[str] | None
) -> Ensemble:
    for path in paths:
        if not path.exists():
            raise CodendError(f"{path} does not exist")
    if len(paths) == 1 and (paths[0] / "model.json").is_file():
        return _read_trained(paths[0])
    if arch is None or classes is None:
        raise CodendError("plain timm weights need --arch and --classes")
    return Ensemble(tuple(Checkpoint(path, Architecture(arch)) for path in paths), tuple(classes))


def _read_trained(folder: Path) -> Ensemble:
    """What `codend train` writes."""
    model = read_json(folder / "model.json")
    recipe = model["recipe"]
    paths = [folder / f"member-{n + 1}.safetensors" for n in range(recipe["members"])]
    if not all(path.exists() for path in paths):
        raise CodendError(f"{folder} is not fully trained: run the same codend train again")
    return Ensemble(
        tuple(Checkpoint(path, Architecture(**recipe["architecture"])) for path in paths),
        tuple(model["classes"]),
        Preprocessing(**recipe["preprocessing"]),
        recipe["rotations"],
        recipe["mean"],
        Path(model["images"]),
        folder / "split.csv",
        {"recipe": recipe, "split_sha256": model["split_sha256"]},
    )
