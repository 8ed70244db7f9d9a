"""This module draws the figure of `codend counts`: taxa over time, as wide as a journal's page."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib.dates as dates
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ...engine.errors import CodendError
from ...engine.files import atomic
from ...engine.labels.specimens import Specimens
from ...engine.store.run import Run
from ...engine.wording import many
from ..counts.abundances import Counts
from ..counts.counting import count_at_once
from ..counts.settings import REVIEWED, CountSettings
from ..query.class_tables import Superclasses, Thresholds
from ..query.periods import Periods
from ..query.predictions import as_run, listed
from ..query.windows import ALL_TIME, When
from ..saving import check_output
from ..scoring.ranks import TaxonomySource
from ..shift.accuracy import AccuracyEstimator
from .style import FORMATS, Plotted, drawn, in_plain_units, picture, short

log = logging.getLogger(__name__)

MAX_TAXA, _DEFAULT_TAXA = 12, 4
_WIDTH_INCHES, _PANEL_INCHES = 7.1, 1.25
_DAYS = {"sample": 0, "hour": 1 / 24, "day": 1, "week": 7, "month": 30.44, "year": 365.25}
_FEW = 100  # Up to this many points are drawn at full size.
# Colour-blind readers can tell Okabe and Ito's colours apart. The markers serve in grey print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>"
_DISTRUST: dict[str, Any] = {"color": "#f8e8cc", "linewidth": 0.6}


@dataclass(frozen=True, kw_only=True)
class _Series:
    """`x` is the middle of each period, in matplotlib's days. `groups` names sets of periods, and
    `distrusted` has the first day and the length of each span to mark."""

    x: np.ndarray
    plotted: Plotted
    taxa: dict[str, int]
    groups: dict[str, np.ndarray]
    distrusted: list[tuple[float, float]]
    periods: Periods
    interval: str


def plot_counts(
    run: str | Path | Run,
    output: str | Path | None = None,
    *,
    by: str = "day",
    method: str = "cc",
    threshold: Thresholds | None = None,
    superclasses: Superclasses | None = None,
    rank: str | None = None,
    taxonomy: TaxonomySource | None = None,
    back_off: float | None = None,
    specimens: str | Path | Specimens | None = None,
    decide: str | None = None,
    timezone: str | None = None,
    samples: str | Path | None = None,
    effort: str | Path | None = None,
    measure: str = "count",
    pixel_size: float | None = None,
    carbon: str | Path | None = None,
    taxa: str | Sequence[str] = (),
    since: When | None = None,
    until: When | None = None,
) -> Figure:
    """Return a matplotlib figure of the `taxa`, or else of the commonest classes, over time.

    With an `output`, also save it as .png, .svg or .pdf. The options are those of `count`.
    """
    return count_and_plot(as_run(run), CountSettings.from_arguments(locals()), output)[1]


def count_and_plot(
    run: Run, settings: CountSettings, output: str | Path | None
) -> tuple[Counts, Figure]:
    if output is not None:
        check_output(Path(output), *FORMATS)
    if settings.periods.by == "all" or settings.spectrum:
        raise CodendError("a figure is of classes over time: give a period, and no --spectrum")
    counts = count_at_once(run, settings)
    x = _positions(counts, settings.periods)
    plotted = in_plain_units(counts, np.isfinite(x))
    series = _Series(
        x=x,
        plotted=plotted,
        taxa=_taxa(counts, plotted, chosen=bool(settings.taxa)),
        groups=_groups(counts),
        distrusted=_distrusted(run, settings.periods),
        periods=settings.periods,
        interval="true value" if settings.method == REVIEWED else "sampling error only",
    )
    figure = drawn(_draw, series)
    if output is not None:
        with atomic(Path(output)) as draft:
            draft.write_bytes(picture(figure, Path(output).suffix.lower(), dpi=300))
    return counts, figure


def _positions(counts: Counts, periods: Periods) -> np.ndarray:
    """Return the middle of each period as a date number, or NaN if it is undated or stray."""
    starts = [
        start and datetime.fromisoformat(start) for start in counts.starts["start"].to_pylist()
    ]
    x = np.array([dates.date2num(start) if start else np.nan for start in starts])
    if counts.stray_times:
        main = counts.stray_times[0].main
        first, last = dates.date2num(np.array([main.first, main.last]))
        x[(x < first - _DAYS[periods.by] - 2) | (x > last + 2)] = np.nan
    if not np.isfinite(x[counts.sampled]).any():
        raise CodendError("no sample has a time to draw it at: give one with --samples")
    if images := int(counts.images[np.isnan(x)].sum()):
        log.warning(
            "The figure omits %s with no time or a stray one", many(images, counts.unit[:-1])
        )
    return x + _DAYS[periods.by] / 2


def _taxa(counts: Counts, plotted: Plotted, chosen: bool) -> dict[str, int]:
    known = np.isfinite(plotted.values).sum(axis=0) > 0
    if chosen and len(known) > MAX_TAXA:
        raise CodendError(f"a figure has room for {MAX_TAXA} taxa, not {len(known)}: draw several")
    if not known.any() or (chosen and not known.all()):
        empty = listed(name for name, has in zip(counts.classes, known, strict=True) if not has)
        raise CodendError(f"there is no figure to draw for {empty}: choose others with --taxa")
    columns: Sequence[int] = range(len(known))
    if not chosen:
        order = np.argsort(-np.nansum(plotted.values, axis=0), kind="stable")
        columns = order[known[order]][:_DEFAULT_TAXA].tolist()
        log.info("Drawing the largest classes: --taxa chooses others")
    return {counts.classes[column]: column for column in columns}


def _groups(counts: Counts) -> dict[str, np.ndarray]:
    columns = [
        [f"{name} {'unknown' if value is None else value}" for value in values.to_pylist()]
        for name, values in counts.groups.items()
    ]
    names = np.array([", ".join(row) for row in zip(*columns, strict=True)] or [""])
    groups = {name: names == name for name in dict.fromkeys(names.tolist())}
    if len(groups) > len(_COLOURS):
        raise CodendError(f"a figure has room for {len(_COLOURS)} groups, not {len(groups)}")
    return groups


def _distrusted(run: Run, periods: Periods) -> list[tuple[float, float]]:
    """Return the start and length of each distrusted day, or of each period if those are longer."""
    by = periods.by if _DAYS[periods.by] > 1 else "day"
    # A sample may reach beyond the window, and an hour's day may begin before it.
    window = ALL_TIME if periods.by == "sample" else periods.window
    shown = Periods(by, periods.timezone).within(window.since, window.until)
    trust = AccuracyEstimator(run, shown).judge()
    starts = [period.start for period in trust.distrusted() if period.start]
    return [(float(dates.date2num(np.datetime64(start))), _DAYS[by]) for start in starts]


def _draw(figure: Figure, series: _Series) -> None:
    figure.set_size_inches(_WIDTH_INCHES, 0.8 + _PANEL_INCHES * max(len(series.taxa), 1.5))
    panels = figure.subplots(len(series.taxa), sharex=True, squeeze=False)[:, 0]
    first, last = np.nanmin(series.x), np.nanmax(series.x)
    margin = max(_DAYS[series.periods.by] * 0.75, (last - first) / 60) or 0.5
    for letter, axes, (name, column) in zip(
        ascii_lowercase, panels, series.taxa.items(), strict=False
    ):
        place = axes.get_xaxis_transform()
        axes.broken_barh(series.distrusted, (0, 1), transform=place, zorder=0, **_DISTRUST)
        for number, rows in enumerate(series.groups.values()):
            _draw_group(axes, series, column, np.flatnonzero(rows & np.isfinite(series.x)), number)
        axes.set(xlim=(first - margin, last + margin), ylim=(0, None))
        title = f"({letter}) " * (len(panels) > 1) + short(name.replace("_", " "), 70)
        axes.set_title(title, fontsize=9, fontweight="bold", pad=4)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        step = np.diff(axes.get_yticks())[0]
        axes.yaxis.set_major_formatter(f"{{x:,.{max(-math.floor(math.log10(step) + 1e-9), 0)}f}}")
        axes.spines["bottom"].set_position(("outward", 3))  # Keep the axis clear of the zeros.
    _mark_dates(panels[-1], series.periods.by, days=last - first)
    panels[-1].set_xlabel(f"Date ({series.periods.zone}), by {series.periods.by}")
    figure.supylabel(series.plotted.unit, fontsize=9)
    figure.legend(handles=_keys(series), loc="outside upper right", ncols=3, fontsize=8)


def _mark_dates(axes: Axes, by: str, days: float) -> None:
    if by == "year":  # The ticks lie in mid-year, where the points are.
        locator = dates.YearLocator(int(days // 3650) + 1, month=7)
        formatter = dates.DateFormatter("%Y")
    else:
        locator = dates.AutoDateLocator(minticks=3, maxticks=10)
        # The formats are for ticks that are years, months, days, hours, minutes and seconds apart.
        formatter = dates.ConciseDateFormatter(
            locator,
            formats=["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
            zero_formats=["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
            offset_formats=["", "%Y", "%Y", "%Y", "%d %b %Y", "%d %b %Y"],
        )
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)


def _draw_group(axes: Axes, series: _Series, column: int, rows: np.ndarray, number: int) -> None:
    """The line breaks where nothing was sampled. An open upper limit runs to the panel's top."""
    plotted, colour = series.plotted, _COLOURS[number]
    value, low, high = (of[rows, column] for of in (plotted.values, plotted.low, plotted.high))
    aside = (number - (len(series.groups) - 1) / 2) * _DAYS[series.periods.by] / 12
    x, few = series.x[rows] + aside, np.isfinite(value).sum() <= _FEW
    alpha, width, size = (0.6, 1, 3) if few else (0.3, 0.6, 1)
    bars: dict[str, Any] = {"color": colour, "alpha": alpha, "linewidth": width}
    is_open = np.isfinite(value) & np.isnan(high)
    axes.vlines(x, low, np.where(is_open, value, high), **bars)
    place = axes.get_xaxis_transform()
    axes.vlines(x[is_open], 0, 1, transform=place, linestyle=":", **bars)
    line = "none" if series.periods.by == "sample" else "-"
    look: dict[str, Any] = {"marker": _MARKERS[number], "markersize": size, "linewidth": 0.7}
    axes.plot(x, value, color=colour, linestyle=line, clip_on=False, **look)


def _keys(series: _Series) -> list[Artist]:
    keys: list[Artist] = [
        Line2D([], [], color=colour, marker=marker, markersize=3, linewidth=0.7, label=short(name))
        for name, colour, marker in zip(series.groups, _COLOURS, _MARKERS, strict=False)
        if name
    ]
    colour, label = "grey" if keys else _COLOURS[0], f"95% interval ({series.interval})"
    keys.append(Line2D([], [], color=colour, marker="|", ls="none", markersize=9, label=label))
    values, high = (
        of[:, [*series.taxa.values()]] for of in (series.plotted.values, series.plotted.high)
    )
    if (np.isfinite(values) & np.isnan(high)).any():
        keys.append(Line2D([], [], color=colour, linestyle=":", label="no upper limit"))
    if series.distrusted:
        keys.append(Patch(label="model distrusted", **_DISTRUST))
    return keys
