"""Labelled images in, checkpoints out. Needs the `train` extra."""

from ..engine.errors import require

require("train", "torch", "torchvision", "timm", "sklearn", "safetensors", "optuna")

from .data.split import HoldOut  # noqa: E402
from .ensemble import train  # noqa: E402
from .experiments.ablation import ablate  # noqa: E402
from .experiments.strategy_comparison import compare_strategies  # noqa: E402
from .experiments.tuning import tune  # noqa: E402
from .recipes.recipe import Recipe, load_recipe  # noqa: E402
from .recipes.variations import vary  # noqa: E402
from .student.acceleration import export_fast  # noqa: E402
from .student.distillation import distil  # noqa: E402

__all__ = [
    "HoldOut",
    "Recipe",
    "ablate",
    "compare_strategies",
    "distil",
    "export_fast",
    "load_recipe",
    "train",
    "tune",
    "vary",
]
