"""These two scripts run a bundle's weights from files to Parquet without codend's pipeline."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pyarrow as pa
import pyarrow.parquet as pq

from ..engine.bundle.bundle import Bundle
from ..engine.inference.scoring import mean_of_passes
from ..engine.pipeline.streams import batched
from ..kernels.columns import DESCRIPTORS
from ..kernels.descriptors import CANVAS
from . import plain

# A script takes image files and the Parquet file to write, and returns the scores.
Script = Callable[[Sequence[Path], Path], np.ndarray]

_BATCH = 32


def papers_way(bundle: Bundle, device: str = "cpu") -> Script:
    """Return a script like Chen et al.'s, with Pillow, eager torch and batches of 32.

    It makes a pass for each member and turn, and takes no descriptors. It runs in fp32 on a CPU,
    and under autocast on a GPU.
    """
    import torch
    from safetensors.torch import load_file
    from torchvision.transforms.v2 import functional as transforms

    from ..engine.bundle.member_module import shrink_input
    from ..engine.bundle.network import build_network

    manifest, recipe = bundle.manifest, bundle.manifest.preprocessing
    networks = [build_network(m.architecture, len(manifest.classes)) for m in manifest.members]
    for network, member in zip(networks, manifest.members, strict=True):
        network.load_state_dict(load_file(bundle.weights(member.name)))
        network.eval().to(device)
    sides = [member.input_size or recipe.size for member in manifest.members]

    def prepare(batch: list[Path]) -> np.ndarray:
        return np.stack([plain.model_input(plain.read(path), recipe) for path in batch])

    def score(pixels: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).contiguous() / 255
        passes = []
        with torch.inference_mode(), torch.autocast("cuda", enabled=device != "cpu"):
            for view, side in product(manifest.views, dict.fromkeys(sides)):
                shrunk = shrink_input(inputs, side)
                turned = transforms.rotate(shrunk.flip(3) if view.flip else shrunk, view.angle)
                turned = transforms.normalize(
                    turned.contiguous(), list(recipe.mean), list(recipe.std)
                )
                alike = (one for one, own in zip(networks, sides, strict=True) if own == side)
                passes += [network(turned).float().log_softmax(1) for network in alike]
        return torch.stack(passes, 1).cpu().numpy()

    def script(paths: Sequence[Path], output: Path) -> np.ndarray:
        # With a GPU to keep fed, images are loaded ahead, as a DataLoader would load them.
        with ThreadPoolExecutor() as pool:
            batches = (map if device == "cpu" else pool.map)(prepare, batched(paths, _BATCH))
            return _save(bundle, paths, np.concatenate(list(map(score, batches))), {}, output)

    return script


def plain_onnx_script(bundle: Bundle) -> Script:
    """Return a script in which one thread prepares images ahead, and ONNX Runtime scores them."""
    from .plain_descriptors import describe

    manifest = bundle.manifest
    options = ort.SessionOptions()
    # Several sessions that each spin after their turn would take cores from one another.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    sessions = [
        ort.InferenceSession(bundle.graph(member.name), options, providers=["CPUExecutionProvider"])
        for member in manifest.members
    ]
    views = np.arange(len(manifest.views))

    def prepare(batch: list[Path]) -> tuple[np.ndarray, list[np.ndarray]]:
        images = [plain.read(path) for path in batch]
        pixels = np.stack([plain.model_input(image, manifest.preprocessing) for image in images])
        return pixels, [describe(np.asarray(plain.canvas(image, CANVAS))) for image in images]

    def script(paths: Sequence[Path], output: Path) -> np.ndarray:
        log_scores, descriptors = [], []
        with ThreadPoolExecutor(1) as pool:
            for pixels, described in pool.map(
                prepare, batched(paths, max(_BATCH // len(views), 1))
            ):
                inputs = {"images": pixels, "views": views}
                passes = [np.asarray(session.run(None, inputs)[0]) for session in sessions]
                log_scores.append(np.concatenate(passes, axis=1))
                descriptors += described
        columns = dict[str, np.ndarray](zip(DESCRIPTORS, np.array(descriptors).T, strict=True))
        return _save(bundle, paths, np.concatenate(log_scores), columns, output)

    return script


def _save(
    bundle: Bundle,
    paths: Sequence[Path],
    log_scores: np.ndarray,
    columns: dict[str, np.ndarray],
    output: Path,
) -> np.ndarray:
    raw = mean_of_passes(log_scores, bundle.manifest.mean)
    scores = raw / raw.sum(axis=1, keepdims=True)
    labels = np.array(bundle.classes)[scores.argmax(axis=1)]
    table = {"id": list(map(str, paths)), "label": labels, "scores": list(scores), **columns}
    pq.write_table(pa.table(table), output)
    return scores
