import numpy as np
import pyarrow as pa
import pytest
from archives import jpeg, write_files
from runs import images, write_run

from codend.engine import open_run
from codend.engine.bundle.embedding import EMBEDDING, WIDTH, embedding_column, quantise
from codend.engine.files import write_json
from codend.engine.sharding import Shard
from codend.engine.sources.locators import digest_of
from codend.engine.store.parts import list_parts
from codend.engine.store.tables import Tables
from codend.review import Review
from codend.review.page.routes import make_app

CLASSES = ("bosmina", "cyclops", "<img src=x onerror=alert(1)>")
# Each day's images, and the least and greatest confidence among them.
DAYS = {"2020-05-14": (150, 0.85, 1), "2020-05-15": (40, 0.35, 0.6), None: (10, 0.7, 0.9)}


@pytest.fixture
def run(tmp_path):
    """200 rows in three parts, with their images. 60% are bosmina."""
    random, tables = np.random.default_rng(0), []
    for day, (count, *confidences) in DAYS.items():
        truth = np.resize([0, 0, 0, 0, 0, 0, 1, 1, 1, 2], count)
        confidence = random.uniform(*confidences, count)
        rows = images(truth, day and f"{day} 23:59", confidence=confidence, classes=CLASSES)
        files = {id: jpeg(number) for number, id in enumerate(rows["id"].to_pylist())}
        write_files(tmp_path / "archive", files)
        digests = [digest_of(id.rpartition("/")[2], data) for id, data in files.items()]
        for name, cells in {"file": rows["id"], "file_digest": pa.array(digests)}.items():
            rows = rows.set_column(rows.column_names.index(name), name, cells)
        tables.append(rows)
    return write_run(tmp_path / "run", *tables, classes=CLASSES, archive=tmp_path / "archive")


@pytest.fixture
def embedded(run):
    """`run` with embeddings. An image's look is the last digit of its number."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(10, WIDTH))

    def embed(rows):
        own = looks[[int(id[-6]) for id in rows["id"].to_pylist()]]
        values = quantise(own + random.normal(size=own.shape) / 2)
        return rows.append_column(EMBEDDING, embedding_column(values))

    for part in list_parts(run.path / "predictions"):
        Tables(run.path, Shard()).revise(part, embed)
    write_json(run.path / "run.json", run.header | {"embeddings": True})
    return open_run(run.path)


@pytest.fixture
def client(run):
    return make_app(Review(run)).test_client()
