"""The paper's Bayesian search over rate and decay, judged by validation macro F1.

search.json          what is searched, and every finished trial
trial-N.checkpoint   only while a trial trains
recipe.toml          the recipe with the best trial's values so far
"""

import logging
import warnings
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from ..engine.errors import CodendError
from ..engine.files import read_json, refuse_occupied, write_json
from .curves import log_epoch
from .dataset import load_corpus
from .ensemble import make_task
from .hardware import choose_hardware
from .member import Diverged, Task, train_member
from .recipe import Recipe, load_recipe, parse_recipe, save_recipe
from .split import HoldOut, fingerprint

log = logging.getLogger(__name__)

_SPACE: dict[str, BaseDistribution] = {
    "rate": FloatDistribution(1e-5, 1e-2, log=True),
    "decay": FloatDistribution(0, 0.1),
}
_RANDOM_TRIALS = 5


@dataclass(frozen=True)
class Trial:
    """`macro_f1` is the best epoch's, on the validation images; 0 where training diverged."""

    rate: float
    decay: float
    macro_f1: float


@dataclass(frozen=True)
class Search:
    trials: list[Trial]
    best: Trial
    recipe: Path


def tune(
    labelled: str | Path,
    output: str | Path,
    *,
    recipe: str | Path | Recipe = "quick",
    trials: int = 25,
    trial_epochs: int | None = None,
    split: str | Path | HoldOut | None = None,
    images: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Search:
    """Search the first stage's rate, and the decay. A trial trains that stage of one member.

    The same call goes on from where it was stopped, and a larger `trials` extends a search.
    """
    recipe, output, hardware = load_recipe(recipe), Path(output), choose_hardware(device, workers)
    rate, length = ("head_rate", "head_epochs") if recipe.head_epochs else ("rate", "epochs")
    stage = replace(recipe, **{"epochs": 0, length: trial_epochs or getattr(recipe, length)})
    corpus = load_corpus(Path(labelled), recipe.preprocessing, split, recipe.seed, images)
    task = make_task(stage, corpus, hardware)
    state = {"recipe": asdict(stage), "split_sha256": fingerprint(corpus.parts), "trials": []}
    if (output / "search.json").exists():
        stored = read_json(output / "search.json")
        if (
            parse_recipe(stored["recipe"]) != stage
            or stored["split_sha256"] != state["split_sha256"]
        ):
            raise CodendError(f"{output} was begun with other images or settings: use a new folder")
        state = stored
    else:
        refuse_occupied(output)
        output.mkdir(parents=True, exist_ok=True)
        write_json(output / "search.json", state)

    done = [Trial(**trial) for trial in state["trials"]]
    while len(done) < trials:
        values = suggest(done, recipe.seed)
        tried = replace(task.recipe, **{rate: values["rate"], "decay": values["decay"]})
        checkpoint = output / f"trial-{len(done) + 1}.checkpoint"
        f1 = _try(replace(task, recipe=tried), checkpoint, len(done) + 1, trials)
        done.append(Trial(**values, macro_f1=f1))
        write_json(output / "search.json", state | {"trials": list(map(asdict, done))})
        checkpoint.unlink(missing_ok=True)
    best = max(done, key=lambda trial: trial.macro_f1)
    save_recipe(
        replace(recipe, **{rate: best.rate, "decay": best.decay}),
        output / "recipe.toml",
        f"{rate} and decay are the best of {len(done)} trials: val macro F1 {best.macro_f1:.3f}.",
    )
    return Search(done, best, output / "recipe.toml")


def suggest(done: list[Trial], seed: int) -> dict[str, float]:
    """The next rate and decay, from a Gaussian process over the finished trials.

    A study is made afresh each time: a stored one would not keep its sampler's random state, and
    a resumed search would then stray from one left alone.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.GPSampler(
            seed=(seed * 1000 + len(done)) % 2**32, n_startup_trials=_RANDOM_TRIALS
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in done:
            values = {"rate": trial.rate, "decay": trial.decay}
            study.add_trial(
                optuna.create_trial(params=values, distributions=_SPACE, value=trial.macro_f1)
            )
        return {name: float(f"{value:.3g}") for name, value in study.ask(_SPACE).params.items()}


def _try(task: Task, checkpoint: Path, number: int, trials: int) -> float:
    report = partial(log_epoch, task.recipe, f"Trial {number} of {trials}", trials - number)
    try:
        return max(epoch.macro_f1 for epoch in train_member(task, 1, checkpoint, report).history)
    except Diverged:
        log.warning("Trial %d diverged, and scores 0", number)
        return 0.0
