"""Result tables, as CSV or Parquet."""

from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from ..engine.errors import CodendError
from ..engine.files import atomic
from ..engine.tables import defuse


def check_output(path: Path, *suffixes: str) -> None:
    """Refuse a name that cannot be written, before the work is done."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise CodendError(f"cannot write {path}: name a {' or '.join(suffixes)} file")
    if not path.parent.is_dir():
        raise CodendError(f"cannot write {path}: the folder {path.parent} does not exist")


def save_table(table: pa.Table, path: Path) -> None:
    check_output(path, ".csv", ".parquet")
    with atomic(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, file, compression="zstd")
        else:
            write_csv(table, file)


def write_csv(table: pa.Table, file: BinaryIO) -> None:
    """Null is an empty cell. Fractions keep seven digits, and text never becomes a formula."""
    columns = [
        defuse(column)
        if pa.types.is_string(column.type)
        else column.cast(pa.float32(), safe=False)
        if pa.types.is_floating(column.type)
        else column
        for column in table.columns
    ]
    csv.write_csv(pa.table(columns, defuse(pa.array(table.column_names)).to_pylist()), file)
