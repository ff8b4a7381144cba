"""The norms with running statistics, dropout, and the loss."""

import numweft as nw
import pytest
import torch
from against_pytorch import assert_near, check
from numweft import nn
from support import assert_close, assert_same, normal, put
from torch.nn import functional

import numpy as np


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("trains", [False, True])
def test_channel_norms(device, name, trains):
    for shape in [(4, 3, 5, 9), (6, 3, 4)] + [(7, 3)] * (name == "batch_norm"):
        start = [normal(7, 3), np.exp(normal(8, 3))]
        ours, theirs = [], []

        def our_norm(x, weight, bias, start=start, running=ours):
            running[:] = [put(a, device) for a in start]
            return getattr(nn, name)(x, *running, weight, bias, trains, 0.3)

        def their_norm(x, weight, bias, start=start, running=theirs):
            running[:] = [torch.tensor(a).double() for a in start]
            return getattr(functional, name)(x, *running, weight, bias, trains, 0.3)

        check(our_norm, their_norm, [shape, (3,), (3,)], device)
        for found, expected in zip(ours, theirs, strict=True):
            assert_near(found, expected, "float32")


def test_bad_norms():
    with pytest.raises(ValueError, match="needs both running_mean and running_var"):
        nn.batch_norm(nw.ones((2, 3)))
    with pytest.raises(ValueError, match="one value for each statistic"):
        nn.batch_norm(nw.ones((1, 3)), training=True)
    with pytest.raises(ValueError, match="does not fit 3 channels"):
        nn.instance_norm(nw.ones((2, 3, 4)), weight=nw.ones(4))


def check_loss(shape, target, device, dtype="float32", **options):
    def given(convert):
        return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}

    check(
        lambda x: nn.cross_entropy(x, put(target, device), **given(lambda a: put(a, device))),
        lambda x: functional.cross_entropy(
            x, torch.tensor(target), **given(lambda a: torch.tensor(a).double())
        ),
        [shape],
        device,
        dtype,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(device, reduction):
    labels = np.array([3, 0, -100, 39, 3])
    weight = np.exp(normal(1, 40))
    for options in [{}, {"weight": weight, "label_smoothing": 0.2}]:
        check_loss((5, 40), labels, device, reduction=reduction, **options)
    check_loss(
        (2, 4, 3), np.array([[1, 2, 3], [0, 2, 2]]), device, reduction=reduction, ignore_index=2
    )
    check_loss((7,), np.array(6), device, reduction=reduction)


def test_cross_entropy_of_a_large_vocabulary(device):
    check_loss((3, 50257), np.array([0, 50256, 7]), device, "bfloat16")


def test_cross_entropy_of_probabilities(device):
    check(
        lambda x, p: nn.cross_entropy(x, p, label_smoothing=0.1),
        lambda x, p: functional.cross_entropy(x, p, label_smoothing=0.1),
        [(5, 40), np.exp(normal(1, 5, 40)) / 60],
        device,
    )


def test_cross_entropy_of_extreme_logits(device):
    logits = put(np.float32([[1e4, 0, -np.inf], [1e4, 0, -np.inf]]), device)
    value, gradient = nw.value_and_grad(lambda x: nn.cross_entropy(x, put([0, 1], device)))(logits)
    assert_close(value, 5e3)
    assert_close(gradient, [[0, 0, 0], [0.5, -0.5, 0]])


def test_bad_labels(device):
    logits = nw.ones((2, 3), device=device)
    for label in (3, -1):
        with pytest.raises(IndexError, match=f"cross_entropy: a label: {label} is out of range"):
            nn.cross_entropy(logits, put([0, label], device)).item()
    with pytest.raises(ValueError, match=r"labels of shape \(2,\), not \(3,\)"):
        nn.cross_entropy(logits, put([0, 1, 2], device))


def test_dropout(device):
    def dropped(x):
        return nn.dropout(x, 0.25, nw.random.default_rng(3, device=device))

    x = nw.full(100_000, 3.0, dtype=nw.float16, device=device)
    y = dropped(x).numpy()
    assert y.dtype == np.float16 and set(y.tolist()) == {0, 4}
    assert abs((y == 0).mean() - 0.25) < 0.005
    gradient = nw.grad(lambda x: dropped(x).astype(nw.float32).sum())(x)
    assert_close(gradient, y / 3, rtol=1e-3)
    assert_same(nn.dropout(x, 1), np.zeros_like(y))
    assert_same(nn.dropout(x, training=False), np.full_like(y, 3))
    with pytest.raises(ValueError, match=r"p is 1\.5"):
        nn.dropout(x, 1.5)


def test_compiled_dropout_draws_anew(device):
    generator = nw.random.default_rng(0, device=device)
    compiled = nw.compile(lambda x: nn.dropout(x, generator=generator))
    x = nw.ones(1000, device=device)
    assert 0.4 < (compiled(x).numpy() != compiled(x).numpy()).mean() < 0.6


def test_integer_running_statistics_are_refused():
    with pytest.raises(TypeError, match="running statistics must be real floats"):
        nn.batch_norm(nw.ones((4, 2)), nw.asarray([0, 0]), nw.asarray([1, 1]), training=True)
