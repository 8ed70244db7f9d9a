"""Columns of quantities in a user's table, whose units stand in their names or in a row below."""

import math
import re
import unicodedata
from pathlib import Path

import pyarrow as pa

from ...engine.errors import CodendError
from ...engine.store.rows import SAMPLE_FACTS
from ...engine.tables import read_numbers, read_table

# Each quantity's accepted names, and what its numbers are multiplied by under that name.
NAMES: dict[str, dict[str, float]] = {
    **{name: {name: 1} for name in SAMPLE_FACTS},
    "volume_ml": {"volume_ml": 1, "ml_analyzed": 1, "volume_l": 1e3, "volume_m3": 1e6},
    "latitude": {"latitude": 1, "lat": 1},
    "longitude": {"longitude": 1, "lon": 1, "long": 1},
    "pixel_um": {"pixel_um": 1, "pixel_size_um": 1},
    "hours": {"hours": 1, "minutes": 1 / 60, "seconds": 1 / 3600},
    "effort": {"effort": 1},
}
LIMITS = {"latitude": 90, "longitude": 180, "pixel_um": 1000}
TIMES = ("time", "datetime", "date_time", "timestamp")

_PLAIN = {*TIMES, *(name for names in NAMES.values() for name in names)}
_CLOCKS = {*TIMES, "period", "start", "start_time", "end", "end_time", "stop", "date"}
# What a row of units has under the first column, and under a column that it leaves as it is.
_NO_UNIT = re.compile(r"|units?|text|[ymdhs_t]*(yy|hh)[ymdhs_t]*")
_UNITS = {
    "latitude": r"(deg(rees?)?)?_?(n|north)?",
    "longitude": r"(deg(rees?)?)?_?(e|east)?",
    "hours": "h|hrs?|hours?",
    "minutes": "min(ute)?s?",
    "seconds": "s|sec(ond)?s?",
    "ml_analyzed": "ml",
    "effort": ".*",
}
_UNITS |= {"lat": _UNITS["latitude"], "lon": _UNITS["longitude"], "long": _UNITS["longitude"]}


def read_with_units(path: Path, first: tuple[str, ...]) -> pa.Table:
    """`read_table`, of a table that needs the column `first`. Volume (mL), R's Volume..mL. and
    Volume with mL below it all become volume_ml, and Pixel [µm] becomes pixel_um."""
    table = read_table(path, [first])
    names = list(map(_plain, table.column_names))
    if len(table) and _is_row_of_units(row := table[:1].to_pylist()[0], first[0]):
        pairs = zip(names, row.values(), strict=True)
        names, table = [_with_unit(path, name, unit) for name, unit in pairs], table[1:]
    pairs = zip(names, table.column_names, strict=True)
    return table.rename_columns(
        [new if new in _PLAIN and names.count(new) == 1 else old for new, old in pairs]
    )


def read_quantity(path: Path, table: pa.Table, quantity: str) -> list[float | None]:
    """One of `NAMES`, in the unit of that name. None without a column for it."""
    factors = NAMES[quantity]
    present = [name for name in factors if name in table.column_names]
    if len(present) > 1:
        raise CodendError(f"{path} has both {present[0]} and {present[1]}: keep one")
    if not present:
        return [None] * len(table)
    numbers = read_numbers(path, table, present[0], LIMITS.get(quantity, math.inf))
    return [number and number * factors[present[0]] for number in numbers]


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower().replace("\u03bc", "u")
    return re.sub(r"[\W_]+", "_", text).strip("_")


def _is_row_of_units(row: dict[str, str], first: str) -> bool:
    """The sample of an archive's top folder is called by a full stop."""
    has_numbers = any(re.match(r"\W?\d", cell) for cell in row.values())
    return not has_numbers and row[first] != "." and bool(_NO_UNIT.fullmatch(_plain(row[first])))


def _with_unit(path: Path, name: str, cell: str) -> str:
    unit = _plain(cell)
    if f"{name}_{unit}" in _PLAIN:
        return f"{name}_{unit}"
    if name in _CLOCKS:
        fits = _NO_UNIT.fullmatch(unit)
    else:
        fits = name not in _PLAIN or re.fullmatch(_UNITS.get(name, name.split("_")[-1]), unit)
    if unit and not fits:
        raise CodendError(
            f"{path} has {cell!r} under {name}, which does not take that unit: "
            "convert the column if need be, and empty that cell"
        )
    return name
