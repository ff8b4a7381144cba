import numweft as nw
import pytest
import torch
from against_pytorch import check
from attention_reference import check_attention, reference, shapes
from numweft import nn
from support import FLOATS, assert_close, assert_same, normal, peak_bytes, put
from torch.nn import functional

import numpy as np


@pytest.mark.parametrize("causal", [False, True])
def test_lengths_and_shared_heads(device, causal):
    for queries, keys in [(1, 1), (3, 70), (64, 64), (65, 129), (130, 40), (1, 1500), (9, 600)]:
        check_attention(shapes(1, 2, 1, queries, keys, 16), device, causal=causal)
    check_attention(shapes(2, 6, 3, 100, 100, 16, 24), device, causal=causal, scale=0.7)
    check_attention(shapes(1, 1, 1, 200, 9000, 16), device, causal=causal)
    for batch in (3, 8):
        check_attention(shapes(batch, 6, 1, 10, 10, 16), device, causal=causal)


@pytest.mark.parametrize(("width", "value_width"), [(1, 1), (67, 5), (256, 256), (8, 300)])
def test_widths(device, width, value_width):
    for queries in (2, 20):
        check_attention(shapes(1, 2, 2, queries, 70, width, value_width), device)


@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes(device, dtype):
    check_attention(shapes(2, 2, 1, 70, 90, 32), device, dtype, causal=True)
    check_attention(shapes(1, 1, 1, 1, 9000, 32), device, dtype, causal=True)


def tensor_core_dtypes(cuda):
    return ["float16"] + ["bfloat16"] * (nw.describe_device(cuda).architecture != "sm_75")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("widths", [(64, 64), (128, 128), (67, 5), (80, 192), (256, 256)])
def test_tensor_cores(cuda, widths, causal):
    for queries, keys in [(5, 1), (64, 64), (129, 257), (400, 130), (520, 520)]:
        check_attention(shapes(2, 4, 2, queries, keys, *widths), cuda, "float16", causal=causal)


def test_tensor_cores_with_more_tiles_than_multiprocessors(cuda):
    for dtype in tensor_core_dtypes(cuda):
        check_attention(shapes(5, 30, 30, 300, 300, 16), cuda, dtype, causal=True)


def test_tensor_cores_cut_few_large_groups_into_parts(cuda):
    options = {"causal": True, "key_lengths": [420, 200], "query_lengths": [400, 90]}
    check_attention(shapes(2, 24, 2, 400, 420, 16), cuda, "float16", **options)


def test_tensor_cores_take_masks_and_any_scale(cuda):
    seen = np.random.default_rng(0).random((2, 1, 150, 190)) < 0.6
    seen[0, 0, 5] = False
    seen[1, :, :, :128] = False
    added = np.where(seen, normal(5, 3, 150, 190), -np.inf)
    for options in [{"mask": seen}, {"mask": added}, {"scale": -0.3}, {"scale": 0.0}]:
        check_attention(shapes(2, 3, 1, 150, 190, 32), cuda, "float16", **options)


def test_tensor_cores_keep_huge_scores(cuda):
    q = nw.full((1, 1, 70, 64), 3e4, dtype=nw.float16, device=cuda)
    v = put(normal(0, 1, 1, 70, 64, dtype="float16"), cuda)
    lowest = nw.full((70, 70), nw.finfo(nw.float32).min, device=cuda)
    for mask in (None, lowest):
        result, pullback = nw.vjp(lambda v, mask=mask: nn.attention(q, q, v, mask=mask), v)
        mean = v.numpy().astype("float64").mean(2, keepdims=True)
        assert_close(result, np.broadcast_to(mean, v.shape), atol=1e-3)
        assert_close(pullback(nw.ones_like(v))[0], np.ones(v.shape), atol=2e-3)


def test_masks(device):
    seen = np.random.default_rng(0).random((2, 1, 70, 90)) < 0.6
    seen[0, 0, 5] = False
    seen[1, :, :, :64] = False
    for mask in [seen, seen[1, 0, 3], np.where(seen, normal(5, 3, 70, 90), -np.inf)]:
        check_attention(shapes(2, 3, 1, 70, 90, 16), device, mask=mask)
    check_attention(shapes(2, 3, 1, 1, 90, 16), device, mask=seen[:, :, 5:6])


def test_long_rows_with_whole_stretches_hidden(device):
    seen = np.random.default_rng(0).random((100, 3300)) < 0.6
    seen[0] = seen[1, :2000] = seen[2, 900:] = seen[3, 800:2600] = False
    # The largest scores lie far apart, and the others' weights vanish beside them.
    added = np.where(seen, normal(5, 100, 3300), -np.inf)
    added[4, 3200] = added[5, 10] = 200
    for mask in (seen, added):
        check_attention(shapes(1, 1, 1, 100, 3300, 8), device, mask=mask)
    check_attention(shapes(1, 1, 1, 100, 3300, 8), device, mask=seen[:, :1])


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_rows_end_anywhere(device, dtype):
    options = {"causal": True, "key_lengths": [1025, 1090, 2100]}
    check_attention(shapes(3, 2, 1, 97, 2100, 8), device, dtype, **options)


def test_long_rows_of_few_or_narrow_queries(device):
    for queries, keys, width in [(1, 40000, 8), (3, 20000, 1), (100, 1100, 1)]:
        check_attention(shapes(1, 1, 1, queries, keys, width), device, causal=True)


def test_a_nan_far_along_a_row_reaches_the_queries_that_see_it(device):
    q, k, v = (normal(i, *shape) for i, shape in enumerate(shapes(1, 1, 1, 100, 3000, 8)))
    k[0, 0, 2950] = np.nan
    result = nn.attention(*(put(x, device) for x in (q, k, v)), causal=True).numpy()
    assert np.isnan(result[0, 0, 50:]).all()
    assert np.isfinite(result[0, 0, :50]).all()


def test_a_learnt_mask_has_a_gradient(device):
    check(
        lambda q, k, v, mask: nn.attention(q, k, v, mask=mask),
        reference,
        [*shapes(2, 2, 2, 5, 7, 8), (2, 5, 7)],
        device,
    )


def test_a_row_of_the_lowest_float_keeps_its_gradient(device):
    q, k, v = (put(normal(i, 1, 1, 8, 16), device) for i in range(3))
    mask = nw.full((8, 8), nw.finfo(nw.float32).min, device=device)
    gradient = nw.grad(lambda v: nn.attention(q, k, v, mask=mask).sum())(v)
    assert_close(gradient, np.ones(v.shape))


@pytest.mark.parametrize("causal", [False, True])
def test_keys_past_their_length_are_never_read(device, causal):
    lengths = [0, 2, 333, 600]
    on_tensor_cores = [(70, "float16")] * device.startswith("cuda")
    for queries, dtype in [(1, "float32"), (3, "float32"), (70, "float32"), *on_tensor_cores]:
        sizes = shapes(4, 1, 1, queries, 600, 16)
        arrays = [normal(i, *s, dtype=dtype) for i, s in enumerate(sizes)]
        check_attention(arrays, device, dtype, causal=causal, key_lengths=lengths)
        options = {"causal": causal, "key_lengths": put(lengths, device)}
        both = nw.value_and_grad(lambda x, options=options: nn.attention(*x, **options).sum())
        clean = both([put(a, device) for a in arrays])
        for item, length in enumerate(lengths):
            arrays[1][item, :, length:] = arrays[2][item, :, length:] = np.nan
        dirty = both([put(a, device) for a in arrays])
        for found, expected in zip([dirty[0], *dirty[1]], [clean[0], *clean[1]], strict=True):
            assert_same(found, expected.numpy())


def test_views_and_lower_ranks(device):
    def parts(xp, x):
        heads = [xp.swapaxes(x[:, :, i], 1, 2) for i in range(3)]
        return heads[0][..., 1:], heads[1][:1, ..., ::2][..., :3].mT.mT, heads[2][:1]

    check(
        lambda x: nn.attention(*(p[..., :3] for p in parts(nw, x))),
        lambda x: functional.scaled_dot_product_attention(*(p[..., :3] for p in parts(torch, x))),
        [(2, 33, 3, 2, 8)],
        device,
        "float16" if device.startswith("cuda") else "float32",
    )
    for shape in [(9, 8), (3, 9, 8)]:
        check(nn.attention, functional.scaled_dot_product_attention, [shape] * 3, device)


def test_empty_arrays(device):
    for sizes in [(0, 2, 2, 3, 4, 8), (1, 2, 2, 0, 4, 8), (1, 2, 1, 3, 0, 8)]:
        arrays = [nw.ones(shape, device=device) for shape in shapes(*sizes)]
        assert_same(nn.attention(*arrays), np.zeros(arrays[0].shape, "float32"))


def test_the_scores_are_never_stored(device, restore_threads):
    # Each of the CPU's threads holds the scores of a few queries.
    nw.set_num_threads(1)
    x = nw.ones((1, 1, 2048, 16), device=device)
    gradient = nw.grad(lambda x: nn.attention(x, x, x).sum())
    assert peak_bytes(lambda: gradient(x), device) < 4 * 2048**2 / 4


def test_threads_do_not_change_the_bits(restore_threads):
    x = nw.asarray(normal(0, 1, 3, 1300, 32))
    results = []
    for threads in (1, 2, 7):
        nw.set_num_threads(threads)
        results.append(nw.grad(lambda x: (nn.attention(x, x, x, causal=True) ** 2).sum())(x))
        assert_same(results[-1], results[0].numpy())


def test_bad_input(device):
    q, k, v = (nw.ones(shape, device=device) for shape in shapes(2, 4, 2, 3, 5, 8))
    for arrays, message in [
        ((q, k[..., :4], v), "one width"),
        ((q, k, v[:, :, :4]), "same heads and length"),
        ((q[:, :3], k, v), "must divide"),
        ((q[0], k, v), "each array is"),
    ]:
        with pytest.raises(ValueError, match=f"attention: .*{message}"):
            nn.attention(*arrays)
    with pytest.raises(ValueError, match=r"mask of shape \(5, 3\)"):
        nn.attention(q, k, v, mask=nw.ones((5, 3), device=device))
    with pytest.raises(TypeError, match="the mask is int64"):
        nn.attention(q, k, v, mask=nw.arange(5, device=device))
    for length in (-1, 6):
        with pytest.raises(IndexError, match=f"key_lengths.* {length} is out of range"):
            nn.attention(q, k, v, key_lengths=put([5, length], device)).numpy()
