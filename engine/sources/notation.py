"""Lines, numbers, positions and times as instruments and spreadsheets write them, or else None."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache, partial
from io import TextIOWrapper
from typing import IO

_LONGEST_LINE = 1 << 20
# What Zooprocess and its users write for a measurement that was not made.
_MISSING = {sign * (10**digits - 1) for digits in (5, 6) for sign in (1, -1)} | {-999, -9999}
_NOTHING = ("", "na", "n/a", "nan", "null", "none")
_PART = r"(\d+(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"([NSEW+-]?)\s*{_PART}(?:[°º:\s]+{_PART}(?:['\u2032:\s]+{_PART})?)?[°º'\"\u2032\u2033\s]*([NSEW]?)"
)
_TYPESET = str.maketrans("\u2212\u2019\u201d", "-'\"")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y")
_DATES += ("%b %d, %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """As Latin-1, whatever ends them. It closes the file."""
    with TextIOWrapper(file, "latin-1") as text:
        yield from iter(partial(text.readline, _LONGEST_LINE), "")


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def number(text: str) -> float | None:
    """With a decimal point or comma."""
    try:
        value = float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and value not in _MISSING else None


def amount(text: str) -> float | None:
    """A volume, a scale or a factor, for which forms write 0 until someone fills it in."""
    value = number(text)
    return value if value and value > 0 else None


@lru_cache(maxsize=256)
def position(latitude: str, longitude: str) -> tuple[float, float] | None:
    """Degrees north and east, from decimal degrees, or from degrees, minutes and seconds."""
    north, east = degrees(latitude), degrees(longitude)
    if north is None or east is None or abs(north) > 90 or abs(east) > 180:
        return None
    # A GPS without a fix gives the first, and a PlanktoScope's untouched form the second.
    return None if (north, east) in ((0, 0), (-90, 0)) else (north, east)


def degrees(text: str) -> float | None:
    """Of one angle, below 0 to the south or west."""
    if not (match := _ANGLE.fullmatch(text.strip().upper().translate(_TYPESET))):
        return number(text)
    before, *parts, after = match.groups("0")
    whole, minutes, seconds = (float(part.replace(",", ".")) for part in parts)
    signs = {-1 if mark in "-SW" else 1 for mark in (before, after) if mark}
    if minutes > 60 or seconds > 60 or len(signs) > 1 or (whole % 1 and minutes):
        return None
    return min(signs, default=1) * (whole + minutes / 60 + seconds / 3600)


@lru_cache(maxsize=256)
def moment(day: str, clock: str) -> int | None:
    """Microseconds since 1970 of a date and a time of day in UTC. With no time, midnight."""
    found, time_of_day = _date(day), time() if is_blank(clock) else _clock(clock)
    if found is None or time_of_day is None:
        return None
    return microseconds(datetime.combine(found, time_of_day, UTC))


def microseconds(when: datetime) -> int | None:
    """None for a time that is days ahead, and so comes from a clock that was never set."""
    is_past = (when - datetime.now(UTC)).days < 2
    return round(when.timestamp() * 1e6) if is_past else None


def _date(text: str) -> date | None:
    """None too if it can be read in two ways, as 03/04/2021 can."""
    # pandas ends a whole number with .0, and a spreadsheet may end a date with its midnight.
    text = re.sub(r"(?<=^\d{8})[.,]0+$|[ T]0?0:00(:00)?Z?$", "", text)
    forms = ("%Y%m%d",) if len(text) == 8 and text.isdigit() else _DATES
    readings = {found.date() for found in _readings(text, forms)}
    return readings.pop() if len(readings) == 1 else None


def _clock(text: str) -> time | None:
    """Spreadsheets drop leading zeros. Up to four digits are HHMM, as they are to EcoTaxa."""
    if re.fullmatch(r"0?[1-9][.,]00|[12]\d[.,]00", text):
        return None  # 12.00 may be noon, or 00:12 in a column with two decimals
    if digits := re.fullmatch(r"(\d{1,6})(?:[.,]0+)?", text):
        short, long = digits[1].zfill(4) + "00", digits[1].zfill(6)
        for six in (short, long) if len(short) == 6 else (long,):
            with suppress(ValueError):
                return time(int(six[:2]), int(six[2:4]), int(six[4:]))
        return None
    return next((found.time() for found in _readings(text.removesuffix("Z"), _CLOCKS)), None)


def _readings(text: str, forms: tuple[str, ...]) -> list[datetime]:
    found = []
    for form in forms:
        with suppress(ValueError):
            found.append(datetime.strptime(text, form).replace(tzinfo=UTC))
    return found
