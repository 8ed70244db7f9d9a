"""The one reader of the tables that users supply."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .errors import CodendError

MAX_BYTES = 2 << 30
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 100
_FENCE = "```"  # ends a table that was copied from Markdown
# How a cell that a spreadsheet would run as a formula begins. An apostrophe keeps it text.
_FORMULA = r"'*[=+\-@\t\r]"
# How R, pandas and spreadsheets write an unknown value.
_UNKNOWN = ("NA", "<NA>", "N/A", "#N/A")
_NO_NUMBER = ("NaN", "nan", "na", "n/a", "NULL", "null", "-")
_COMMA = re.compile(r"[-\u2212]?\d+,\d+(?:[eE][-+]?\d+)? ?%?")
_POINT = re.compile(_COMMA.pattern.replace(",", r"\."))
_EITHER = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")  # 1,250 has decimals, or thousands
# Numbers in which a mark can only group thousands, as in 1,250.5 and 1.250.000.
_THOUSANDS = {
    ",": re.compile(r"[-\u2212]?[1-9]\d{0,2}(,\d{3})+(,\d{3}|\.\d+)"),
    ".": re.compile(r"[-\u2212]?[1-9]\d{0,2}(\.\d{3})+(\.\d{3}|,\d+)"),
}
_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")  # as in 1 250 and 1'250
_AS_IN_PYTHON = str.maketrans({",": ".", "\u2212": "-"})
# Full-width digits and marks. NFKC would do this too, but makes 10² into 102.
_NARROW = {code + 0xFEE0: code for code in b"%+,-.0123456789"}

Column = str | tuple[str, ...]

# The names that each of these columns may have, in every table.
ID = ("id", "path", "file", "filename", "image")
LABEL = ("label", "class", "taxon")
SPECIMEN = ("specimen", "specimen_id", "individual")
# The words of a `split` column.
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_table(path: Path, required: Sequence[Column]) -> pa.Table:
    """Read CSV, TSV or Parquet as columns of trimmed text, empty where a cell is, or is NA.

    The header is the first row that names every `required` column; a tuple gives a column's name
    and its other accepted names. Names come back in lower case, with underscores for spaces.
    """
    names = [(column,) if isinstance(column, str) else column for column in required]
    if not path.is_file():
        raise CodendError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise CodendError(f"{path} is above the limit of {MAX_BYTES >> 30} GiB for a table")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise CodendError(f"{path} is a workbook: save the sheet as CSV UTF-8")
    try:
        reader = _read_parquet if path.suffix.lower() == ".parquet" else _read_text
        table = reader(path, names)
    except UnicodeDecodeError:
        raise CodendError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (csv.Error, pa.ArrowInvalid) as error:
        raise CodendError(f"{path} cannot be read as a table: {error}") from None
    if table is None:
        wanted = ", ".join(" or ".join(name) for name in names)
        raise CodendError(f"{path} has no header row with the columns: {wanted}")
    repeated = {name for name in table.column_names if table.column_names.count(name) > 1}
    if repeated:
        raise CodendError(f"{path} has two columns named {min(repeated)}: remove one")
    return table


def read_numbers(
    path: Path, table: pa.Table, column: str, most: float = math.inf
) -> list[float | None]:
    """A column of `read_table` as numbers, None where unknown. Takes 0.5, 0,5, 1,250.5, 50%.

    No number of the column can be above `most`, which may tell how to read 1,250.
    """
    cells = ["" if c in _NO_NUMBER else c.translate(_NARROW) for c in table[column].to_pylist()]
    is_clear = most <= 1000
    for mark, grouped in _THOUSANDS.items():
        decimal = _COMMA if mark == "," else _POINT
        if any(map(grouped.fullmatch, cells)) and not _shows(decimal, cells):
            cells = [
                cell.replace(mark, "").replace(",", ".")
                if grouped.fullmatch(cell) or _EITHER.fullmatch(cell)
                else cell
                for cell in cells
            ]
            is_clear = True
    # In 1,250 the comma may group thousands, unless other cells show that it marks decimals.
    texts = [cell for texts in table.columns for cell in texts.unique().to_pylist()]
    decimal_commas = _shows(_COMMA, cells) or (_shows(_COMMA, texts) and not _shows(_POINT, texts))
    numbers: list[float | None] = []
    for cell in cells:
        try:
            number = float(_GROUPING.sub("", cell).removesuffix("%").translate(_AS_IN_PYTHON))
        except ValueError:
            number = math.nan
        ambiguous = not is_clear and _EITHER.fullmatch(cell) and ("," in cell) != decimal_commas
        if ambiguous or (cell and not math.isfinite(number)):
            fault = "can be read in two ways" if ambiguous else "is not a number"
            raise CodendError(f"{path}: the {column} {cell!r} {fault}: write it like 1250 or 1.25")
        if cell.endswith("%"):
            number /= 100
        numbers.append(number if cell else None)
    return numbers


def _shows(decimal: re.Pattern[str], cells: Iterable[str]) -> bool:
    """Whether some cell leaves no doubt that its mark is a `decimal` one."""
    return any(decimal.fullmatch(cell) and not _EITHER.fullmatch(cell) for cell in cells)


def as_id(path: str) -> str:
    """A path as Windows or `find` writes it, as the id that a run gives the same file."""
    return path.replace("\\", "/").removeprefix("./")


def fold(name: str) -> str:
    """A name less the differences that typing makes: case, spaces, and how accents are coded."""
    return "_".join(unicodedata.normalize("NFC", name).lower().split())


def defuse(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Text for a CSV file, such that a spreadsheet runs none of it. `read_table` undoes this."""
    return _substitute(text, f"^({_FORMULA})", r"'\1")


def _substitute(text: pa.Array | pa.ChunkedArray, pattern: str, new: str) -> pa.Array:
    return pc.call_function(
        "replace_substring_regex", [text], pc.ReplaceSubstringOptions(pattern, new)
    )


def _header(cells: Iterable[str], required: list[tuple[str, ...]]) -> list[str] | None:
    header = [fold(cell) for cell in cells]
    for names in required:
        found = next((name for name in names if name in header), None)
        if found is None:
            return None
        header[header.index(found)] = names[0]
    return header


def _read_parquet(path: Path, required: list[tuple[str, ...]]) -> pa.Table | None:
    schema = pq.read_schema(path)
    table = pq.read_table(path, columns=[f.name for f in schema if not pa.types.is_nested(f.type)])
    header = _header(table.column_names, required)
    if header is None:
        return None
    return pa.table([c.cast(pa.string()).fill_null("") for c in table.columns], names=header)


def _read_text(path: Path, required: list[tuple[str, ...]]) -> pa.Table | None:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for number, line in enumerate(islice(file, _TITLE_ROWS), start=1):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if header := _header(cells, required):
                    return _read_rows(path, file, separator, header, number)
    return None


def _read_rows(
    path: Path, lines: Iterable[str], separator: str, header: list[str], above: int
) -> pa.Table:
    columns: list[list[str]] = [[] for _ in header]
    # The added blank line comes out as an empty last row, unless an open quote has swallowed it.
    rows = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
    row = []
    for row in rows:
        cells = ["" if cell in _UNKNOWN else cell for cell in map(str.strip, row)]
        if any(cells[len(header) :]):
            raise CodendError(
                f"{path}, line {above + rows.line_num}, has more cells than the header: "
                f"put quotes around text that contains {separator!r}"
            )
        if any(cells) and cells != [_FENCE]:
            for column, cell in zip(columns, cells + [""] * len(header), strict=False):
                column.append(cell)
    if row:
        raise CodendError(f"{path} opens a quote at {row[-1][:20]!r} and never closes it")
    named = [i for i, name in enumerate(header) if name]
    texts = [
        _substitute(pa.array(columns[i], pa.string()), f"^'({_FORMULA})", r"\1") for i in named
    ]
    return pa.table(texts, [header[i] for i in named])
