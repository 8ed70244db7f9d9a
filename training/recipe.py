"""How a model is trained, read from a small TOML file."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..engine.architecture import Architecture
from ..engine.errors import CodendError
from ..engine.preprocessing import Preprocessing

_SHIPPED = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Recipe:
    """All that decides a trained ensemble, but for its images.

    A class of n images is drawn in proportion to n^(1 - balance): 0 keeps the natural mix and
    1 makes all classes equally frequent. `rate` is the peak of a one-cycle schedule for AdamW.
    """

    architecture: Architecture
    preprocessing: Preprocessing
    pretrained: bool = True
    members: int = 3
    rotations: int = 4
    mean: Literal["geometric", "arithmetic"] = "geometric"
    epochs: int = 16
    batch_size: int = 64
    rate: float = 2e-3
    decay: float = 0.05
    balance: float = 0.0
    smoothing: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("members", "rotations", "epochs", "batch_size", "rate"):
            if getattr(self, name) <= 0:
                raise CodendError(f"the recipe's {name} must be above 0")
        if self.mean not in ("geometric", "arithmetic"):
            raise CodendError("the recipe's mean must be geometric or arithmetic")


def load_recipe(recipe: str | Path) -> Recipe:
    """Read a shipped recipe by its name, or a TOML file."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = shipped.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise CodendError(f"no recipe {recipe}: give a file, or one of {', '.join(shipped)}")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        architecture = Architecture(**values.pop("architecture", {}))
        return Recipe(architecture, Preprocessing(**values.pop("preprocessing", {})), **values)
    except (ValueError, TypeError) as error:
        raise CodendError(f"{path} is not a valid recipe: {error}") from None
