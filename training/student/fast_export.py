"""`codend export --fast` makes a calibrated fast bundle from checkpoints and an archive."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...engine.bundle.architecture import SMALL
from ...engine.bundle.bundle import Bundle
from ...engine.errors import CodendError
from ...engine.files import refuse_occupied
from ...engine.sources.subset import sample_images
from ...export import export
from ...export.fast.calibration import check_agreement, fewest_images
from .distillation import distil
from .training_set import held_out_of

log = logging.getLogger(__name__)

_MOST_COPIES = 8
_EPOCHS = 6


def export_fast(
    checkpoints: str | Path | Sequence[str | Path],
    archive: str | Path,
    output: str | Path,
    *,
    lessons: int = 30_000,
    agreement: float = 0.995,
    **options: Any,
) -> Bundle:
    """Export, distil a small student on `archive`, quantise, and calibrate on images it never saw.

    The ensemble scores about `lessons` images and changed copies. `options` are those of `export`.
    The student is kept beside `output` until the end, so the same call resumes after a stop.
    """
    archive, output = Path(archive), Path(output)
    work = output.resolve().with_name(f"{output.resolve().name}.student")
    refuse_occupied(output)
    check_agreement(agreement)
    needed = fewest_images(agreement)
    images = len(sample_images(archive, max(lessons // 2, 10 * needed)))
    if held_out_of(images) < needed:
        raise CodendError(
            f"{archive} has {images:,} images, of which the student could spare "
            f"{held_out_of(images):,}, and {agreement:.1%} agreement takes {needed:,} to prove: "
            "give more, or a lower --agreement"
        )
    with TemporaryDirectory(prefix="codend-") as scratch:
        log.info("Step 1 of 3: the networks")
        teacher = export(checkpoints, Path(scratch, "teacher"), networks_only=True, **options)
        log.info("Step 2 of 3: the student")
        copies = min(max(round(lessons / images) - 1, 1), _MOST_COPIES)
        distil(
            archive, work, model=teacher, images=images, copies=copies, arch=SMALL, epochs=_EPOCHS
        )
    log.info("Step 3 of 3: the bundle")
    fast = {"student": work, "int8": True, "calibrate_on": archive, "agreement": agreement}
    bundle = export(checkpoints, output, **fast, **options)
    if bundle.manifest.fast is None:
        raise CodendError(
            f"{output} has exact mode only. The student is kept: try a lower --agreement, "
            f"with --student {work} --int8 --calibrate-on {archive} in place of --fast"
        )
    shutil.rmtree(work)
    return bundle
