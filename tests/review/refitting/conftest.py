import numpy as np
import pyarrow as pa
import pytest
from runs import images, write_run

from codend.engine import open_run
from codend.engine.bundle.embedding import WIDTH, embedding_column, quantise
from codend.engine.files import write_json

KNOWN = ("bosmina", "cyclops", "daphnia", "dirt")
TAXA = (*KNOWN, "hydra", "rotifer", "skin")


@pytest.fixture
def made_up(tmp_path):
    """A run with embeddings, and each id's true class. Class `c` is called `calls[c]`, but for a
    share of `slips` that nothing foretells. The larger the `noise`, the less looks tell."""

    def write(shares, calls, *, size=600, slips=0.0, noise=1.0, name="run", **options):
        random, days = np.random.default_rng(0), []
        centres = random.normal(size=(len(TAXA), WIDTH))
        for day in range(2):
            truth = random.choice(len(shares), size // 2, p=shares)
            label = np.array(calls)[truth]
            slipped = random.random(len(truth)) < slips
            label[slipped] = random.integers(len(KNOWN), size=slipped.sum())
            look = np.where(random.random(len(truth)) < 1 / noise, truth, 9)
            rows = images(
                look % 10, f"2020-05-1{day} 12:00", label=label, seed=day, classes="x" * 10
            )
            scores = np.where(np.eye(len(KNOWN), dtype=bool)[label], 0.9, 0.1 / 3)
            vectors = centres[truth] + random.normal(size=(len(truth), WIDTH)) * noise
            columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {
                "label": pa.array(KNOWN).take(label),
                "scores": pa.array(list(scores), pa.list_(pa.float32())),
                "truth": pa.array(TAXA).take(truth),
                "embedding": embedding_column(quantise(vectors)),
            }
            days.append(pa.table(columns))
        run = write_run(tmp_path / name, *days, classes=KNOWN, **options)
        write_json(run.path / "run.json", run.header | {"embeddings": "made-up"})
        truth = pa.concat_tables(days).select(["id", "truth"]).to_pydict().values()
        return open_run(run.path), dict(zip(*truth, strict=True))

    return write
