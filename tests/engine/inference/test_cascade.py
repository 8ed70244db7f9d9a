"""The scheduler against a plain loop, on a back end that looks its scores up."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from codend.engine import Preprocessing
from codend.engine.backends.contract import Backend
from codend.engine.bundle.architecture import Architecture
from codend.engine.bundle.manifest import Manifest, Member, Stage
from codend.engine.bundle.views import equally_spaced
from codend.engine.inference.cascade import MAX_CHUNK, Cascade

IMAGES = 20_000
_random = np.random.default_rng(0)
_truth = _random.normal(0, 2, (IMAGES, 1, 3))
SCORES = {g: log_softmax(_truth + _random.normal(0, 1, (IMAGES, 4, 3)), axis=2) for g in "sab"}
STAGES = (
    Stage("student", {"s": [0]}, 3.0, fresh=True),
    Stage("two", {"a": [0], "b": [1]}, 1.5, fresh=True),
    Stage("exact", {"a": [1, 2, 3], "b": [2, 3, 0]}),
)
# As after int8 stages: the last starts afresh, and the audit shares its batches.
AFRESH = (*STAGES[:2], Stage("exact", {"a": [0, 1, 2, 3], "b": [1, 2, 3, 0]}, fresh=True))


class Lookup(Backend):
    name = device = "lookup"

    def __init__(self, lanes, batch_size):
        self.lanes, self.batch_size, self.calls = lanes, batch_size, []

    def run(self, graph, images, views):
        assert len(images) * len(views) <= self.batch_size * 4
        self.calls.append((graph, len(views), len(images)))
        return SCORES[graph][images[:, 0, 0, :2].astype(int) @ [256, 1]][:, list(views)]


def answer(backend, sizes, mean="geometric", stages=STAGES, audit=7):
    members = tuple(Member(name, Architecture("x")) for name in "ab")
    manifest = Manifest("m", tuple("xyz"), Preprocessing(8), members, equally_spaced(4), mean)
    groups = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    buffer = np.zeros((MAX_CHUNK, 8, 8, 3), np.uint8)

    def fill(group):  # one buffer for all chunks, as with shared memory
        pixels = buffer[: len(group)]
        pixels[:, 0, 0, 0], pixels[:, 0, 0, 1] = np.divmod(group, 256)
        return group, pixels, group % audit == 0

    chunks = map(fill, groups)
    return list(Cascade(backend, manifest, stages or (manifest.exact,)).answer(chunks))


@cache
def by_hand(image, mean):
    def pool(*passes):
        scores = np.exp([SCORES[graph][image, view] for graph, view in passes])
        return scores.prod(0) ** (1 / len(passes)) if mean == "geometric" else scores.mean(0)

    exact = pool(*[(graph, view) for graph in "ab" for view in range(4)])
    audit = exact.argmax() if image % 7 == 0 else -1
    for raw, margin, passes in ((pool(("s", 0)), 3.0, 1), (pool(("a", 0), ("b", 1)), 1.5, 3)):
        if np.log(np.sort(raw)[-1] / np.sort(raw)[-2]) > margin:
            return raw, passes, audit
    return exact, 9, audit


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=10),
    st.integers(1, 3),
    st.integers(1, 20),
    st.sampled_from(["geometric", "arithmetic"]),
    st.sampled_from([STAGES, AFRESH]),
)
def test_an_answer_does_not_depend_on_batches_or_lanes(sizes, lanes, batch_size, mean, stages):
    answered = answer(Lookup(lanes, batch_size), sizes, mean, stages)
    assert [len(group) for group, _ in answered] == sizes
    assert_as_by_hand(answered, mean, stages)


def assert_as_by_hand(answered, mean, stages):
    for group, answers in answered:
        expected = [by_hand(image, mean) for image in group]
        assert np.allclose(answers.raw.ravel(), np.ravel([raw for raw, _, _ in expected]))
        spent = {1: 1, 3: 3, 9: 11 if stages is AFRESH else 9}
        assert answers.passes.tolist() == [spent[passes] for _, passes, _ in expected]
        assert answers.audit.tolist() == [audit for _, _, audit in expected]


@pytest.mark.parametrize("mean", ["geometric", "arithmetic"])
def test_a_stage_weighs_its_own_passes_and_those_before_it(mean):
    stages = (
        STAGES[0],
        Stage("mixed", {"a": [0], "b": [1]}, 1.5, weights=[0.2, 0.5, 0.3]),
        Stage("exact", {"a": [1, 2, 3], "b": [2, 3, 0]}, weights=[0, *[1 / 8] * 8]),
    )
    ((images, answers),) = answer(Lookup(2, 8), [200], mean, stages)
    assert set(answers.stage) == {0, 1, 2}
    scores = np.exp([SCORES["s"][images, 0], SCORES["a"][images, 0], SCORES["b"][images, 1]])
    weights = np.array([0.2, 0.5, 0.3])[:, None, None]
    mixed = (scores**weights).prod(0) if mean == "geometric" else (scores * weights).sum(0)
    ((_, exact),) = answer(Lookup(2, 8), [200], mean, None)
    expected = np.choose(answers.stage[:, None], [scores[0], mixed, exact.raw])
    np.testing.assert_allclose(answers.raw, expected, rtol=1e-5)
    assert answers.audit[::7].tolist() == exact.label[::7].tolist()


def test_rows_and_slots_are_used_again_and_again():
    answered = answer(Lookup(1, 1), [MAX_CHUNK, 100, 0, 1] * 6, stages=AFRESH)
    assert_as_by_hand(answered, "geometric", AFRESH)


def test_a_stage_that_few_images_reach_still_fills_its_batches(monkeypatch):
    monkeypatch.setattr("codend.engine.inference.cascade._PATIENCE", 600)
    backend, stages = Lookup(2, 16), (Stage("student", {"s": [0]}, 0.02, fresh=True), AFRESH[-1])
    answer(backend, [250] * 80, stages=stages, audit=100)
    sizes = [images for graph, _, images in backend.calls if graph == "a"]
    assert sum(sizes) < 0.03 * IMAGES
    assert np.mean(sizes) >= 0.9 * 16


@pytest.mark.parametrize("stages", [None, STAGES])
def test_batches_are_full_though_samples_are_small(stages):
    backend = Lookup(2, 8)
    answer(backend, [3] * 660, stages=stages)
    for kind in {call[:2] for call in backend.calls}:
        sizes = [call[2] for call in backend.calls if call[:2] == kind]
        assert np.mean(sizes) >= 0.8 * (32 // kind[1])


def test_a_failure_of_the_back_end_reaches_the_caller():
    backend = Lookup(2, 8)
    backend.run = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        answer(backend, [5, 5])
