from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from codend.engine import Classifier, Preprocessing, classify, open_bundle
from codend.engine.backends.onnxruntime import cpu_session
from codend.engine.bundle.architecture import Architecture
from codend.engine.images.synthetic import draw_organisms
from codend.engine.sharding import stable_hash
from codend.engine.sources.subset import sample_images
from codend.export.fast.calibration import CALIBRATION_SALT, fewest_images
from codend.training import distil
from codend.training.student import distillation, fitting
from codend.training.student.copies import changed_copy
from codend.training.student.fitting import orthogonalised
from codend.training.student.training_set import gather_training_set, held_out_of

pytestmark = pytest.mark.usefixtures("no_worker_processes")

TEACHER = Path(__file__).parents[2] / "released/version-1/ensemble"


@pytest.mark.parametrize("shape", [(16, 72), (40, 12)])
def test_an_update_keeps_its_singular_vectors_and_loses_its_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert values.diag().min() > 0.6 and values.diag().max() < 1.25


@pytest.mark.parametrize("recipe", [{"footer": 5}, {"fit": "squash"}, {"fill": "edge"}])
@pytest.mark.parametrize("shape", [(1, 1), (30, 9)])
def test_copies_are_model_inputs_and_differ(recipe, shape):
    recipe, random = Preprocessing(size=16, canvas=32, **recipe), np.random.default_rng(0)
    image, other = np.full((*shape, 3), 120, np.uint8), recipe.apply(draw_organisms(1)[0])
    copies = np.stack([changed_copy(image, other, recipe, random) for _ in range(100)])
    assert (copies.shape, copies.dtype) == ((100, 16, 16, 3), np.uint8)
    assert len(np.unique(copies, axis=0)) > 80


def test_a_runs_scores_serve_the_images_and_copies_get_their_own(labelled, tmp_path):
    bundle = open_bundle(TEACHER)
    classify(labelled, tmp_path / "run", model=bundle)
    options = {"images": 50, "copies": 1, "size": 32, "run": tmp_path / "run", "device": "cpu"}
    training, held_out = gather_training_set(labelled, bundle, tmp_path / "work", **options)
    assert (len(training.scores), len(held_out.scores)) == (76, 12)
    with Classifier(bundle) as classifier:
        ids = sorted(sample_images(labelled, 50), key=lambda id: stable_hash(id, CALIBRATION_SALT))
        rows = classifier.predict(labelled / id for id in ids)
    np.testing.assert_allclose(training.scores[:38], rows["scores"].to_pylist()[12:], atol=1e-5)

    inputs = {"images": training.pixels[38:], "views": np.arange(3)}
    (log_scores,) = cpu_session(bundle.graph("member-1.int8")).run(None, inputs)
    # The teacher stops after one, two or three passes, the sooner the surer it is.
    means = torch.from_numpy(log_scores).cumsum(1) / torch.arange(1, 4)[:, None]
    leads = -means.topk(2).values.diff()[..., 0]
    stops = (leads > torch.tensor([4, 2, -1])).int().argmax(1)
    assert len(stops.unique()) > 1
    expected = means[torch.arange(len(stops)), stops].softmax(1)
    np.testing.assert_allclose(training.scores[38:], expected, atol=1e-4)


def test_an_archive_of_3600_images_or_more_keeps_enough_back_for_the_default_promise():
    assert min(map(held_out_of, range(3600, 60_000))) >= fewest_images(0.995)


def test_a_stopped_distillation_ends_with_the_same_student(labelled, tmp_path, monkeypatch):
    options = {"model": TEACHER, "arch": "small", "size": 16, "epochs": 2, "device": "cpu"}
    whole = distil(labelled, tmp_path / "whole", **options)
    jitter = fitting._jitter

    def stop_after_an_epoch(batch):
        if (tmp_path / "stopped/work/checkpoint").exists():
            raise KeyboardInterrupt
        return jitter(batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "_jitter", stop_after_an_epoch)
        distil(labelled, tmp_path / "stopped", **options)
    stopped = distil(labelled, tmp_path / "stopped", **options)
    torch.testing.assert_close(*(load_file(f / "student.safetensors") for f in (whole, stopped)))


def test_a_small_student_starts_from_the_built_in_ones_features_with_its_own_classes():
    teacher, built_in = open_bundle(TEACHER), load_file(open_bundle().weights("small"))
    start = distillation._starting_network(teacher, Architecture("small")).state_dict()
    assert torch.equal(start["0.weight"], built_in["0.weight"].float())
    assert len([*start.values()][-1]) == len(teacher.classes) != len(open_bundle().classes)
