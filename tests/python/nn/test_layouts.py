"""Channels-last images stay so, and `compile` may choose that layout without changing a result."""

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, kernels, normal, peak_bytes, put, whole

import numpy as np


def channels_last(x):
    return nw.moveaxis(nw.ascontiguousarray(nw.moveaxis(x, 1, -1)), -1, 1)


KEEP_THE_LAYOUT = {
    "elementwise": lambda x, w: nn.silu(w[:, None, None] * x + 1),
    "mixed layouts": lambda x, w: nw.ones(x.shape, device=x.device) + x,
    "cast": lambda x, w: x.astype(nw.float16).astype(nw.float32),
    "dropout": lambda x, w: nn.dropout(x, 0.5, nw.random.default_rng(1, device=x.device)),
    "batch_norm": lambda x, w: nn.batch_norm(x, None, None, w, w, training=True),
    "inference": lambda x, w: nn.batch_norm(x, w, w * w, w, w),
    "instance_norm": lambda x, w: nn.instance_norm(x),
    "group_norm": lambda x, w: nn.group_norm(x, 2, w, w),
    "max_pool2d": lambda x, w: nn.max_pool2d(x, 3, 2, 1),
    "adaptive_avg_pool2d": lambda x, w: nn.adaptive_avg_pool2d(x, 3),
    "interpolate": lambda x, w: nn.interpolate(x, scale_factor=2, mode="bilinear"),
}


@pytest.mark.parametrize("case", KEEP_THE_LAYOUT)
def test_a_channels_last_image_and_its_gradient_stay_so(device, case):
    x, w = put(normal(0, 2, 8, 5, 6), device), put(normal(1, 8), device)
    expected, expected_pullback = nw.vjp(lambda x: KEEP_THE_LAYOUT[case](x, w), x)
    found, pullback = nw.vjp(lambda x: KEEP_THE_LAYOUT[case](x, w), channels_last(x))
    cotangent = put(normal(2, *expected.shape), device)
    pairs = [
        (found, expected),
        (*pullback(channels_last(cotangent)), *expected_pullback(cotangent)),
    ]
    for last, first in pairs:
        assert last.strides == channels_last(first).strides
        assert first.strides == nw.ascontiguousarray(last).strides
        assert_close(last, first.numpy(), atol=1e-5)


def test_a_copy_of_a_channels_last_image_is_contiguous(device):
    x = put(normal(0, 2, 8, 5, 6), device)
    assert channels_last(x).copy().strides == x.strides
    assert_close((channels_last(x) * 1).reshape(2, -1), x.numpy().reshape(2, -1))


def written_in_part(x, conv):
    y = x * 2
    y[:, :3, 1:] += 1
    return y


def channel_norm(x, conv):
    centered = x - x.mean(axis=1, keepdims=True)
    return centered / nw.sqrt((centered * centered).mean(axis=1, keepdims=True) + 1e-3)


def gated(x, conv):
    return x * nn.sigmoid(x.mean(axis=(2, 3)))[:, :, None, None]


def attends(x, conv):
    tokens = x.reshape(*x.shape[:2], -1).mT
    return (nn.softmax(tokens @ tokens.mT / 8) @ tokens).mT.reshape(x.shape)


# Each keeps the shape of an image of 8 channels.
BLOCKS = [
    lambda x, conv: nn.relu(nn.batch_norm(conv(x), None, None, training=True) + x),
    lambda x, conv: nn.silu(nn.group_norm(conv(x), 2)),
    lambda x, conv: nn.interpolate(nn.max_pool2d(x, 2), size=x.shape[2:], mode="bilinear"),
    lambda x, conv: nw.concat([x[:, :3], nw.tanh(conv(x))[:, 3:]], axis=1),
    lambda x, conv: nw.concat([x[..., 2:], x[..., :2] * 2], axis=3),
    lambda x, conv: nw.pad(x, ((0, 0), (0, 0), (1, 0), (0, 1)))[:, :, :-1, 1:],
    lambda x, conv: nw.sin(x.reshape(x.shape[0], -1)).reshape(x.shape),
    lambda x, conv: nw.flip(x, axis=(1, 3)) - x.max(axis=2, keepdims=True),
    lambda x, conv: x + x.sum(axis=0) / 4 + x.var(axis=3)[..., None] / 4,
    lambda x, conv: nn.softmax(x, axis=1) + nn.layer_norm(x),
    lambda x, conv: nw.cumsum(x, axis=2) / 3 + nw.sort(x, axis=1),
    lambda x, conv: x + nw.argmax(x, axis=3, keepdims=True).astype(x.dtype) / 8,
    lambda x, conv: nw.triu(x) + nw.take(x, nw.asarray([1, 0], device=x.device), axis=0),
    lambda x, conv: nw.stop_gradient(x).view(nw.int32).view(nw.float32) * 0.5 + x,
    written_in_part,
    channel_norm,
    gated,
    attends,
]


@pytest.mark.parametrize("seed", range(9))
def test_compiled_networks_give_the_values_and_strides_of_plain_calls(device, seed):
    generator = np.random.default_rng(seed)
    blocks = [*BLOCKS[2 * seed : 2 * seed + 2], BLOCKS[generator.integers(len(BLOCKS))]]

    def network(x, weight):
        def conv(image):
            return nn.conv2d(image, weight, padding=1)

        inner = x = conv(x)
        for block in blocks:
            x = conv(block(x, conv))
        return x, inner * 2

    def both_passes(x, weight):
        results, pullback = nw.vjp(network, x, weight)
        return *results, *pullback(tuple(nw.cos(result) for result in results))

    x, weight = put(normal(seed, 2, 8, 4, 6), device), put(normal(9, 8, 8, 3, 3) / 12, device)
    x = channels_last(x) if seed % 4 == 3 else x
    compiled = nw.compile(both_passes)
    for found, expected in zip(compiled(x, weight), both_passes(x, weight), strict=True):
        assert found.strides == expected.strides
        assert_close(found, expected.numpy(), atol=1e-4 * float(abs(expected).max()))


def test_a_residual_network_transposes_once_and_fuses_its_norms(gpu):
    def loss(weights, x):
        x = nn.conv2d(x, weights[0])
        for weight in weights[1:]:
            x = nn.relu(nn.batch_norm(nn.conv2d(x, weight), None, None, training=True) + x)
        return (x * x).sum()

    weights = [put(normal(i, 8, 8, 1, 1), gpu) for i in range(4)]
    step, x = nw.compile(nw.grad(loss)), put(normal(5, 2, 8, 6, 6), gpu)
    calls = {row.name: row.calls for row in kernels(lambda: step(weights, x))}
    assert calls["copy"] == 1
    assert calls["conv_moments"] == 3
    assert sum(n for name, n in calls.items() if name.startswith("batch_norm_add_relu")) >= 2


@pytest.mark.parametrize(("shape", "axis"), [((1031, 264), 0), ((1031, 263), 0), ((263, 1031), 1)])
def test_a_reduction_stores_the_large_map_that_it_reads(gpu, shape, axis):
    def work(x, y):
        masked = nw.where(y > 0, x, 0)
        return masked, masked.sum(axis=axis)

    a, b = whole(0, *shape), whole(1, *shape)
    compiled, x, y = nw.compile(work), put(a, gpu), put(b, gpu)
    masked, sums = compiled(x, y)
    assert_same(masked, np.where(b > 0, a, 0))
    assert_same(sums, np.where(b > 0, a, 0).sum(axis))
    if axis == 0:
        assert len(kernels(lambda: compiled(x, y))) == 1


def test_a_compiled_forward_pass_saves_its_images_channels_last(gpu):
    weights = [put(normal(i, 8, 8, 1, 1) / 3, gpu) for i in range(4)]
    for weight in weights:
        weight.requires_grad = True

    def loss(x):
        for weight in weights:
            x = nn.relu(nn.batch_norm(nn.conv2d(x, weight), None, None, training=True))
        return (x * x).sum()

    x, compiled = put(normal(5, 2, 8, 6, 6), gpu), nw.compile(loss)
    loss(x).backward()
    expected = [weight.grad.numpy() for weight in weights]
    for weight in weights:
        weight.grad = None
    rows = kernels(lambda: compiled(x).backward())
    assert sum(row.calls for row in rows if "copy" in row.name) == 1
    for weight, gradient in zip(weights, expected, strict=True):
        assert_close(weight.grad, gradient, atol=1e-3)


def test_casts_of_master_weights_do_not_delay_their_gradients(device):
    def loss(weights, x):
        for weight in [weight.astype(nw.float16) for weight in weights]:
            x = nw.tanh(x @ weight)
        return x.astype(nw.float32).sum()

    weights, x = [nw.eye(32, device=device) for _ in range(3)], nw.ones((64, 32), device=device)
    plan = str(nw.compile(nw.grad(loss)).explain(weights, x.astype(nw.float16)))
    assert plan.index("float32 (32, 32)") < plan.rindex("float16 (64, 32)")


def test_small_arrays_share_the_memory_that_a_large_one_has_left(cuda):
    def work(x):
        large = nw.cumulative_sum(nw.tile(x, (4, 1)), axis=1)
        parts = [nw.cumulative_sum(large[-1:] % 3 + x, axis=0)]
        for i in range(6):
            parts.append(nw.cumulative_sum(parts[-1] % 3 + i, axis=1))
        return sum(parts) % 7

    x = put(whole(0, 1024, 2048), cuda)
    compiled = nw.compile(work)
    assert peak_bytes(lambda: compiled(x), cuda) < 11 * x.nbytes
    assert_same(compiled(x), work(x).numpy())
