"""Train one member, with a checkpoint after every epoch."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from sklearn.metrics import accuracy_score, f1_score
from torch import nn
from torch.nn import functional

from ..engine.files import atomic
from ..engine.network import build_network
from .augment import augment
from .dataset import Dataset
from .recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedMember:
    """The weights of the epoch with the best validation macro F1, and every epoch's figures."""

    weights: dict[str, torch.Tensor]
    history: list[dict[str, float]]


def train_member(
    recipe: Recipe, number: int, classes: int, train: Dataset, val: Dataset, checkpoint: Path
) -> TrainedMember:
    """Train, or go on from `checkpoint`. Each epoch has its own seed, so both end alike."""
    seed = (recipe.seed * 1000 + number) * 10_000
    torch.manual_seed(seed)
    network = build_network(recipe.architecture, classes, recipe.pretrained)
    network = network.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=recipe.decay, fused=True)
    steps = math.ceil(len(train.targets) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.rate, total_steps=max(steps * recipe.epochs, 10), pct_start=0.15
    )
    parts = {"network": network, "optimiser": optimiser, "schedule": schedule}
    best, history = {}, []
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        best, history = saved["best"], saved["history"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(len(history) + 1, recipe.epochs + 1):
        started = time.monotonic()
        torch.manual_seed(seed + epoch)
        loss = _train_epoch(recipe, network, optimiser, schedule, train, steps)
        figures = {"epoch": epoch, "loss": loss, **_validate(recipe, network, val)}
        if all(figures["macro_f1"] >= earlier["macro_f1"] for earlier in history):
            best = {name: value.clone() for name, value in network.state_dict().items()}
        history.append(figures)
        with atomic(checkpoint) as draft:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**states, "best": best, "history": history}, draft)
        epochs_left = (recipe.members - number + 1) * recipe.epochs - epoch
        log.info(
            "Member %d, epoch %d of %d: loss %.3f, val accuracy %.3f, macro F1 %.3f; %.0f min left",
            *(number, epoch, recipe.epochs, loss, figures["accuracy"], figures["macro_f1"]),
            (time.monotonic() - started) * epochs_left / 60,
        )
    return TrainedMember(best, history)


def _train_epoch(
    recipe: Recipe,
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    schedule: torch.optim.lr_scheduler.LRScheduler,
    train: Dataset,
    steps: int,
) -> float:
    network.train()
    chances = train.targets.bincount().float()[train.targets] ** -recipe.balance
    total = 0.0
    for batch in _draw(chances, steps * recipe.batch_size).split(recipe.batch_size):
        inputs = _normalise(recipe, augment(_as_float(train.pixels[batch])))
        # bfloat16 is twice as fast where the CPU has it, and far slower where it is emulated.
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            logits = network(inputs)
        loss = functional.cross_entropy(
            logits.float(), train.targets[batch], label_smoothing=recipe.smoothing
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        total += loss.item()
    return total / steps


def _draw(chances: torch.Tensor, count: int) -> torch.Tensor:
    """Systematic sampling: each image comes up its expected number of times, give or take one."""
    order = torch.randperm(len(chances))
    ends = chances[order].double().cumsum(0)
    points = (torch.arange(count) + torch.rand(1).double()) * ends[-1] / count
    return order[torch.searchsorted(ends, points)][torch.randperm(count)]


def _validate(recipe: Recipe, network: nn.Module, val: Dataset) -> dict[str, float]:
    network.eval()
    with torch.no_grad(), torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        batches = val.pixels.split(recipe.batch_size)
        answers = torch.cat([network(_normalise(recipe, _as_float(b))).argmax(1) for b in batches])
    f1 = f1_score(val.targets, answers, labels=val.targets.unique(), average="macro")
    return {"accuracy": float(accuracy_score(val.targets, answers)), "macro_f1": float(f1)}


def _as_float(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.permute(0, 3, 1, 2) / 255


def _normalise(recipe: Recipe, images: torch.Tensor) -> torch.Tensor:
    mean = torch.tensor(recipe.preprocessing.mean).view(3, 1, 1)
    std = torch.tensor(recipe.preprocessing.std).view(3, 1, 1)
    return ((images - mean) / std).contiguous(memory_format=torch.channels_last)
