"""An EcoTaxa table: `ecotaxa*.tsv` or `.txt`, tab-separated, with a row for each image.

Row 1 names the columns. Row 2 may give their types, as `[t]` and `[f]`. EcoTaxa writes UTF-8,
and the instruments' software Latin-1. Image paths are relative to the table.
"""

import csv
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from .damage import Damage
from .notation import lines_of, moment

_HEAD = 1 << 16


@dataclass(frozen=True, slots=True)
class Row:
    """`validated` is the category, if a `person` has confirmed it. Absent text is empty."""

    line: int
    id: str
    image: str
    sample: str
    time: int | None
    validated: str
    person: str
    is_dubious: bool
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "").strip()

    def path_from(self, table: str) -> str:
        """The image's path from the top of the folder or zip, given its table's."""
        return self.image and posixpath.normpath(posixpath.join(table, "..", self.image))


def leads_outside(path: str) -> bool:
    return path.split("/")[0] in ("", "..")


def is_table_name(name: str) -> bool:
    return name[:7].lower() == "ecotaxa" and name.lower().endswith((".tsv", ".txt"))


def has_column(table: IO[bytes], name: str, column: str) -> bool:
    """A `.txt` may be someone's notes on a table, so there the column must stand beside a tab."""
    pattern = rf'\t[ "]*{column}|{column}[ "]*\t' if name.lower().endswith(".txt") else column
    return re.search(pattern.encode(), table.read(_HEAD).lower()) is not None


def read_rows(table: IO[bytes], *required: str) -> Iterator[Row]:
    """The header is the first row that names `object_id` and the `required` columns."""
    required = ("object_id", *required)
    lines = map(_decode, lines_of(table))
    header: list[str] = []
    for number, line in enumerate(lines, start=1):
        # A line at a time, so that one stray quote cannot swallow the rows after it.
        cells = next(csv.reader([line], delimiter="\t")) if '"' in line else line.split("\t")
        if not header:
            names = [cell.strip().lower() for cell in cells]
            header = names if set(required) <= set(names) else []
        elif line.strip() and cells[0].strip().lower() not in ("[t]", "[f]"):
            yield _row(number, dict(zip(header, cells, strict=False)))
    if not header:
        raise Damage(f"it has no tab-separated header with {' and '.join(required)}")


def _decode(line: str) -> str:
    try:
        return line.encode("latin-1").decode("utf-8-sig")
    except UnicodeDecodeError:
        return line


def _row(line: int, cells: dict[str, str]) -> Row:
    def text(column: str) -> str:
        return cells.get(column, "").strip()

    image = text("img_file_name").replace("\\", "/")
    status = text("object_annotation_status").lower()
    return Row(
        line,
        text("object_id"),
        image and posixpath.normpath(image),
        text("sample_id"),
        moment(text("object_date"), text("object_time")),
        text("object_annotation_category") if status in ("validated", "v") else "",
        text("object_annotation_person_name"),
        is_dubious=status in ("dubious", "d"),
        cells=cells,
    )
