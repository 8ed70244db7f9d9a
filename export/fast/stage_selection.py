"""Fast mode's stages and margins are chosen and tested on recorded passes. No model runs here.

A candidate is a stage that might be kept: see `candidates.py`. On close calls its margin strays
from exact mode's by about its `noise`, so the odds that it is wrong fall as exp(-margin / noise).
An image goes on to the next stage while those odds, times the `error_cost` of a disagreement,
exceed the cost of going on. Costs are shares of exact mode's time:

    margin = noise * log(error_cost / cost of going on)

So one number sets all the margins, and disagreement is spent where it saves the most time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from ...engine.bundle.manifest import Stage
from ...engine.inference.agreement import Agreement, binomial_tail
from .candidates import Candidate, Outcomes, Pass, by_graph

# This share of a candidate's images, those with the least margin, counts as its close calls.
_CLOSE_CALLS = 0.1

RISK = 0.05
# This agreement is kept on imitations of shift, so that 95% holds on other kinds of shift.
SHIFTED_AGREEMENT = 0.98

# Margins follow the logarithm, so the steps are fine where calibrations end, and coarse far above.
_ERROR_COSTS = np.exp(np.geomspace(80, 1, 250) - 6).tolist()


@dataclass(frozen=True)
class Selection:
    """A selection makes stages of the candidates that `kept` numbers.

    `costs` gives each graph's time for a pass, and `onward` each candidate's cost of going on. Both
    are shares of exact mode's time.
    """

    candidates: Sequence[Candidate]
    noise: np.ndarray
    onward: np.ndarray
    costs: dict[str, float]
    kept: tuple[int, ...]

    @classmethod
    def fit(
        cls, candidates: Sequence[Candidate], found: Outcomes, seconds: dict[str, float]
    ) -> "Selection":
        """Return a selection of every candidate. `seconds` gives each graph's time for a pass."""
        exact = candidates[-1].weights
        exact_seconds = sum(seconds[member] for member, _ in exact)
        costs = {graph: time / exact_seconds for graph, time in seconds.items()}
        # Going on costs about as much again, and what a student finds hard soon needs a member.
        spent = np.array([sum(costs[graph] for graph, _ in one.weights) for one in candidates])
        return cls(
            candidates=candidates,
            noise=np.array(list(map(_noise, found.margins, found.lead))),
            onward=np.maximum(spent, 1 / len(exact)),
            costs=costs,
            kept=tuple(range(len(candidates))),
        )

    def margins(self, error_cost: float) -> np.ndarray:
        """Return the margin of every candidate, whether it is kept or not."""
        return self.noise * np.log(error_cost / self.onward).clip(min=0)

    def exits(self, found: Outcomes, error_cost: float) -> np.ndarray:
        """Return the position in `kept` at which each image leaves."""
        kept = list(self.kept)
        sure = found.margins[kept] > self.margins(error_cost)[kept, None]
        sure[-1] = True
        return sure.argmax(axis=0)

    def agrees(self, found: Outcomes, error_cost: float) -> np.ndarray:
        answering = np.array(self.kept)[self.exits(found, error_cost)]
        return found.labels[answering, np.arange(len(answering))] == found.labels[-1]

    def cost(self, found: Outcomes, error_cost: float) -> float:
        """Return the mean model time for an image, as a share of exact mode's."""
        steps = [sum(self.costs[graph] for graph, _ in new) for _, new in self._steps()]
        return float(np.cumsum(steps)[self.exits(found, error_cost)].mean())

    def pruned(self, found: Outcomes, error_cost: float) -> "Selection":
        """Drop the stages that add no pass or save less than 1%, the least useful first."""
        shorter = [
            replace(self, kept=tuple(number for number in self.kept if number != dropped))
            for dropped in self.kept[:-1]
        ]
        for without, (_, new) in zip(shorter, self._steps(), strict=False):
            if not new:
                return without.pruned(found, error_cost)
        best = min(shorter, key=lambda selection: selection.cost(found, error_cost), default=None)
        if best is None or best.cost(found, error_cost) > 1.01 * self.cost(found, error_cost):
            return self
        return best.pruned(found, error_cost)

    def stages(self, error_cost: float, suffix: str = "") -> tuple[Stage, ...]:
        """Return the stages. `suffix` ends each name but the last, which is always "exact"."""
        stages = []
        for number, (earlier, new) in zip(self.kept, self._steps(), strict=True):
            candidate, last = self.candidates[number], number == self.kept[-1]
            weights = [candidate.weights.get(one, 0.0) for one in (*earlier, *new)]
            stages.append(
                Stage(
                    name=candidate.name if last else candidate.name + suffix,
                    passes=by_graph(new),
                    margin=None if last else float(self.margins(error_cost)[number]),
                    fresh=not earlier,
                    weights=weights if len(set(weights)) > 1 else None,
                )
            )
        return tuple(stages)

    def _steps(self) -> Iterator[tuple[list[Pass], list[Pass]]]:
        """Yield the passes that each stage takes over from earlier ones, and those that it adds."""
        made: list[Pass] = []
        for candidate in (self.candidates[number] for number in self.kept):
            if candidate.weights.keys().isdisjoint(made):
                made = []
            added = by_graph([one for one in candidate.weights if one not in made])
            new = [(graph, view) for graph, views in added.items() for view in views]
            yield made, new
            made = made + new


def _noise(margins: np.ndarray, lead: np.ndarray) -> float:
    """Return the scale of a logistic distribution as wide as the errors of the closest margins."""
    close = np.argsort(margins)[: max(round(_CLOSE_CALLS * len(margins)), 20)]
    deviation = np.sqrt(np.mean((margins[close] - lead[close]) ** 2))
    return float(np.nan_to_num(deviation, nan=1e9) * np.sqrt(3) / np.pi)


def images_needed(agreement: float) -> int:
    """Return the fewest test images that could prove `agreement`, if all of them agreed."""
    return math.ceil(math.log(RISK) / math.log(agreement))


def choose(
    selection: Selection,
    *,
    fit: Outcomes,
    shifted: Sequence[Outcomes],
    tests: Sequence[Outcomes],
    agreement: float,
) -> tuple[Selection, float] | None:
    """Return the pruned selection and its least safe error cost, or None if no cost is safe.

    The `fit` images shape the stages. The test images then try error costs from the highest down,
    and stop at the first that fails. Testing in a fixed order needs no correction for the number of
    tests (Learn then Test; Angelopoulos et al. 2021). `tests` holds the test images' outcomes for
    each way in which the stages may be run.
    """

    def is_robust(stages: Selection, error_cost: float) -> bool:
        floor = min(agreement, SHIFTED_AGREEMENT)
        return all(stages.agrees(found, error_cost).mean() >= floor for found in shifted)

    def fits(error_cost: float) -> bool:
        agrees = selection.agrees(fit, error_cost)
        return agrees.mean() >= agreement and is_robust(selection, error_cost)

    def holds(stages: Selection, error_cost: float) -> bool:
        return is_robust(stages, error_cost) and all(
            proves(stages.agrees(test, error_cost), test.labels[-1], agreement) for test in tests
        )

    # The test will need a higher error cost than the fit does, so prune at a somewhat higher one.
    pruned = selection.pruned(fit, 1.5 * (_least(fits) or _ERROR_COSTS[0]))
    error_cost = _least(lambda cost: holds(pruned, cost))
    return None if error_cost is None else (pruned, error_cost)


def proves(agrees: np.ndarray, labels: np.ndarray, agreement: float) -> bool:
    """Return whether the whole is significantly above `agreement`, and no class is below it.

    Two wrong answers can fail a rare class, though the average would absorb them. Among dozens of
    classes a single one cannot, because chance alone would often put one in some rare class.
    """
    above = binomial_tail(int((~agrees).sum()), len(agrees), 1 - agreement) <= RISK
    classes = by_class(agrees, labels).values()
    return above and not any(found.is_below(agreement, len(classes)) for found in classes)


def by_class(agrees: np.ndarray, labels: np.ndarray) -> dict[int, Agreement]:
    """Return the agreement within each of exact mode's labels."""
    groups = {int(label): agrees[labels == label] for label in np.unique(labels)}
    return {label: Agreement.of(int(group.sum()), len(group)) for label, group in groups.items()}


def _least(passes: Callable[[float], bool]) -> float | None:
    return min(takewhile(passes, _ERROR_COSTS), default=None)
