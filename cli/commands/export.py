import json
from pathlib import Path
from typing import Any

import click

from ..options import common
from ..render.bundle import print_bundle


def _parse_fields(_context: click.Context, _option: click.Parameter, pairs: list[str]) -> Any:
    """Return a dictionary of the words FIELD=VALUE. A bare word is the field `preset`."""
    fields = {}
    for pair in pairs:
        key, _, text = map(str.strip, (pair if "=" in pair else f"preset={pair}").partition("="))
        if not key or not text:
            raise click.BadParameter(
                "give a preset such as imagenet, or FIELD=VALUE such as size=224"
            )
        text = text.lower().strip("[]()")
        try:
            fields[key.lower()] = json.loads(f"[{text}]" if "," in text else text)
        except ValueError:
            fields[key.lower()] = text
    return fields


@click.command()
@click.argument("checkpoints", metavar="MODEL...", nargs=-1, required=True, type=common.PATH)
@common.output(required=True, metavar="BUNDLE", help="The new folder for the bundle.")
@click.option("--name", help="The name that runs give the model. [default: the folder's name]")
@common.path(
    "--classes", metavar="FILE", help="The class names, one on each line, or in a .npy or .json."
)
@click.option(
    "--preprocess",
    "preprocessing",
    multiple=True,
    callback=_parse_fields,
    metavar="PRESET|FIELD=VALUE",
    help="How the model's training images were prepared: chen, imagenet or timm, or fields such as "
    "fit=squash, size=224 and mean=0.5,0.5,0.5. May be repeated.",
)
@click.option(
    "--arch",
    multiple=True,
    metavar="NAME",
    help="The kind of network that a file of weights is for: a timm name, Chen et al.'s name for "
    "one, or torchvision:NAME. Give it once, or once for each MODEL.",
)
@common.choice(
    "--stage",
    ("original", "tuned", "finetuned"),
    help="Which weights to take from a Plankiformer folder. [default: tuned]",
)
@click.option(
    "--taxonomy", metavar="TABLE|zoolake", help="A table of each label and its ranks, to store too."
)
@common.path(
    "--reference",
    metavar="IMAGES",
    help="Images like those that the model was trained on. codend shift compares days with them.",
)
@common.path(
    "--held-out",
    metavar="IMAGES",
    help="Labelled images that the model was never trained on. They serve to estimate accuracy and "
    "to adjust counts. [default: those that codend train held out]",
)
@common.integer(
    "--rotations",
    within=(1, 72),
    metavar="K",
    help="How many equally spaced turns of each image to score. [default: the model's own]",
)
@click.option("--flips/--no-flips", default=None, help="Also score the mirror image of each turn.")
@common.choice(
    "--mean",
    ("geometric", "arithmetic"),
    help="How to average the scores of the networks and turns. [default: geometric]",
)
@common.path(
    "--fast",
    "archive",
    metavar="ARCHIVE",
    help="Do all that fast mode needs, on this unlabelled archive. It does the work of codend "
    "distil, --student, --int8 and --calibrate-on.",
)
@common.integer(
    "--lessons",
    within=(100, 2_000_000),
    help="With --fast, how many images and altered copies the student trains on. [default: 30000]",
)
@common.share(
    "--agreement",
    within=(0.5, 0.9999),
    default=0.995,
    help="The share of exact mode's labels that fast mode must keep.",
)
@common.path(
    "--calibrate-on",
    metavar="IMAGES",
    help="Your archive, or images like it, on which fast mode learns how much work it can skip. "
    "They need no labels. [default: --reference]",
)
@common.path(
    "--student",
    multiple=True,
    metavar="DIR",
    help="Let fast mode begin with a student from codend distil, or with the students of a bundle. "
    "May be repeated.",
)
@common.switch("--int8", help="Let fast mode begin in 8-bit arithmetic, which is quick on a CPU.")
@common.choice(
    "--precision",
    common.PRECISIONS,
    help="The networks' arithmetic. fp16 and bf16 are for GPUs. "
    "[default: fp32, or fp16 with --tensorrt]",
)
@common.switch("--tensorrt", help="Build and check the TensorRT engines for this GPU now.")
def export(
    checkpoints: tuple[Path, ...],
    output: Path,
    archive: Path | None,
    lessons: int | None,
    **settings: Any,
) -> None:
    """Turn a trained or published model into one that codend runs.

    The result is a bundle, whose answers have been checked against the original's. A MODEL is an
    ONNX file; a timm or transformers classifier, by its hub name or folder; a file of timm or
    torchvision weights; a folder from Plankiformer or codend train; a lit_ecology_classifier
    checkpoint; or a bundle.

    \b
    Example:
      codend export model.onnx --classes classes.txt --preprocess imagenet -o best
      codend export timm/resnet18.a1_in1k -o best --tensorrt
      codend export model/ --fast archive/ -o bundle
    """
    if archive is None:
        if lessons:
            raise click.UsageError("--lessons needs --fast ARCHIVE")
        from ...export import export

        return print_bundle(export(checkpoints, output, **settings), verbose=True)
    for name in ("calibrate_on", "student", "int8"):
        if settings.pop(name):
            raise click.UsageError(f"--fast does the work of --{name.replace('_', '-')}: drop one")
    from ...training import export_fast

    settings |= {"lessons": lessons} if lessons else {}
    print_bundle(export_fast(checkpoints, archive, output, **settings), verbose=True)
