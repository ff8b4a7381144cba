"""The elementwise losses, and the piecewise and self-normalising activations."""

from functools import partial

import numweft as nw
import pytest
import torch
from against_pytorch import check
from numweft import nn
from support import assert_close, normal, numpy_dtype, put
from torch.nn import functional

import numpy as np

ACTIVATIONS = ["hardtanh", "hardswish", "hardsigmoid", "mish", "selu"]


def probabilities(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).uniform(0.05, 0.95, shape).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(device, name, dtype):
    x = np.concatenate([3 * normal(0, 200), [-50, -3, -1, 0, 1, 3, 19, 21]])
    theirs = getattr(functional, name)
    # PyTorch's slope of hardsigmoid is a sixth rounded to float32, whatever the dtype.
    if name == "hardsigmoid":
        theirs = lambda x: functional.relu6(x + 3) / 6  # noqa: E731
    check(getattr(nn, name), theirs, [x.astype(numpy_dtype(dtype))], device, dtype)


def test_activations_keep_nan_and_take_infinities(device):
    x = put(np.array([np.nan, -np.inf, np.inf], "float32"), device)
    limits = [(-1, 1), (0, np.inf), (0, 1), (0, np.inf), (-1.7580993, np.inf)]
    for name, (low, high) in zip(ACTIVATIONS, limits, strict=True):
        assert_close(getattr(nn, name)(x), [np.nan, low, high])
    check(
        lambda x: nn.hardtanh(x, 0, 0.5), lambda x: functional.hardtanh(x, 0, 0.5), [(9,)], device
    )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses(device, reduction, dtype):
    shape = tuple(np.random.default_rng(len(reduction)).integers(2, 9, 3))
    x, y = normal(0, *shape, dtype=dtype), normal(1, *shape, dtype=dtype)
    p = probabilities(2, *shape, dtype=dtype)
    for name, target, options in [
        ("mse_loss", y, {}),
        ("l1_loss", y, {}),
        ("huber_loss", y, {"delta": 0.75}),
        ("kl_div", p, {"reduction": "batchmean"} if reduction == "mean" else {}),
        ("kl_div", y, {"log_target": True, "reduction": reduction.replace("mean", "batchmean")}),
        ("binary_cross_entropy_with_logits", p, {}),
    ]:
        options = {"reduction": reduction} | options
        ours, theirs = (partial(getattr(area, name), **options) for area in (nn, functional))
        check(
            lambda a, b, f=ours: f(a.T, b.T),
            lambda a, b, f=theirs: f(a.permute(2, 1, 0), b.permute(2, 1, 0)),
            [x, target],
            device,
            dtype,
        )


def test_binary_cross_entropy_has_weights_and_takes_extreme_logits(device):
    x = np.array([[0, 80, -80, 1e-3], [-20, 20, 3, 0]], "float32")
    target = np.array([[1, 1, 0, 0.5], [0, 0, 1, 0]], "float32")
    weight, positive = probabilities(0, 2, 1), 4 * probabilities(1, 4)

    def loss(area, convert):
        return lambda x, t: area.binary_cross_entropy_with_logits(
            x, t, convert(weight), reduction="none", pos_weight=convert(positive)
        )

    theirs = loss(functional, lambda a: torch.tensor(a).double())
    check(loss(nn, partial(put, device=device)), theirs, [x, target], device)
    tiny = nn.binary_cross_entropy_with_logits(put(x[1, :1], device), put(target[1, :1], device))
    assert_close(tiny, np.exp(-20.0))


def test_impossible_outcomes_add_nothing_to_a_divergence(device):
    logs = put(np.array([-np.inf, np.log(0.5)], "float32"), device)
    target = put(np.array([0, 1], "float32"), device)
    value, slope = nw.value_and_grad(nn.kl_div)(logs, target, reduction="sum")
    assert_close(value, np.log(2))
    assert_close(slope, [0, -1])


def test_narrow_losses_are_summed_before_they_are_rounded(device):
    x = nw.zeros(100, dtype="float16", device=device)
    x[0] = 1000
    assert nn.mse_loss(x, nw.zeros_like(x)).item() == 10000


def test_bad_arguments_are_refused():
    x = nw.ones((3, 1))
    with pytest.raises(ValueError, match=r"target of shape \(3,\) does not fit .* \(3, 1\)"):
        nn.mse_loss(x, nw.ones(3))
    with pytest.raises(ValueError, match="reduction"):
        nn.l1_loss(x, x, reduction="batchmean")
    with pytest.raises(ValueError, match="delta is 0"):
        nn.huber_loss(x, x, delta=0)
    with pytest.raises(ValueError, match="min_val is 2"):
        nn.hardtanh(x, 2, 1)
