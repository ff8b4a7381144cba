"""ViT-B/16, on images of 224 by 224."""

from typing import Any

import torch

from bench.inputs import Input

WIDTH, HEADS, DEPTH, TOKENS = 768, 12, 12, 197
FORWARD_FLOPS = 35.1e9


def weights() -> dict[str, Input]:
    layers = {"patches": (WIDTH, 3, 16, 16), "norm": (WIDTH,), "head": (1000, WIDTH)}
    for i in range(DEPTH):
        layers |= {
            f"{i}.norm1": (WIDTH,),
            f"{i}.qkv": (3 * WIDTH, WIDTH),
            f"{i}.out": (WIDTH, WIDTH),
            f"{i}.norm2": (WIDTH,),
            f"{i}.up": (4 * WIDTH, WIDTH),
            f"{i}.down": (WIDTH, 4 * WIDTH),
        }
    shapes = {"class": (1, 1, WIDTH), "positions": (TOKENS, WIDTH), **layers}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    small = {name: Input(shape, arrange=lambda x: x / 50) for name, shape in shapes.items()}
    return small | {
        name: Input((WIDTH,), arrange=torch.ones_like) for name in layers if "norm" in name
    }


def logits(xp: Any, master_weights: dict[str, Any], images: Any) -> Any:
    nn, batch = xp.nn, images.shape[0]
    w = {name: xp.astype(weight, images.dtype) for name, weight in master_weights.items()}

    def linear(x: Any, name: str) -> Any:
        return nn.linear(x, w[name], w[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, w[name], w[f"{name}.bias"])

    x = nn.conv2d(images, w["patches"], w["patches.bias"], stride=16).reshape(batch, WIDTH, -1).mT
    x = xp.concat([xp.broadcast_to(w["class"], (batch, 1, WIDTH)), x], axis=1) + w["positions"]
    for i in range(DEPTH):
        y = linear(norm(x, f"{i}.norm1"), f"{i}.qkv").reshape(batch, TOKENS, 3, HEADS, -1)
        q, k, v = xp.permute_dims(y, (2, 0, 3, 1, 4))
        x = x + linear(nn.attention(q, k, v).swapaxes(1, 2).reshape(x.shape), f"{i}.out")
        x = x + linear(nn.gelu(linear(norm(x, f"{i}.norm2"), f"{i}.up")), f"{i}.down")
    return linear(norm(x[:, 0], "norm"), "head")
