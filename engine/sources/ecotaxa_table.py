"""An EcoTaxa table: `ecotaxa*.tsv`, `.txt` or `.csv`, with a row for each image.

Row 1 names the columns. Row 2 may give their types, as `[t]` and `[f]`. EcoTaxa writes UTF-8,
and the instruments' software Latin-1. Image paths are relative to the table. Tabs separate the
cells, or semicolons or commas once a spreadsheet has saved it.
"""

import csv
import posixpath
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

from .damage import Damage
from .notation import lines_of, moment

_HEAD = 1 << 16
_SEPARATORS = "\t;,"
_MOST_LINES_IN_A_ROW = 50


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
    return name[:7].lower() == "ecotaxa" and name.lower().endswith((".tsv", ".txt", ".csv"))


def has_column(table: IO[bytes], name: str, column: str) -> bool:
    """Any but a `.tsv` may be someone's notes on a table, so there it must stand in a header."""
    # Less its zeros, UTF-16 is found too, and so refused and not passed over.
    head = table.read(_HEAD).replace(b"\0", b"").lstrip(b"\xff\xfe")
    if name.lower().endswith(".tsv"):
        # An empty one is what a failed copy leaves.
        return not head.strip() or column.encode() in head.lower().replace(b" ", b"_")
    lines = (_decode(line.decode("latin-1")) for line in head.splitlines())
    return any(_header(line, ("object_id", column)) for line in lines)


def read_rows(table: IO[bytes], *required: str) -> Iterator[Row]:
    """The header is the first row that names `object_id` and the `required` columns."""
    required = ("object_id", *required)
    lines = enumerate(map(_decode, lines_of(table)), start=1)
    if not (found := next(filter(None, (_header(line, required) for _, line in lines)), None)):
        raise Damage(f"it has no header with {' and '.join(required)}, in UTF-8 or Latin-1")
    header, separator = found
    ahead = deque(islice(lines, _MOST_LINES_IN_A_ROW))
    while ahead:
        number = ahead[0][0]
        cells, taken = _cells((line for _, line in ahead), separator, len(header))
        for _ in range(taken):
            ahead.popleft()
        ahead.extend(islice(lines, taken))
        if separator != "\t" and any(map(str.strip, cells[len(header) :])):
            raise Damage(
                f"line {number} has more cells than the header: "
                f"put quotes around text that contains {separator!r}"
            )
        if any(map(str.strip, cells)) and cells[0].strip().lower() not in ("[t]", "[f]"):
            yield _row(number, dict(zip(header, cells, strict=False)))


def _header(line: str, required: tuple[str, ...]) -> tuple[list[str], str] | None:
    """The columns' names, and their separator."""
    for separator in _SEPARATORS:
        cells = line.lower().split(separator)
        names = [cell.strip().strip('"').strip().replace(" ", "_") for cell in cells]
        if set(required) <= set(names):
            return names, separator
    return None


def _cells(lines: Iterator[str], separator: str, width: int) -> tuple[list[str], int]:
    """The first row's, and how many lines it takes. A stray quote swallows no row or cell."""
    line = next(lines)
    if '"' not in line:
        return line.split(separator), 1
    reader = csv.reader(chain([line], lines), delimiter=separator, strict=True)
    with suppress(csv.Error):
        cells = next(reader)
        holds_row = any("\n" in cell and cell.count(separator) >= width - 1 for cell in cells)
        if reader.line_num == 1 or (len(cells) <= width and not holds_row):
            return cells, reader.line_num
    return [cell.strip().strip('"') for cell in line.split(separator)], 1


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
