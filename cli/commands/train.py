from datetime import datetime
from pathlib import Path
from typing import Any

import click

from .. import options, training_options


@click.command()
@click.argument("labelled", type=options.PATH)
@training_options.shared
@training_options.arch
@training_options.augment
@training_options.members
@training_options.epochs
@click.option(
    "--standardise/--no-standardise",
    default=None,
    help="Scale red, green and blue by the training images' mean and std.",
)
def train(
    labelled: Path,
    output: Path,
    images: Path | None,
    split: Path | None,
    hold_out: datetime | None,
    cells: tuple[datetime, ...],
    device: str,
    workers: int | None,
    **recipe: Any,
) -> None:
    """Train an ensemble on class folders, an EcoTaxa export, or a table of id and label.

    The same command continues after a stop.

    \b
    Example:
      codend train labelled/ -o model
    """
    parts = training_options.chosen_split(split, hold_out, cells)
    from ... import training

    training.train(
        labelled,
        output,
        recipe=training.vary(**recipe),
        split=parts,
        images=images,
        device=device,
        workers=workers,
    )
    click.echo(f"Trained. Next: codend export {output} -o BUNDLE")
