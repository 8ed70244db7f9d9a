"""Columns of quantities in a user's table, with units in their names, their cells or a row."""

import math
import re
import unicodedata
from pathlib import Path

import pyarrow as pa

from ...engine.errors import CodendError
from ...engine.sources.notation import degrees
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
_QUANTITIES = _PLAIN - {*TIMES}
# A small s may be seconds.
_HEMISPHERES = dict.fromkeys(NAMES["latitude"], "NnS") | dict.fromkeys(NAMES["longitude"], "EeWw")
_WITH_UNIT = re.compile(r"(.*\d) ?([^\W\d_]+|m3)")


def read_with_units(path: Path, first: tuple[str, ...]) -> pa.Table:
    """`read_table`, of a table that needs the column `first`. Volume (mL), R's Volume..mL. and
    Volume with mL below it all become volume_ml, and Pixel [µm] becomes pixel_um."""
    table = read_table(path, [first])
    names = list(map(_plain, table.column_names))
    if len(table) and _is_row_of_units(row := table[:1].to_pylist()[0], first[0]):
        pairs = zip(names, row.values(), strict=True)
        names, table = [_with_unit(path, name, unit) for name, unit in pairs], table[1:]
    columns = [_bare(path, *pair) for pair in zip(names, table.to_pydict().values(), strict=True)]
    names = [name for name, _ in columns]
    pairs = zip(names, table.column_names, strict=True)
    return pa.table(
        [pa.array(cells, pa.string()) for _, cells in columns],
        [new if new in _PLAIN and names.count(new) == 1 else old for new, old in pairs],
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


def _bare(path: Path, name: str, cells: list[str]) -> tuple[str, list[str]]:
    """A quantity's name, and its cells as plain numbers if they were typed as 2 L or 47°21'N."""
    if name in _HEMISPHERES:
        return name, [_in_degrees(cell, _HEMISPHERES[name]) for cell in cells]
    found = [_WITH_UNIT.fullmatch(cell) for cell in cells]
    units = {_plain(one[2]) if one else "" for one, c in zip(found, cells, strict=True) if c}
    if name in _QUANTITIES - {"effort"}:  # which has any unit, but only one
        for unit in sorted(units):
            _with_unit(path, name, unit)
    elif len(units) == 1 and (name == "effort" or f"{name}_{min(units)}" in _QUANTITIES):
        name = _with_unit(path, name, min(units))
    else:
        return name, cells
    return name, [one[1] if one else cell for one, cell in zip(found, cells, strict=True)]


def _in_degrees(cell: str, hemispheres: str) -> str:
    """Anything else, such as a latitude that lies to the east, stays for `read_numbers`."""
    letters = set(re.findall("[A-Za-z]", cell))
    is_angle = letters <= set(hemispheres) and (letters or re.search("[°º]", cell))
    return f"{angle:.9f}" if is_angle and (angle := degrees(cell)) is not None else cell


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
            "convert the column if need be, and leave the unit out"
        )
    return name
