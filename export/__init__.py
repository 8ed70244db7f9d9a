"""Checkpoints in, a verified bundle out. Needs the `train` extra."""

from ..engine.errors import require

require("train", "torch", "timm", "onnx", "onnxscript", "safetensors")

from .bundling import export  # noqa: E402

__all__ = ["export"]
