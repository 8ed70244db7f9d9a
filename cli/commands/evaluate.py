from pathlib import Path
from typing import Any

import click

from .. import analysis_options, options
from ..console import print_json
from ..evaluation import print_evaluation


@click.command()
@click.argument("predictions", type=options.PATH)
@analysis_options.labels(required=True)
@analysis_options.by
@analysis_options.superclasses
@click.option(
    "--reference",
    type=options.PATH,
    metavar="PREDICTIONS",
    help="Take drops from these answers. [default: the model's held-out images]",
)
@analysis_options.reference_labels
@click.option(
    "--confusion",
    type=options.PATH,
    metavar="FILE",
    help="Write the confusion matrix, as .csv or .parquet.",
)
@options.as_json
def evaluate(predictions: Path, confusion: Path | None, as_json: bool, **settings: Any) -> None:
    """Score PREDICTIONS against labels.

    PREDICTIONS is a run, a table of id and label, or Plankiformer's prediction text. Test cells
    are the periods of --by, or the labels' own `cell` column.

    \b
    Example:
      codend evaluate run --labels labelled/
    """
    from ... import analysis
    from ...analysis.saving import save_table

    if settings["reference_labels"] and not settings["reference"]:
        raise click.UsageError("--reference-labels needs --reference")
    evaluation = analysis.evaluate(predictions, **settings)
    if confusion:
        save_table(evaluation.confusion_table(), confusion)
    print_json(evaluation) if as_json else print_evaluation(evaluation)
