"""Norms, activations, pooling, resizing, embeddings and losses, as one fused step each."""

from functools import partial
from typing import Any

from bench.draw import Draw
from bench.inputs import Input, describe, indices
from bench.rows import Call, Function, Kind, Row

# Each function, with the number of vectors of parameters that it takes.
ON_TOKENS: dict[str, tuple[Function, int]] = {
    "softmax": (lambda xp, x: xp.nn.softmax(x), 0),
    "GELU": (lambda xp, x: xp.nn.gelu(x), 0),
    "layer_norm": (lambda xp, x, w, b: xp.nn.layer_norm(x, w, b), 2),
    "rms_norm": (lambda xp, x, w: xp.nn.rms_norm(x, w), 1),
}
ON_IMAGES: dict[str, tuple[Function, int]] = {
    "batch_norm and SiLU": (
        lambda xp, x, w, b: xp.nn.silu(xp.nn.batch_norm(x, None, None, w, b, True)),
        2,
    ),
    "group_norm and SiLU": (lambda xp, x, w, b: xp.nn.silu(xp.nn.group_norm(x, 32, w, b)), 2),
    "max_pool2d": (lambda xp, x: xp.nn.max_pool2d(x, 3, 2, 1), 0),
    "avg_pool2d": (lambda xp, x: xp.nn.avg_pool2d(x, 2), 0),
    "bilinear x2": (lambda xp, x: xp.nn.interpolate(x, scale_factor=2, mode="bilinear"), 0),
}


def layer(name: str, shape: tuple[int, ...], draw: Draw, **options: Any) -> Row:
    function, vectors = (ON_TOKENS | ON_IMAGES)[name]
    dtype = draw.network_dtype()
    inputs = [Input(shape, dtype), *[Input((shape[1],), dtype)] * vectors]
    name = f"{name} {describe(dtype, shape)}"
    return Call(name, function, inputs, compiled=True, backward=draw.pick(False, True), **options)


def on_tokens(name: str, draw: Draw) -> Row:
    return layer(name, draw.matrix(32, 16384), draw)


def on_images(name: str, draw: Draw) -> Row:
    channels, side = draw.pick(32, 64, 128, 256), draw.pick(14, 28, 32, 56, 64)
    shape = (max(2, draw.count(2 * channels * side**2)), channels, side, side)
    return layer(name, shape, draw, has_images=True)


def embedding(draw: Draw) -> Row:
    dtype, shape = draw.network_dtype(), (draw.size(2000, 50000), draw.pick(64, 256, 768))
    tokens = draw.count(2 * shape[1])
    return Call(
        f"embedding of {tokens} from {describe(dtype, shape)}",
        lambda xp, table, tokens: xp.nn.embedding(tokens, table),
        [Input(shape, dtype), indices((tokens,), shape[0])],
        backward=True,
        graph_microseconds=0,
    )


def cross_entropy(draw: Draw) -> Row:
    dtype, shape = draw.network_dtype(), draw.matrix(10, 131072)
    return Call(
        f"cross_entropy {describe(dtype, shape)}",
        lambda xp, x, labels: xp.nn.cross_entropy(
            xp.astype(x, xp.float32), labels, reduction="sum"
        ),
        [Input(shape, dtype), indices(shape[:1], shape[1])],
        compiled=True,
        backward=True,
    )


def kinds(device_kind: str) -> list[Kind]:
    return [
        *(partial(on_tokens, name) for name in ON_TOKENS),
        *(partial(on_images, name) for name in ON_IMAGES),
        embedding,
        cross_entropy,
    ]
