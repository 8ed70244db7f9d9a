"""A bundle, in words."""

from typing import TYPE_CHECKING

from .console import print_facts

if TYPE_CHECKING:
    from ...engine import Bundle
    from ...engine.bundle.manifest import FastMode, Manifest

_HELD_OUT = {
    "given": "the images given with --held-out",
    "split": "images that codend train did not train on",
    "out-of-fold": "the training images, each scored by a head that did not train on it",
    "unknown": "a third of the reference, which may have trained the model",
}


def print_bundle(bundle: "Bundle") -> None:
    from ...engine.bundle.reference import held_out_origin
    from ...engine.bundle.taxonomy import carries_taxonomy, read_taxonomy
    from ...engine.inference.chances import FILE

    manifest, refit = bundle.manifest, bundle.manifest.refit
    fast = "not calibrated" if manifest.strategy is None else "not for a model with heads"
    ranks = read_taxonomy(bundle.path).ranks if carries_taxonomy(bundle.path) else ()
    chances = "calibrated" if FILE in manifest.files else "none: confidence stands in"
    print_facts(
        [
            ("Bundle", f"{manifest.name}, at {bundle.path}"),
            ("Strategy", manifest.strategy),
            (
                "Refitted",
                refit and f"to {refit.labels:,} checked labels, for {refit.mode} mode alone",
            ),
            *([("Input", "the descriptors")] if manifest.is_svm else _networks(manifest)),
            ("Reference", "yes" if "reference/profile.npz" in manifest.files else "none"),
            ("Held out", _HELD_OUT.get(held_out_origin(bundle.path / "reference") or "")),
            ("Chances", None if refit else chances),
            *(_calibration(manifest.fast) if manifest.fast else [("Fast mode", fast)]),
            ("Taxonomy", ", ".join(ranks) or None),
            ("Classes", f"{len(bundle.classes)}: {', '.join(bundle.classes)}"),
        ]
    )


def _networks(manifest: "Manifest") -> list[tuple[str, str]]:
    recipe = manifest.preprocessing
    fit = {
        "pad": f"padded with {recipe.fill} to {recipe.canvas}",
        "zoom": f"padded with {recipe.fill} to a square",
        "squash": "squashed",
    }[recipe.fit]
    return [
        ("Members", ", ".join(member.architecture.name for member in manifest.members)),
        ("Views", f"{len(manifest.views)}, {manifest.mean} mean, {manifest.precision}"),
        ("Input", f"{fit}, resized to {recipe.size}"),
        ("Parity", f"within {max(manifest.parity['errors'].values()):.1e} of eager torch, in fp32"),
    ]


def _calibration(fast: "FastMode") -> list[tuple[str, str]]:
    test, classes = fast.evidence["test"], fast.evidence["classes"]
    short = [f"{name} {agreed} of {of}" for name, (agreed, of) in classes.items() if agreed < of]
    shifted = [f"{name} {found['rate']:.1%}" for name, found in fast.evidence["shifted"].items()]
    lines = [
        f"stages: {', '.join(stage.name for stage in fast.stages)}",
        f"{test['rate']:.2%} of {test['images']:,} check images agreed, "
        f"for {test['cost']:.0%} of exact mode's model time",
        f"by class: {', '.join([*short, f'{len(classes) - len(short)} in full'])}",
        f"under shift: {', '.join(shifted)}",
    ]
    promise = "Fast mode", f"calibrated for {fast.agreement:.1%} agreement"
    return [promise, *(("", line) for line in lines)]
