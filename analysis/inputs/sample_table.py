"""The table of `--samples`: what a user adds to, or corrects in, a run's samples."""

import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path

import pyarrow as pa

from ...engine.errors import CodendError
from ...engine.store.rows import SAMPLE_FACTS, TIME
from ...engine.tables import as_id, fold, read_numbers, read_table
from .predictions import listed
from .table_times import instant, on_dates, read_times

log = logging.getLogger(__name__)

NUMBERS = ("volume_ml", *SAMPLE_FACTS)
GIVEN = pa.schema(
    [("sample", pa.string()), ("time", TIME), *((name, pa.float64()) for name in NUMBERS)]
)

_SAMPLE = ("sample", "sample_id", "sample_name")
_TIME = ("time", "datetime", "date_time", "timestamp")
# Each column's accepted names, and what its numbers are multiplied by under that name.
VOLUME_NAMES = {"volume_ml": 1, "ml_analyzed": 1, "volume_l": 1e3, "volume_m3": 1e6}
_NAMES = {name: {name: 1.0} for name in NUMBERS} | {
    "volume_ml": VOLUME_NAMES,
    "latitude": {"latitude": 1, "lat": 1},
    "longitude": {"longitude": 1, "lon": 1, "long": 1},
    "pixel_um": {"pixel_um": 1, "pixel_size_um": 1},
}
_LIMITS = {"latitude": 90, "longitude": 180, "pixel_um": 1000}
_POSITIVE = ("volume_ml", "pixel_um")
_WITHOUT_UNIT = {"volume": "volume_ml", "depth": "depth_m", "pixel_size": "pixel_um"}


@dataclass(frozen=True)
class SampleTable:
    """`given` has the columns of `GIVEN`, null where the user says nothing. `own` has `sample` and
    the user's other columns, as text. Samples are named as the run names them."""

    given: pa.Table
    own: pa.Table


def read_sample_table(path: Path, stored: pa.Table, zone: tzinfo) -> SampleTable:
    """`stored` has the run's `sample` and its `time`. Times with no offset are in the `zone`."""
    return _parse(path, with_plain_units(read_table(path, [_SAMPLE])), stored, zone)


def read_volumes(path: Path, stored: pa.Table) -> SampleTable:
    """The table of `--volumes`, whose other columns are passed over."""
    table = with_plain_units(read_table(path, [_SAMPLE]))
    names = [name for name in VOLUME_NAMES if name in table.column_names][:1]
    if not names:
        raise CodendError(f"{path} has no header row with the columns: sample, volume_ml")
    volumes = _parse(path, table.select(["sample", *names]), stored, UTC)
    if volumes.given["volume_ml"].null_count == len(volumes.given):
        raise CodendError(f"{path} gives no volumes: fill in its volume_ml column")
    return volumes


def _parse(path: Path, table: pa.Table, stored: pa.Table, zone: tzinfo) -> SampleTable:
    columns: dict[str, Sequence[object]] = {"time": _times(path, table, zone)}
    columns |= {name: read_quantity(path, table, _NAMES[name]) for name in NUMBERS}
    known = {"sample", "date", *_TIME, *(name for names in _NAMES.values() for name in names)}
    own = [name for name in table.column_names if name not in known]
    columns |= {name: [cell or None for cell in table[name].to_pylist()] for name in own}
    for name in own:
        if name in _WITHOUT_UNIT:
            cure = f"name it {_WITHOUT_UNIT[name]} if it is to count"
            log.warning("The column %s of %s has no unit: %s", name, path, cure)

    starts = dict(zip(stored["sample"].to_pylist(), stored["time"].to_pylist(), strict=True))
    rows: dict[str, dict[str, object]] = {}
    for number, sample in enumerate(_as_in_run(path, table["sample"].to_pylist(), list(starts))):
        if sample is None:
            continue
        row = rows.setdefault(sample, {"sample": sample})
        for name, values in columns.items():
            if (value := values[number]) is None:
                continue
            _check(path, sample, name, value)
            if row.setdefault(name, value) != value:
                what = "volumes" if name == "volume_ml" else f"values of {name}"
                raise CodendError(f"{path} gives {sample} two {what}: keep one")
    for sample, row in rows.items():
        row["time"] = _corrected_time(row.get("time"), starts[sample], zone)
    own_schema = pa.schema([(name, pa.string()) for name in ("sample", *own)])
    return SampleTable(
        given=pa.Table.from_pylist(list(rows.values()), GIVEN),
        own=pa.Table.from_pylist(list(rows.values()), own_schema),
    )


def with_plain_units(table: pa.Table) -> pa.Table:
    """Volume (mL) and R's Volume..mL. become volume_ml, and Pixel [µm] becomes pixel_um."""
    names = [unicodedata.normalize("NFKC", name) for name in table.column_names]
    names = [re.sub(r"[\W_]+", "_", name.replace("\u03bc", "u")).strip("_") for name in names]
    known = {name for names in _NAMES.values() for name in names} | set(_TIME)
    pairs = zip(names, table.column_names, strict=True)
    return table.rename_columns(
        [new if new in known and names.count(new) == 1 else old for new, old in pairs]
    )


def read_quantity(path: Path, table: pa.Table, names: dict[str, float]) -> list[float | None]:
    """The column that has one of these `names`, times that name's factor. None without one."""
    present = [name for name in names if name in table.column_names]
    if len(present) > 1:
        raise CodendError(f"{path} has both {present[0]} and {present[1]}: keep one")
    if not present:
        return [None] * len(table)
    most = _LIMITS.get(next(iter(names)), math.inf)
    numbers = read_numbers(path, table, present[0], most)
    return [number and number * names[present[0]] for number in numbers]


def _times(path: Path, table: pa.Table, zone: tzinfo) -> list[datetime | date | None]:
    """From a column of times, one of dates, or one of each."""
    empty = [""] * len(table)
    times = next((table[name].to_pylist() for name in _TIME if name in table.column_names), empty)
    dates = table["date"].to_pylist() if "date" in table.column_names else empty
    return read_times(str(path), on_dates(dates, times), zone)


def _corrected_time(given: object, stored: datetime | None, zone: tzinfo) -> datetime | None:
    """A date alone keeps the time of day that the run has."""
    if not isinstance(given, date):
        return None
    if stored and not isinstance(given, datetime):
        given = datetime.combine(given, stored.astimezone(zone).timetz())
    return instant(given, zone)


def _check(path: Path, sample: str, name: str, value: object) -> None:
    if not isinstance(value, float):
        return
    if name in _POSITIVE and value <= 0:
        cure = "it must be above 0"
    elif abs(value) > _LIMITS.get(name, math.inf):
        cure = f"it must be within {_LIMITS[name]} of 0"
    else:
        return
    raise CodendError(f"{path} gives {sample} a {name.removesuffix('_ml')} of {value:g}: {cure}")


def _as_in_run(path: Path, typed: list[str], samples: list[str]) -> list[str | None]:
    """Whatever its case or slashes, unless that leaves two samples that it could be."""
    alike: dict[str, str | None] = {}
    for sample in samples:
        alike[fold(sample)] = None if fold(sample) in alike else sample
    exact = set(samples)
    found = [name if name in exact else alike.get(fold(as_id(name).rstrip("/"))) for name in typed]
    if not any(found):
        raise CodendError(f"{path} names no sample of the run, such as {listed(samples[:3])}")
    unknown = {name or '""' for name, sample in zip(typed, found, strict=True) if sample is None}
    if unknown:
        log.warning("%s names samples that the run lacks: %s", path, listed(sorted(unknown)))
    return found
