"""CUDA's kernel for small and thin matrices, which reads operands where they lie."""

import numweft as nw
import pytest
from products import LAYOUTS, VARIABLE, assert_exact, assert_within_bound, configurations_of
from support import assert_same, normal, put, whole, wide

import numpy as np


def compact_configurations(monkeypatch, x, y, **options):
    names = configurations_of(monkeypatch, lambda: nw.explain_matmul(x, y, **options))
    names = [name for name in names if "compact" in name]
    architecture = nw.describe_device(x.device).architecture
    if architecture == "sm_75" or (x.itemsize > 2 and architecture not in ["sm_80", "sm_90"]):
        pytest.skip("the card's tensor cores do not take it")
    assert names
    return names


def ends_and_middle(names):
    return list(dict.fromkeys([names[0], names[len(names) // 2], names[-1]]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("layouts", "sizes"),
    [
        # Short lines that are copied as one run, along k and across it.
        (("rows", "columns"), (37, 91, 5)),
        (("columns", "rows"), (7, 5, 203)),
        # Misaligned lines among NaNs, and a result whose rows are misaligned.
        (("unaligned", "unaligned"), (45, 301, 75)),
        (("columns", "columns"), (33, 18, 131)),
        (("aligned_columns", "aligned_rows"), (70, 72, 41)),
        # Sums that are long enough for split-K.
        (("aligned_rows", "unaligned"), (19, 32, 1101)),
    ],
)
def test_every_way_to_load_and_store(cuda, monkeypatch, dtype, layouts, sizes):
    m, n, k = sizes
    a, b = whole(1, 7, m, k, dtype=dtype), whole(2, 7, k, n, dtype=dtype)
    x, y = LAYOUTS[layouts[0]](a, cuda), LAYOUTS[layouts[1]](b, cuda)
    for name in ends_and_middle(compact_configurations(monkeypatch, x, y)):
        monkeypatch.setenv(VARIABLE, name)
        assert_exact(x @ y, a, b)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("sizes", [(9, 7, 5), (32, 33, 43)])
def test_a_nan_stays_in_its_own_row_and_matrix(cuda, monkeypatch, dtype, layout, sizes):
    m, n, k = sizes
    a, b = whole(3, 9, m, k, dtype=dtype), whole(4, 9, k, n, dtype=dtype)
    a[1::2, 0, 0] = a[2, 4, -1] = b[4, 0, 0] = np.nan
    x, y = LAYOUTS[layout](a, cuda), LAYOUTS[layout](b, cuda)
    for name in ends_and_middle(compact_configurations(monkeypatch, x, y))[:2]:
        monkeypatch.setenv(VARIABLE, name)
        assert_exact(x @ y, a, b)


@pytest.mark.parametrize(("dtype", "n"), [("bfloat16", 45), ("float32", 192)])
def test_epilogues_and_broadcasts(cuda, monkeypatch, dtype, n):
    shapes = [(3, 50, 37), (n, 37), (n,), (50, n)]
    arrays = [whole(i, *shape, dtype=dtype) for i, shape in enumerate(shapes)]
    x, weight, bias, residual = (put(a, cuda) for a in arrays)
    expected = (wide(x) @ wide(weight).T + wide(bias)).clip(min=0) + wide(residual)
    # The residual keeps the batch from being folded into the rows, and so does this view.
    rows_apart = nw.concat([x, x], axis=1)[:, :50]
    monkeypatch.setenv(VARIABLE, compact_configurations(monkeypatch, rows_apart, weight.T)[-1])
    result = nw.nn.linear(rows_apart, weight, bias, activation="relu", residual=residual)
    assert_same(result, expected.astype(arrays[0].dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_and_matrices_in_reverse(cuda, monkeypatch, dtype):
    a, b = whole(9, 3, 41, 75, dtype=dtype), whole(10, 3, 75, 35, dtype=dtype)
    x, y = put(a, cuda)[::-1, ::-1], put(b, cuda)[:, ::-1]
    monkeypatch.setenv(VARIABLE, compact_configurations(monkeypatch, x, y)[-1])
    assert_exact(x @ y, a[::-1, ::-1], b[:, ::-1])


def test_a_view_receives_only_its_own_elements(cuda, monkeypatch):
    a, b = whole(5, 2, 3, 21, 9, dtype="float16"), whole(6, 2, 1, 9, 13, dtype="float16")
    x, y = put(a, cuda), put(b, cuda)
    monkeypatch.setenv(VARIABLE, compact_configurations(monkeypatch, x, y)[0])
    out = nw.full((2, 3, 23, 16), 7, dtype=nw.float16, device=cuda)
    nw.matmul(x, y, out=out[..., 1:-1, 1:-2])
    expected = np.full(out.shape, 7, "float16")
    expected[..., 1:-1, 1:-2] = wide(a) @ wide(b)
    assert_same(out, expected)


def test_float32_is_summed_in_float64(cuda, monkeypatch):
    scales = 2.0 ** np.random.default_rng(0).integers(-140, 60, (5, 40, 1))
    a, b = (normal(7, 5, 40, 100) * scales).astype("float32"), normal(8, 5, 100, 40)
    x, y = put(a, cuda), put(b, cuda)
    monkeypatch.setenv(VARIABLE, compact_configurations(monkeypatch, x, y)[0])
    result = x @ y
    assert_within_bound(result, a, b)
    exact = wide(a) @ wide(b)
    assert np.all(np.abs(wide(result) - exact) <= np.spacing(np.abs(exact).astype("float32")))
    fma = configurations_of(monkeypatch, lambda: nw.explain_matmul(x, y, precision="fma"))
    assert not any("compact" in name for name in fma)
