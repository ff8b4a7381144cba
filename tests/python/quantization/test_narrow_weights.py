"""Products of a few rows with weights of another dtype, which are converted as they are loaded."""

import numweft as nw
import pytest
from support import assert_close, assert_same, normal, numpy_dtype, peak_bytes, put, whole, wide

import numpy as np

BYTES = ["int8", "uint8", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("stored", BYTES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_every_byte_keeps_its_value(device, dtype, stored):
    values = np.arange(256, dtype=np.uint8).view(numpy_dtype(stored))
    weights = np.zeros((256, 64), values.dtype)
    weights[np.arange(256), np.arange(256) % 64] = values
    x = nw.ones((1, 64), dtype=dtype, device=device)
    assert_same(wide(nw.nn.linear(x, put(weights, device))), wide(values)[None])


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("bfloat16", "int8"),
        ("bfloat16", "bfloat16"),
    ],
)
def test_products_are_those_of_the_converted_weights(device, dtype, stored):
    weights = whole(0, 75, 1152, dtype=stored)
    # Its rows are apart in memory.
    view = put(weights, device)[::2, 64:]
    for rows in (1, 7, 23):
        x = whole(rows, rows, 1088, dtype=dtype)
        found = nw.matmul(put(x, device), view.T, out_dtype="float32")
        assert_same(wide(found), wide(x) @ wide(weights[::2, 64:]).T)


@pytest.mark.parametrize("rows", [1, 6, 29])
def test_wide_16_bit_weights_are_streamed(device, rows):
    weights, x = whole(0, 1030, 1088, dtype="bfloat16"), whole(1, rows, 1088, dtype="bfloat16")
    bias = whole(2, 1030)
    found = nw.nn.linear(put(x, device), put(weights, device), put(bias, device))
    assert_same(wide(found), wide(x) @ wide(weights).T + bias)


def test_a_compiled_step_sees_the_weights_that_it_has_just_written(device):
    @nw.compile
    def step(x, weights):
        weights += 1
        return nw.nn.linear(x, weights, nw.zeros(1024, device=device))

    start, x = whole(0, 1024, 1024, dtype="int8"), whole(1, 6, 1024, dtype="bfloat16")
    weights, rows = put(start, device), put(x, device)
    for count in range(1, 5):
        assert_same(wide(step(rows, weights)), wide(x) @ (wide(start) + count).T)


def test_no_converted_copy_is_written(device):
    weights = put(whole(0, 1024, 1024, dtype="int8"), device)
    x = nw.ones((4, 1024), device=device)
    assert peak_bytes(lambda: nw.nn.linear(x, weights), device) < weights.nbytes / 4
    assert peak_bytes(lambda: x @ weights.T, device) < weights.nbytes / 4


def test_gradients_reach_narrow_weights_too(device):
    x, weights, g = normal(0, 3, 64), normal(1, 5, 64, dtype="float16"), normal(2, 3, 5)
    _, pull = nw.vjp(nw.nn.linear, put(x, device), put(weights, device))
    of_x, of_weights = pull(put(g, device))
    assert_close(of_x, g @ wide(weights), 1e-5, 1e-5)
    assert of_weights.dtype == nw.float16
    assert_close(of_weights, g.T @ x, 1e-3, 1e-5)
