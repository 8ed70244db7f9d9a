from pathlib import Path

from codend.bench import label_curve, large_refit
from codend.engine import classify

MODEL = Path(__file__).parents[1] / "released/version-2/ensemble"


def test_they_score_unchecked_images_and_refit_every_row(labelled, tmp_path, no_worker_processes):
    classify(labelled, run := tmp_path / "run", model=MODEL, embeddings=True, workers=1)
    (trial,) = label_curve.measure(run, labelled, [50], seeds=1).to_pylist()
    assert trial["after"] > max(trial["before"], 0.7) and not (run / "checked.sqlite").exists()
    cost = large_refit.measure(run, rows=500, labels=50)
    assert (cost["images"], cost["labels"]) == (500, 50) and cost["memory_mb"] > 50
