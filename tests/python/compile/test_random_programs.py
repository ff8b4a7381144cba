"""Seeded programs of views, writes and operations, compiled and eager."""

import os
import random

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, normal, put, whole

import numpy as np

SIDE = 12
SEEDS = range(int(os.environ.get("NUMWEFT_TEST_PROGRAMS", "30")))


def square(x):
    return nw.broadcast_to(x, (SIDE, SIDE))


def positions(x):
    return nw.abs(x).astype(nw.int64) % x.shape[0]


def softmax_by_hand(x):
    weights = nw.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


# Each takes three square float32 arrays and gives one. These keep whole numbers whole.
EXACT = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - 2,
    lambda a, b, c: nw.clip(a * b, -9, 9),
    lambda a, b, c: nw.where(a > b, c, -a),
    lambda a, b, c: nw.maximum(a, b[3]),
    lambda a, b, c: (a.astype(nw.int32) % 5).astype(nw.float32),
    lambda a, b, c: a.astype(nw.bfloat16).astype(nw.float32),
    lambda a, b, c: a + nw.arange(SIDE, device=a.device)[:, None],
    lambda a, b, c: nw.zeros_like(a),
    lambda a, b, c: nw.tril(a),
    lambda a, b, c: a.copy(),
    lambda a, b, c: a.T,
    lambda a, b, c: a[::-1],
    lambda a, b, c: a.reshape(3, 4, SIDE).swapaxes(0, 1).reshape(SIDE, SIDE),
    lambda a, b, c: square(a[:, 2:3]),
    lambda a, b, c: b - a.max(1, keepdims=True),
    lambda a, b, c: b + (a - c).sum(0) % 7,
    lambda a, b, c: b + nw.argmax(a + c, axis=1),
    lambda a, b, c: nw.clip(a, -4, 4) @ nw.clip(b, -4, 4),
    lambda a, b, c: (nw.sign(a) @ nw.sign(b).T + c[0]) % 11,
    lambda a, b, c: nw.cumulative_sum(a, axis=1) % 5,
    lambda a, b, c: nw.sort(a, axis=0),
    lambda a, b, c: nw.concat([a[:5], b[5:]]),
    lambda a, b, c: nw.roll(a, 5, axis=1),
    lambda a, b, c: nw.take_along_axis(a, positions(b), axis=1),
    lambda a, b, c: nw.scatter_reduce(a, positions(b), c, op="max", axis=0),
]
# These read neighbours, join or gather, and fold rows or tiny axes.
MOVING = [
    lambda a, b, c: a + b,
    lambda a, b, c: nw.clip(a * b, -9, 9),
    lambda a, b, c: nw.where(a > b, c, -a),
    lambda a, b, c: a + nw.arange(a.shape[0], device=a.device)[:, None],
    lambda a, b, c: a.copy(),
    lambda a, b, c: a.T,
    lambda a, b, c: a[::-1, ::-1],
    lambda a, b, c: nw.roll(a, 1, axis=0) - nw.roll(a, -1, axis=1),
    lambda a, b, c: nw.roll(a, (4, -3), axis=(0, 1)),
    lambda a, b, c: nw.roll(a, 7),
    lambda a, b, c: nw.pad(a[1:-1, 2:] - a[2:, :-2], 1, constant_values=2),
    lambda a, b, c: nw.pad(a, 1)[2:, 1:-1] - nw.pad(a, 1)[1:-1, :-2],
    lambda a, b, c: nw.pad(a, 2, mode="reflect")[:-4, 3:-1] + nw.pad(b, 1, mode="edge")[2:, 2:],
    lambda a, b, c: nw.max(nw.sliding_window_view(nw.pad(a, 1), (3, 3)), axis=(2, 3)),
    lambda a, b, c: nw.concat([a[:, :4] + 1, b[:, :0], c[:, 4:].astype(nw.int8)], axis=1),
    lambda a, b, c: nw.concat([a[1::2], -b[:1], c[2::2]]),
    lambda a, b, c: nw.concat([a[:, ::2] - b[:, 1::2], a[:, 1::2] + b[:, ::2]], axis=1),
    lambda a, b, c: nw.concat([a, b], axis=1)[:, ::-2],
    lambda a, b, c: nw.stack([a[:, ::2], b[:, 1::2]], axis=-1).reshape(a.shape),
    lambda a, b, c: a[positions(b[0])] + c,
    lambda a, b, c: a[::-1][:, -1 - positions(b[1])] * 2,
    lambda a, b, c: a[positions(b), positions(c[0])] - 1,
    lambda a, b, c: b + (a[positions(c[0])] * nw.sign(b)).sum(1) % 7,
    lambda a, b, c: b + a[positions(c[:, :5])].sum(1) % 7,
    lambda a, b, c: a - nw.max(a + b, axis=1, keepdims=True),
    lambda a, b, c: a * (nw.min(b, axis=1)[:, None] % 3) - nw.sum(a, axis=1, keepdims=True) % 5,
    lambda a, b, c: c + nw.sum(a - nw.max(a, axis=1, keepdims=True), axis=1) % 7,
    lambda a, b, c: nw.abs(a[:, None, :3] - b[None, :, :3]).sum(-1) % 7,
    lambda a, b, c: c + nw.argmax(nw.stack([a, b, c], axis=-1), axis=-1),
    lambda a, b, c: nw.tile((a[:, None, :2] * nw.sign(b)[..., None]).sum(1), (1, len(a) // 2)) % 7,
]
WRITES = [
    lambda a, b: a.__iadd__(b),
    lambda a, b: a[2:7].__isub__(b[5:10]),
    lambda a, b: a.__setitem__((slice(None), 4), b[1]),
    lambda a, b: a.__setitem__(slice(None, None, 2), 3),
    lambda a, b: a.__setitem__([7, 1], b[:2]),
    lambda a, b: nw.minimum(a, b, out=a),
    lambda a, b: nw.matmul(nw.sign(a), nw.sign(b), out=a),
    lambda a, b: a[1:-1, 1:].__iadd__(b[2:, :-1]),
    lambda a, b: a.__setitem__(slice(1, None), b[:-1]),
    lambda a, b: a.__setitem__(..., b),
    lambda a, b: a.__imul__(-1),
    lambda a, b: a.__setitem__(b > 0, nw.minimum(a[b > 0], 2) - b[b > 0]),
    lambda a, b: a.__setitem__(positions(b[0]), b[::-1]),
]
SMOOTH = [
    lambda a, b, c: a * nw.tanh(b) + c,
    lambda a, b, c: nw.sin(a) - b[0],
    lambda a, b, c: nn.gelu(a),
    lambda a, b, c: nn.silu_mul(a, nw.cos(b)),
    lambda a, b, c: nn.softmax(a + b),
    lambda a, b, c: nn.log_softmax(a, axis=0),
    lambda a, b, c: nn.layer_norm(a, b[0], c[1], eps=1.0),
    lambda a, b, c: nw.tanh(a @ b / SIDE + c[2]),
    lambda a, b, c: nn.linear(a / SIDE, b, c[0], activation="sigmoid", residual=c),
    lambda a, b, c: b - (a * c).mean(0),
    lambda a, b, c: b * nw.exp(-a.var(1, keepdims=True)),
    lambda a, b, c: a.T[::-1],
    lambda a, b, c: nw.concat([a[:, :5], b[:, 5:]], axis=1),
    lambda a, b, c: nw.roll(nw.tanh(a), 1, axis=0) * nw.roll(b, -2, axis=1),
    lambda a, b, c: nw.pad(nw.sin(a)[2:, 1:-1] - nw.sin(a)[:-2, 2:] * a[1:-1, :-2], 1),
    lambda a, b, c: nw.tanh(a[nw.arange(SIDE, device=a.device) * 5 % 7] * b),
    lambda a, b, c: softmax_by_hand(a + b),
    lambda a, b, c: (a - a.mean(1, keepdims=True)) * nw.rsqrt(a.var(1, keepdims=True) + 1),
    lambda a, b, c: nw.exp(-nw.sum((a[:, None, :3] - b[None, :, :3]) ** 2, axis=-1)),
]


def program(seed, operations, writes, length):
    def run(*arguments):
        choices = random.Random(seed)
        values = list(arguments)

        def pick():
            return choices.choice(values[-3:] if choices.random() < 0.6 else values)

        for _ in range(length):
            if writes and choices.random() < 0.2:
                write, target, source = choices.choice(writes), pick(), pick()
                if 0 not in target.strides:
                    write(target, source)
            else:
                values.append(choices.choice(operations)(pick(), pick(), pick()))
        return [*values[-2:], *choices.sample(values, 2)]

    return run


def assert_agrees_exactly(eager, side, device):
    compiled = nw.compile(eager)
    for call in range(2):
        arrays = [whole(10 * call + i, side, side) for i in range(3)]
        ours, theirs = ([put(a, device) for a in arrays] for _ in range(2))
        for actual, expected in zip(
            [*compiled(*ours), *ours], [*eager(*theirs), *theirs], strict=True
        ):
            assert_same(actual, expected.numpy())


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_programs_agree(device, seed):
    assert_agrees_exactly(program(seed, EXACT, WRITES, 24), SIDE, device)


@pytest.mark.parametrize("seed", SEEDS)
def test_programs_that_move_elements_agree(device, seed):
    # The CPU cuts only large arrays at their seams, and a GPU's vectors need aligned rows.
    side = [SIDE, 18, 136][seed % 3]
    assert_agrees_exactly(program(seed, MOVING, WRITES, 10), side, device)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_smooth_programs_and_their_gradients_agree(device, seed):
    run = program(seed, SMOOTH, [], 8)
    eager = nw.value_and_grad(lambda arrays: sum(nw.mean(nw.sin(x)) for x in run(*arrays)))
    arrays = [normal(i, SIDE, SIDE) for i in range(3)]
    value, gradients = nw.compile(eager)([put(a, device) for a in arrays])
    expected, of_eager = eager([nw.asarray(a.astype(np.float64)) for a in arrays])
    leaves = [put(a, device) for a in arrays]
    for leaf in leaves:
        leaf.requires_grad = True
    results = nw.compile(lambda *x: [nw.sin(y) for y in run(*x)], strict=True)(*leaves)
    sum(nw.mean(y) for y in results).backward()
    gradients += [nw.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    for actual, wanted in zip([value, *gradients], [expected, *of_eager * 2], strict=True):
        assert_close(actual, wanted.numpy(), rtol=1e-4, atol=1e-6)
