"""Repeated measurements and their spread."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

# Does its work once, and returns images a second.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Rate:
    """Images a second: the median of the repeats, the slowest and the fastest."""

    median: float
    low: float
    high: float


def timed(work: Callable[[], object], images: int) -> Trial:
    def trial() -> float:
        began = time.perf_counter()
        work()
        return images / (time.perf_counter() - began)

    return trial


def race(trials: Mapping[str, Trial], repeats: int) -> dict[str, Rate]:
    """The trials take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: trial() for name, trial in trials.items()} for _ in range(repeats)]
    rates = {name: [found[name] for found in rounds] for name in trials}
    return {name: Rate(statistics.median(r), min(r), max(r)) for name, r in rates.items()}
