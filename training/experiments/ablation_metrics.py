"""A row of an ablation combines the members' cached scores in one way, and measures the result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ...analysis.scoring.metrics import Metrics, mean_metrics, score
from ...engine.bundle.manifest import Mean, View
from ...engine.bundle.member_module import MemberModule
from ...engine.bundle.network import build_network
from ...engine.bundle.views import equally_spaced
from ...engine.files import atomic, read_json
from ...engine.inference.scoring import mean_of_passes
from ...engine.labels.labelled_images import LabelledImage
from ..data.dataset import Dataset
from ..networks.member import Task
from ..networks.trained_folder import weights_path

log = logging.getLogger(__name__)

METRICS = ("accuracy", "macro_f1", "bray_curtis", "nmae")


@dataclass(frozen=True)
class ScoredMember:
    """This is a member of a trained folder. Its scores for each view are cached in `scores/`."""

    folder: Path
    number: int

    def score(self, task: Task, name: str, images: Dataset, views: Sequence[View]) -> None:
        """Score the test set `name` in those views that are not cached yet."""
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
        """Return the cached log-scores as float32 (images, views, classes)."""
        return np.stack([np.load(self._path(name, view)) for view in views], axis=1)

    def validation_f1(self) -> float:
        return max(row["macro_f1"] for row in read_json(self.folder / f"member-{self.number}.json"))

    def _path(self, name: str, view: View) -> Path:
        turn = f"{view.angle:g}-flipped" if view.flip else f"{view.angle:g}"
        return self.folder / "scores" / f"member-{self.number}-{name}-{turn}.npy"


@dataclass(frozen=True)
class Setting:
    """`study` is ablation (Chen et al.'s Table 2), means, angles, flips or architectures."""

    study: str
    architecture: str
    augment: str
    members: int
    rotations: int
    flips: bool
    mean: Mean

    def covers(self, test_set: str) -> bool:
        """Return whether a test set is scored. Only Table 2 uses that of the training days."""
        return test_set == "cells" or self.study == "ablation"


@dataclass(frozen=True)
class TestSet:
    """`images` come cell after cell, and `sizes` says how many each cell has."""

    images: list[LabelledImage]
    sizes: np.ndarray


@dataclass(frozen=True)
class MeanAndSpread:
    """`spread` is the standard deviation of `value` over seeds, where there are any to vary.

    For single members it is measured, and `value` is their mean. An ensemble uses up every seed,
    so its spread is the jackknife's estimate, from leaving out one member at a time.
    """

    value: float
    spread: float | None


@dataclass(frozen=True)
class Result:
    """A result has each of `METRICS` on the merged cells (`micro`), averaged over the cells
    (`macro`), and on the test images of the training days (`in_dataset`)."""

    setting: Setting
    micro: dict[str, MeanAndSpread]
    macro: dict[str, MeanAndSpread]
    in_dataset: dict[str, MeanAndSpread] | None


def score_setting(
    setting: Setting,
    members: Sequence[ScoredMember],
    classes: Sequence[str],
    tests: dict[str, TestSet],
) -> Result:
    views = equally_spaced(setting.rotations, setting.flips)
    subsets = _member_subsets(setting, len(members))

    def measure(name: str) -> tuple[dict[str, MeanAndSpread], dict[str, MeanAndSpread]]:
        passes = [member.log_scores(name, views) for member in members]
        truth = np.array([image.label for image in tests[name].images])
        cuts = tests[name].sizes.cumsum()[:-1]
        micro, macro = [], []
        for subset in subsets:
            chosen = np.concatenate([passes[member] for member in subset], axis=1)
            answers = np.array(classes)[mean_of_passes(chosen, setting.mean).argmax(1)]
            cells = map(score, np.split(truth, cuts), np.split(answers, cuts))
            micro.append(score(truth, answers))
            macro.append(mean_metrics(list(cells)))
        return _estimates(setting, micro), _estimates(setting, macro)

    micro, macro = measure("cells")
    in_dataset = None
    if "test" in tests and setting.covers("test"):
        in_dataset, _ = measure("test")
    return Result(setting=setting, micro=micro, macro=macro, in_dataset=in_dataset)


def _member_subsets(setting: Setting, members: int) -> list[tuple[int, ...]]:
    """Return each member alone or, for an ensemble, all members and then all but each one."""
    if setting.members == 1:
        return list(combinations(range(members), 1))
    fewer = [] if setting.study == "architectures" else combinations(range(members), members - 1)
    return [tuple(range(members)), *fewer]


def _estimates(setting: Setting, subsets: list[Metrics]) -> dict[str, MeanAndSpread]:
    found = {}
    for name in METRICS:
        values = np.array([getattr(metrics, name) for metrics in subsets])
        if len(values) == 1:
            found[name] = MeanAndSpread(float(values[0]), None)
        elif setting.members == 1:
            found[name] = MeanAndSpread(float(values.mean()), float(values.std(ddof=1)))
        else:
            jackknife = values[1:].std() * np.sqrt(setting.members - 1)
            found[name] = MeanAndSpread(float(values[0]), float(jackknife))
    return found
