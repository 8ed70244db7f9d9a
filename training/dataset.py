"""Labelled images, preprocessed once and held in memory."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from ..engine.decoding import read_image
from ..engine.errors import UnreadableImage
from ..engine.labels import LabelledImage
from ..engine.preprocessing import Preprocessing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """`pixels` is uint8 (N, size, size, 3); `targets` holds int64 class numbers (N,)."""

    pixels: torch.Tensor
    targets: torch.Tensor


def load_dataset(
    images: list[LabelledImage], classes: list[str], preprocessing: Preprocessing
) -> Dataset:
    """Unreadable images are named and left out."""
    pixels = np.empty((len(images), preprocessing.size, preprocessing.size, 3), np.uint8)
    targets = []
    for image in images:
        try:
            pixels[len(targets)] = preprocessing.apply(read_image(image.path))
            targets.append(classes.index(str(image.label)))
        except UnreadableImage as error:
            log.warning("Left out %s: %s", image.id, error)
    return Dataset(
        torch.from_numpy(pixels[: len(targets)]), torch.tensor(targets, dtype=torch.long)
    )
