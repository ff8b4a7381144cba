"""Padded batches, windows, soft caps, dropout, narrow caches and layouts."""

import numweft as nw
import pytest
import torch
from against_pytorch import assert_near, check
from attention_reference import check_attention, on_device, reference, shapes
from numweft import nn
from support import assert_close, assert_same, normal, put, wide

import numpy as np


def dtypes(device):
    """On CUDA, 16-bit floats have kernels of their own."""
    return ["float32", "float16"] if device.startswith("cuda") else ["float32"]


def inputs(sizes, dtype="float32"):
    return [normal(i, *shape, dtype=dtype) for i, shape in enumerate(sizes)]


def test_a_right_padded_causal_batch_is_its_sequences(device):
    lengths = [70, 1, 33]
    q, k, v = (put(x, device) for x in inputs(shapes(3, 2, 1, 70, 70, 16)))
    given = put(lengths, device)
    result = nn.attention(q, k, v, causal=True, key_lengths=given, query_lengths=given).numpy()
    for item, length in enumerate(lengths):
        alone = nn.attention(*(x[item, :, :length] for x in (q, k, v)), causal=True)
        assert_close(alone, result[item, :, :length], atol=1e-5)
        assert not result[item, :, length:].any()


@pytest.mark.parametrize(("causal", "queries"), [(False, 150), (True, 150), (True, 3)])
def test_padding_may_hold_anything(device, causal, queries):
    key_lengths, query_lengths = [200, 77, 0, 2], [queries, queries // 2, 2, 0]
    options = {"causal": causal, "key_lengths": key_lengths, "query_lengths": query_lengths}
    for dtype in dtypes(device):
        arrays = inputs(shapes(4, 2, 1, queries, 200, 16), dtype)
        check_attention(arrays, device, dtype, **options)
        arrays.append(normal(3, *arrays[0].shape, dtype=dtype))

        def everything(arrays=arrays):
            *x, cotangent = (put(a, device) for a in arrays)
            result, pullback = nw.vjp(lambda *x: nn.attention(*x, **on_device(options, device)), *x)
            return [y.numpy() for y in (result, *pullback(cotangent))]

        clean = everything()
        of_arrays = [query_lengths, key_lengths, key_lengths, query_lengths]
        for x, lengths in zip(arrays, of_arrays, strict=True):
            for item, length in enumerate(lengths):
                x[item, :, length:] = np.nan
        for found, expected in zip(everything(), clean, strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("window", [2, 37, 130, 1200])
def test_windows(device, window):
    for dtype in dtypes(device):
        for queries, keys in [(3, 1500), (200, 200), (70, 1400), (140, 60)]:
            lengths = {"key_lengths": [keys, keys // 3], "query_lengths": [queries, queries // 2]}
            sizes = shapes(2, 2, 1, queries, keys, 16)
            check_attention(sizes, device, dtype, window=window, **lengths)


def test_a_window_of_one_gives_the_values(device):
    q, k, v = inputs(shapes(1, 2, 2, 150, 150, 16))
    assert_close(nn.attention(*(put(x, device) for x in (q, k, v)), window=1), v, atol=1e-6)


def test_a_window_skips_what_it_hides(device):
    # Even a weight of zero would spread these.
    for queries in (1, 70):
        q, k, v = inputs(shapes(1, 2, 1, queries, 1000, 16))
        v[:, :, :700] = np.nan
        assert nw.isfinite(nn.attention(*(put(x, device) for x in (q, k, v)), window=50)).all()


@pytest.mark.parametrize("queries", [1, 70])
def test_soft_caps(device, queries):
    for dtype in dtypes(device):
        sizes = shapes(2, 2, 1, queries, 150, 16)
        for softcap in (1.5, 1e4):
            check_attention(sizes, device, dtype, softcap=softcap, mask=normal(7, queries, 150))


def kept_weights(sizes, p, seed):
    """With equal scores, and values that are the identity, the result is the weights."""
    (batch, heads, queries, _), (_, _, keys, _), _ = sizes
    q, k = nw.zeros((batch, heads, queries, 1)), nw.zeros((1, 1, keys, 1))
    weights = nn.attention(
        q, k, nw.eye(keys)[None, None], dropout=p, generator=nw.random.default_rng(seed)
    )
    return weights.numpy() != 0


@pytest.mark.parametrize("queries", [2, 90])
def test_dropout_has_one_mask_for_both_passes_and_all_devices(device, queries):
    sizes = shapes(2, 4, 2, queries, 150, 16)
    kept = torch.tensor(kept_weights(sizes, 0.3, 5)).double() / 0.7
    for dtype in dtypes(device):
        for options in [{"softcap": 2, "window": 100}] + [{}] * (not device.startswith("webgpu")):
            check(
                lambda *x, options=options: nn.attention(
                    *x, dropout=0.3, generator=nw.random.default_rng(5, device=device), **options
                ),
                lambda *x, options=options: reference(*x, kept=kept, **options),
                sizes,
                device,
                dtype,
            )


def test_dropout_is_independent_from_weight_to_weight():
    for p in (0.1, 0.5):
        kept = kept_weights(shapes(2, 2, 1, 400, 400, 1), p, 0)
        z = (kept - (1 - p)) / np.sqrt(p * (1 - p))
        assert abs(z.mean()) < 4 / np.sqrt(z.size)
        for axis in range(4):
            assert abs((z * np.roll(z, 1, axis)).mean()) < 6 / np.sqrt(z.size)
        # No two queries, and no two keys, are more alike than chance allows.
        for rows in (z[0, 0], z[0, 0].T):
            correlations = (rows @ rows.T / 20)[np.triu_indices(400, 1)]
            assert abs(correlations.std() - 1) < 0.03
            assert abs(correlations).max() < 7.5


def test_dropout_draws_anew_and_may_drop_all(device):
    x = put(normal(0, 1, 2, 20, 16), device)
    generator = nw.random.default_rng(0, device=device)
    attend = nw.compile(lambda x: nn.attention(x, x, x, dropout=0.5, generator=generator))
    assert (attend(x) != attend(x)).any()
    first, second = nw.vmap(lambda x: nn.attention(x, x, x, dropout=0.5))(nw.stack([x, x]))
    assert (first != second).any()
    assert not nn.attention(x, x, x, dropout=1).any()


def test_forward_mode_agrees_with_the_kernels():
    q, k, v, tangent, cotangent = (nw.asarray(normal(i, 2, 2, 9, 16)) for i in range(5))
    lengths = on_device({"key_lengths": [9, 7], "query_lengths": [5, 7]}, "cpu")

    def attend(k):
        generator = nw.random.default_rng(1)
        return nn.attention(
            q, k, v, window=4, softcap=2, dropout=0.2, generator=generator, **lengths
        )

    forward = (nw.jvp(attend, (k,), (tangent,))[1] * cotangent).sum()
    reverse = (nw.vjp(attend, k)[1](cotangent)[0] * tangent).sum()
    assert_close(forward, reverse.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    "sizes",
    [
        (3, 8, 2, 1, 700, 128),
        (1, 6, 2, 3, 2500, 64),
        (3, 14, 2, 1, 90, 80, 48),
        (1, 10, 1, 1, 3000, 256),
        (3, 4, 1, 7, 300, 32),
    ],
)
def test_decoding_with_grouped_heads(device, sizes):
    lengths = [sizes[4], 1, sizes[4] // 3][: sizes[0]]
    for dtype in ["float32"] + ["bfloat16"] * (not device.startswith("webgpu")):
        arrays = inputs(shapes(*sizes), dtype)
        options = {"causal": True, "key_lengths": lengths}
        found = nn.attention(*(put(x, device) for x in arrays), **on_device(options, device))
        assert_near(found, reference(*(torch.tensor(wide(x)) for x in arrays), **options), dtype)


@pytest.mark.parametrize(
    ("dtype", "cache"),
    [
        ("bfloat16", "float8_e4m3fn"),
        ("float16", "float8_e5m2"),
        ("bfloat16", "int8"),
        ("float32", "float16"),
    ],
)
def test_narrow_caches(device, dtype, cache):
    for queries, width in [(1, 128), (2, 48), (40, 64)]:
        q, k, v = inputs(shapes(2, 4, 2, queries, 600, width))
        size = 25 if cache == "int8" else 1
        q = put(q / size, device).astype(dtype)
        k, v = (put(x * size, device).astype(cache) for x in (k, v))
        exact = [torch.tensor(x.astype("float32").numpy()).double() for x in (q, k, v)]
        expected = reference(exact[0].requires_grad_(), *exact[1:], key_lengths=[600, 45])
        lengths = put([600, 45], device)
        found, pullback = nw.vjp(
            lambda q, k=k, v=v, lengths=lengths: nn.attention(q, k, v, key_lengths=lengths), q
        )
        assert_near(found, expected, dtype)
        if queries == 2:
            gradient = torch.autograd.grad(expected.sum(), exact[0])[0]
            assert_near(pullback(nw.ones_like(found))[0], gradient, dtype)


@pytest.mark.parametrize("cache", ["float8_e4m3fn", "float8_e5m2", "int8"])
def test_every_value_of_an_eight_bit_cache_is_read_exactly(device, cache):
    v = put(np.arange(256, dtype="uint8"), device).view(cache).reshape(1, 2, 1, 128)
    q = nw.zeros(v.shape, dtype=nw.bfloat16, device=device)
    found = nn.attention(q, nw.zeros_like(v), v).astype("float32")
    np.testing.assert_array_equal(found.numpy(), v.astype("float32").numpy())


def test_an_eight_bit_cache_meets_queries_of_any_size(device):
    q, k, v = (put(x, device) for x in inputs(shapes(1, 4, 1, 1, 99, 64)))
    q, k, v = q.astype("bfloat16"), k.astype("float8_e4m3fn"), v.astype("float8_e4m3fn")
    for size in (2.0**-60, 2.0**60):
        assert_same(nn.attention(q * size, k, v, scale=0.125 / size), nn.attention(q, k, v).numpy())


@pytest.mark.parametrize("key_heads", [4, 2])
def test_a_model_with_heads_inside_tokens_copies_nothing(device, key_heads):
    def attend(xp, attention, x):
        heads = xp.swapaxes(x.reshape(2, 40, -1, 16), 1, 2)
        y = attention(heads[:, :4], heads[:, 4:-key_heads], heads[:, -key_heads:], causal=True)
        return xp.swapaxes(y, 1, 2).reshape(2, 40, 64)

    shape = (2, 40, 16 * (4 + 2 * key_heads))
    ours = lambda x: attend(nw, nn.attention, x)  # noqa: E731
    for dtype in dtypes(device):
        check(ours, lambda x: attend(torch, reference, x), [shape], device, dtype)
    x, cotangent = put(normal(0, *shape), device), put(normal(1, 2, 40, 64), device)
    pulled = lambda x: nw.vjp(ours, x)[1](cotangent)[0]  # noqa: E731
    compiled = nw.compile(pulled)
    assert_close(compiled(x), pulled(x).numpy(), atol=1e-5)
    assert_close(nw.vmap(pulled)(nw.stack([x, x]))[1], pulled(x).numpy(), atol=1e-5)
    with nw.profile() as profile:
        compiled(x)
    assert all("attention" in row.name for row in profile.rows())


def test_packed_heads_have_higher_derivatives_and_may_be_stopped():
    def loss(x, parts):
        return (nn.attention(*parts(x.swapaxes(1, 2))) ** 2).sum()

    def views(x):
        return nw.split(x, 3, axis=1)

    def copies(x):
        return [part.copy() for part in views(x)]

    def stopped(parts):
        return lambda x: [parts(x)[0], nw.stop_gradient(parts(x)[1]), parts(x)[2]]

    x = nw.asarray(normal(0, 1, 3, 6, 2))
    assert_close(nw.hessian(loss)(x, views), nw.hessian(loss)(x, copies).numpy(), atol=1e-4)
    found, expected = (nw.grad(loss)(x, stopped(parts)) for parts in (views, copies))
    assert_close(found, expected.numpy(), atol=1e-5)


def test_separate_projections_keep_their_layout(device):
    def attend(xp, attention, *x):
        return attention(*(xp.swapaxes(y, 1, 2) for y in x))

    sizes = [(2, 40, 4, 16), (2, 50, 2, 16), (2, 50, 2, 16)]
    check(
        lambda *x: attend(nw, nn.attention, *x),
        lambda *x: attend(torch, reference, *x),
        sizes,
        device,
    )
    result = attend(nw, nn.attention, *(nw.ones(shape, device=device) for shape in sizes))
    assert result.strides[1] < result.strides[2]


def test_bad_options(device):
    x = nw.ones((2, 2, 3, 8), device=device)
    for options, error, message in [
        ({"window": 0}, ValueError, "window is 0"),
        ({"softcap": 0}, ValueError, "softcap is 0"),
        ({"softcap": np.inf}, ValueError, "softcap is inf"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"dropout": np.nan}, ValueError, "dropout is nan"),
        ({"query_lengths": [1.0, 2.0]}, TypeError, "query_lengths must be integers"),
        ({"query_lengths": [1, 2, 3]}, ValueError, "does not fit a batch of 2"),
        ({"query_lengths": [1, 4]}, IndexError, "query_lengths.* 4 is out of range"),
    ]:
        with pytest.raises(error, match=message):
            nn.attention(x, x, x, **on_device(options, device)).numpy()
    if device != "cpu":
        with pytest.raises(ValueError, match="the generator is on cpu"):
            nn.attention(x, x, x, dropout=0.1, generator=nw.random.default_rng(0))


@pytest.mark.parametrize("queries", [2, 130])
@pytest.mark.parametrize(
    ("which", "value"), [(1, -np.inf), (2, np.inf), (2, -np.inf), (2, np.nan), (2, 3.4028e38)]
)
def test_float32_at_the_ends_of_its_range(device, queries, which, value):
    """Tensor cores multiply parts of float32, which an infinity does not have."""
    arrays = [normal(i, *shape) for i, shape in enumerate(shapes(2, 4, 2, queries, 150, 64))]
    # With positive queries, an infinite key has a score of minus infinity.
    arrays[0] = abs(arrays[0])
    arrays[which][1, 0, 77, 5] = value
    exact = [torch.tensor(wide(a), requires_grad=True) for a in arrays]
    expected = reference(*exact)
    result, pullback = nw.vjp(nn.attention, *(put(a, device) for a in arrays))
    np.testing.assert_allclose(wide(result), expected.detach(), rtol=2e-5, atol=2e-6)
    # The gradient of the values does not depend on them, nor on a key that has no weight.
    cotangent = normal(9, *expected.shape)
    [gradient] = torch.autograd.grad(expected, exact[2], torch.tensor(wide(cotangent)))
    found = pullback(put(cotangent, device))[2]
    np.testing.assert_allclose(wide(found), gradient, rtol=2e-5, atol=1e-5)
