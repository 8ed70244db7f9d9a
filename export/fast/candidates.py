"""This module proposes fast mode's stages from recorded passes. No model runs here.

A pool is a set of passes that may be combined. Its passes are put in the order in which they tell
most about exact mode's answer for their cost. A candidate stage is the first few of those passes,
with the weights that bring their mean closest to exact mode's on close calls. So a student's answer
still counts after a member has looked, and one pass of a slow member can count for all its views.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ...engine.backends.contract import INT8_SUFFIX
from ...engine.bundle.manifest import Mean
from ...engine.inference.scoring import margins, mean_of_passes

# A pass is a graph's name and a view's number.
Pass = tuple[str, int]
# A record maps each graph to its log-scores (images, views, classes).
Record = dict[str, np.ndarray]

# The weights are fitted on this share of the images: those on which exact mode is least sure.
_CLOSE_CALLS = 0.2
# A graph with less weight than this is not worth running.
_LEAST_WEIGHT = 0.02
# Each candidate of a pool costs at least this many times as much as the one before it.
_COST_STEP = 1.3


@dataclass(frozen=True)
class Candidate:
    """A candidate stage answers with the mean of some passes, whose `weights` add up to 1."""

    name: str
    weights: dict[Pass, float]


@dataclass(frozen=True)
class Outcomes:
    """These arrays (candidates, images) hold each candidate's answers. The last is exact mode.

    `lead` is exact mode's log-score for the candidate's label, less its best log-score for any
    other class. It is negative where the candidate is wrong.
    """

    labels: np.ndarray
    margins: np.ndarray
    lead: np.ndarray


def interleave(graphs: Sequence[str], views: int) -> list[Pass]:
    """Return every pass, ordered so that each differs from the last in both member and view."""
    return [(g, (turn + m) % views) for turn in range(views) for m, g in enumerate(graphs)]


def by_graph(passes: Sequence[Pass]) -> dict[str, list[int]]:
    """Group passes by their graph, as a `Stage` lists them."""
    views: dict[str, list[int]] = {}
    for graph, view in passes:
        views.setdefault(graph, []).append(view)
    return views


def from_every_view(record: Record) -> Record:
    """Repeat the images with each view in turn as the first, which steadies what is fitted."""
    return {
        graph: np.concatenate([np.roll(scores, turn, axis=1) for turn in range(scores.shape[1])])
        for graph, scores in record.items()
    }


def make_candidates(
    pools: Mapping[str, Sequence[Pass]],
    exact: Sequence[Pass],
    record: Record,
    seconds: Mapping[str, float],
) -> list[Candidate]:
    """Return each pool's candidates, cheapest first, and then exact mode.

    The last pool must hold the `exact` passes. `seconds` gives each graph's time for a pass.
    """
    errors, members, candidates = _errors(record, exact), by_graph(exact), []
    for pool, passes in pools.items():
        growing = list(_grow(passes, errors, seconds))
        costs = [sum(seconds[graph] for graph, _ in weights) for weights in growing]
        for number in _spaced(costs):
            weights = growing[number]
            has_member = any(graph.removesuffix(INT8_SUFFIX) in members for graph, _ in weights)
            name = f"{pool if has_member else 'student'}-{number + 1}"
            candidates.append(Candidate(name, weights))
    return [*candidates[:-1], Candidate("exact", dict.fromkeys(exact, 1 / len(exact)))]


def outcomes_of(candidates: Sequence[Candidate], record: Record, mean: Mean) -> Outcomes:
    raw = [
        mean_of_passes(_scores_of(one.weights, record), mean, list(one.weights.values()))
        for one in candidates
    ]
    labels = np.array([scores.argmax(axis=1) for scores in raw])
    exact = np.log(raw[-1] + 1e-300)
    second, top = np.sort(exact, axis=1)[:, -2:].T
    own = np.take_along_axis(exact, labels.T, axis=1).T
    lead = own - np.where(labels == labels[-1], second, top)
    return Outcomes(labels=labels, margins=np.array([margins(one) for one in raw]), lead=lead)


def _scores_of(passes: Sequence[Pass] | Mapping[Pass, float], record: Record) -> np.ndarray:
    return np.stack([record[graph][:, view] for graph, view in passes], axis=1)


def _errors(record: Record, exact: Sequence[Pass]) -> dict[str, np.ndarray]:
    """Return how far each pass strays from exact mode's margin, as (close calls, views)."""
    mean = _scores_of(exact, record).mean(axis=1)
    second, top = np.argsort(mean, axis=1)[:, -2:].T
    rows = np.arange(len(mean))
    margin = mean[rows, top] - mean[rows, second]
    close = np.argsort(margin)[: max(round(_CLOSE_CALLS * len(mean)), 20)]
    return {
        graph: np.nan_to_num(
            scores[close, :, top[close]] - scores[close, :, second[close]] - margin[close, None],
            nan=1e3,
        ).clip(-1e3, 1e3)
        for graph, scores in record.items()
    }


def _grow(
    passes: Sequence[Pass], errors: Mapping[str, np.ndarray], seconds: Mapping[str, float]
) -> Iterator[dict[Pass, float]]:
    """Yield the weights of ever more passes, beginning with the quickest pass alone."""
    left = list(passes)
    chosen = [min(left, key=lambda one: seconds[one[0]])]
    while True:
        left.remove(chosen[-1])
        weights, error = _weigh(chosen, errors)
        yield weights
        if not left:
            return
        gains = {
            (graph, view): (error - _weigh([*chosen, (graph, view)], errors)[1]) / seconds[graph]
            for graph, (view, *_) in by_graph(left).items()
        }
        chosen.append(max(gains, key=gains.__getitem__))


def _weigh(
    passes: Sequence[Pass], errors: Mapping[str, np.ndarray]
) -> tuple[dict[Pass, float], float]:
    """Return the weights of least squared error, and that error. A graph's views count alike."""
    views = by_graph(passes)
    columns = np.column_stack([errors[graph][:, own].mean(axis=1) for graph, own in views.items()])
    # The row of ones keeps the weights from all being zero. Scaling them then makes their sum 1.
    system = np.vstack([columns / np.sqrt(len(columns)), np.ones(len(views))])
    shares = nnls(system, np.append(np.zeros(len(columns)), 1))[0]
    shares[shares < min(_LEAST_WEIGHT * shares.sum(), shares.max())] = 0
    shares /= shares.sum()
    weights = {
        (graph, view): float(share) / len(own)
        for (graph, own), share in zip(views.items(), shares, strict=True)
        for view in own
        if share
    }
    return weights, float(np.mean((columns @ shares) ** 2))


def _spaced(costs: Sequence[float]) -> list[int]:
    """Return the first and last positions, and those between that lie before a step in cost."""
    kept = [len(costs) - 1]
    for number in reversed(range(len(costs) - 1)):
        if number == 0 or costs[number] * _COST_STEP <= costs[kept[-1]]:
            kept.append(number)
    return kept[::-1]
