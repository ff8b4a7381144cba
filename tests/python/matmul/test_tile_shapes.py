"""Hopper's tiles that are fitted to a product: their widths, their clusters, and swapped ones."""

import re

import numweft as nw
import pytest
from products import LAYOUTS, VARIABLE, assert_exact, configurations_of, exact_product
from support import assert_same, put, whole, wide

import numpy as np


def configurations(monkeypatch, x, y, **options):
    return configurations_of(
        monkeypatch, lambda: nw.explain_matmul(x, y, kernel="wgmma", **options)
    )


@pytest.mark.parametrize(
    ("m", "n", "result"),
    [
        (37, 1000, "float16"),
        (1416, 1672, "float16"),
        (2000, 2800, "float32"),
        (700, 1603, "float16"),
    ],
)
def test_tiles_of_fitted_widths(hopper, monkeypatch, m, n, result):
    shapes = [(m, 200), (n, 200), (n,)]
    arrays = [whole(i, *shape, dtype="float16") for i, shape in enumerate(shapes)]
    x, weight, bias = put(arrays[0], hopper), put(arrays[1], hopper), put(arrays[2], hopper)
    expected = (wide(x) @ wide(weight).T + wide(bias)).astype(result)
    names = configurations(monkeypatch, x, weight.T, out_dtype=result)
    fitted = [name for name in names if int(name.split("x")[1]) % 64 != 0]
    assert fitted
    for name in fitted:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(nw.nn.linear(x, weight, bias.astype(result)), expected)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float8_e4m3fn", {"precision": "tf32", "out_dtype": "bfloat16"}),
        ("float8_e5m2", {"precision": "tf32", "out_dtype": "float32"}),
        ("int8", {"out_dtype": "int32"}),
        ("uint8", {"out_dtype": "uint32"}),
    ],
)
def test_fitted_widths_of_8_bits(hopper, monkeypatch, dtype, options):
    a, b = whole(1, 1416, 400, dtype=dtype), whole(2, 400, 1100, dtype=dtype)
    x, y = put(a, hopper), LAYOUTS["columns"](b, hopper)
    expected = exact_product(a, b, options["out_dtype"])
    names = configurations(monkeypatch, x, y, **options)
    fitted = [name for name in names if int(name.split("x")[1]) % 64 != 0]
    assert fitted
    for name in fitted:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(nw.matmul(x, y, kernel="wgmma", **options), expected)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(("m", "n"), [(696, 776), (72, 40)])
def test_clusters_of_four(hopper, monkeypatch, layout, m, n):
    # Some blocks of the last clusters have no rows, or no columns to load.
    a, b = whole(1, m, 1000, dtype="float16"), whole(2, 1000, n, dtype="float16")
    x, y = LAYOUTS[layout](a, hopper), LAYOUTS[layout](b, hopper)
    names = [
        name for name in configurations(monkeypatch, x, y) if re.search("cluster=(1x)?4", name)
    ]
    assert names
    for name in names:
        monkeypatch.setenv(VARIABLE, name)
        assert_exact(nw.matmul(x, y, kernel="wgmma"), a, b)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(("batch", "m", "n"), [(1, 129, 8), (1, 1210, 1000), (3, 1401, 1096)])
def test_swapped_tiles_write_their_own_elements(hopper, monkeypatch, layout, batch, m, n):
    a, b = whole(1, batch, m, 136, dtype="bfloat16"), whole(2, batch, 136, n, dtype="bfloat16")
    x, y = put(a, hopper), LAYOUTS[layout](b, hopper)
    expected = np.full((batch, m + 20, n + 16), 7, a.dtype)
    expected[:, 2:-18, 8:-8] = exact_product(a, b)
    names = [name for name in configurations(monkeypatch, x, y) if "swapped" in name]
    assert names
    for name in names:
        monkeypatch.setenv(VARIABLE, name)
        out = nw.full(expected.shape, 7, dtype=nw.bfloat16, device=hopper)
        nw.matmul(x, y, kernel="wgmma", out=out[:, 2:-18, 8:-8])
        assert_same(out, expected)


@pytest.mark.parametrize("kind", ["swapped", "^192x", "cluster=1x"])
@pytest.mark.parametrize("m", [1408, 1301])
def test_an_epilogue_finds_its_rows_and_columns(hopper, monkeypatch, kind, m):
    n = 1472
    shapes = [(m, 72), (n, 72), (n,), (m, 1), (m, n)]
    arrays = [whole(i, *shape, dtype="float16") for i, shape in enumerate(shapes)]
    inputs = [put(a, hopper) for a in arrays]

    def layer(x, weight, bias, scale, residual):
        return (x @ weight.T + bias) * scale + residual

    expected = layer(*map(wide, arrays)).astype("float16")
    names = configurations(monkeypatch, inputs[0], inputs[1].T)
    names = [name for name in names if re.search(kind, name)]
    assert names
    for name in names[:: len(names) // 3 + 1]:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(nw.compile(lambda *x: layer(*x))(*inputs), expected)
