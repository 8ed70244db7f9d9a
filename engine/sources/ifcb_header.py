"""An IFCB bin's `.hdr`: `key: value` lines, whose keys vary in case."""

import math

from .notation import amount, number, position

_USUAL_SYRINGE_ML = 5.0


class Header:
    def __init__(self, text: bytes) -> None:
        lines = (line.partition(":") for line in text.decode("latin-1").lower().splitlines())
        self._values = {key.strip(): value.strip() for key, _, value in lines}

    def _text(self, key: str) -> str:
        return self._values.get(key, "")

    @property
    def is_beads(self) -> bool:
        return self._text("runtype") == "beads"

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
        if self._text("runsamplefast") != "true" and not amount(self._text("runsamplefast")):
            return 1
        return amount(self._text("runfastfactor")) or math.nan

    @property
    def syringe_ml(self) -> float:
        return max(amount(self._text("syringesamplevolume")) or 0, _USUAL_SYRINGE_ML)

    @property
    def position(self) -> tuple[float, float] | None:
        return position(self._text("gpslatitude"), self._text("gpslongitude"))
