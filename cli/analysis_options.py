"""Flags that the commands which read runs share."""

from functools import partial

import click

from .options import PATH

by = click.option(
    "--by",
    type=click.Choice(["hour", "day", "week", "month", "sample"], case_sensitive=False),
    default="day",
    show_default=True,
    help="The period, in UTC.",
)
table = click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="Write the table, as .csv or .parquet."
)
superclasses = click.option(
    "--superclasses",
    metavar="TABLE|zoolake",
    help="Merge classes, by a table of class and superclass, or as the ZooLake paper does.",
)
reference_run = click.option(
    "--reference",
    type=PATH,
    metavar="RUN",
    help="Measure shift against this run. [default: the model's training images]",
)
reference_labels = click.option(
    "--reference-labels",
    type=PATH,
    metavar="LABELS",
    help="The labels of --reference. [default: --labels]",
)
volumes = click.option(
    "--volumes",
    type=PATH,
    metavar="TABLE",
    help="A table of sample and volume_ml, for concentrations.",
)
labels = partial(
    click.option,
    "--labels",
    type=PATH,
    metavar="LABELS",
    help="The true classes: class folders, or a table of id and label.",
)
