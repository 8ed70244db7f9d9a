"""A member's ONNX graph is saved here, and checked against the model that it was made from.

The graph's weights are the bytes of the member's safetensors file, so one copy serves ONNX Runtime,
TensorRT and torch. Tensors in 16 bits stay so, behind a Cast that runtimes fold away on loading.
"""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from ...engine.backends.check import check_passes
from ...engine.backends.onnxruntime import OnnxRuntimeDevice, cpu_session
from ...engine.bundle.architecture import ONNX
from ...engine.bundle.bundle import Bundle
from ...engine.errors import CodendError
from ...engine.images.preprocessing import Preprocessing
from ...engine.images.synthetic import draw_organisms

OPSET = 18

_STORED_TYPES = {"F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16, "BF16": TensorProto.BFLOAT16}
# Shape inference reads small constants, and cannot where they lie in another file.
_INLINE_BYTES = 256

TOLERANCE = 1e-4


def save_graph(model: onnx.ModelProto, path: Path, weights: Path) -> None:
    """Save a graph without the tensors that the file `weights` holds. This changes the `model`."""
    # A safetensors file is the length of its JSON index in 8 bytes, the index, and raw tensors.
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        index = json.loads(file.read(length))
    casts = []
    for tensor in model.graph.initializer:
        stored = index.get(tensor.name.removeprefix("network."))
        if not stored or stored["dtype"] not in _STORED_TYPES:
            continue
        start, end = stored["data_offsets"]
        if end - start < _INLINE_BYTES:
            continue
        if _STORED_TYPES[stored["dtype"]] != tensor.data_type:
            name, tensor.name = tensor.name, f"{tensor.name}.stored"
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=tensor.data_type))
            tensor.data_type = _STORED_TYPES[stored["dtype"]]
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": weights.name, "offset": 8 + length + start, "length": end - start}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    nodes = [*casts, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    path.write_bytes(model.SerializeToString())


def reorder_gelu(graph: onnx.GraphProto) -> None:
    """Turn each x * (0.5 * (erf + 1)) into (x * 0.5) * (erf + 1), which gives the same values.

    torch writes a GELU in the first way. ONNX Runtime fuses only the second into one operator.
    """
    makers = {node.output[0]: node for node in graph.node}
    for outer in graph.node:
        chain = [outer]
        for position in (1, 1, 0, 0):  # These inputs lead from the product back to the division.
            inputs = chain[-1].input
            name = inputs[position] if position < len(inputs) else ""
            chain.append(makers.get(name, onnx.NodeProto()))
        if [node.op_type for node in chain] == ["Mul", "Mul", "Add", "Erf", "Div"]:
            inner, x = chain[1], outer.input[0]
            if x == chain[-1].input[0]:
                half, sum_with_erf = inner.input
                inner.input[:], outer.input[:] = (x, half), (inner.output[0], sum_with_erf)


def check_images(preprocessing: Preprocessing) -> np.ndarray:
    return np.stack([preprocessing.apply(image) for image in draw_organisms(5)])


def check_graph(
    graph: Path, images: np.ndarray, expected: np.ndarray, original: str = "torch"
) -> float:
    """Return the largest error of a score, and refuse a graph whose error is above tolerance."""
    session = cpu_session(graph)

    def error(count: int, views: np.ndarray) -> float:
        found = session.run(None, {"images": images[:count], "views": views})[0]
        return float(np.abs(np.exp(np.asarray(found)) - np.exp(expected[:count, views])).max())

    views = np.arange(expected.shape[1])
    worst = float(np.max([error(len(images), views), error(1, views[-1:])]))
    if not worst <= TOLERANCE:
        raise CodendError(
            f"the graph of {graph.stem} disagrees with {original} by {worst:.2g}, above "
            f"{TOLERANCE:g}: check that its weights are finite; no bundle was written"
        )
    return worst


def check_precision(bundle: Bundle) -> None:
    """Refuse a 16-bit bundle that strays even on the CPU. A GPU is checked when it is opened."""
    passes, count = bundle.manifest.exact.passes, 2
    if bundle.manifest.precision == "fp32":
        return
    # On most CPUs torch is very slow in fp16, and ONNX Runtime has no bf16.
    if bundle.manifest.precision == "fp16":
        device = OnnxRuntimeDevice(bundle.backbone, passes, gpu=None, batch_size=count)
    elif any(member.architecture.name == ONNX for member in bundle.manifest.members):
        return  # Only TensorRT runs such a member in bf16.
    else:
        from ...engine.backends.torch_device import TorchDevice

        device = TorchDevice(bundle.backbone, passes, device="cpu", batch_size=count)
    with closing(device):
        check_passes(device, bundle, passes, count)
