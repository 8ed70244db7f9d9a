from pathlib import Path

import click

from .. import options
from ..summary import print_summary


@click.command()
@click.option(
    "-o",
    "--output",
    default="codend-demo",
    show_default=True,
    type=options.PATH,
    metavar="DIR",
    help="Where the archive and the run go.",
)
def demo(output: Path) -> None:
    """Draw a small archive, classify it and show the result.

    \b
    Example:
      codend demo -o codend-demo
    """
    from ...analysis.demo import run_demo
    from ..progress import showing_progress

    with showing_progress() as report:
        summary = run_demo(output, report)
    click.echo("These images are drawn, not real plankton: their labels only show the workings.\n")
    print_summary(output / "run", summary)
