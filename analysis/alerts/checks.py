"""This module makes all the checks of one alert, on one state of the run.

An alert that says nothing means that all is well. So a check that could not be made is a finding.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, tzinfo
from pathlib import Path

from ...engine.errors import CodendError
from ...engine.sources.storage import stamp_of
from ...engine.store.parts import list_parts
from ...engine.store.rows import SCHEMAS
from ...engine.store.run import Run, describe_unnamed
from ...engine.store.summary import commands_left
from ...engine.tables import from_unix
from ...engine.wording import many
from ..counts.settings import CountSettings
from ..query.class_tables import Superclasses
from ..query.database import Database, connect, first_column
from ..query.periods import Periods
from ..query.predictions import as_run, no_images
from ..query.selection import EmptyWindow, no_times, samples_touching
from ..query.windows import When, Window, read_span
from ..samples.unread import MAX_UNREAD, UnreadImages
from ..scoring.ranks import TaxonomySource
from ..shift.accuracy import MIN_ACCURACY, AccuracyEstimator
from .findings import Alert, Finding
from .thresholds import Above, passed_thresholds, read_above

# `classify` saves four times a minute, and a reading takes seconds.
_READINGS = 8

# A camera's clock may run this far ahead. A later time is wrong, and must not hide a silence.
_CLOCK_ERROR = timedelta(hours=1)
_HOUR = timedelta(hours=1)


def alert(
    run: str | Path | Run,
    *,
    above: Above = (),
    silent_for: str | timedelta | None = None,
    distrusted: bool = False,
    since: When | None = None,
    until: When | None = None,
    by: str = "day",
    timezone: str | None = None,
    min_accuracy: float = MIN_ACCURACY,
    method: str = "cc",
    superclasses: Superclasses | None = None,
    rank: str | None = None,
    taxonomy: TaxonomySource | None = None,
    effort: str | Path | None = None,
) -> Alert:
    """Find the periods in which a taxon is `above` a threshold or the model is `distrusted`, and
    whether the camera has been `silent_for` a span such as "36h".

    `above` is a list such as ["daphnia=500", "uroglena=2.5/ml"], or a mapping from each taxon to
    its threshold. The options from `method` on are those of `count`.
    """
    settings = CountSettings.from_arguments(locals())
    thresholds = read_above(above)
    span = None if silent_for is None else read_span("--silent-for", silent_for)
    if not (thresholds or distrusted) and span is None:
        raise CodendError("say what to look for: give --above, --silent-for or --distrusted")
    periods = Periods(by, timezone).within(since, until, settings.now)

    def check(opened: Run) -> Iterator[Finding]:
        if span is not None:
            yield from _silence(opened, span, periods.zone, settings.now)
        if not (thresholds or distrusted):
            return
        try:
            accuracy = AccuracyEstimator(opened, settings.periods)
            if thresholds:
                yield from passed_thresholds(opened, settings, thresholds, accuracy)
            if distrusted:
                yield from _distrusted_periods(opened, settings, accuracy, min_accuracy)
        except EmptyWindow as empty:
            if span is None:  # With --silent-for, the user has said how long a silence may last.
                yield Finding(kind="unchecked", message=f"Nothing could be checked: {empty}.")
        yield from _missing_images(opened, periods)

    findings, window = _read_at_rest(run, check), periods.window
    return Alert(
        raised=bool(findings),
        since=window.since and window.since.isoformat(),
        until=window.until and window.until.isoformat(),
        findings=findings,
    )


def _read_at_rest(
    run: str | Path | Run, check: Callable[[Run], Iterator[Finding]]
) -> list[Finding]:
    """Check again if `classify` saved meanwhile, since a part may have changed as it was read."""
    path = run.path if isinstance(run, Run) else Path(run)

    def stamps() -> list[str | None]:
        return [stamp_of(part) for table in SCHEMAS for part in list_parts(path / table)]

    for _ in range(_READINGS):
        before = stamps()
        try:
            findings = list(check(as_run(run)))
        except Exception:
            if stamps() == before:
                raise
        else:
            if stamps() == before:
                return findings
    raise CodendError(f"{path} keeps changing: give the command again when classify has ended")


def _distrusted_periods(
    run: Run, settings: CountSettings, accuracy: AccuracyEstimator, min_accuracy: float
) -> Iterator[Finding]:
    if run.is_unnamed:
        raise CodendError(f"there is no model to judge: {describe_unnamed(run)}")
    trust = accuracy.judge(min_accuracy)
    if not trust.verdict.fits:  # One finding then stands for all the periods.
        yield Finding(kind="distrusted", message=f"{trust.verdict.headline} {trust.verdict.advice}")
        return
    current = settings.periods.current(settings.now)
    for one in (period for period in trust.periods if period.distrust):
        so_far = one.period == current
        yield Finding(
            kind="distrusted",
            period=one.period,
            value=one.estimated_accuracy,
            threshold=min_accuracy,
            unit="estimated accuracy",
            so_far=so_far,
            message=f"{one.period}: distrusted. The accuracy on its {one.images:,} images"
            f"{' so far' * so_far} is {one.in_words()}.",
        )


def _missing_images(run: Run, periods: Periods) -> Iterator[Finding]:
    """Report uncounted images, since a taxon may be below its threshold only for lack of them."""
    if commands := commands_left(run.path, run.header):
        yield Finding(
            kind="unchecked",
            message=f"{run.path} is not complete, so some images could not be checked. "
            f"Unless classify is still at work, go on with: {commands[0]}",
        )
        return
    if not list_parts(run.path / "errors"):
        return
    with connect() as database:
        inside, samples = database.read(run, window=periods.window), database.read(run, "samples")
        chosen = samples_touching(database, periods.window, inside, samples)
        short = UnreadImages(database, run).allowances(chosen).filter("allowance IS NULL")
        names = first_column(short.select("sample").distinct().order("sample"))
    for name in names:
        yield Finding(
            kind="unchecked",
            message=f"The sample {name} could not be checked in full: over {MAX_UNREAD:.0%} of "
            "its images, or an unknown number, were not read. codend info gives the cause.",
        )


def _silence(run: Run, span: timedelta, zone: tzinfo, now: datetime) -> Iterator[Finding]:
    """Report a newest image that is older than `span`. Only images count as a sign of life, since a
    camera with a dead lamp still makes folders."""
    with connect() as database:
        if _newest(database, run, Window(since=now - span, until=now + _CLOCK_ERROR)):
            return
        newest = _newest(database, run, Window(until=now + _CLOCK_ERROR))
        future = _newest(database, run, Window(since=now + _CLOCK_ERROR))
        if not (newest or future):
            raise no_times(run) if len(database.read(run)) else no_images(run)
    message = "The camera has been silent"
    if newest:
        message += (
            f" for {_in_words(now - newest)}: its newest image is from "
            f"{newest.astimezone(zone):%Y-%m-%d %H:%M} ({zone})"
        )
    if future:
        message += (
            f". Or else its clock is wrong, as images are dated up to "
            f"{future.astimezone(zone):%Y-%m-%d %H:%M} ({zone})"
        )
    yield Finding(
        kind="silent",
        value=newest and (now - newest) / _HOUR,
        threshold=span / _HOUR,
        unit="hours",
        message=f"{message}.",
    )


def _newest(database: Database, run: Run, window: Window) -> datetime | None:
    (microseconds,) = first_column(
        database.read(run, window=window).aggregate("epoch_us(max(time))")
    )
    return None if microseconds is None else from_unix(microseconds / 1e6)


def _in_words(span: timedelta) -> str:
    if span.days >= 3:
        return many(span.days, "day")
    return many(span // _HOUR, "hour") if span >= 2 * _HOUR else many(span.seconds // 60, "minute")
