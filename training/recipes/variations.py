"""A recipe with some settings replaced, as a command's flags ask."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm

from ...engine.bundle.architecture import DINOV2, SHORT_NAMES, Architecture
from ...engine.errors import CodendError
from .augmentations import STEPS
from .recipe import Recipe, load_recipe

# Batch size, head rate and decay that Chen et al.'s search found. They give none for BEiT.
_TUNED = {
    "mobilenet": (64, 6.24e-4, 0.0864),
    "densenet": (32, 2.07e-4, 0.0970),
    "efficientnetb2": (64, 1.56e-3, 0.0156),
    "efficientnetb7": (16, 4.34e-3, 0.0291),
    "deit": (48, 6.01e-3, 0.0708),
    "vit": (48, 7.32e-3, 0.0599),
    "swin": (32, 2.19e-4, 0.0847),
    "beit": (32, 1e-3, 0.05),
}


def vary(
    recipe: str | Path | Recipe,
    arch: str | None = None,
    augment: str | None = None,
    fill: str | None = None,
    footer: int | None = None,
    **changes: Any,
) -> Recipe:
    """What is None stays. `augment` is a set's name, or steps with commas between."""
    recipe = load_recipe(recipe)
    if arch is not None:
        recipe = _with_architecture(recipe, arch.strip().lower())
    if fill is not None:
        padded = replace(recipe.preprocessing, fill=fill)
        recipe = replace(recipe, preprocessing=padded, choose_fill=False)
    if footer is not None:
        recipe = replace(recipe, preprocessing=replace(recipe.preprocessing, footer=footer))
    if augment is not None:
        words = augment.lower().replace(",", " ").split()
        names_a_set = len(words) == 1 and words[0] not in STEPS
        changes["augment"] = words[0] if names_a_set else words
    changes = {key: value for key, value in changes.items() if value is not None}
    # A flag holds for every member, but for the number of members, which is the first kind's.
    ruled = changes.keys() - {"members"}
    others = [{k: v for k, v in other.items() if k not in ruled} for other in recipe.others]
    return replace(recipe, **{"others": others, **changes})


def _with_architecture(recipe: Recipe, arch: str) -> Recipe:
    name = SHORT_NAMES.get(arch, arch)
    if name == recipe.architecture.name:
        return recipe
    if name == DINOV2:
        raise CodendError(f"{DINOV2} comes with --recipe few or robust, or a recipe file")
    try:
        known = timm.get_pretrained_cfg(name)
    except RuntimeError:  # the model exists, but not with these weights
        known = None
    if known is None:
        raise CodendError(f"{arch} is neither a timm model nor one of {', '.join(SHORT_NAMES)}")
    recipe = replace(recipe, architecture=Architecture(name))
    if recipe.probe:  # a frozen network cannot learn another scale
        scaled = replace(recipe.preprocessing, mean=known.mean, std=known.std)
        recipe = replace(recipe, preprocessing=scaled)
    if known.fixed_input_size:  # a transformer's position embeddings fit one size
        size = known.input_size[-1]
        sized = replace(recipe.preprocessing, size=size)
        recipe = replace(recipe, preprocessing=sized, input_size=None)
    if arch in _TUNED and recipe.head_epochs:
        batch_size, head_rate, decay = _TUNED[arch]
        recipe = replace(recipe, batch_size=batch_size, head_rate=head_rate, decay=decay)
    return recipe
