"""An IFCB bin's `.hdr`: `key: value` lines, whose keys vary in case."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from .notation import amount, number, position

_USUAL_SYRINGE_ML, _USUAL_MINUTES = 5.0, 20
# Before IFCBacquire, `syringeSamplingSpeed` was no number of minutes but a timer's count.
_MOST_MINUTES = 600
_STALE_FIX_SECONDS = 3600
# The earliest v2 headers have no keys.
_TIMES = re.compile(r"run time = (\S+) s\s+inhibit time = (\S+)")


class Header:
    def __init__(self, text: bytes) -> None:
        whole = text.decode("latin-1").lower()
        lines = (line.partition(":") for line in whole.splitlines())
        self._values = {key.strip(): value.strip() for key, _, value in lines}
        if times := _TIMES.search(whole):
            self._values |= {"runtime": times[1], "inhibittime": times[2]}

    def _text(self, key: str) -> str:
        return self._values.get(key, "")

    @property
    def is_beads(self) -> bool:
        return "bead" in self._text("runtype") + self._text("sampletype")

    @property
    def counts_images(self) -> bool:
        return bool(amount(self._text("roicount")))

    @property
    def times(self) -> tuple[float, ...]:
        """The run and inhibit times, in seconds. NaN if unknown."""
        found = (number(self._text(key)) for key in ("runtime", "inhibittime"))
        return tuple(math.nan if time is None else time for time in found)

    @property
    def speed(self) -> float:
        """Times the usual flow. Every header has a factor, but it counts only in a fast run."""
        minutes = amount(self._text("syringesamplingspeed"))
        speed = _USUAL_MINUTES / minutes if minutes and minutes <= _MOST_MINUTES else 1
        if self._text("runsamplefast") != "true" and not amount(self._text("runsamplefast")):
            return speed
        return speed * (amount(self._text("runfastfactor")) or math.nan)

    @property
    def syringe_ml(self) -> float:
        return max(amount(self._text("syringesamplevolume")) or 0, _USUAL_SYRINGE_ML)

    def position_at(self, time: int | None) -> tuple[float, float] | None:
        """A GPS that has lost its signal goes on giving its last fix, while the ship moves on."""
        with suppress(ValueError):
            stated = self._text("gpstimefromfix")[:20]
            fixed = datetime.strptime(stated, "%b/%d/%Y %H:%M:%S").replace(tzinfo=UTC)
            if time and time / 1e6 - fixed.timestamp() > _STALE_FIX_SECONDS:
                return None
        return position(self._text("gpslatitude"), self._text("gpslongitude"))
