from dataclasses import replace
from pathlib import Path

import click

from .. import options


@click.command()
@click.argument("labelled", type=options.PATH)
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.PATH,
    metavar="DIR",
    help="Where the checkpoints go.",
)
@click.option(
    "--recipe", default="quick", show_default=True, metavar="NAME|FILE", help="How to train."
)
@click.option(
    "--split",
    type=options.PATH,
    metavar="TABLE",
    help="Columns id (or path) and split. [default: 80/5/15]",
)
@click.option("--arch", metavar="NAME", help="A timm model, in place of the recipe's.")
@click.option(
    "--members", type=click.IntRange(1, 100), metavar="N", help="In place of the recipe's."
)
@click.option(
    "--epochs", type=click.IntRange(1, 9999), metavar="N", help="In place of the recipe's."
)
@click.option(
    "--seed", type=click.IntRange(0, 10**9), metavar="N", help="In place of the recipe's."
)
def train(
    labelled: Path,
    output: Path,
    recipe: str,
    split: Path | None,
    arch: str | None,
    **changes: int | None,
) -> None:
    """Train an ensemble on a folder of class folders.

    The same command continues after a stop.

    \b
    Example:
      codend train labelled/ -o model
    """
    from ... import training
    from ...engine.architecture import Architecture

    given = {**changes, "architecture": Architecture(arch) if arch else None}
    chosen = replace(
        training.load_recipe(recipe), **{k: v for k, v in given.items() if v is not None}
    )
    training.train(labelled, output, recipe=chosen, split=split)
    click.echo(f"Trained. Next: codend export {output} -o BUNDLE")
