"""Writing one verified member into a bundle."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from ..engine.errors import CodendError
from ..engine.manifest import Manifest, Member
from ..engine.module import MemberModule
from ..engine.network import build_network
from .checkpoints import Checkpoint
from .graph import write_graph
from .parity import check_graph, eager_log_scores


def write_member(
    folder: Path, manifest: Manifest, member: Member, checkpoint: Checkpoint, images: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns eager torch's log-scores for `images`, and the graph's largest error from them."""
    weights = checkpoint.weights()
    network = _load(checkpoint, weights, len(manifest.classes))
    tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    save_file(tensors, folder / f"{member.name}.safetensors")
    (folder / f"{member.name}.safetensors").chmod(folder.stat().st_mode & 0o666)
    recipe = manifest.preprocessing, manifest.views, member.input_size
    expected = eager_log_scores(network, images, *recipe)
    graph = folder / f"{member.name}.onnx"
    write_graph(MemberModule(network, *recipe), graph)
    return expected, check_graph(graph, images, expected)


def _load(checkpoint: Checkpoint, weights: dict[str, torch.Tensor], classes: int) -> nn.Module:
    network = build_network(checkpoint.architecture, classes)
    wanted = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    for name in sorted(wanted.keys() | weights.keys()):
        found = tuple(getattr(weights[name], "shape", ())) if name in weights else None
        if found != wanted.get(name):
            raise CodendError(
                f"{checkpoint.path} does not fit {checkpoint.architecture.name} with {classes} "
                f"classes: {name} is {found or 'missing'}, not {wanted.get(name, 'absent')}"
            )
    network.load_state_dict(weights)
    return network.eval()
