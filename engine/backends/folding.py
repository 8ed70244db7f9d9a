"""Working out beforehand all that a graph does to its weights.

A bundle's graph reads its weights as they were trained, through casts, transposes and batch norms.
TensorRT fuses a convolution with its bias, sum and ReLU only if its weights are plain constants.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper
from onnx.reference import ReferenceEvaluator


@dataclass(frozen=True)
class Graph:
    """Nodes in the order in which they run, and the arrays that they read by name."""

    nodes: list[NodeProto]
    constants: dict[str, np.ndarray]


def fold(model: ModelProto) -> Graph:
    return _fold_batch_norms(_fold_constants(model))


def _fold_constants(model: ModelProto) -> Graph:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    nodes = []
    for node in model.graph.node:
        if all(name in constants for name in node.input if name):
            inputs = {name: constants[name] for name in node.input if name}
            outputs = ReferenceEvaluator(node, opsets=opsets).run(None, inputs)
            constants.update(zip(node.output, map(np.asarray, outputs), strict=True))
        else:
            nodes.append(node)
    return Graph(nodes=nodes, constants=constants)


def _fold_batch_norms(graph: Graph) -> Graph:
    readers = Counter(name for node in graph.nodes for name in node.input)
    convolutions = {
        node.output[0]: node
        for node in graph.nodes
        if node.op_type == "Conv"
        and readers[node.output[0]] == 1
        and all(name in graph.constants for name in node.input[1:] if name)
    }
    nodes = []
    for node in graph.nodes:
        if node.op_type == "BatchNormalization" and node.input[0] in convolutions:
            _absorb(convolutions[node.input[0]], node, graph.constants)
        else:
            nodes.append(node)
    return Graph(nodes=nodes, constants=graph.constants)


def _absorb(convolution: NodeProto, norm: NodeProto, constants: dict[str, np.ndarray]) -> None:
    """With s = gain / sqrt(variance + epsilon): s * kernel, and s * (bias - mean) + shift."""
    gain, shift, mean, variance = (constants[name] for name in norm.input[1:])
    epsilon = next((option.f for option in norm.attribute if option.name == "epsilon"), 1e-5)
    scale = gain / np.sqrt(variance + np.float32(epsilon))
    kernel = constants[convolution.input[1]]
    bias = constants[convolution.input[2]] if any(convolution.input[2:]) else 0
    output = norm.output[0]
    constants[f"{output}.kernel"] = kernel * scale.reshape(-1, *[1] * (kernel.ndim - 1))
    constants[f"{output}.bias"] = scale * (bias - mean) + shift
    convolution.input[1:] = [f"{output}.kernel", f"{output}.bias"]
    convolution.output[0] = output
