from pathlib import Path
from typing import Any

import click

from .. import options
from .info import print_bundle


@click.command()
@click.argument("checkpoints", metavar="CHECKPOINT...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-o", "--output", required=True, type=options.PATH, metavar="BUNDLE", help="The new bundle."
)
@click.option(
    "--reference", type=options.PATH, metavar="IMAGES", help="A folder of training-like images."
)
@click.option(
    "--rotations",
    type=click.IntRange(1, 72),
    metavar="K",
    help="Equally spaced turns. [default: 4]",
)
@click.option(
    "--mean",
    type=click.Choice(["geometric", "arithmetic"]),
    help="How passes combine. [default: geometric]",
)
@click.option("--arch", metavar="NAME", help="The timm model of plain weights.")
@click.option("--classes", type=options.PATH, metavar="FILE", help="Their class names, one a line.")
def export(
    checkpoints: tuple[Path, ...], output: Path, classes: Path | None, **settings: Any
) -> None:
    """Turn checkpoints into a bundle that has been checked against eager torch.

    \b
    Example:
      codend export model/ -o bundle
    """
    from ...export import export

    names = classes.read_text(encoding="utf-8-sig").split("\n") if classes else None
    names = names and [name.strip() for name in names if name.strip()]
    print_bundle(export(checkpoints, output, classes=names, **settings))
