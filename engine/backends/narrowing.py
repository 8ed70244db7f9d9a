"""A 16-bit graph from a folded fp32 one.

TensorRT 11 takes a network's types from its graph alone. Products and their weights are in 16 bits,
and cheap operations stay in the type that reaches them. All else is fp32: normalisation, softmax,
average pooling, the classifier, and a transformer's residual sums, in which rounding would pile up.
"""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from .folding import Graph

_PRODUCTS = {"Conv", "Gemm", "MatMul"}
# Every input of these has the output's type; of the next, only the first.
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Concat", "Clip"}
_UNARY = {
    *("Relu", "Sigmoid", "HardSigmoid", "HardSwish", "Erf", "Gelu", "MaxPool", "Identity"),
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather"),
}
_NOT_IN_BF16 = {"HardSwish"}  # TensorRT's parser refuses it


def narrow(graph: Graph, half: int) -> Graph:
    """`half` is ONNX's number for the 16-bit type. The nodes of `graph` are changed in place."""
    body = _before_a_product(graph.nodes)
    transformer = any(node.op_type == "LayerNormalization" for node in graph.nodes)
    constants = dict(graph.constants)
    activations, narrowed = {"images"}, set[str]()
    casts: set[str] = set()
    rewritten: list[NodeProto] = []

    def cast(name: str, to: int) -> str:
        target = f"{name}.as{to}"
        if name in constants:
            with np.errstate(over="ignore"):  # the check of the scores names an overflow
                constants[target] = constants[name].astype(helper.tensor_dtype_to_np_dtype(to))
        elif target not in casts:
            casts.add(target)
            rewritten.append(helper.make_node("Cast", [name], [target], target, to=to))
        return target

    for node in graph.nodes:
        kind = node.op_type
        # Shape reads no values, and CastLike only its first input's.
        read = node.input[: {"Shape": 0, "CastLike": 1}.get(kind)]
        live = [name for name in read if name in activations]
        if live:
            activations.update(node.output)
        if kind in _PRODUCTS:
            in_half = bool(live) and node.output[0] in body
        else:
            residual = transformer and kind == "Add" and len(live) > 1
            cheap = kind in _ELEMENTWISE | _UNARY and not residual
            cheap = cheap and not (half == TensorProto.BFLOAT16 and kind in _NOT_IN_BF16)
            in_half = cheap and bool(live) and narrowed.issuperset(live)
        for place, name in enumerate(node.input):
            if in_half and name and name not in narrowed and (place == 0 or kind not in _UNARY):
                node.input[place] = cast(name, half)
            elif not in_half and name in narrowed and kind != "Shape":
                node.input[place] = cast(name, TensorProto.FLOAT)
        if in_half:
            narrowed.add(node.output[0])
            narrowed.update(node.output if kind == "Split" else ())
        rewritten.append(node)
    return Graph(nodes=rewritten, constants=constants)


def _before_a_product(nodes: list[NodeProto]) -> set[str]:
    """The tensors that feed a later product, which are all but the classifier's."""
    feeding: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in _PRODUCTS or not feeding.isdisjoint(node.output):
            feeding.update(node.input)
    return feeding
