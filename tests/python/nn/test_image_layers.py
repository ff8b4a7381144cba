"""Norms, pooling and sampling against PyTorch, on seeded random shapes, options and layouts."""

import numweft as nw
import pytest
import torch
from against_pytorch import assert_near, check
from numweft import nn
from support import assert_close, assert_same, held, normal, put, whole, wide
from torch.nn import functional

import numpy as np

LAYOUTS = [
    lambda x: x,
    lambda x: nw.moveaxis(nw.ascontiguousarray(nw.moveaxis(x, 1, -1)), -1, 1),
    lambda x: nw.flip(nw.flip(x, axis=(1, -1)).copy(), axis=(1, -1)),
]


def check_in_layout(name, arrays, device, seed, **options):
    dtypes = held(device, ["float32", "float16", "float32", "bfloat16", "float64"])
    dtype = dtypes[seed % len(dtypes)]
    if not isinstance(arrays[0], tuple):
        arrays = [whole(seed, *arrays[0].shape, dtype=dtype)]
    check(
        lambda x, *rest: getattr(nn, name)(LAYOUTS[seed % 3](x), *rest, **options),
        lambda *x: getattr(functional, name)(*x, **options),
        arrays,
        device,
        dtype,
    )


def random_image(generator, rank):
    sizes = generator.integers(7, [0, 90, 40, 11][rank], rank)
    return (int(generator.integers(1, 4)), int(generator.choice([3, 8, 20, 72])), *sizes.tolist())


@pytest.mark.parametrize("seed", range(9))
def test_sliding_pools(device, seed):
    generator, rank = np.random.default_rng(seed), seed // 3 + 1
    shape, taps = random_image(generator, rank), generator.integers(1, 5, rank)
    options = {
        "kernel_size": taps.tolist(),
        "stride": generator.integers(1, 4, rank).tolist(),
        "padding": generator.integers(0, taps // 2 + 1).tolist(),
        "ceil_mode": bool(generator.integers(2)),
    }
    dilation = generator.integers(1, 3, rank).tolist()
    # Whole numbers make ties.
    check_in_layout(
        f"max_pool{rank}d", [np.empty(shape)], device, seed, dilation=dilation, **options
    )
    counts = bool(generator.integers(2))
    check_in_layout(f"avg_pool{rank}d", [shape], device, seed, count_include_pad=counts, **options)


@pytest.mark.parametrize("seed", range(6))
def test_adaptive_pools(device, seed):
    generator, rank = np.random.default_rng(seed), seed // 2 + 1
    shape = random_image(generator, rank)
    sizes = 1 if seed == 2 else generator.integers(1, 12, rank).tolist()
    check_in_layout(f"adaptive_max_pool{rank}d", [np.empty(shape)], device, seed, output_size=sizes)
    check_in_layout(f"adaptive_avg_pool{rank}d", [shape], device, seed, output_size=sizes)


@pytest.mark.parametrize("seed", range(8))
def test_resizing(device, seed):
    generator = np.random.default_rng(seed)
    mode, rank = [("bilinear", 2), ("bicubic", 2), ("trilinear", 3), ("nearest", 2)][seed % 4]
    shape = random_image(generator, rank)
    size = generator.integers(2, 3 * np.array(shape[2:])).tolist()
    check_in_layout("interpolate", [shape], device, seed, size=size, mode=mode)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64"])
def test_integers_are_pooled_and_repeated_exactly(device, dtype):
    limits = np.iinfo("int8" if dtype == "bool" else dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (2, 5, 4, 6)).astype(dtype)
    assert_same(nn.max_pool2d(put(a, device), 2), a.reshape(2, 5, 2, 2, 3, 2).max((3, 5)))
    assert_same(nn.interpolate(put(a, device), scale_factor=2), a.repeat(2, 2).repeat(2, 3))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_averages_of_large_windows_that_tile_the_rows(device, dtype, ceil_mode):
    options = {"stride": (9, 2), "padding": (0, 1), "ceil_mode": ceil_mode}
    check(
        lambda x: nn.avg_pool2d(x, (9, 5), **options),
        lambda x: functional.avg_pool2d(x, (9, 5), **options),
        [(2, 3, 29, 14)],
        device,
        dtype,
    )


def test_a_window_that_is_all_padding_is_lowest_and_has_no_gradient(device):
    x = nw.ones((1, 2, 1), device=device)
    y, pullback = nw.vjp(lambda x: nn.max_pool1d(x, 2, 1, 1, 2), x)
    assert_same(y, np.full((1, 2, 1), -np.inf, np.float32))
    assert not pullback(nw.ones_like(y))[0].numpy().any()


@pytest.mark.parametrize("seed", range(6))
def test_channel_norms(device, seed):
    generator = np.random.default_rng(seed)
    shape = (3, *random_image(generator, seed % 3 + 1)[1:])
    vectors = [shape[1:2]] * (2 - seed % 3 // 2)
    dtype = ["float32", "bfloat16"][seed // 3]
    norms = [
        lambda xp, x, *w: xp.batch_norm(x, None, None, *w, training=True),
        lambda xp, x, *w: xp.instance_norm(x, None, None, *w),
        lambda xp, x, *w: xp.group_norm(x, 1 if shape[1] == 3 else 4, *w),
    ]
    for norm in norms:
        check(
            lambda x, *w, norm=norm: norm(nn, LAYOUTS[(seed + seed // 3) % 3](x), *w),
            lambda *x, norm=norm: norm(functional, *x),
            [shape, *vectors],
            device,
            dtype,
        )


@pytest.mark.parametrize("layout", [0, 1])
def test_batch_norm_is_not_misled_by_outliers_or_offsets(device, layout):
    a = normal(0, 24, 16, 40, 40)
    a[0, 0, 0, 0], a[:, 1, 0, 0] = 1e4, 300
    a[:, 2] += 1e3
    mean, variance = nw.zeros(16, device=device), nw.zeros(16, device=device)
    y = nn.batch_norm(LAYOUTS[layout](put(a, device)), mean, variance, training=True, momentum=1)
    exact = wide(a)
    assert_close(mean, exact.mean((0, 2, 3)), rtol=1e-6, atol=2e-5)
    assert_close(variance, exact.var((0, 2, 3), ddof=1), rtol=2e-5)
    expected = functional.batch_norm(torch.tensor(exact), None, None, training=True)
    assert_close(y, expected.numpy(), rtol=2e-5, atol=2e-4)


TRANSFORMED = {
    "batch_norm": lambda xp, x: xp.batch_norm(x, None, None, x[0, :, 0, 0], training=True),
    "group_norm": lambda xp, x: xp.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 1, 1]),
    "max_pool2d": lambda xp, x: xp.max_pool2d(x, 3, 2, 1),
    "avg_pool2d": lambda xp, x: xp.avg_pool2d(x, 3, 2, 1),
    "interpolate": lambda xp, x: xp.interpolate(x, size=(7, 3), mode="bilinear"),
    "cross_entropy": lambda xp, x: xp.cross_entropy(x, x.argmin(1), reduction="none"),
}


@pytest.mark.parametrize("case", TRANSFORMED)
def test_tangents_second_derivatives_and_batches(device, case):
    a, t = normal(0, 2, 4, 5, 6), normal(1, 2, 4, 5, 6)
    layout = LAYOUTS[len(case) % 2]

    def loss(x):
        return (TRANSFORMED[case](nn, layout(x)) ** 3).sum()

    def reference(x):
        return (TRANSFORMED[case](functional, x) ** 3).sum()

    x, tangent = put(a, device), put(t, device)
    exact, direction = torch.tensor(wide(a)), torch.tensor(wide(t))
    _, curvature = torch.autograd.functional.vhp(reference, exact, direction)
    assert_near(nw.jvp(nw.grad(loss), (x,), (tangent,))[1], curvature, "float32")
    assert_near(nw.grad(lambda x: (nw.grad(loss)(x) * tangent).sum())(x), curvature, "float32")
    both = nw.stack([x, tangent])
    expected = torch.stack([torch.func.grad(reference)(each) for each in (exact, direction)])
    assert_near(nw.vmap(nw.grad(loss))(both), expected, "float32")
    assert_near(nw.grad(lambda x: nw.vmap(loss)(x).sum())(both), expected, "float32")


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)]
)
def test_grid_sample(device, mode, rank, padding):
    arrays = [(2, 3, *(5, 7, 4)[:rank]), (2, *(6, 3, 2)[:rank], rank)]
    for corners in (False, True):
        options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        check(
            lambda *x, options=options: nn.grid_sample(*x, **options),
            lambda *x, options=options: functional.grid_sample(*x, **options),
            arrays,
            device,
        )


@pytest.mark.parametrize("classes", [40_000, 128_000])
def test_cross_entropy_over_a_vocabulary(device, classes):
    a, labels = normal(0, 3, classes) * 4, np.array([5, -100, classes - 1])
    a[0, 100:2000] = -np.inf
    check(
        lambda x: nn.cross_entropy(x, put(labels, device)),
        lambda x: functional.cross_entropy(x, torch.tensor(labels)),
        [a],
        device,
    )
    a[1], a[2, 7] = -np.inf, np.inf
    assert np.isnan(nn.softmax(put(a, device)).numpy()).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 11), ("bfloat16", 8)])
def test_gelu_of_every_16_bit_float_is_within_its_rounding(device, dtype, bits):
    x = nw.arange(-(2**15), 2**15, dtype=nw.int16, device=device).view(getattr(nw, dtype))
    exact = torch.tensor(wide(x.numpy()))
    expected = (exact * torch.special.erfc(exact * -(0.5**0.5)) / 2).numpy()
    expected[exact == -np.inf] = 0
    smallest = 2**-25 * 1.01 if dtype == "float16" else 1e-36
    assert_close(nn.gelu(x), expected, rtol=1.05 * 2**-bits, atol=smallest)


@pytest.mark.parametrize("shape", [(3, 1009, 10), (1, 70001, 3), (2, 333, 200)])
def test_reductions_over_a_middle_axis(device, shape):
    a = whole(0, *shape)
    x = put(a, device)
    assert_same(x.sum(axis=1), a.sum(1))
    assert_same(x.max(axis=1), a.max(1))
    assert_same(x.argmin(axis=1), a.argmin(1))
    assert_same(x.sum(axis=(0, 1)), a.sum((0, 1)))
    assert_close(x.var(axis=1), wide(a).var(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.max_pool3d(x[0], 2), r"must be \[batch, channels, depth, height, width\]"),
        (lambda x: nn.adaptive_avg_pool2d(x, 0), "output_size has 0"),
        (lambda x: nn.adaptive_max_pool2d(x[..., :0], 1), "has an empty spatial axis"),
        (lambda x: nn.grid_sample(x, x), r"the grid has shape \(1, 2, 4, 4\)"),
        (lambda x: nn.grid_sample(x, x[..., :2], padding_mode="wrap"), "padding_mode"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(nw.ones((1, 2, 4, 4)))
