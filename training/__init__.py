"""Labelled images in, checkpoints out. Needs the `train` extra."""

from ..engine.errors import require

require("train", "torch", "timm", "sklearn", "safetensors")

from .ensemble import train  # noqa: E402
from .recipe import Recipe, load_recipe  # noqa: E402

__all__ = ["Recipe", "load_recipe", "train"]
