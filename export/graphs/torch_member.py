"""This module writes a torch network into a bundle. It needs the `train` extra."""

import logging
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxscript import ir, optimizer
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from ...engine.backends.contract import CPU_PIXELS, images_in
from ...engine.backends.onnxruntime import WINOGRAD
from ...engine.bundle.manifest import Manifest, Member, View
from ...engine.bundle.member_module import MemberModule, shrink_input
from ...engine.bundle.network import build_network
from ...engine.bundle.views import TIE_BREAK
from ...engine.errors import CodendError
from ...engine.images.preprocessing import Preprocessing
from ..checkpoints.checkpoint import Checkpoint
from .graph import OPSET, check_graph, reorder_gelu, save_graph
from .winograd import MIN_PASSES, write_winograd

# torchvision's Inception and GoogLeNet have these extra classifiers, which serve only in training.
_AUXILIARY = ("AuxLogits.", "aux1.", "aux2.")
_COUNTER = ".num_batches_tracked"

# Tracing is most of an export's time, so each traced `_structure` is kept, without its weights.
_templates: dict[str, onnx.ModelProto] = {}


def write_torch_member(
    folder: Path, manifest: Manifest, member: Member, checkpoint: Checkpoint, images: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return eager torch's log-scores for `images`, and the graph's largest error from them."""
    network = build_network(checkpoint.architecture, len(manifest.classes)).eval()
    weights = _matching_weights(checkpoint, network, len(manifest.classes))
    network.load_state_dict(weights)
    tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    save_file(tensors, folder / f"{member.name}.safetensors")
    inputs = manifest.preprocessing, manifest.views, member.input_size
    graph = folder / f"{member.name}.onnx"
    try:
        expected = eager_log_scores(network, images, *inputs)
        write_graph(MemberModule(network, *inputs), graph)
    except (AssertionError, RuntimeError) as error:  # timm and the exporter refuse with these.
        cause = str(error).strip().partition("\n")[0]
        raise CodendError(
            f"cannot export {checkpoint.architecture.name} for images of "
            f"{manifest.preprocessing.size} pixels: {cause}"
        ) from None
    error = check_graph(graph, images, expected)
    return expected, max(error, _write_twin(graph, manifest, images, expected))


def write_graph(module: MemberModule, path: Path) -> None:
    """Write a graph. The `.safetensors` file beside `path` must already hold its weights."""
    save_graph(trace(module), path, path.with_suffix(".safetensors"))


def _write_twin(graph: Path, manifest: Manifest, images: np.ndarray, expected: np.ndarray) -> float:
    """Write the CPU's faster graph, if there is one that passes the check, and return its error."""
    twin = graph.with_suffix(f".{WINOGRAD}.onnx")
    passes = images_in(CPU_PIXELS, manifest) * len(manifest.views)
    if passes >= MIN_PASSES and write_winograd(graph, twin):
        try:
            return check_graph(twin, images, expected)
        except CodendError:  # It rounds more coarsely, which some weights amplify.
            twin.unlink()
    return 0.0


def _matching_weights(
    checkpoint: Checkpoint, network: nn.Module, classes: int
) -> dict[str, torch.Tensor]:
    """Return the checkpoint's weights, or refuse them if they are not exactly the network's."""
    wanted = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    # Older timm also saved position indices and masks, which it now works out.
    derived = dict(network.named_buffers()).keys() - wanted.keys()
    weights = {
        name: value
        for name, value in checkpoint.weights().items()
        if name not in derived and (name in wanted or not name.startswith(_AUXILIARY))
    }
    # Older torch did not count batches, and the count has no part in a score.
    weights = {k: v for k, v in network.state_dict().items() if k.endswith(_COUNTER)} | weights
    found = {k: tuple(v.shape) if torch.is_tensor(v) else "no tensor" for k, v in weights.items()}
    misfits = [name for name in {**wanted, **found} if found.get(name) != wanted.get(name)]
    if not misfits:
        return weights
    name = misfits[0]
    if all(k in found and wanted.get(k) == (classes, *found[k][1:]) for k in misfits):
        raise CodendError(
            f"{checkpoint.path} has {found[name][0]} outputs in {name}, but the class list has "
            f"{classes} names: give the list that it was trained with"
        )
    raise CodendError(
        f"{checkpoint.path} does not fit {checkpoint.architecture.name}: {name} is "
        f"{found.get(name, 'missing')} and should be {wanted.get(name, 'absent')} "
        f"({len(misfits)} tensors differ in all). Check --arch"
    )


def eager_log_scores(
    network: nn.Module,
    images: np.ndarray,
    preprocessing: Preprocessing,
    views: Sequence[View],
    input_size: int | None = None,
) -> np.ndarray:
    """Return log-scores (N, views, classes). To be a real check, this shares no code for views or
    scaling with the graph."""
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    pixels = shrink_input(pixels, input_size or preprocessing.size)
    outputs = []
    with torch.no_grad():
        for view in views:
            turned = _turn(pixels.flip(3) if view.flip else pixels, view.angle)
            inputs = transforms.normalize(turned, list(preprocessing.mean), list(preprocessing.std))
            outputs.append(network.eval()(inputs).log_softmax(1))
    return torch.stack(outputs, dim=1).numpy()


def _turn(pixels: torch.Tensor, angle: float) -> torch.Tensor:
    # This uses float64, because torchvision's float32 grid picks either neighbour near a tie.
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    nudge = 2 * TIE_BREAK / pixels.shape[-1]
    matrix = torch.tensor([[cos, -sin, nudge], [sin, cos, nudge]], dtype=torch.float64)
    grid = functional.affine_grid(matrix.expand(len(pixels), 2, 3), list(pixels.shape), False)
    return functional.grid_sample(pixels.double(), grid, "nearest", align_corners=False).float()


def trace(module: MemberModule) -> onnx.ModelProto:
    """Return the module as an ONNX model. Members of one structure are traced only once."""
    structure = _structure(module.eval())
    if structure not in _templates:
        _templates[structure] = _template(module)
    model = ir.from_proto(_templates[structure])
    tensors = _tensors(module)
    for name, initializer in model.graph.initializers.items():
        if name in tensors:
            initializer.const_value = ir.tensor(tensors[name].detach().contiguous(), name=name)
    # Small constants alone are folded. Left as it is, the zero bias of each convolution depends on
    # the input's type. That stops ONNX Runtime from fusing batch norm, at a quarter of its speed.
    optimizer.fold_constants(model, input_size_limit=16, output_size_limit=16)
    optimizer.remove_unused_nodes(model)
    proto = ir.to_proto(model)
    # Stack traces would put the exporting machine's paths into the bundle.
    for part in (proto.graph, *proto.graph.node, *proto.graph.value_info, *proto.graph.input):
        part.ClearField("metadata_props")
    return proto


def _tensors(module: MemberModule) -> dict[str, torch.Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict([*parameters, *module.named_buffers(remove_duplicate=False)])


def _structure(module: MemberModule) -> str:
    """Describe all that decides a graph but its weights: the layers' settings and the shapes."""
    lines = []
    for name, layer in module.named_modules():
        settings = {key: value for key, value in vars(layer).items() if not key.startswith("_")}
        lines.append(f"{name} {type(layer)} {settings}")
    for name, tensor in _tensors(module).items():
        lines.append(f"{name} {tensor.dtype} {tensor.shape}")
    return "\n".join(lines)


def _template(module: MemberModule) -> onnx.ModelProto:
    example = torch.zeros(2, module.size, module.size, 3, dtype=torch.uint8), torch.zeros(3).long()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Without no_grad the export of timm's BEiT fails. The optimiser is off because it would fold
    # the weights into new tensors, which could not be shared; every runtime has its own.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            example,
            input_names=["images", "views"],
            output_names=["log_scores"],
            dynamic_shapes=({0: "batch"}, {0: "view_count"}),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    template, tensors = program.model_proto, _tensors(module)
    for initializer in template.graph.initializer:
        if initializer.name in tensors:
            initializer.ClearField("raw_data")
    reorder_gelu(template.graph)
    # This returns a copy, because protobuf frees a cleared field only with its whole message.
    return onnx.load_from_string(template.SerializeToString())
