"""Enough about a network to build it again."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Architecture:
    """A timm model's name and options. `stages` keeps only the first stages of a ResNet."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    stages: int | None = None
