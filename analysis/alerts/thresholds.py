"""`--above` finds the periods in which a taxon's count or concentration passes a threshold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...engine.errors import CodendError
from ...engine.store.run import Run
from ...engine.tables.faults import Unclear
from ...engine.tables.numbers import read_number
from ...engine.tables.units import convert, is_convertible, split_name
from ...engine.wording import command_line
from ..counts.abundances import Counts
from ..counts.counting import count_in_slices
from ..counts.settings import CountSettings
from ..query.class_tables import ClassMerger
from ..shift.accuracy import AccuracyEstimator
from .findings import Finding

Above = str | Sequence[str] | Mapping[str, float | str]

_FORM = "--above takes a count such as daphnia=500, or a concentration such as daphnia=2.5/ml"


@dataclass(frozen=True)
class Threshold:
    """`number` is in images of the `taxon` or, if `volume` names a unit, in organisms per unit."""

    taxon: str
    number: float
    volume: str | None

    @property
    def unit(self) -> str:
        return f"per {self.volume}" if self.volume else "images"


def read_above(above: Above) -> list[Threshold]:
    if isinstance(above, Mapping):
        above = [f"{taxon}={number}" for taxon, number in above.items()]
    return list(dict.fromkeys(map(_read, [above] if isinstance(above, str) else above)))


def _read(text: str) -> Threshold:
    taxon, _, limit = text.rpartition("=")
    digits, slash, per = limit.partition("/")
    stem, volume = split_name(per)
    try:
        number = read_number(digits.strip(), set)
    except Unclear as fault:
        raise CodendError(f"{_FORM}, and {digits!r} {fault}") from None
    is_volume = not stem and is_convertible(volume, "ml")
    has_wrong_unit = "%" in digits or (slash and not is_volume)
    if not taxon.strip() or number is None or number < 0 or has_wrong_unit:
        raise CodendError(f"{_FORM}, not {text!r}")
    return Threshold(taxon=taxon.strip(), number=number, volume=volume or None)


def passed_thresholds(
    run: Run, settings: CountSettings, thresholds: Sequence[Threshold], accuracy: AccuracyEstimator
) -> Iterator[Finding]:
    """Yield the thresholds that the figures of `codend counts` pass. Refuse an unknown taxon."""
    settings = replace(settings, taxa=[threshold.taxon for threshold in thresholds])
    current = settings.periods.current(settings.now)
    for counts in count_in_slices(run, settings, accuracy=accuracy):
        columns = [_column(counts, threshold.taxon) for threshold in thresholds]
        unknown = counts.sampled & np.isnan(counts.water_ml)
        for row in np.flatnonzero(counts.sampled).tolist():
            for threshold, column in zip(thresholds, columns, strict=True):
                value = _value(counts, row, column, threshold)
                if threshold.volume and unknown[row]:
                    yield _no_volume(run, counts, row, column, threshold)
                elif value > threshold.number and not np.isclose(value, threshold.number, 1e-12, 0):
                    yield _passed(counts, row, column, threshold, counts.periods[row] == current)


def _column(counts: Counts, taxon: str) -> int:
    first, *others = ClassMerger.of(counts.classes, {}).choose(taxon)
    if others or ("," in taxon and "," not in counts.classes[first]):
        raise CodendError(f"give one --above for each taxon, not one for {taxon}")
    return first


def _value(counts: Counts, row: int, column: int, threshold: Threshold) -> float:
    if not threshold.volume:
        return float(counts.abundance.count[row, column])
    water = convert(counts.water_ml[row], "ml", threshold.volume)
    return float(counts.dividend().count[row, column] / water)


def _passed(counts: Counts, row: int, column: int, threshold: Threshold, so_far: bool) -> Finding:
    period, taxon = counts.periods[row], counts.classes[column]
    value = _value(counts, row, column, threshold)
    message = (
        f"{period}: {taxon} is at {_figure(value)} {threshold.unit}{' so far' * so_far}, "
        f"above the threshold of {_figure(threshold.number)}."
    )
    if counts.distrust[row]:
        message += " The model's labels are distrusted there, so look at the images."
    return Finding(
        kind="above",
        period=period,
        taxon=taxon,
        value=value,
        threshold=threshold.number,
        unit=threshold.unit,
        so_far=so_far,
        message=message,
    )


def _no_volume(run: Run, counts: Counts, row: int, column: int, threshold: Threshold) -> Finding:
    period, taxon = counts.periods[row], counts.classes[column]
    command = command_line("codend", "counts", run.path, "--samples", "TABLE")
    return Finding(
        kind="unchecked",
        period=period,
        taxon=taxon,
        threshold=threshold.number,
        unit=threshold.unit,
        message=f"{period}: {taxon} could not be checked against {_figure(threshold.number)} "
        f"{threshold.unit}, because the volume is not known. Its count is "
        f"{_figure(counts.abundance.count[row, column])}. Give --effort, or give the samples' "
        f"volumes once with: {command}",
    )


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 10_000 else f"{number:,.5g}"
