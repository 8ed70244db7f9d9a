"""A run's predictions, a batch at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...engine.store.parts import list_parts, open_part
from ...engine.store.run import Run
from ...engine.tables import defuse


def batches_of(run: Run, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    # Part by part: a dataset's scanner reads ahead of a slow writer without bound.
    for part in list_parts(run.path / "predictions"):
        yield from open_part(part).iter_batches(8192, columns=columns)


def scores_of(rows: pa.RecordBatch | pa.Table, classes: int) -> np.ndarray:
    """float32 (N, classes)."""
    return pc.call_function("list_flatten", [rows["scores"]]).to_numpy().reshape(-1, classes)


def defused(rows: pa.RecordBatch) -> pa.RecordBatch:
    """With no text that a spreadsheet would run as a formula."""
    columns = [defuse(c) if pa.types.is_string(c.type) else c for c in rows.columns]
    return pa.record_batch(columns, schema=rows.schema)
