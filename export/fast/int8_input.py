"""These changes to an int8 graph shorten the pixels' way to its first convolution.

A small student would otherwise spend a quarter of its time on turning bytes into floats, moving
them about, and turning them into bytes again.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

_MOVES = ("Reshape", "Gather", "Transpose")

_CONDITION = """
    upright () => () {
        upright_zero = Constant <value_ints = [0]> ()
        upright_one = Constant <value_ints = [1]> ()
        upright_count = Shape (order)
        upright_ones = Expand (upright_one, upright_count)
        upright_axis = Constant <value_int = 0> ()
        upright_order = CumSum <exclusive = 1> (upright_ones, upright_axis)
        upright_given = Cast <to = 7> (order)
        upright_gaps = Sub (upright_given, upright_order)
        upright_distance = ReduceL1 (upright_gaps)
        upright = Equal (upright_distance, upright_zero)
    }
"""


def input_range(model: onnx.ModelProto) -> dict[str, list[dict[str, Any]]]:
    """Return the quantiser's setting that makes the network's int8 input equal the pixels' bytes.

    It is empty unless the float graph only moves the pixels and multiplies them by one number.
    """
    if not (path := _way_of_pixels(model)):
        return {}
    scale = numpy_helper.to_array(_gain(model, path[-1])).reshape(())
    return {path[-1].output[0]: [{"scale": scale, "zero_point": np.array(0, np.uint8)}]}


def keep_bytes(model: onnx.ModelProto) -> None:
    """Let the pixels stay bytes, in a graph that was quantised with its `input_range`."""
    graph, path = model.graph, _way_of_pixels(model)
    cast, scaling = path[0], path[-1]
    (quantiser,) = (node for node in graph.node if scaling.output[0] in node.input)
    graph.initializer.remove(_gain(model, scaling))
    for node in (cast, scaling, quantiser):
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    now_bytes = {node.output[0] for node in path}
    for info in [info for info in graph.value_info if info.name in now_bytes]:
        graph.value_info.remove(info)


def _gain(model: onnx.ModelProto, scaling: onnx.NodeProto) -> TensorProto:
    return next(one for one in model.graph.initializer if one.name == scaling.input[1])


def _way_of_pixels(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the nodes from the pixels' cast to their scaling, or none if more is done to them."""
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in model.graph.initializer}

    def reader(name: str) -> onnx.NodeProto:
        readers = [n for n in model.graph.node if name in n.input and n.op_type != "Shape"]
        return readers[0] if len(readers) == 1 else onnx.NodeProto()

    path = [reader("images")]
    while path[-1].op_type in ("Cast", *_MOVES):
        path.append(reader(path[-1].output[0]))
    is_scaled = path[-1].op_type == "Mul" and sizes.get(path[-1].input[1]) == 1
    if not is_scaled or reader(path[-1].input[1]) != path[-1]:
        return []
    is_input = reader(path[-1].output[0]).op_type in ("Conv", "QuantizeLinear")
    return path if is_input and [node.op_type for node in path].count("Cast") == 1 else []


def add_shortcut(model: onnx.ModelProto, kind: int) -> None:
    """Let the graph skip the gathering of pixels for the upright view. Its answers do not change.

    A first stage asks only for the upright view, and gathering is a sixth of a small student's
    time. `kind` is the pixels' ONNX type.
    """
    nodes = list(model.graph.node)
    along_pixels = helper.make_attribute("axis", 1)
    gather = next(n for n in nodes if n.op_type == "Gather" and along_pixels in n.attribute)
    pixels, order = gather.input
    condition = parser.parse_graph(_CONDITION).node
    for node in condition:  # The real name may hold characters that the parser refuses.
        node.input[:] = [order if name == "order" else name for name in node.input]
    # The pixels are sliced, because a black pixel may follow the image's own.
    bounds = ["upright_zero", "upright_count", "upright_one"]
    upright = helper.make_node("Slice", [pixels, *bounds], ["upright_pixels"])
    turned = helper.make_node("Gather", [pixels, order], ["turned_pixels"], axis=1)
    choice = helper.make_node(
        "If",
        ["upright"],
        gather.output,
        then_branch=_branch(upright, kind),
        else_branch=_branch(turned, kind),
    )
    place = nodes.index(gather)
    nodes[place : place + 1] = [*condition, choice]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def _branch(node: onnx.NodeProto, kind: int) -> onnx.GraphProto:
    output = helper.make_tensor_value_info(node.output[0], kind, None)
    return helper.make_graph([node], node.output[0], [], [output])
