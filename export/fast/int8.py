"""This module makes static int8 versions of a bundle's graphs, for fast mode's first stages.

Scales are fixed here, so that a row never depends on the other images in its batch. Weights use 7
bits (`reduce_range`), without which CPUs that lack VNNI saturate and answer differently.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from scipy import linalg

from ...engine.errors import CodendError
from .int8_input import add_shortcut, input_range, keep_bytes

# This share of the mean variance is added to each, because there are few images for each input.
_DAMPING = 0.01
# A range is the mean of the batches' extremes, or one outlier would coarsen it.
_MEAN_RANGES = {"CalibMovingAverage": True}


class _Feed(CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._feeds = _feeds(images)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _feeds(images: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(images), 8):
        yield {"images": images[start : start + 8], "views": np.zeros(1, np.int64)}


def quantise(graph: Path, output: Path, images: np.ndarray) -> None:
    """Write an int8 graph. uint8 `images` set the activations' ranges and guide the rounding."""
    with TemporaryDirectory() as scratch, _quiet():
        folded = Path(scratch, "folded.onnx")
        _fold(graph, folded)
        original = onnx.load(folded)
        operators = {node.op_type for node in original.graph.node}
        transformer = "Softmax" in operators or "LayerNormalization" in operators
        options = _transformer_options(original) if transformer else _cnn_options(original)
        try:
            quantize_static(
                folded,
                output,
                _Feed(images),
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                **options,
            )
        except Exception as error:  # The quantiser raises many kinds of error.
            raise CodendError(f"{graph.stem} cannot be quantised ({error}): drop --int8") from None
    if not transformer:
        quantised = onnx.load(output)
        round_again(quantised, original, _feeds(images))
        if takes_bytes := bool(input_range(original)):
            keep_bytes(quantised)
        add_shortcut(quantised, TensorProto.UINT8 if takes_bytes else TensorProto.FLOAT)
        onnx.save(quantised, output)


def _cnn_options(model: onnx.ModelProto) -> dict[str, Any]:
    return {
        "op_types_to_quantize": ["Conv", "Relu", "Add", "MaxPool"],
        "extra_options": {**_MEAN_RANGES, "TensorQuantOverrides": input_range(model)},
    }


def _transformer_options(model: onnx.ModelProto) -> dict[str, Any]:
    """Quantise only the inputs of the products with weights. Attention and outputs stay floats.

    A transformer has a few very large values, beside which 8 bits would lose all the others.
    """
    weights = {tensor.name for tensor in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul"]
    return {
        "op_types_to_quantize": ["MatMul"],
        "nodes_to_exclude": [node.name for node in products if node.input[1] not in weights],
        "extra_options": {**_MEAN_RANGES, "OpTypesToExcludeOutputQuantization": ["MatMul"]},
    }


def _fold(graph: Path, output: Path) -> None:
    """Fold casts and batch norms into the weights, using only standard operators."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(output)
    options.log_severity_level = 3
    ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    # Tensors that nothing was folded into still point at the file beside the original.
    model = onnx.load(output, load_external_data=False)
    onnx.load_external_data_for_model(model, str(graph.parent))
    onnx.save(model, output)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the advice that the quantiser gives through the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def round_again(
    quantised: onnx.ModelProto, original: onnx.ModelProto, feeds: Iterable[dict[str, np.ndarray]]
) -> None:
    """Round the convolutions' weights of `quantised` again, so that their errors cancel.

    Weights are rounded one input at a time, and the weights of correlated inputs make up for each
    error (GPTQ; Frantar et al. 2023). The graph then strays less from the `original` at the same
    cost, so fewer images need the float stages. `feeds` are typical inputs of the graph.
    """
    floats = {tensor.name: tensor for tensor in original.graph.initializer}
    # A grouped convolution has too few inputs to an output for one to make up for another.
    layers = [
        node
        for node in original.graph.node
        if node.op_type == "Conv"
        and node.input[1] in floats
        and len(floats[node.input[1]].dims) == 4
        and _attributes(node).get("group", 1) == 1
    ]
    if not layers:
        return
    kernels = [tuple(floats[layer.input[1]].dims[2:]) for layer in layers]
    stored = {tensor.name: tensor for tensor in quantised.graph.initializer}
    makers = {node.output[0]: node for node in quantised.graph.node}
    dequantisers = {n.name: makers[n.input[1]] for n in makers.values() if n.op_type == "Conv"}
    for layer, moments in zip(layers, _moments(original, layers, kernels, feeds), strict=True):
        target, scales = (stored[name] for name in dequantisers[layer.name].input[:2])
        weights = numpy_helper.to_array(floats[layer.input[1]])
        steps = weights.reshape(len(weights), -1) / numpy_helper.to_array(scales).reshape(-1, 1)
        limit = int(np.abs(numpy_helper.to_array(target).astype(int)).max())
        rounded = round_with_feedback(steps, moments, limit).reshape(weights.shape)
        target.CopyFrom(numpy_helper.from_array(rounded, target.name))


def round_with_feedback(weights: np.ndarray, moments: np.ndarray, limit: int) -> np.ndarray:
    """Round weights (outputs, inputs) to int8 within ±`limit`. `moments` is XᵀX of the inputs X."""
    damping = _DAMPING * float(moments.diagonal().mean()) or 1.0
    spread = linalg.cholesky(linalg.inv(moments + damping * np.eye(len(moments))))
    columns, errors = weights.T.astype(float, order="C"), np.zeros(weights.shape[::-1])
    for i in range(len(columns)):
        wanted = columns[i] - spread[:i, i] @ errors[:i]
        columns[i] = wanted.round().clip(-limit, limit)
        errors[i] = (wanted - columns[i]) / spread[i, i]
    return columns.T.astype(np.int8)


def _moments(
    model: onnx.ModelProto,
    layers: list[onnx.NodeProto],
    kernels: list[tuple[int, ...]],
    feeds: Iterable[dict[str, np.ndarray]],
) -> list[np.ndarray]:
    """Return for each layer XᵀX of the patches X that its kernel covers."""
    names = list(dict.fromkeys(layer.input[0] for layer in layers))
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = ort.InferenceSession(tapped.SerializeToString(), providers=["CPUExecutionProvider"])
    sums = [np.zeros((), np.float32)] * len(layers)
    for feed in feeds:
        inputs = dict(zip(names, map(np.asarray, session.run(names, feed)), strict=True))
        for number, (layer, kernel) in enumerate(zip(layers, kernels, strict=True)):
            patches = _patches(inputs[layer.input[0]], kernel, _attributes(layer))
            sums[number] = sums[number] + patches.T @ patches
    return sums


def _patches(images: np.ndarray, kernel: tuple[int, ...], options: dict[str, Any]) -> np.ndarray:
    """Return a row for each place of a convolution's kernel on (N, channels, height, width)."""
    strides, dilations = (options.get(name, (1, 1)) for name in ("strides", "dilations"))
    high, wide = ((side - 1) * step + 1 for side, step in zip(kernel, dilations, strict=True))
    is_same = options.get("auto_pad", b"").startswith(b"SAME")
    automatic = (high // 2, wide // 2) * 2 if is_same else [0] * 4
    top, left, bottom, right = options.get("pads", automatic)
    padded = np.pad(images, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, (high, wide), (2, 3))  # pyright: ignore
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, windows[0, :, 0, 0].size)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}
