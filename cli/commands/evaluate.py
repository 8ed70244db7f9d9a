from pathlib import Path
from typing import Any

import click

from ..options import analysis, general
from ..render.console import print_json
from ..render.evaluation import print_evaluation
from ..render.expert_comparison import print_side_by_side


def _named(_context: click.Context, _argument: click.Parameter, words: tuple[str, ...]) -> Any:
    """NAME=PATH, unless a file is called so."""
    answers = []
    for word in words:
        name, _, path = word.partition("=")
        is_named = name and path and not Path(word).exists()
        answers.append((name, Path(path)) if is_named else Path(word))
    return answers


def _checked_run() -> Path:
    from ...engine.store.checked import FILE

    for answer in click.get_current_context().params.get("answers", ()):
        if ((path := answer[1] if isinstance(answer, tuple) else answer) / FILE).is_file():
            return path
    raise click.UsageError("Missing option '--labels': no run here has checked labels.")


@click.command()
@click.argument("answers", metavar="PREDICTIONS...", nargs=-1, required=True, callback=_named)
@analysis.labels(
    required=True,
    default=_checked_run,
    help="The true classes: class folders, a table of id and label, an EcoTaxa export, or a run "
    "with checked labels. A run among PREDICTIONS that has some supplies them.",
)
@analysis.taxonomy
@analysis.back_off
@analysis.specimens()
@analysis.decide(multiple=True)
@analysis.by
@analysis.timezone
@analysis.superclasses
@click.option(
    "--reference",
    type=general.PATH,
    metavar="PREDICTIONS",
    help="Take drops from these answers. [default: the model's held-out images]",
)
@analysis.reference_labels
@click.option(
    "--confusion",
    type=general.PATH,
    metavar="FILE",
    help="Write the confusion matrix, as .csv or .parquet.",
)
@general.as_json
def evaluate(answers: list[Any], confusion: Path | None, as_json: bool, **settings: Any) -> None:
    """Score PREDICTIONS against labels.

    PREDICTIONS is a run, a table of id and label, or Plankiformer's prediction text. Test cells
    are the periods of --by, or the labels' own `cell` column.

    Several are scored side by side, and NAME=PREDICTIONS names one. Those of one name are
    repeated splits, as are the values of a table's `split` column.

    \b
    Example:
      codend evaluate run --labels labelled/
      codend evaluate run experts.csv --labels truth.csv --taxonomy taxonomy.csv
    """
    from ...analysis import side_by_side
    from ...analysis.saving import check_output, save_table

    if settings["reference_labels"] and not settings["reference"]:
        raise click.UsageError("--reference-labels needs --reference")
    if confusion:
        paths = (answer[1] if isinstance(answer, tuple) else answer for answer in answers)
        check_output(confusion, ".csv", ".parquet", read=(*paths, *settings.values()))
    found = side_by_side(answers, **settings)
    if confusion:
        if found.detail is None:
            raise click.UsageError("--confusion is for one set of answers and one split")
        save_table(found.detail.confusion_table(), confusion)
    if as_json:
        print_json(found.to_json())
        return
    if found.detail:
        print_evaluation(found.detail, found.unit)
    if found.ranks or not found.detail:
        print_side_by_side(found)
