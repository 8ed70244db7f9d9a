"""A trained member's scores on test images, computed once for each view and kept."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ...engine.bundle.manifest import View
from ...engine.bundle.member_module import MemberModule
from ...engine.bundle.network import build_network
from ...engine.files import atomic, read_json
from ..data.dataset import Dataset
from ..networks.member import Task
from ..networks.trained_folder import weights_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredMember:
    """Member `number` of a `codend train` folder, whose scores are kept in `scores/` there."""

    folder: Path
    number: int

    def score(self, task: Task, name: str, images: Dataset, views: Sequence[View]) -> None:
        """Make the passes over the set `name` that are not kept yet."""
        missing = [view for view in views if not self._path(name, view).exists()]
        if not missing:
            return
        log.info("Scoring member %d in %d views of the %s images", self.number, len(missing), name)
        recipe, device = task.recipe, task.hardware.device
        network = build_network(recipe.architecture, task.classes)
        network.load_state_dict(load_file(weights_path(self.folder, self.number)))
        module = MemberModule(network, recipe.preprocessing, missing, recipe.input_size)
        module = module.to(device).eval()
        (self.folder / "scores").mkdir(exist_ok=True)
        batches = torch.arange(len(images.targets)).split(recipe.batch_size)
        for position, view in enumerate(missing):
            only_this = torch.tensor([position], device=device)
            with torch.no_grad(), task.hardware.autocast():
                scores = [
                    module(images.pixels(batch).to(device), only_this).cpu() for batch in batches
                ]
            with atomic(self._path(name, view)) as draft, draft.open("wb") as file:
                np.save(file, torch.cat(scores)[:, 0].numpy())

    def log_scores(self, name: str, views: Sequence[View]) -> np.ndarray:
        """float32 (images, views, classes)."""
        return np.stack([np.load(self._path(name, view)) for view in views], axis=1)

    def validation_f1(self) -> float:
        return max(row["macro_f1"] for row in read_json(self.folder / f"member-{self.number}.json"))

    def _path(self, name: str, view: View) -> Path:
        turn = f"{view.angle:g}-flipped" if view.flip else f"{view.angle:g}"
        return self.folder / "scores" / f"member-{self.number}-{name}-{turn}.npy"
