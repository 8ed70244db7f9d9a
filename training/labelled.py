"""Where the labels come from: class folders, or a table."""

import logging
from pathlib import Path

from ..engine.errors import CodendError
from ..engine.labels import LabelledImage, read_class_folders
from ..engine.tables import read_table

log = logging.getLogger(__name__)


def read_labelled(labelled: Path, root: Path | None = None) -> tuple[Path, list[LabelledImage]]:
    """The folder that ids start from, and the images by id. A table's is its own, or `root`."""
    if not labelled.exists():
        raise CodendError(f"{labelled} does not exist")
    if labelled.is_dir():
        root, images = labelled, read_class_folders(labelled)
    else:
        root = root or labelled.parent
        images = _read_label_table(labelled, root)
    if unlabelled := [image.id for image in images if not image.label]:
        log.warning("no label: %d images, left out, such as %s", len(unlabelled), unlabelled[0])
    return root, [image for image in images if image.label]


def as_id(path: str) -> str:
    """A path as Windows or `find` writes it, as the id that a run gives the same file."""
    return path.replace("\\", "/").removeprefix("./")


def _read_label_table(path: Path, root: Path) -> list[LabelledImage]:
    """An id with two labels comes twice, and is then found out like any conflicting copy."""
    table = read_table(path, [("id", "path"), ("label", "class")])
    rows = set(zip(map(as_id, table["id"].to_pylist()), table["label"].to_pylist(), strict=True))
    images = [LabelledImage(id, root / id, label or None) for id, label in sorted(rows) if id]
    if not any(image.path.is_file() for image in images):
        raise CodendError(f"{path} names no file below {root}: give their folder with --images")
    return images
