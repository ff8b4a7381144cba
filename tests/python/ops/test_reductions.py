import itertools

import numweft as nw
import pytest
from support import assert_close, assert_same, normal, numpy_dtype, put, whole, wide

import numpy as np

SHAPES = [
    (1,),
    (7,),
    (100003,),
    (3, 5),
    (2000, 3),
    (3, 2001),
    (300, 520),
    (5, 66, 37),
    (2, 3, 4, 5),
]


def every_choice_of_axes(ndim):
    return [
        axes for count in range(ndim + 1) for axes in itertools.combinations(range(ndim), count)
    ]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float32"), ("sum", "int8"), ("max", "float16")]
)
def test_every_choice_of_axes(device, shape, name, dtype):
    a = whole(1, *shape, dtype=dtype, low=-100, high=100)
    x = put(a, device)
    for axes in every_choice_of_axes(len(shape)):
        assert_same(getattr(nw, name)(x, axis=axes), getattr(np, name)(a, axis=axes))


def test_views(device):
    a = whole(2, 40, 50, 60)
    x = put(a, device)
    for view in [
        lambda v: v[2:31, 4:11, 1:],
        lambda v: v[::-1, ::3, ::-2],
        lambda v: v.swapaxes(0, 2),
    ]:
        for axis in (None, 0, 1, -1, (0, 2)):
            assert_same(view(x).sum(axis, keepdims=True), view(a).sum(axis, keepdims=True))
    assert_same(nw.broadcast_to(x[0, 0], (500, 60)).sum(axis=0), 500 * a[0, 0])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "float64", "complex64"])
def test_each_reduction(device, dtype):
    a = whole(3, 9, 11, dtype=dtype, low=-2, high=2)
    for name in ["sum", "prod", "all", "any", *([] if dtype == "complex64" else ["max", "min"])]:
        assert_same(getattr(nw, name)(put(a, device), axis=1), getattr(np, name)(a, axis=1))
    assert_close(nw.mean(put(a, device), axis=1), wide(a).mean(axis=1))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float32", "float64"]
)
def test_one_odd_element_counts_wherever_it_is_in_a_long_row(device, dtype):
    odd_values = [0] if dtype == "bool" else [0, 100] if dtype.startswith("u") else [0, 100, -100]
    for length, odd in itertools.product([97, 2048, 4099], odd_values):
        places = [0, 1, 15, 16, 63, 64, length // 2, length - 2, length - 1]
        a = np.ones((len(places), length), dtype)
        a[range(len(places)), places] = odd
        x = put(a, device)
        for name in ["sum", "prod", "max", "min", "all"]:
            assert_same(getattr(nw, name)(x, axis=1), getattr(np, name)(a, axis=1))
        assert_same(nw.any(x != a[0, 1].item(), axis=1), np.any(a != a[0, 1], axis=1))


def test_long_sums_and_products_of_integers_wrap(device):
    a = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 5000)) | 1
    assert_same(nw.sum(put(a, device), axis=1), a.sum(axis=1))
    assert_same(nw.prod(put(a, device), axis=1), a.prod(axis=1))


def test_empty_axes(device):
    x = nw.zeros((4, 0), device=device)
    assert nw.sum(x, axis=1).tolist() == [0] * 4
    assert nw.prod(x).item() == 1
    assert np.isnan(nw.mean(x).item())
    assert nw.max(x, axis=0).shape == (0,)
    with pytest.raises(ValueError, match="is empty"):
        nw.max(x, axis=1)


@pytest.mark.parametrize("length", [2, 64, 257, 70001])
def test_nan_wins_wherever_it_is(device, length):
    for position in (0, length // 2, length - 1):
        a = normal(4, length)
        a[position] = np.nan
        assert np.isnan(nw.max(put(a, device)).item())
        assert np.isnan(nw.min(put(a, device)).item())


def test_extrema_start_from_infinity(device):
    a = np.array([[-3.3e38, -3.4e38], [-np.inf, -np.inf]], np.float32)
    assert_same(nw.max(put(a, device), axis=1), a.max(axis=1))


def test_narrow_floats_accumulate_in_float32(device):
    assert (
        nw.mean(nw.full((70000, 3), 3, dtype=nw.float16, device=device), axis=0).tolist() == [3] * 3
    )
    assert nw.sum(nw.ones(4096, dtype=nw.bfloat16, device=device)).item() == 4096


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_columns_in_every_layout(device, dtype):
    a = whole(3, 3, 103, 2100, dtype=dtype)
    x = put(a, device)
    for view in np.s_[...], np.s_[:, ::-1, 1:], np.s_[:, :7, ::2], np.s_[:, 1:, :40]:
        for axis in (1, (0, 1)):
            assert_same(x[view].sum(axis), a[view].sum(axis))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("width", [7, 8, 11, 15])
def test_sums_over_a_middle_axis_of_short_rows(device, dtype, width):
    a = whole(1, 40, 77, width, dtype=dtype)
    assert_same(nw.sum(put(a, device), axis=1), a.sum(axis=1))


def test_long_sums_are_pairwise_along_every_axis(device):
    a = normal(5, 3_000_000, 2) + np.float32(290)
    assert_close(nw.mean(put(a, device), axis=0), wide(a).mean(axis=0), rtol=1e-6)
    assert_close(nw.mean(put(a.T, device), axis=1), wide(a).mean(axis=0), rtol=1e-6)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_bits_depend_on_neither_threads_nor_address(device, axis):
    a = normal(6, 1500, 1024)
    results = []
    for threads in (1, 2, 7):
        nw.set_num_threads(threads)
        shifted = nw.empty(a.size + threads - 1, device=device)[threads - 1 :].reshape(a.shape)
        nw.copyto(shifted, nw.asarray(a))
        results.append([nw.sum(shifted, axis=axis), nw.prod(shifted * 1e-3 + 1, axis=axis)])
    for total, product in results[1:]:
        assert_same(total, results[0][0].numpy())
        assert_same(product, results[0][1].numpy())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(7,), (300001,), (300, 5), (3, 40, 130)], ids=str)
def test_positions_of_extrema(device, dtype, shape):
    a = whole(7, *shape, dtype=dtype, low=-90, high=90)
    if dtype.startswith("float"):
        a.flat[[a.size // 2, -1]] = np.nan
    for axis in [None, *range(a.ndim)]:
        assert_same(nw.argmax(put(a, device), axis=axis), np.argmax(a, axis=axis))
        assert_same(nw.argmin(put(a, device)[::-1], axis=axis), np.argmin(a[::-1], axis=axis))


@pytest.mark.parametrize("dtype", ["int8", "int64", "bfloat16", "float32", "float64"])
def test_the_first_extreme_wins_wherever_it_lies(device, dtype):
    places = [0, 1, 127, 128, 255, 256, 1023, 1024, 1298, 1299]
    for rest, extreme in [(0, 5), (0, -5), (-0.0, 0.0), (-np.inf, np.nan), (np.inf, -np.nan)]:
        if "int" in dtype and not isinstance(rest, int):
            continue
        a = np.full((len(places), 1300), rest, numpy_dtype(dtype))
        a[range(len(places)), places] = a[:, -1] = extreme
        for name in ["argmax", "argmin"]:
            assert_same(getattr(nw, name)(put(a, device), axis=1), getattr(np, name)(wide(a), 1))


def test_variance_far_from_zero(device):
    a = normal(8, 50, 96) + np.float32(3000)
    x = put(a, device)
    assert_close(nw.var(x, axis=1), wide(a).var(axis=1), rtol=1e-4)
    assert_close(nw.std(x, axis=0, correction=1), wide(a).std(axis=0, ddof=1), rtol=1e-4)
    assert np.isnan(nw.var(x[0, :1], correction=1).item())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(7,), (300001,), (300, 5), (40, 1288), (3, 40, 130)], ids=str)
def test_variance_keeps_its_digits(device, dtype, shape):
    noise = normal(8, *shape, dtype=dtype)
    impulse = noise.copy()
    impulse.flat[0] = 1e4
    eps = np.finfo(dtype).eps
    for a in [noise, impulse, noise + np.asarray(eps**-0.25, dtype)]:
        for axis in [None, *range(a.ndim)]:
            expected = a.astype(np.longdouble).var(axis=axis).astype("float64")
            # A second pass also has the square of the mean's own error.
            assert_close(nw.var(put(a, device), axis=axis), expected, rtol=20 * eps, atol=eps)


@pytest.mark.parametrize("length", [2, 5, 4000])
def test_variance_at_the_ends_of_the_range(device, length):
    a = np.ones((6, length), "float32")
    a[0], a[1], a[2] = 2.0**127, 0.1, 3e38
    a[2, -1], a[3, 0], a[4, -1], a[5, 1] = -3e38, np.inf, -np.inf, np.nan
    found = nw.var(put(a, device), axis=1).numpy()
    assert found[0] == 0
    assert found[1] < 1e-14
    assert np.array_equal(found[2:], [np.inf, np.nan, np.nan, np.nan], equal_nan=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [5, 17, 100, 4096])
def test_extremes_of_many_dense_rows(device, dtype, length):
    a = whole(7, 20000 // length + 3, length, dtype=dtype)
    a[1], a[2], a[3, -1] = -np.inf, 0.0, np.nan
    a[2, ::2] = -0.0
    a[4, [2, 4]] = np.nan
    for name in ["argmax", "argmin"]:
        assert_same(getattr(nw, name)(put(a, device), axis=1), getattr(np, name)(a, axis=1))


def test_logsumexp(device):
    a = 300 * normal(9, 5, 70)
    a[0], a[1, 3], a[2, 3] = -np.inf, np.inf, np.nan
    with np.errstate(all="ignore"):
        expected = np.logaddexp.reduce(wide(a), axis=1)
    assert_close(nw.special.logsumexp(put(a, device), axis=1), expected)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
@pytest.mark.parametrize("shape", [*SHAPES, (0, 3), (40000, 20), (3, 2**16)], ids=str)
def test_cumulative_sums(device, dtype, shape):
    a = whole(10, *shape, dtype=dtype)
    for axis in range(a.ndim):
        assert_same(nw.cumulative_sum(put(a, device), axis=axis), np.cumsum(a, axis=axis))


def test_cumulative_options(device):
    a = whole(11, 6, 9, dtype="int16", low=1)
    x = put(a, device)
    for name in ["cumulative_sum", "cumulative_prod"]:
        for dtype in [None, "int8", "float16"]:
            options = {"axis": 0, "dtype": dtype, "include_initial": True}
            assert_same(
                getattr(nw, name)(x.T[::-1], **options), getattr(np, name)(a.T[::-1], **options)
            )
    assert_same(nw.diff(x, n=2, prepend=x[:, :1]), np.diff(a, n=2, prepend=a[:, :1]))
    assert_same(nw.count_nonzero(x - 1, axis=0), np.count_nonzero(a - 1, axis=0))


def test_long_cumulative_sums_do_not_drift(device):
    a = normal(12, 5_000_000) + np.float32(290)
    assert_close(nw.cumulative_sum(put(a, device)), wide(a).cumsum(), rtol=2e-6)


def test_bad_axes():
    with pytest.raises(IndexError, match="sum: axis 2 is out of range for 2 dimensions"):
        nw.sum(nw.ones((2, 2)), axis=2)
    with pytest.raises(ValueError, match="named twice"):
        nw.sum(nw.ones((2, 2)), axis=(1, -1))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("pairs", [2, 150, 40_000])
def test_a_sum_overflows_only_as_a_whole(device, dtype, pairs):
    huge = 2.0 ** (1023 if dtype == "float64" else 127)
    rows = np.zeros((17, 2 * pairs + 1))
    rows[0, :-1], rows[1] = np.repeat([huge, -huge], pairs), np.resize([huge, -huge], 2 * pairs + 1)
    rows[2], rows[3, :2], rows[4, 0], rows[5, 0] = -huge, [np.inf, -np.inf], np.inf, 2.0**-100
    expected = np.array([0, huge, -np.inf, np.nan, np.inf, 2.0**-100] + [0] * 11)
    rows, expected = rows.astype(numpy_dtype(dtype)), expected.astype(numpy_dtype(dtype))
    x = put(rows, device)
    assert_same(nw.sum(x, axis=1), expected)
    assert_same(nw.sum(put(rows.T.copy(), device), axis=0), expected)
    assert_same(nw.compile(lambda x: nw.sum(-x, axis=1))(x), -expected)
    assert nw.sum(x[1]).item() == huge
    assert_close(nw.mean(x[2]), rows[2, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 97, 2049, 40_003])
def test_products_keep_their_exponents_in_every_layout(dtype, length):
    info, rng = np.finfo(dtype), np.random.default_rng(length)
    # The exponents of each row cancel, and reach down among the subnormal numbers.
    half = rng.integers(info.minexp - 1, info.maxexp - 1, (19, length // 2))
    exponents = rng.permuted(np.hstack([half, -half, np.zeros((19, 1), int)]), axis=1)
    significands = rng.choice([-1.0, 1], (19, length))
    significands[:, :3] *= [1.5, 1.25, 0.75]
    a = np.ldexp(significands, exponents).astype(dtype)
    expected = significands.prod(axis=1).astype(dtype)
    x = nw.asarray(a, device="cpu")
    assert_same(nw.prod(x, axis=1), expected)
    assert_same(nw.prod(x[:, ::-1], axis=1), expected)
    assert_same(nw.prod(nw.asarray(a.T.copy(), device="cpu"), axis=0), expected)
    assert_same(nw.prod(x[:2]), expected[:2].prod())
    small = np.repeat([info.smallest_subnormal, 2.0 ** (info.maxexp - 1)], 64).astype(dtype)
    balanced = np.concatenate([small, np.full(64, 2.0 ** (info.nmant - 1), dtype)])
    assert nw.prod(nw.asarray(balanced, device="cpu")).item() == 1


@pytest.mark.parametrize("place", [0, 4095, 4096, 2**18 - 1, 2**18, 700_000, 2**20 + 2])
def test_one_element_decides_any_and_all(device, place):
    a = np.zeros(2**20 + 4, bool)
    a[place + 1] = True
    x = put(a, device)
    y = ~x
    assert [x[1:].any().item(), x[1:].all().item(), x[: place + 1].any().item()] == [1, 0, 0]
    assert [y[1:].any().item(), y[1:].all().item(), y[: place + 1].all().item()] == [1, 0, 1]
    assert x.sum().item() == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int16"])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_short_rows_and_narrow_columns_of_every_length_on_the_cpu(dtype, name):
    for length in [*range(1, 42), 63, 64, 65, 95, 127, 129, 300, 513]:
        a = whole(length, 3, 141, length + 2, dtype=dtype, low=-99, high=99)
        if "float" in dtype:
            a[0, 5, length], a[1, 0, 1], a[2, 140, length // 2 + 1] = np.nan, np.nan, np.inf
        x = put(a, "cpu")
        for view in np.s_[:], np.s_[:, ::-1, 1:-1], np.s_[1, :length, 1:]:
            for axis in -1, -2:
                assert_same(getattr(nw, name)(x[view], axis), getattr(np, name)(a[view], axis))


@pytest.mark.parametrize("dtype", ["complex64", "complex128", "float32", "int8"])
@pytest.mark.parametrize("shape", [(70, 3), (40, 21), (19, 300), (2, 5000)])
def test_sums_and_dot_products_along_either_axis(device, dtype, shape):
    a, b = (whole(seed, *shape, dtype=dtype, high=5) for seed in (1, 2))
    x, y = put(a, device), put(b, device)
    for axis in 0, 1:
        assert_same(nw.sum(x, axis), a.sum(axis))
        assert_same(nw.cumsum(x[:, 1:], axis), a[:, 1:].cumsum(axis))
        assert_same(nw.vecdot(x, y[::-1], axis=axis), np.vecdot(a, b[::-1], axis=axis))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32"])
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_running_extremes(device, dtype, name):
    a = (normal(1, 5, 3000) * np.linspace(0, 25, 3000)).astype(np.int64).astype(dtype)
    if "float" in dtype:
        a[2, 2000] = np.nan
    for axis in 0, 1:
        found = getattr(nw, name).accumulate(put(a, device), axis)
        assert_same(found, getattr(np, name).accumulate(a, axis))


def test_the_gradient_of_a_running_maximum_counts_each_record(device):
    x = put(np.float32([1, 0, 3, 2, 1, 5]), device)
    assert nw.grad(lambda x: nw.maximum.accumulate(x).sum())(x).tolist() == [2, 0, 3, 0, 0, 1]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64", "float64"])
def test_the_first_extreme_of_short_rows_on_the_cpu(dtype):
    for length in [*range(3, 36), 63, 64, 65, 255, 256, 257]:
        a = whole(length, 450, length, dtype=dtype, high=9)
        if "float" in dtype:
            a[::7, length // 2 :: 2] = np.nan
        assert_same(nw.argmax(put(a, "cpu"), 1), a.argmax(1))
        assert_same(nw.argmin(put(a, "cpu"), 1), a.argmin(1))
