import json

import numpy as np
import pyarrow as pa
import pytest
from runs import images, write_run
from taxa import BENTHIC, CLASSES


@pytest.fixture(scope="session")
def benthic(tmp_path_factory):
    path = tmp_path_factory.mktemp("taxonomy") / "benthic.csv"
    path.write_text(BENTHIC)
    return path


@pytest.fixture
def figures(codend):
    """A command's JSON."""

    def run(*words):
        result = codend(*words, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def refusal(codend):
    """A command's last line, which must be an error."""

    def run(*words):
        result = codend(*words)
        assert result.exit_code in (1, 2), result.stdout
        return result.stderr.splitlines()[-1]

    return run


@pytest.fixture
def scored_run(tmp_path):
    """A run of `CLASSES` from {id: scores}, with a part for each folder."""

    def write(scores, name="run"):
        tables = []
        for sample in dict.fromkeys(id.rpartition("/")[0] for id in scores):
            ids = [id for id in scores if id.rpartition("/")[0] == sample]
            values = np.array([scores[id] for id in ids], np.float32)
            rows = images(
                values.argmax(1), sample=sample, confidence=values.max(1), classes=CLASSES
            )
            for column, cells in (("id", ids), ("scores", list(values))):
                field = rows.schema.field(column)
                place = rows.column_names.index(column)
                rows = rows.set_column(place, field, pa.array(cells, field.type))
            tables.append(rows)
        return write_run(tmp_path / name, *tables, classes=CLASSES).path

    return write
