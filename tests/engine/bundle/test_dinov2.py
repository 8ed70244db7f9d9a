import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from codend.engine.bundle.architecture import DINOV2, Architecture
from codend.engine.bundle.network import build_network
from codend.engine.errors import CodendError

WIDTH, HEADS = 384, 6
LAYERS = {
    **{f"attention.attention.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")},
    "attention.output.dense": (WIDTH, WIDTH),
    "mlp.fc1": (4 * WIDTH, WIDTH),
    "mlp.fc2": (WIDTH, 4 * WIDTH),
    "norm1": (WIDTH,),
    "norm2": (WIDTH,),
}
ONE_BLOCK = Architecture(DINOV2, {"size": 28, "taps": [1]})


def published():
    """Random weights of one block and a grid of 2 by 2, under the names of the hub's file."""
    layers = {f"encoder.layer.0.{name}": shape for name, shape in LAYERS.items()}
    layers |= {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {f"encoder.layer.0.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.mask_token": (1, WIDTH)}
    shapes["embeddings.position_embeddings"] = 1, 5, WIDTH
    torch.manual_seed(0)
    return {k: torch.randn(shape) * (1 if len(shape) == 1 else 0.05) for k, shape in shapes.items()}


def by_hand(weights, images):
    def pair(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def norm(tokens, name):
        return functional.layer_norm(tokens, [WIDTH], *pair(name), eps=1e-6)

    def linear(tokens, name):
        return functional.linear(tokens, *pair(f"encoder.layer.0.{name}"))

    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    kernel = pair("embeddings.patch_embeddings.projection")
    patches = functional.conv2d((images - mean) / std, *kernel, stride=14).flatten(2).mT
    tokens = torch.cat([weights["embeddings.cls_token"].expand(len(images), 1, -1), patches], 1)
    tokens = tokens + weights["embeddings.position_embeddings"]
    normal = norm(tokens, "encoder.layer.0.norm1")
    query, key, value = (
        linear(normal, f"attention.attention.{part}").unflatten(2, (HEADS, -1)).transpose(1, 2)
        for part in ("query", "key", "value")
    )
    mixed = ((query @ key.mT / 8).softmax(-1) @ value).transpose(1, 2).flatten(2)
    first, second = (weights[f"encoder.layer.0.layer_scale{n}.lambda1"] for n in (1, 2))
    tokens = tokens + first * linear(mixed, "attention.output.dense")
    hidden = functional.gelu(linear(norm(tokens, "encoder.layer.0.norm2"), "mlp.fc1"))
    tokens = norm(tokens + second * linear(hidden, "mlp.fc2"), "layernorm")
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def test_the_published_weights_give_the_published_network(tmp_path):
    weights, images = published(), torch.rand(2, 3, 28, 28)
    save_file(weights, tmp_path / "model.safetensors")
    network = build_network(ONE_BLOCK, 3, tmp_path / "model.safetensors").eval()
    network.head = torch.nn.Identity()
    torch.testing.assert_close(network(images), by_hand(weights, images), atol=1e-4, rtol=1e-4)


def test_other_weights_are_refused(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(CodendError, match="cannot get the pretrained weights of dinov2-small from"):
        build_network(ONE_BLOCK, 3, tmp_path / "model.safetensors")
