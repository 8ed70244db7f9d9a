"""A FlowCam run's text files.

    <run>.lst               a version, `num-fields|N`, N lines of `name|type`, a row a particle
    <run>_run_summary.txt   `Fluid Volume Imaged: 0.0971 ml`, and `Start:` in local time
    <run>_summary.csv       `Sample Volume Imaged ml,0.09713`, if someone has exported it
    <run>.ctx               `RunStartTime=` in UTC, and any position that was typed in

A particle's `timestamp` is local time with no zone, so the two starts give the difference.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import IO

from .damage import Damage
from .notation import amount, lines_of, microseconds, number, position

_BOX = ("image_x", "image_y", "image_w", "image_h")
_MOST_FIELDS = 1000
_FIELD_COUNT = re.compile(r"(?i)num-fields\s*\|\s*(\d+)")
_QUARTER_HOUR, _FURTHEST_ZONE = timedelta(minutes=15), timedelta(hours=14)


@dataclass(frozen=True, slots=True)
class Particle:
    """`box` is x, y, width and height on its `sheet`. `elapsed` is since the run's start."""

    id: int
    sheet: str
    box: tuple[int, ...]
    local_time: datetime | None
    elapsed: timedelta | None
    pixel_um: float | None


class Notes:
    """What the summaries and the context say, given as one text."""

    def __init__(self, text: str) -> None:
        def stated(key: str) -> str:
            match = re.search(rf"(?im)^[ \t]*(?:{key})[ \t]*[:=,;](.*)", text)
            return match[1].strip() if match else ""

        volumes = stated("Fluid Volume Imaged"), stated("Sample Volume Imaged(?: ml)?")
        found = (amount(volume.lower().removesuffix("ml")) for volume in volumes)
        self.volume_ml = next(filter(None, found), None)
        self.position = position(stated("LocationLatitude"), stated("LocationLongitude"))
        self.pixel_um = amount(stated("Calibration Factor|CalibrationConstant"))
        self.is_diluted = amount(stated("SampleDilution")) not in (None, 1)
        self._local_start = _time(stated("Start|Start Time"))
        self._start = _time(stated("RunStartTime"))

    def utc_offset(self, first: Particle | None) -> timedelta | None:
        local = self._local_start
        if first and first.local_time and not local:
            local = first.local_time - (first.elapsed or timedelta())
        if not (local and self._start):
            return None
        offset = round((local - self._start) / _QUARTER_HOUR) * _QUARTER_HOUR
        return offset if abs(offset) <= _FURTHEST_ZONE else None

    def time_of(self, particle: Particle | None, offset: timedelta) -> int | None:
        """Of the run's start, without a particle or its time."""
        if particle and particle.local_time:
            return microseconds(particle.local_time - offset)
        start = self._start or self._local_start
        return start and microseconds(start + ((particle and particle.elapsed) or timedelta()))


def is_list(head: bytes) -> bool:
    """Other programs' files end in `.lst` too."""
    return _FIELD_COUNT.search(head.decode("latin-1")) is not None


def read_particles(file: IO[bytes]) -> Iterator[Particle | int]:
    """A damaged row gives the number of its line."""
    lines = ((n, line) for n, line in enumerate(lines_of(file), start=1) if line.strip())
    count = next(filter(None, (_FIELD_COUNT.search(line) for _, line in lines)), None)
    fields = islice(lines, min(int(count[1]), _MOST_FIELDS) if count else 0)
    names = [line.partition("|")[0].strip().lower() for _, line in fields]
    if lacking := [name for name in ("id", *_BOX, "collage_file") if name not in names]:
        raise Damage(f"it has no field {lacking[0]}")
    for line_number, line in lines:
        try:
            yield _particle(dict(zip(names, map(str.strip, line.split("|")), strict=True)))
        except (ValueError, OverflowError):
            yield line_number


def _particle(cells: dict[str, str]) -> Particle:
    box = tuple(int(cells[name]) for name in _BOX)
    if min(box) < 0 or not all(box[2:]):
        raise ValueError
    seconds = number(cells.get("elapsed_time", ""))
    return Particle(
        id=int(cells["id"]),
        sheet=cells["collage_file"].replace("\\", "/").rpartition("/")[2],
        box=box,
        local_time=_time(cells.get("timestamp", "")),
        elapsed=None if seconds is None else timedelta(seconds=seconds),
        pixel_um=amount(cells.get("cal_const", "")),
    )


def _time(text: str) -> datetime | None:
    """The clock's reading, as if it were UTC."""
    try:
        found = datetime.fromisoformat(" ".join(text.replace("/", "-").split()))
    except ValueError:
        return None
    return found.replace(tzinfo=UTC) if 1990 < found.year < 9000 else None
