from pathlib import Path

import click

from ..options import analysis, general
from ..render.comparison import print_comparison
from ..render.console import print_json


@click.command()
@click.argument("first", type=general.PATH)
@click.argument("second", type=general.PATH)
@analysis.by
@analysis.timezone
@click.option(
    "-o",
    "--output",
    type=general.PATH,
    metavar="FILE",
    help="Write the two time series together, as .csv or .parquet, or drawn as .svg.",
)
@general.as_json
def compare(
    first: Path, second: Path, by: str, timezone: str | None, output: Path | None, as_json: bool
) -> None:
    """Show what a second classification of the same images changed.

    Each is a run, a table of id and label, or Plankiformer's prediction text.

    \b
    Example:
      codend compare old-run new-run -o series.csv
    """
    from ...analysis import comparison
    from ...analysis.saving import check_output

    if output:
        check_output(output, ".csv", ".parquet", ".svg", read=(first, second))
    found = comparison.compare(first, second, by=by, timezone=timezone)
    if output:
        found.save(output)
    if as_json:
        print_json(found)
    else:
        print_comparison(found)
