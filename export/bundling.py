"""`export` turns checkpoints into a bundle, which appears only once it has passed its checks."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.backends import choose_backend, open_backend
from ..engine.bundle.bundle import HEADS, Bundle, draft, open_bundle, seal
from ..engine.bundle.manifest import Manifest, Mean, Member
from ..engine.bundle.reference import embeddings_file
from ..engine.bundle.taxonomy import Taxonomy, carries_taxonomy, copy_taxonomy, read_taxonomy
from ..engine.bundle.views import equally_spaced
from ..engine.errors import CodendError
from ..engine.files import atomic_folder
from ..engine.images.preprocessing import Preprocessing
from ..engine.settings import Settings
from .chances import write_chances
from .checkpoints.checkpoint import Ensemble, read_classes
from .checkpoints.layouts import read_ensemble
from .fast.calibration import (
    Calibration,
    CalibrationImages,
    calibrate,
    check_agreement,
    fewest_images,
)
from .fast.student import read_students
from .graphs.graph import TOLERANCE, check_images, check_precision
from .graphs.members import write_member
from .reference import write_embeddings, write_reference, write_witness
from .reference_images import MAX_HELD_OUT, ReferenceImages, choose_reference

log = logging.getLogger(__name__)


def export(
    checkpoints: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    name: str | None = None,
    reference: str | Path | None = None,
    rotations: int | None = None,
    flips: bool | None = None,
    mean: Mean | None = None,
    precision: str | None = None,
    tensorrt: bool = False,
    arch: str | Sequence[str] = (),
    classes: str | Path | Sequence[str] | None = None,
    stage: str | None = None,
    preprocessing: str | Preprocessing | Mapping[str, Any] | None = None,
    agreement: float = 0.995,
    int8: bool = False,
    student: str | Path | Sequence[str | Path] | None = None,
    taxonomy: str | Path | None = None,
    held_out: str | Path | None = None,
    calibrate_on: str | Path | None = None,
    networks_only: bool = False,
) -> Bundle:
    """Make a bundle from model folders, weight files or another bundle.

    The options are the command's flags. What is left out comes from the checkpoints, or else from
    Chen et al. `classes` is a list or a file. `preprocessing` is a preset's name, or some fields.
    `reference` is a folder of images like the training images, against which shift is measured.
    `held_out` holds labelled images that the model never trained on, for adjusted counts.
    Fast mode is calibrated on a sample of the archive `calibrate_on`, or else on the reference.
    Its options are `agreement`, `int8` and `student`, which is one folder or several. The bundle
    carries `taxonomy`, or else the first checkpoint's own. With `networks_only`, the bundle holds
    only what it takes to score images.
    """
    paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    paths, output = [Path(path) for path in paths], Path(output)

    # Everything is read and checked first, so that a mistake is reported before the long work.
    if tensorrt:
        choose_backend(Settings(backend="tensorrt"))
        precision = precision or "fp16"
    arch = [arch] if isinstance(arch, str) else arch
    classes = read_classes(Path(classes)) if isinstance(classes, str | Path) else classes
    ensemble = read_ensemble(paths, arch, classes, stage, _fields_of(preprocessing))
    name = name or output.resolve().name
    manifest = _make_manifest(ensemble, name, rotations, flips, mean, precision)
    _check_heads(manifest, ensemble, fast=bool(int8 or student or calibrate_on))
    tree = _choose_taxonomy(ensemble, taxonomy)
    images = choose_reference(ensemble, reference, held_out)
    if images and images.out_of_fold:
        _check_out_of_fold(manifest, ensemble, new_preprocessing=bool(preprocessing))
    if networks_only:
        with atomic_folder(output) as folder:
            seal(folder, _write_networks(folder, manifest, ensemble).manifest)
        return open_bundle(output)
    fast = _plan_fast_mode(manifest, images, calibrate_on, agreement, int8, student)

    with atomic_folder(output) as folder:
        bundle = _write_networks(folder, manifest, ensemble)
        _write_or_copy_reference(bundle, images, ensemble.source, calibrating=bool(fast))
        earlier = _if_same_answers(ensemble.source, bundle)
        if fast:
            bundle = draft(folder, calibrate(bundle, fast, earlier))
        write_chances(bundle, images, fast.images.preferred if fast else [], earlier)
        _write_embeddings(bundle, images)
        if tree:
            copy_taxonomy(tree, folder)
        seal(folder, bundle.manifest)
    bundle = open_bundle(output)
    if tensorrt:
        _build_engines(bundle)
    return bundle


def _fields_of(preprocessing: str | Preprocessing | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if isinstance(preprocessing, Preprocessing):
        return asdict(preprocessing)
    return {"preset": preprocessing} if isinstance(preprocessing, str) else preprocessing or {}


def _make_manifest(
    ensemble: Ensemble,
    name: str,
    rotations: int | None,
    flips: bool | None,
    mean: Mean | None,
    precision: str | None,
) -> Manifest:
    """Return the new bundle's manifest. A setting that is None comes from the ensemble."""
    packages = ("codend", "torch", "timm", "transformers")
    versions = {package: version(package) for package in packages if find_spec(package)}
    return Manifest(
        name=name,
        classes=ensemble.classes,
        preprocessing=ensemble.preprocessing,
        members=tuple(
            Member(f"member-{number}", checkpoint.architecture, checkpoint.input_size)
            for number, checkpoint in enumerate(ensemble.members, start=1)
        ),
        views=equally_spaced(
            len({view.angle for view in ensemble.views}) if rotations is None else rotations,
            any(view.flip for view in ensemble.views) if flips is None else flips,
        ),
        mean=mean or ensemble.mean,
        precision=precision or ensemble.precision,
        provenance={**ensemble.provenance, "versions": versions},
        strategy=ensemble.strategy,
    )


def _check_heads(manifest: Manifest, ensemble: Ensemble, fast: bool) -> None:
    """Refuse options that would change the features on which a strategy's heads were fitted."""
    if manifest.strategy is None:
        return
    if fast:
        Bundle(Path(), manifest).refuse_heads("fast mode, with its --int8 and --student,")
    if (manifest.views, manifest.mean) != (ensemble.views, ensemble.mean):
        raise CodendError(
            f"the views of a {manifest.strategy} are fixed by its training: "
            "leave out --rotations, --flips and --mean"
        )
    if manifest.is_svm and manifest.precision != "fp32":
        raise CodendError("an SVM runs on the CPU alone: leave out --precision and --tensorrt")


def _choose_taxonomy(ensemble: Ensemble, given: str | Path | None) -> Taxonomy | None:
    """Return the given taxonomy, or else the checkpoint's own. It must hold every class."""
    if given and ensemble.strategy and ensemble.strategy.name != "flat":
        raise CodendError(f"a {ensemble.strategy} keeps the taxonomy that it was trained with")
    own = ensemble.folder if ensemble.folder and carries_taxonomy(ensemble.folder) else None
    if (source := given or own) is None:
        return None
    taxonomy = read_taxonomy(source)
    taxonomy.classes(ensemble.classes, "the model's classes")
    return taxonomy


def _check_out_of_fold(manifest: Manifest, ensemble: Ensemble, new_preprocessing: bool) -> None:
    if new_preprocessing or (manifest.views, manifest.mean) != (ensemble.views, ensemble.mean):
        raise CodendError(
            f"the out-of-fold scores of {ensemble.folder} hold for its own views, mean and "
            "preprocessing: change those in the recipe, or give --held-out IMAGES"
        )


def _plan_fast_mode(
    manifest: Manifest,
    reference: ReferenceImages | None,
    archive: str | Path | None,
    agreement: float,
    int8: bool,
    student: str | Path | Sequence[str | Path] | None,
) -> Calibration | None:
    """Return how fast mode is to be calibrated, or None if there are no images to do it on."""
    # Images that all trained the model would make a promise look easier to keep than it is.
    reference = None if reference and reference.out_of_fold else reference
    if manifest.strategy or not (source := archive or reference):
        if int8 or student:
            raise CodendError("--int8 and --student are for fast mode: give --calibrate-on IMAGES")
        return None
    check_agreement(agreement)
    students = read_students(student)
    if isinstance(source, ReferenceImages):
        return Calibration(CalibrationImages.of_reference(source), agreement, int8, students)
    needed = fewest_images(agreement)
    images = CalibrationImages.of_archive(Path(source), count=max(MAX_HELD_OUT, 3 * needed))
    if len(images.preferred) < needed:
        raise CodendError(
            f"fast mode needs {needed:,} images to prove {agreement:.1%} agreement, and {archive} "
            f"has {len(images.preferred):,}: give more, or a lower --agreement"
        )
    return Calibration(images, agreement, int8, students)


def _write_networks(folder: Path, manifest: Manifest, ensemble: Ensemble) -> Bundle:
    """Write the members and any heads, check them, and return the unsealed bundle."""
    if manifest.strategy and ensemble.folder:
        shutil.copyfile(ensemble.folder / HEADS, folder / HEADS)
    if manifest.members:
        manifest = _write_members(folder, manifest, ensemble)
    bundle = draft(folder, manifest)
    check_precision(bundle)
    return bundle


def _write_members(folder: Path, manifest: Manifest, ensemble: Ensemble) -> Manifest:
    check = {"images": check_images(manifest.preprocessing)}
    errors = {}
    for member, checkpoint in zip(manifest.members, ensemble.members, strict=True):
        log.info("Exporting %s as %s", checkpoint.path, member.name)
        check[member.name], errors[member.name] = write_member(
            folder, manifest.backbone, member, checkpoint, check["images"]
        )
    np.savez_compressed(folder / "check.npz", allow_pickle=False, **check)
    return replace(manifest, parity={"tolerance": TOLERANCE, "errors": errors})


def _write_or_copy_reference(
    bundle: Bundle, images: ReferenceImages | None, source: Bundle | None, calibrating: bool
) -> None:
    """Make the reference from `images`, or else copy that of the bundle being exported again."""
    # A reference still holds for a copy that differs only in its name or precision.
    if source:
        source = Bundle(source.path, replace(source.manifest, precision=bundle.manifest.precision))
    source = _if_same_answers(source, bundle)
    if images:
        write_reference(bundle, images)
    elif source and (source.path / "reference" / "profile.npz").exists():
        shutil.copytree(source.path / "reference", bundle.path / "reference")
        if source.manifest.fast and not calibrating:
            log.warning("Fast mode is not carried over: give --calibrate-on to calibrate it again")
        return
    else:
        log.warning("With no --reference, the bundle cannot measure shift")
    if not (calibrating or bundle.manifest.strategy):
        log.warning("With no --calibrate-on, the bundle cannot run in fast mode")


def _if_same_answers(source: Bundle | None, bundle: Bundle) -> Bundle | None:
    """Return the `source` bundle if its exact mode is the same as the new bundle's."""
    return source if source and source.fingerprint("exact") == bundle.fingerprint("exact") else None


def _write_embeddings(bundle: Bundle, images: ReferenceImages | None) -> None:
    if images:
        write_embeddings(bundle, images.training, images.held_out)
        write_witness(bundle, images.held_out + images.training)
    elif bundle.manifest.fast and _lacks_fast_embeddings(bundle):
        log.warning(
            "This bundle lacks the training images' embeddings for fast mode, which refit and "
            "review use: to add them, export the checkpoints, or give --reference"
        )


def _lacks_fast_embeddings(bundle: Bundle) -> bool:
    """A copied reference still has them if fast mode's first stage is as it was."""
    folder = bundle.path / "reference"
    return folder.exists() and not embeddings_file(folder, bundle.embedding_space("fast")).exists()


def _build_engines(bundle: Bundle) -> None:
    graphs = [member.name for member in bundle.manifest.networks]
    try:
        open_backend(bundle.backbone, graphs, Settings(backend="tensorrt")).close()
    except CodendError as error:
        raise CodendError(f"{bundle.path} was written, but {error}") from None
