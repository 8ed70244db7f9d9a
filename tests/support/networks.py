"""Small networks of the paper's families, and eager torch as their oracle."""

from functools import cache

import numpy as np
import timm
import torch
from PIL import Image

from codend.bench.architectures import random_network
from codend.engine import Preprocessing
from codend.engine.architecture import Architecture

CLASSES = ("bosmina", "cyclops", "daphnia", "diaptomus", "rotifers")
SMALL = Preprocessing(size=32, canvas=96)


@cache
def weights_of(name, seed=0, preprocessing=SMALL):
    return random_network(Architecture(name), len(CLASSES), preprocessing, seed).state_dict()


def eager_scores(members, canvases, angles=(0, 90, 180, 270), flips=False, normalise=None):
    """(images, passes, classes), by timm and Pillow alone. `members` holds (name, state dict)."""
    passes = []
    for name, weights in members:
        network = timm.create_model(name, num_classes=len(CLASSES)).eval()
        network.load_state_dict(weights)
        for flip in (False, True)[: 1 + flips]:
            sides = [c.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else c for c in canvases]
            for angle in angles:
                pixels = np.stack([side.rotate(angle) for side in sides]) / 255
                if normalise:
                    pixels = (pixels - normalise[0]) / normalise[1]
                with torch.no_grad():
                    logits = network(torch.from_numpy(pixels).float().permute(0, 3, 1, 2))
                passes.append(logits.double().softmax(1).numpy())
    return np.stack(passes, axis=1)


def padded(pixels, canvas=96, size=32):
    """The paper's preprocessing, in Pillow."""
    image = Image.fromarray(pixels)
    if (ratio := canvas / max(image.size)) < 1:
        width, height = (int(side * ratio) for side in image.size)
        for shape in ((width, image.height), (width, height)):
            image = image.resize(shape, Image.Resampling.LANCZOS)
    black = Image.new("RGB", (canvas, canvas))
    black.paste(image, ((canvas - image.width) // 2, (canvas - image.height) // 2))
    return squashed(np.asarray(black), size)


def squashed(pixels, size=32):
    image = Image.fromarray(pixels)
    for shape in ((size, image.height), (size, size)):
        image = image.resize(shape, Image.Resampling.BILINEAR)
    return image


def geometric(passes):
    raw = np.exp(np.log(passes).mean(axis=1))
    return raw / raw.sum(axis=1, keepdims=True)
