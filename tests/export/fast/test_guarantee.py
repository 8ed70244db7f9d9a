import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from codend.engine.inference.agreement import Agreement, binomial_tail
from codend.export.fast.candidates import (
    from_every_view,
    interleave,
    make_candidates,
    outcomes_of,
)
from codend.export.fast.stage_selection import Selection, choose, images_needed, proves

EXACT = interleave(["a", "b"], 4)
POOLS = {"members": [("s", 0), *EXACT]}


def record(random, images, student_noise=1.0):
    truth = random.normal(0, 3, (images, 1, 6))
    noise = {"s": student_noise, "a": 0.7, "b": 0.7}
    return {
        g: special.log_softmax(truth + random.normal(0, s, (images, 4, 6)), axis=2)
        for g, s in noise.items()
    }


def calibrated(random, student_noise=1.0, student_cost=0.1, shifted=(), twins=()):
    fit, test = (record(random, count, student_noise) for count in (300, 600))
    fit, seconds = from_every_view(fit), {"s": student_cost, "a": 1, "b": 1}
    candidates = make_candidates(POOLS, EXACT, fit, seconds)
    fit, *tests = (outcomes_of(candidates, one, "geometric") for one in (fit, test, *twins))
    shifted = [outcomes_of(candidates, one, "geometric") for one in shifted]
    selection = Selection.fit(candidates, fit, seconds)
    return choose(selection, fit=fit, shifted=shifted, tests=tests, agreement=0.98)


def answers(selection, passes):
    return outcomes_of(selection.candidates, passes, "geometric")


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(0.001, 0.9999))
def test_intervals_and_tails_are_scipys(trials, share, chance):
    count = round(trials * share)
    found, wanted = Agreement.of(count, trials), stats.binomtest(count, trials)
    assert (found.low, found.high) == pytest.approx(wanted.proportion_ci(method="wilson"), abs=1e-9)
    assert binomial_tail(count, trials, chance) == pytest.approx(
        stats.binom.cdf(count, trials, chance), abs=1e-7
    )


def test_the_promise_holds_on_new_images_and_saves_work():
    random = np.random.default_rng(0)
    fresh, rates, costs = record(random, 20_000), [], []
    for selection, error_cost in (calibrated(random) for _ in range(30)):
        found = answers(selection, fresh)
        rates.append(selection.agrees(found, error_cost).mean())
        costs.append(selection.cost(found, error_cost))
    assert (np.array(rates) < 0.98).sum() <= 2
    assert np.median(costs) < 0.35


def test_shift_raises_the_error_cost():
    drifted = record(np.random.default_rng(5), 500, student_noise=4.0)
    selection, error_cost = calibrated(np.random.default_rng(1))
    assert selection.agrees(answers(selection, drifted), error_cost).mean() < 0.9
    selection, error_cost = calibrated(np.random.default_rng(1), shifted=[drifted])
    assert selection.agrees(answers(selection, drifted), error_cost).mean() >= 0.98


def test_the_promise_also_holds_for_graphs_that_stand_in_for_the_calibrated_ones():
    twins = record(np.random.default_rng(5), 600, student_noise=4.0)
    selection, error_cost = calibrated(np.random.default_rng(1), twins=[twins])
    found = answers(selection, twins)
    assert proves(selection.agrees(found, error_cost), found.labels[-1], 0.98)


def test_a_stage_takes_more_risk_where_going_on_costs_more():
    selection, error_cost = calibrated(np.random.default_rng(1))
    margins_in_noise = (selection.margins(error_cost) / selection.noise.clip(1e-9))[1:-1]
    assert margins_in_noise[0] > 0 and (np.diff(margins_in_noise) <= 1e-9).all()
    assert margins_in_noise[-1] < margins_in_noise[0]


@pytest.mark.parametrize(
    ("noise", "cost", "kept"), [(1, 0.1, True), (1, 30, False), (30, 0.1, False)]
)
def test_a_student_stays_only_if_it_pays_and_the_last_stage_is_the_ensemble(noise, cost, kept):
    selection, error_cost = calibrated(np.random.default_rng(2), noise, student_cost=cost)
    stages = selection.stages(error_cost)
    assert any("s" in stage.passes for stage in stages) == kept
    made = [(g, v) for stage in stages for g, views in stage.passes.items() for v in views]
    weights = dict(zip(made, stages[-1].weights or [1 / 8] * 8, strict=True))
    assert {one: weight for one, weight in weights.items() if weight} == dict.fromkeys(EXACT, 1 / 8)
    assert stages[-1].margin is None and all(stage.passes for stage in stages)


def test_passes_are_weighted_by_their_precision():
    """For independent errors, the best weights are in proportion to 1 / variance."""
    random = np.random.default_rng(0)
    truth = random.normal(0, 3, (20_000, 1, 6))
    noise = {"rough": 1.0, "fine": 0.5, "member": 0.0}
    passes = {g: truth + random.normal(0, s, truth.shape) for g, s in noise.items()}
    pool, seconds = [(graph, 0) for graph in noise], {"rough": 1, "fine": 5, "member": 100}
    first, second, last = make_candidates({"members": pool}, pool[2:], passes, seconds)
    assert first.weights == {("rough", 0): 1} and last.weights == {("member", 0): 1}
    assert second.weights == pytest.approx({("rough", 0): 0.2, ("fine", 0): 0.8}, abs=0.02)


def test_a_slow_member_comes_late_and_one_of_its_views_stands_for_all():
    random = np.random.default_rng(0)
    truth = random.normal(0, 3, (5000, 1, 6))
    passes = {
        graph: truth + random.normal(0, 1, truth.shape) + random.normal(0, 0.3, (5000, 4, 6))
        for graph in "ab"
    }
    candidates = make_candidates({"members": EXACT}, EXACT, passes, {"a": 1, "b": 1000})
    with_slow = [one.weights for one in candidates if ("b", 1) in one.weights]
    assert sum(graph == "a" for graph, _ in with_slow[0]) > 1
    assert with_slow[0]["b", 1] == pytest.approx(0.5, abs=0.05)


def test_a_rare_class_does_not_pay_for_the_average():
    labels = np.repeat([0, 1], [5000, 4])
    assert proves(np.arange(5004) != 0, labels, 0.995)
    assert not proves(np.arange(5004) != 5003, labels, 0.995)


def test_among_many_classes_one_wrong_answer_is_chance_and_two_are_not():
    labels = np.repeat(np.arange(30), [10, *[200] * 29])
    assert proves(np.arange(len(labels)) >= 1, labels, 0.995)
    assert not proves(np.arange(len(labels)) >= 2, labels, 0.995)


def test_too_few_images_prove_nothing():
    needed = images_needed(0.995)
    assert proves(np.ones(needed, bool), np.zeros(needed), 0.995)
    assert not proves(np.ones(needed - 1, bool), np.zeros(needed - 1), 0.995)
