"""Images on disk, labelled by the class folders that hold them."""

import os
from dataclasses import dataclass
from pathlib import Path

from .camera import jpeg_twin
from .errors import CodendError
from .sources.names import is_hidden, is_image, printable


@dataclass(frozen=True)
class LabelledImage:
    """`id` is what a run over the same folder gives. `label` is None outside a class folder."""

    id: str
    path: Path
    label: str | None


def read_class_folders(root: Path) -> list[LabelledImage]:
    """Every image below `root`, by id. Its label is the first folder, at whatever depth it lies."""
    if not root.is_dir():
        raise CodendError(f"{root} is not a folder")
    images = []
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        present = set(files)
        for name in files:
            if is_image(name) and jpeg_twin(name) not in present:
                path = Path(folder, name)
                id = printable(path.relative_to(root).as_posix())
                images.append(LabelledImage(id, path, id.split("/")[0] if "/" in id else None))
    if not images:
        raise CodendError(f"{root} holds no images")
    return sorted(images, key=lambda image: image.id)
