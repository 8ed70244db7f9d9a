"""A drawn archive in the camera's layout, classified."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image

from ..engine import Summary, classify
from ..engine.drawing import SHAPES, draw_organism
from ..engine.files import atomic_folder, refuse_occupied
from ..engine.progress import Progress

log = logging.getLogger(__name__)

_START = int(datetime(2024, 6, 1, 12, tzinfo=UTC).timestamp())
_DAYS, _IMAGES = 5, 40


def run_demo(output: Path, progress: Callable[[Progress], None] | None = None) -> Summary:
    archive = output / "drawn-archive"
    if not archive.exists():
        refuse_occupied(output)
        log.info("Drawing %d images in %s", _DAYS * _IMAGES, archive)
        with atomic_folder(archive) as draft:
            _draw_archive(draft)
    return classify(archive, output / "run", progress=progress)


def _draw_archive(root: Path) -> None:
    random = np.random.default_rng(0)
    for start in range(_START, _START + _DAYS * 86_400, 86_400):
        folder = root / str(start) / "images"
        folder.mkdir(parents=True)
        for frame in range(_IMAGES):
            image = Image.fromarray(draw_organism(str(random.choice(list(SHAPES))), random))
            fields = f"{(start + frame) * 10**6}-0-{frame:06}-000-0-0-{image.width}-{image.height}"
            image.save(folder / f"SPC-DRAWN-0P5X-{fields}.jpeg", quality=90)
