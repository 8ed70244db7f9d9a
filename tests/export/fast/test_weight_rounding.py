import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codend.engine import open_bundle
from codend.engine.backends.onnxruntime import cpu_session
from codend.engine.images.synthetic import draw_organisms
from codend.export.fast.int8 import quantise, round_with_feedback


@pytest.mark.parametrize("moments", [np.diag(np.arange(20.0)), np.zeros((20, 20))])
def test_inputs_that_are_unrelated_or_dead_round_to_the_nearest(moments):
    weights = np.random.default_rng(0).uniform(-70, 70, (6, 20))
    rounded = round_with_feedback(weights, moments, 64)
    np.testing.assert_array_equal(rounded, weights.round().clip(-64, 64))


def test_a_twin_input_makes_up_for_the_first():
    assert round_with_feedback(np.array([[0.4, 0.4]]), np.ones((2, 2)), 64).tolist() == [[0, 1]]


@given(seed=st.integers(0, 10_000))
def test_outputs_stray_less_than_with_the_nearest_weights(seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(400, 4)) @ random.normal(size=(4, 40))
    inputs += random.normal(0, 0.1, inputs.shape)
    weights = random.uniform(-64, 64, (16, 40))
    rounded = round_with_feedback(weights, inputs[:200].T @ inputs[:200], 64)
    ours, nearest = (np.std(inputs[200:] @ (w - weights).T) for w in (rounded, weights.round()))
    assert ours < 0.7 * nearest and np.abs(rounded).max() <= 64


def test_a_built_in_members_int8_graph_gains(tmp_path, monkeypatch):
    bundle = open_bundle()
    images = np.stack([bundle.manifest.preprocessing.apply(i) for i in draw_organisms(64, seed=5)])
    inputs = {"images": images[32:], "views": np.zeros(1, np.int64)}
    (expected,) = cpu_session(bundle.graph("member-1")).run(None, inputs)

    def error():
        quantise(bundle.graph("member-1"), tmp_path / "int8.onnx", images[:32])
        return np.std(cpu_session(tmp_path / "int8.onnx").run(None, inputs)[0] - expected)

    ours = error()
    monkeypatch.setattr("codend.export.fast.int8.round_again", lambda *_: None)
    assert ours < 0.85 * error()
