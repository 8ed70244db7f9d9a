from pathlib import Path

from archives import table

from codend.bench import label_curve, large_refit
from codend.engine import classify

MODEL = Path(__file__).parents[1] / "released/version-2/ensemble"


def test_they_score_unchecked_images_and_refit_every_row(labelled, tmp_path, no_worker_processes):
    classify(labelled, run := tmp_path / "run", model=MODEL, embeddings=True, workers=1)
    renamed = "".join(f"{id},new {id.split('/')[0]}\n" for id in table(run))
    (labels := tmp_path / "labels.csv").write_text(f"id,label\n{renamed}")
    (trial,) = label_curve.measure(run, labels, [50], seeds=1).to_pylist()
    assert trial["before"] == 0 and trial["after"] > 0.8 and not (run / "checked.sqlite").exists()
    cost = large_refit.measure(run, rows=500, labels=50)
    assert (cost["images"], cost["labels"]) == (500, 50) and cost["memory_mb"] > 50
