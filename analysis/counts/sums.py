"""Answers summed by period and class, in one pass over a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..inputs.columns import indices_of
from ..inputs.database import Database, Relation
from ..inputs.periods import Periods, day_of
from ..inputs.sampling_effort import Samples, counting_key


@dataclass(frozen=True)
class PeriodSums:
    """For the calendar's rows in `span`, as (periods, classes): all `images`, those `checked` by a
    person, those `kept` by the thresholds, the kept ones' `votes`, which are labels or scores,
    and any `more` sums of theirs."""

    span: slice
    images: np.ndarray
    checked: np.ndarray
    kept: np.ndarray
    votes: np.ndarray
    more: dict[str, np.ndarray]


@dataclass(frozen=True)
class SampleSums:
    """`rows` have a period's `key`, `sample`, `sample_group`, `label`, whether they are `kept`,
    their number of `images` and of `checked` ones, and any `more_columns` and `score_columns`:
    each class's sum of the unchecked ones' scores. Their `day` is in UTC, as is their `run_day`,
    which is the same unless the user has corrected the sample's time."""

    rows: Relation
    periods: Periods
    classes: Sequence[str]
    score_columns: list[str]
    more_columns: list[str]


def sum_by_sample(
    database: Database,
    answers: Relation,
    samples: Samples,
    *,
    periods: Periods,
    classes: Sequence[str],
    thresholds: np.ndarray | None,
    with_scores: bool,
    more: Mapping[str, str],
) -> SampleSums:
    """`more` has the names and the SQL of further sums."""
    answers = samples.retimed(database, answers.select(f"*, {day_of()} AS run_day"))
    if thresholds is None:
        answers = answers.select("*, true AS kept")
    else:
        answers = database.query(
            """SELECT answers.*, checked OR raw_confidence > threshold AS kept
               FROM answers LEFT JOIN thresholds USING (label)""",
            answers=answers,
            thresholds=pa.table({"label": classes[: len(thresholds)], "threshold": thresholds}),
        )
    scores = {
        f"score_{n}": f"sum(if(checked, 0, coalesce(scores[{n + 1}], 0)))"
        for n in range(len(classes) if with_scores else 0)
    }
    further = "".join(f", {sql} AS {name}" for name, sql in {**scores, **more}.items())
    rows = database.query(
        f"""SELECT {counting_key(periods)} AS key, {day_of()} AS day, run_day, sample, label, kept,
                   coalesce(sample_group, -1) AS sample_group,
                   count(*) AS images, count_if(checked)::BIGINT AS checked {further}
            FROM answers LEFT JOIN samples USING (sample) GROUP BY ALL""",
        answers=answers,
        samples=samples.rows.select("sample, start, volume_ml, sample_group"),
    )
    return SampleSums(
        rows=database.store(rows),
        periods=periods,
        classes=classes,
        score_columns=list(scores),
        more_columns=list(more),
    )


def numbered(calendar: pa.Table) -> pa.Table:
    """The `period`, `sample_group` and `number` of each of a calendar's rows."""
    cells = calendar.select(["period", "sample_group"])
    return cells.append_column("number", [np.arange(len(cells))])


def sum_by_period(
    database: Database, sums: SampleSums, calendar: pa.Table, size: int
) -> Iterator[PeriodSums]:
    """For `size` of the `calendar`'s rows at a time."""
    further = "".join(
        f", coalesce(sum({name} * kept::INT), 0)::DOUBLE AS {name}"
        for name in (*sums.score_columns, *sums.more_columns)
    )
    totals = database.query(
        f"""SELECT {sums.periods.name("key")} AS period, sample_group, label,
                   sum(images)::BIGINT AS images, sum(checked)::BIGINT AS checked,
                   sum(images * kept::INT)::BIGINT AS kept {further}
            FROM sums GROUP BY key, sample_group, label""",
        sums=sums.rows,
    )
    # In order, so that a slice reads only its own blocks.
    in_order = database.query(
        """SELECT * EXCLUDE (period) FROM cells JOIN totals USING (period, sample_group)
           ORDER BY number""",
        cells=numbered(calendar),
        totals=totals,
    )
    in_order = database.store(in_order)
    for start in range(0, len(calendar), size):
        stop = min(start + size, len(calendar))
        rows = in_order.filter(f"number >= {start} AND number < {stop}").to_arrow_table()
        yield _as_arrays(rows, slice(start, stop), sums)


def _as_arrays(rows: pa.Table, span: slice, sums: SampleSums) -> PeriodSums:
    period = rows["number"].to_numpy() - span.start
    label = indices_of(rows["label"], sums.classes)

    def spread(column: str) -> np.ndarray:
        values = rows[column].to_numpy()
        cells = np.zeros((span.stop - span.start, len(sums.classes)), values.dtype)
        cells[period, label] = values
        return cells

    checked, kept = spread("checked"), spread("kept")
    votes = kept
    if sums.score_columns:
        scores = np.column_stack([rows[name].to_numpy() for name in sums.score_columns])
        votes = checked.astype(np.float64)
        np.add.at(votes, period, scores)
    more = {name: spread(name) for name in sums.more_columns}
    return PeriodSums(
        span=span, images=spread("images"), checked=checked, kept=kept, votes=votes, more=more
    )
