"""From checkpoints to a bundle, which appears only once it has passed its checks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ..engine.bundle import Bundle, open_bundle, seal
from ..engine.files import atomic_folder
from ..engine.manifest import Manifest, Mean, Member
from ..engine.preprocessing import Preprocessing
from ..engine.views import equally_spaced
from .checkpoints import Ensemble, read_ensemble
from .members import write_member
from .parity import TOLERANCE, check_images
from .reference import ReferenceImages, choose_images, write_reference

log = logging.getLogger(__name__)


def export(
    checkpoints: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    reference: str | Path | None = None,
    rotations: int | None = None,
    mean: Mean | None = None,
    arch: str | None = None,
    classes: Sequence[str] | None = None,
    preprocessing: Preprocessing | None = None,
) -> Bundle:
    """Make a bundle from a `codend train` folder, or from timm weights with `arch` and `classes`.

    `reference` is a folder of training-like images, in class folders or not, to measure shift
    against. What is left as None comes from the checkpoints, or else from the paper.
    """
    paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    output = Path(output)
    ensemble = read_ensemble([Path(path) for path in paths], arch, classes)
    manifest = Manifest(
        name=output.resolve().name,
        classes=ensemble.classes,
        preprocessing=preprocessing or ensemble.preprocessing,
        members=tuple(
            Member(f"member-{number}", checkpoint.architecture)
            for number, checkpoint in enumerate(ensemble.members, start=1)
        ),
        views=equally_spaced(ensemble.rotations if rotations is None else rotations),
        mean=mean or ensemble.mean,
        provenance={
            **ensemble.provenance,
            "versions": {name: version(name) for name in ("codend", "torch", "timm")},
        },
    )
    images = _reference_images(ensemble, reference)
    with atomic_folder(output) as folder:
        bundle = seal(folder, _write_members(folder, manifest, ensemble))
        if images:
            write_reference(bundle, images)
            seal(folder, bundle.manifest)
    return open_bundle(output)


def _write_members(folder: Path, manifest: Manifest, ensemble: Ensemble) -> Manifest:
    check = {"images": check_images(manifest.preprocessing)}
    errors = {}
    for member, checkpoint in zip(manifest.members, ensemble.members, strict=True):
        log.info("Exporting %s as %s", checkpoint.path, member.name)
        check[member.name], errors[member.name] = write_member(
            folder, manifest, member, checkpoint, check["images"]
        )
    np.savez_compressed(folder / "check.npz", allow_pickle=False, **check)
    return replace(manifest, parity={"tolerance": TOLERANCE, "errors": errors})


def _reference_images(ensemble: Ensemble, reference: str | Path | None) -> ReferenceImages | None:
    if reference is not None:
        return choose_images(Path(reference), ensemble.classes)
    if ensemble.images and ensemble.images.is_dir():
        return choose_images(ensemble.images, ensemble.classes, ensemble.split)
    log.warning("With no --reference, the bundle cannot measure shift or run in fast mode")
    return None
