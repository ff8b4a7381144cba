import numweft as nw
import pytest
from scipy import special
from support import assert_close, assert_same, normal, put, whole, wide

import numpy as np

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * special.expit(x),
    "sigmoid": special.expit,
    "tanh": np.tanh,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "rtol"), [("float16", 2**-11), ("float32", 2**-20)])
def test_epilogue_is_rounded_once(device, activation, dtype, rtol):
    shapes = [(3, 50, 40), (72, 40), (72,), (3, 50, 72)]
    x, weight, bias, residual = (normal(i, *shape, dtype=dtype) for i, shape in enumerate(shapes))
    result = nw.nn.linear(
        put(x, device),
        put(weight, device),
        put(bias, device),
        activation=activation,
        residual=put(residual, device),
    )
    assert result.dtype.name == dtype
    expected = ACTIVATIONS[activation](wide(x) @ wide(weight).T + wide(bias)) + wide(residual)
    assert_close(result, expected, rtol=rtol, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((9,), 5), ((1, 300), 700), ((700, 300), 2), ((4, 0), 3), ((40, 5000), 33)],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_bias_on_every_path(device, shape, outputs, dtype):
    x, weight = whole(1, *shape, dtype=dtype), whole(2, outputs, shape[-1], dtype=dtype)
    bias = whole(3, outputs, dtype=dtype)
    assert_same(
        nw.nn.linear(put(x, device), put(weight, device), put(bias, device)), x @ weight.T + bias
    )


def test_bad_calls():
    x, weight = nw.ones((2, 3)), nw.ones((4, 3))
    with pytest.raises(ValueError, match=r"does not fit a weight of shape \(3, 4\)"):
        nw.nn.linear(x, weight.T)
    with pytest.raises(ValueError, match=r"a bias of shape \(3,\)"):
        nw.nn.linear(x, weight, nw.ones(3))
    with pytest.raises(ValueError, match='unknown activation "swish"'):
        nw.nn.linear(x, weight, activation="swish")


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("activation", ["gelu_tanh", "silu", "sigmoid"])
def test_activations_of_large_products_reach_their_limits(device, dtype, activation):
    side = 64 if "llvmpipe" in nw.describe_device(device).name else 1000
    x, weight = (put(whole(seed, side, 128, dtype=dtype), device) for seed in (0, 1))
    bias = put(
        np.resize(np.float32([0.3, -np.inf, np.inf, np.nan, -7, 1e30, -1e30]), side), device
    ).astype(dtype)
    sums = nw.asarray(wide(x) @ wide(weight).T + wide(bias))
    function = {
        "gelu_tanh": lambda z: nw.nn.gelu(z, "tanh"),
        "silu": nw.nn.silu,
        "sigmoid": nw.nn.sigmoid,
    }
    result = nw.nn.linear(x, weight, bias, activation=activation)
    rtol = 2**-8 + 2**-14 if dtype == "bfloat16" else 2**-14
    np.testing.assert_allclose(
        wide(result), wide(function[activation](sums)), rtol=rtol, atol=2e-36
    )
