"""A student and int8 graphs, from `codend distil` to a fast run."""

import json
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import numpy as np
import onnx
import pytest
import torch
from archives import encode, write_files
from onnxruntime import InferenceSession, SessionOptions
from timm.models import VisionTransformer
from torch import nn

from codend.engine import Classifier, CodendError, Preprocessing, open_bundle
from codend.engine.backends.int8 import open_with_int8
from codend.engine.backends.onnxruntime import cpu_session
from codend.engine.bundle.bundle import Bundle
from codend.engine.bundle.member_module import MemberModule
from codend.engine.bundle.views import equally_spaced
from codend.engine.images.decoding import read_image
from codend.engine.images.perturbations import PERTURBATIONS
from codend.engine.images.synthetic import draw_organisms
from codend.engine.settings import Settings
from codend.export import export
from codend.export.fast.calibration import Calibration, CalibrationImages, calibrate
from codend.export.fast.int8 import quantise
from codend.export.fast.student import read_students
from codend.export.graphs.torch_member import trace
from codend.training import distil

# Stored weights, since a teacher trained here would be another one on each kind of CPU.
TEACHER = Path(__file__).parents[2] / "released/version-1/ensemble"
OPTIONS = {"arch": "small", "copies": 5, "epochs": 12}


def drawn_archive(folder, count, seed):
    images = draw_organisms(count, seed=seed)
    return write_files(folder, {f"{n}.jpeg": encode(image) for n, image in enumerate(images)})


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return drawn_archive(tmp_path_factory.mktemp("unlabelled"), 300, seed=2)


@pytest.fixture(scope="module")
def student(unlabelled, tmp_path_factory):
    return distil(unlabelled, tmp_path_factory.mktemp("student"), model=TEACHER, **OPTIONS)


def set_times(backend, graphs, bundle):
    """Timings of such small graphs are noise, and would choose other stages from run to run."""
    return {g: (1 if "member" in g else 0.02) * (0.3 if "int8" in g else 1) for g in graphs}


@pytest.fixture(scope="module")
def quicker(student, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quicker")
    options = {"agreement": 0.9, "int8": True, "student": student}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("codend.export.fast.calibration.time_passes", set_times)
        archive = drawn_archive(folder / "archive", 300, seed=3)
        return export(TEACHER, folder / "bundle", calibrate_on=archive, **options)


@pytest.fixture(scope="module")
def unseen():
    return draw_organisms(200, seed=4)


def both_modes(bundle, images):
    with Classifier(bundle, mode="fast") as fast, Classifier(bundle) as exact:
        rows, expected = fast.predict(images).to_pydict(), exact.predict(images).to_pydict()
    return np.mean(np.array(rows["label"]) == expected["label"]), rows["stage"]


def test_a_student_answers_most_unseen_images_and_keeps_the_promise(quicker, unseen):
    first = quicker.stages("fast")[0]
    assert list(first.passes) == ["small.int8"]
    assert quicker.graph("small").is_file() and quicker.weights("small").is_file()
    agreement, stages = both_modes(quicker, unseen)
    assert agreement >= 0.9 and sum(stage.startswith("student") for stage in stages) > 100


@pytest.mark.parametrize("shift", PERTURBATIONS)
def test_the_stages_keep_agreeing_under_shift(shift, quicker, unseen):
    sample = CalibrationImages.of_archive(quicker.path.parent / "archive", 300).preferred
    calibrated = [PERTURBATIONS[shift](read_image(path)) for path in sample[:100]]
    agreement, _ = both_modes(quicker, calibrated)
    assert agreement == quicker.manifest.fast.evidence["shifted"][shift]["rate"] >= 0.9
    agreement, _ = both_modes(quicker, list(map(PERTURBATIONS[shift], unseen)))
    # Three standard errors below a 90% that was measured on 100 images, and is again on 200.
    assert agreement >= 0.79


def test_a_new_fast_mode_continues_the_runs_of_the_one_before_under_other_names(quicker):
    earlier = open_bundle(TEACHER)
    assert quicker.fingerprint("fast") != earlier.fingerprint("fast")
    for mode, other in (("fast", "exact"), ("exact", "fast")):
        assert quicker.continues(earlier.fingerprint(mode), mode)
        assert not quicker.continues(earlier.fingerprint(other), mode)
    assert not earlier.continues(quicker.fingerprint("fast"), "fast")
    old, new = ({stage.name for stage in one.stages("fast")} for one in (earlier, quicker))
    assert old & new == {"exact"} and all(name.endswith(".v2") for name in new - old)


def test_a_lower_promise_continues_no_earlier_run(quicker, unlabelled, tmp_path):
    bundle = open_bundle(shutil.copytree(TEACHER, tmp_path / "bundle"))
    bundle = Bundle(bundle.path, replace(bundle.manifest, fast=None))
    images = CalibrationImages.of_archive(unlabelled, 100)
    same, lower = (calibrate(bundle, Calibration(images, a), quicker).fast for a in (0.9, 0.8))
    assert same.replaces == (open_bundle(TEACHER).fingerprint("fast"), quicker.fingerprint("fast"))
    assert lower.replaces == ()


def test_students_come_from_folders_and_bundles(student, quicker):
    trained, carried = read_students([student, quicker.path, student])
    assert replace(trained, weights=quicker.weights("small"), seen=frozenset()) == carried
    with pytest.raises(CodendError, match="has no student"):
        read_students(TEACHER)


def test_the_students_own_archive_calibrates_it_on_all_that_was_held_out(
    student, unlabelled, tmp_path
):
    bundle = open_bundle(shutil.copytree(TEACHER, tmp_path / "bundle"))
    images = CalibrationImages.of_archive(unlabelled, 100)
    with pytest.raises(CodendError, match="has 75 that the student never saw"):
        calibrate(bundle, Calibration(images, 0.95, students=read_students(student)))


def test_a_student_belongs_to_its_teacher_and_settings(student, unlabelled, labelled):
    assert json.loads((student / "student.json").read_text())["size"] == 32
    with pytest.raises(CodendError, match="other images or settings"):
        distil(unlabelled, student, model=TEACHER, **OPTIONS, size=20)
    images = CalibrationImages.of_archive(labelled, 100)
    with pytest.raises(CodendError, match="distilled from another model"):
        calibrate(open_bundle(), Calibration(images, students=read_students(student)))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"student": "mistyped"}, "no finished student"), ({"agreement": 99.5}, "between 0.5")],
)
def test_a_wrong_option_is_refused_before_the_long_work(
    options, message, trained, tmp_path, caplog
):
    with caplog.at_level("INFO", "codend"), pytest.raises(CodendError, match=message):
        export(trained, tmp_path / "bundle", **options)
    assert "Exporting" not in caplog.text


def test_int8_follows_its_member_and_ignores_batch_mates(tiny, tmp_path):
    bundle = open_bundle(tiny)
    images = np.stack([bundle.manifest.preprocessing.apply(i) for i in draw_organisms(60, seed=5)])
    quantise(bundle.graph("member-1"), tmp_path / "int8.onnx", images[:30])

    def scores(graph, batch):
        inputs = {"images": batch, "views": np.zeros(1, np.int64)}
        return np.exp(cpu_session(graph).run(None, inputs)[0][:, 0])

    narrow = scores(tmp_path / "int8.onnx", images[30:])
    assert 0 < np.abs(narrow - scores(bundle.graph("member-1"), images[30:])).mean() < 0.03
    np.testing.assert_allclose(scores(tmp_path / "int8.onnx", images[30:31]), narrow[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "size", "as_bytes"),
    [({}, None, True), ({"std": (0.5,) * 3}, None, True), ({"mean": (0.5,) * 3}, None, False),
     ({"std": (0.2, 0.5, 1)}, None, False), ({}, 16, False)],
)  # fmt: skip
def test_pixels_stay_bytes_where_they_are_only_scaled(change, size, as_bytes, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    preprocessing = Preprocessing(size=32, **change)
    module = MemberModule(nn.Sequential(*layers), preprocessing, equally_spaced(4), size)
    onnx.save(trace(module), tmp_path / "float.onnx")
    images = np.stack([preprocessing.apply(image) for image in draw_organisms(16)])
    quantise(tmp_path / "float.onnx", tmp_path / "int8.onnx", images)

    nodes = onnx.load(tmp_path / "int8.onnx").graph.node
    assert any(n.op_type == "Cast" and n.input == ["images"] for n in nodes) != as_bytes
    for views in (np.array([0]), np.array([1, 2])):
        (found,) = cpu_session(tmp_path / "int8.onnx").run(None, {"images": images, "views": views})
        expected = module(torch.from_numpy(images), torch.from_numpy(views)).detach()
        np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_transformer_has_its_gelus_fused_and_only_its_weights_products_quantised(tmp_path):
    torch.manual_seed(0)
    network = VisionTransformer(32, 8, num_classes=4, embed_dim=32, depth=2, num_heads=2)
    module = MemberModule(network, Preprocessing(size=32), equally_spaced(4))
    onnx.save(trace(module), tmp_path / "float.onnx")
    images = np.stack([Preprocessing(size=32).apply(image) for image in draw_organisms(16)])
    quantise(tmp_path / "float.onnx", tmp_path / "int8.onnx", images)
    expected = module(torch.from_numpy(images), torch.arange(4)).detach()

    for graph, error, products in (("float", 1e-5, 0), ("int8", 0.02, 8)):
        options = SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
        session = InferenceSession(tmp_path / f"{graph}.onnx", options)
        (found,) = session.run(None, {"images": images, "views": np.arange(4)})
        np.testing.assert_allclose(found, expected, atol=error)
        kinds = Counter(node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node)
        assert kinds["Erf"] == 0 and kinds["Softmax"] == 2
        assert kinds["MatMulIntegerToFloat"] + kinds["QLinearMatMul"] == products


@pytest.mark.parametrize("views", [[0], [1], [0, 0], [3, 0]])
def test_the_upright_shortcut_changes_no_view(views, quicker, unseen):
    images = np.stack([quicker.manifest.preprocessing.apply(image) for image in unseen[:5]])
    session = cpu_session(quicker.graph("small.int8"))
    (every,) = session.run(None, {"images": images, "views": np.arange(4)})
    (found,) = session.run(None, {"images": images, "views": np.array(views)})
    np.testing.assert_allclose(found, every[:, views], atol=1e-5)
    assert np.abs(every[:, 0] - every[:, 1]).max() > 0.01


def test_a_large_int8_call_is_shared_among_the_cores_and_answers_alike(monkeypatch):
    bundle, run = open_bundle(), InferenceSession.run
    images = np.stack([bundle.manifest.preprocessing.apply(i) for i in draw_organisms(50, seed=5)])
    inputs = {"images": images, "views": np.array([2, 0])}
    (whole,) = cpu_session(bundle.graph("small.int8")).run(None, inputs)
    both = Barrier(2, timeout=60)  # broken unless two pieces run at once

    def side_by_side(*arguments):
        both.wait()
        return run(*arguments)

    settings = Settings(device="cpu", cores=2)
    with closing(open_with_int8(bundle, ["small.int8"], settings)) as backend:
        monkeypatch.setattr(InferenceSession, "run", side_by_side)
        np.testing.assert_allclose(backend.run("small.int8", images, [2, 0]), whole, atol=1e-5)


def test_a_fast_mode_that_saves_nothing_says_so_and_says_what_would_help(
    unlabelled, tmp_path, codend
):
    options = "--rotations", 1, "--calibrate-on", unlabelled, "--agreement", 0.9
    result = codend("export", TEACHER, "-o", tmp_path / "bundle", *options)
    words = " ".join(result.stdout.split())
    assert "saves no time" in words and "--fast ARCHIVE" in words and "calibrated for" not in words
