"""Each configuration of each GPU kernel, forced by name. The cost model picks only a few of them
at the sizes that other tests can afford."""

import itertools
from pathlib import Path

import numweft as nw
import pytest
from products import LAYOUTS, VARIABLE, assert_exact, configurations_of, exact_product, kernels_for
from support import assert_same, put, run_python, whole, wide

import numpy as np

SHARDS = 8


def configurations(monkeypatch, x, y, kernel, **options):
    return configurations_of(monkeypatch, lambda: nw.explain_matmul(x, y, kernel=kernel, **options))


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(
    "layouts", list(itertools.product(["aligned_rows", "aligned_columns"], repeat=2))
)
def test_whole_products(gpu, monkeypatch, small, layouts, shard):
    # Several tiles for each multiprocessor, more steps than stages, and ragged edges.
    batch = 1 if gpu.startswith("webgpu") or small else 45
    a, b = whole(1, batch, 331, 843, dtype="float16"), whole(2, 843, 520, dtype="float16")
    x, y = LAYOUTS[layouts[0]](a, gpu), LAYOUTS[layouts[1]](b, gpu)
    expected = (a.astype("float32") @ b.astype("float32")).astype("float16")
    kernels = kernels_for(gpu, "float16")[1:]
    cases = [(k, name) for k in kernels for name in configurations(monkeypatch, x, y, k)]
    assert len(cases) >= len(kernels)
    for kernel, name in cases[shard::SHARDS]:
        monkeypatch.setenv(VARIABLE, name)
        assert nw.explain_matmul(x, y, kernel=kernel).detail == name
        assert_same(nw.matmul(x, y, kernel=kernel), expected)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_split_k(gpu, monkeypatch, shard):
    a, b = whole(3, 2, 70, 1400, dtype="float16"), whole(4, 2, 1400, 45, dtype="float16")
    x, y = put(a, gpu), put(b, gpu)
    kernels = kernels_for(gpu, "float16")[1:]
    cases = [(k, name) for k in kernels for name in configurations(monkeypatch, x, y, k)]
    for kernel, name in [case for case in cases if "split-k" in case[1]][shard::SHARDS]:
        monkeypatch.setenv(VARIABLE, name)
        assert_exact(nw.matmul(x, y, kernel=kernel), a, b)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("n", [136, 192])
def test_epilogues(gpu, monkeypatch, shard, n):
    shapes = [(150, 600), (n, 600), (n,), (150, n)]
    arrays = [whole(i, *shape, dtype="float16") for i, shape in enumerate(shapes)]
    x, weight, bias, residual = (put(a, gpu) for a in arrays)
    expected = (wide(x) @ wide(weight).T + wide(bias)).clip(min=0) + wide(residual)
    # The compact kernel has many configurations, and tests of its own.
    names = [n for n in configurations(monkeypatch, x, weight.T, None) if "compact" not in n]
    for name in names[shard::SHARDS]:
        monkeypatch.setenv(VARIABLE, name)
        result = nw.nn.linear(x, weight, bias, activation="relu", residual=residual)
        assert_same(result, expected.astype("float16"))


@pytest.mark.parametrize("shard", range(4))
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {}),
        ("float32", {"precision": "tf32"}),
        ("float8_e4m3fn", {"precision": "tf32", "out_dtype": "float32"}),
        ("float8_e4m3fn", {"precision": "tf32", "out_dtype": "bfloat16"}),
        ("int8", {"out_dtype": "int32"}),
        ("float64", {}),
        ("bfloat16", {}),
    ],
)
def test_other_inputs_and_ragged_results(hopper, monkeypatch, small, dtype, options, shard):
    kernel = "wmma" if dtype == "float64" else "wgmma"
    for batch, m, n, k in [(1 if small else 12, 331, 519, 843), (1, 21, 136, 1400)]:
        a, b = whole(5, batch, m, k, dtype=dtype), whole(6, batch, k, n, dtype=dtype)
        x, y = put(a, hopper), put(b, hopper)
        expected = exact_product(a, b, options.get("out_dtype"))
        for name in configurations(monkeypatch, x, y, kernel, **options)[shard::4]:
            monkeypatch.setenv(VARIABLE, name)
            result = nw.matmul(x, y, kernel=kernel, **options)
            assert nw.all(result == put(expected, hopper)), name


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("float16", "float32"),
        ("float32", "float32"),
        ("int8", "int32"),
        ("float8_e4m3fn", "float32"),
    ],
)
@pytest.mark.parametrize("batch", [1, 7, 25])
def test_stream_k(hopper, monkeypatch, small, dtype, result, batch):
    # The last wave is the only one, or follows a whole one. A tile has several contributors, or a
    # contributor has several tiles.
    a, b = whole(5, batch, 270, 4150, dtype=dtype), whole(6, 4150, 530, dtype=dtype)
    x, y = put(a, hopper), put(b, hopper)
    expected = (a.astype("float32") @ b.astype("float32")).astype(result)
    names = configurations(monkeypatch, x, y, "wgmma", out_dtype=result)
    shared = [name for name in names if "stream-k" in name]
    assert shared
    for name in shared[-1:] if small else shared:
        monkeypatch.setenv(VARIABLE, name)
        # The second finds the workspace as the first left it.
        for sign in (1, -1):
            factor = y if sign == 1 else put((-wide(b)).astype(b.dtype), hopper)
            assert_same(nw.matmul(x, factor, kernel="wgmma", out_dtype=result), sign * expected)


DIGESTS_OF_STREAM_K = """
import hashlib, numpy as np, numweft as nw, pytest
from products import VARIABLE, configurations_of

random, patch = np.random.default_rng(0), pytest.MonkeyPatch()
for batch in [1, 25]:
    x = nw.asarray(random.normal(size=(batch, 270, 4152)).astype("float16"), device="{device}")
    y = nw.asarray(random.normal(size=(4152, 536)).astype("float16"), device="{device}")
    options = dict(kernel="wgmma", out_dtype="float32")
    names = configurations_of(patch, lambda: nw.explain_matmul(x, y, **options))
    for name in [name for name in names if "stream-k" in name]:
        patch.setenv(VARIABLE, name)
        for _ in range(2):
            print(name, hashlib.sha256(nw.matmul(x, y, **options).numpy()).hexdigest())
"""


def test_late_contributors_finish_their_tiles_with_the_same_bits(hopper, tmp_path):
    """In a copy of the kernel, blocks sleep for up to a millisecond before they combine sums."""
    start = "if (!is_contributor && !is_owner) return true;"
    kernels = (Path(__file__).parents[3] / "src").rglob("*.cuh")
    [kernel] = [path for path in kernels if start in path.read_text()]
    sleep = "__nanosleep(blockIdx.x * 7 % 5 * 250000);"
    (tmp_path / kernel.name).write_text(kernel.read_text().replace(start, start + sleep))
    code = DIGESTS_OF_STREAM_K.format(device=hopper)
    prompt = run_python(code)
    assert prompt
    assert run_python(code, NUMWEFT_KERNEL_DIR=str(tmp_path)) == prompt


@pytest.mark.parametrize("side", [8, 16, 32])
@pytest.mark.parametrize(
    ("layouts", "sizes", "dtype"),
    [
        (("rows", "rows"), (32, 32, 32), "float32"),
        (("aligned_columns", "columns"), (20, 36, 44), "float16"),
        (("columns", "unaligned"), (33, 7, 19), "float32"),
    ],
)
def test_batches_of_small_matrices(gpu, monkeypatch, layouts, sizes, dtype, side):
    m, n, k = sizes
    a, b = whole(1, 67, m, k, dtype=dtype), whole(2, 67, k, n, dtype=dtype)
    x, y = LAYOUTS[layouts[0]](a, gpu), LAYOUTS[layouts[1]](b, gpu)
    name = f"{side}x{side}x{side}"
    if name not in configurations(monkeypatch, x, y, "shared"):
        pytest.skip("the device has too little shared memory")
    monkeypatch.setenv(VARIABLE, name)
    assert_exact(nw.matmul(x, y, kernel="shared"), a, b)


@pytest.mark.parametrize("sizes", [(3, 70, 2500), (21, 37, 1303), (9, 130, 68)])
def test_few_rows_in_every_register_kernel(gpu, monkeypatch, sizes):
    m, n, k = sizes
    a, b = whole(1, 2, m, k), whole(2, 2, k, n)
    x, y = LAYOUTS["rows"](a, gpu), LAYOUTS["columns"](b, gpu)
    for name in configurations(monkeypatch, x, y, "tiled"):
        monkeypatch.setenv(VARIABLE, name)
        assert_exact(nw.matmul(x, y, kernel="tiled"), a, b)


@pytest.mark.parametrize("shard", range(4))
def test_stream_k_of_groups(hopper, monkeypatch, shard):
    # One group is empty, and the last rows belong to none.
    ends = [3, 3, 150, 290]
    a, b = whole(7, 300, 4150, dtype="float16"), whole(8, 4, 4150, 530, dtype="float16")
    expected = np.zeros((300, 530), "float16")
    for matrix, start, end in zip(b, [0, *ends], ends, strict=False):
        expected[start:end] = exact_product(a[start:end], matrix)
    arrays = [put(x, hopper) for x in (a, b, np.array(ends))]
    names = configurations_of(monkeypatch, lambda: nw.grouped_matmul(*arrays))
    shared = [name for name in names if "stream-k" in name]
    assert any("ping-pong" in name for name in shared)
    for name in shared[shard::4]:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(nw.grouped_matmul(*arrays), expected)
