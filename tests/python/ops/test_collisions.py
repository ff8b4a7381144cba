"""Many values that meet in one place: sums by group, counts, and repeated writes."""

import math

import numweft as nw
import pytest
from support import assert_close, assert_same, put

import numpy as np


def group_sums(values, keys, groups, device):
    start = nw.zeros(groups, dtype=str(values.dtype), device=device)
    return np.asarray(nw.scatter_reduce(start, put(keys, device), put(values, device)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("groups", [1, 37, 9000])
def test_each_group_keeps_its_own_digits(device, dtype, groups):
    rng = np.random.default_rng(groups)
    keys = rng.integers(groups, size=30_000)
    scales = 10.0 ** rng.uniform(-25, 25, groups)
    values = (rng.standard_normal(len(keys)) * 10.0 ** rng.uniform(-4, 0, len(keys))) * scales[keys]
    values = values.astype(dtype)
    order = np.argsort(keys)
    runs = np.split(values[order], np.searchsorted(keys[order], np.arange(1, groups)))
    exact = np.asarray([math.fsum(run.tolist()) for run in runs])
    sizes = np.bincount(keys, np.abs(values), groups)
    found = group_sums(values, keys, groups, device)
    assert (np.abs(found - exact) <= 4 * np.finfo(dtype).eps * sizes).all()
    assert_same(put(group_sums(values, keys, groups, device), device), found)


@pytest.mark.parametrize("rows", [1, 3000, 20_000])
def test_a_group_that_receives_nothing_keeps_its_bits(device, rows):
    start = np.full((50, 8), -0.0, np.float32)
    start[1::2] = 1e-44
    expected = start.copy()
    expected[4] = rows
    keys = nw.full((rows, 1), 4, device=device)
    found = nw.scatter_reduce(put(start, device), keys, nw.ones((rows, 8), device=device))
    assert np.asarray(found).tobytes() == expected.tobytes()


def test_tiny_terms_add_up_beside_a_large_one(device):
    values = np.float32([1] + [2**-40] * 2**18 + [-1])
    assert group_sums(values, np.zeros(len(values), np.int64), 1, device).tolist() == [2**-22]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("gap", [0, 3000])
def test_special_values_stay_in_their_groups(device, dtype, gap):
    most, inf, nan = np.finfo(dtype).max, np.inf, np.nan
    groups = [
        [inf, 1, inf],
        [-inf, 5],
        [inf, -inf],
        [2, nan],
        [most / 2, most / 4],
        [],
        [0, 0],
        [-3],
    ]
    keys = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    # Zeros for a further group keep the terms apart, so that different workgroups add them.
    keys = np.pad(keys[:, None], [(0, 0), (0, gap)], constant_values=len(groups)).ravel()
    values = np.pad(np.concatenate(groups)[:, None], [(0, 0), (0, gap)]).ravel()
    found = group_sums(values.astype(dtype), keys, len(groups) + 1, device)[:-1]
    assert_close(
        put(found, device), np.asarray([inf, -inf, nan, nan, 0.75 * most, 0, 0, -3], dtype)
    )


@pytest.mark.parametrize("bins", [3, 8192, 9000])
def test_counts_and_sums_of_integers_are_exact(device, bins):
    rng = np.random.default_rng(bins)
    keys, values = rng.integers(bins, size=20_000), rng.integers(-(2**48), 2**48, 20_000)
    assert_same(nw.bincount(put(keys, device), minlength=bins), np.bincount(keys, minlength=bins))
    expected = np.zeros(bins, np.int64)
    np.add.at(expected, keys, values)
    assert group_sums(values, keys, bins, device).tolist() == expected.tolist()


@pytest.mark.parametrize("count", [100, 5000])
@pytest.mark.parametrize(
    ("shape", "view"),
    [((900,), np.s_[:]), ((900,), np.s_[::-1]), ((300, 6), np.s_[:, 1::2]), ((400_000,), np.s_[:])],
)
def test_the_last_of_repeated_writes_wins(device, count, shape, view):
    rng = np.random.default_rng(count)
    a, places = np.zeros(shape, np.float32), rng.integers(-300, 300, count)
    values = rng.standard_normal((count, *a[view].shape[1:])).astype(np.float32)
    x = put(a, device)
    x[view][put(places, device)] = put(values, device)
    a[view][places] = values
    assert_same(x, a)


@pytest.mark.parametrize("size", [1, 2047, 2049, 70_001])
@pytest.mark.parametrize("share", [0, 0.01, 0.6, 1])
def test_positions_of_what_is_true(device, size, share):
    flags = np.random.default_rng(size).random(size) < share
    assert_same(nw.nonzero(put(flags, device))[0], np.flatnonzero(flags))
    first = np.argsort(~flags, kind="stable")[: (size + 9) // 10]
    assert_same(nw.topk(put(flags, device), len(first))[1], first)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(31,), (70, 131), (8192,)])
def test_a_mask_picks_elements_wherever_it_starts(device, dtype, shape):
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 3, shape).astype(dtype)
    flags = rng.random(a.size + 5) < 0.7
    x, all_flags = put(a, device), put(flags, device)
    for first in (0, 5):
        part = np.s_[first : first + a.size]
        assert_same(x[all_flags[part].reshape(shape)], a[flags[part].reshape(shape)])


def test_a_mask_with_several_tiles_in_each_span(device):
    flags = np.random.default_rng(0).integers(40, size=2**23 + 77, dtype=np.uint8) == 0
    flags[5_000_000:5_020_000] = True
    assert_same(nw.nonzero(put(flags, device))[0], np.flatnonzero(flags))


def test_a_mask_passes_on_a_bad_index(device):
    x = nw.ones(9, device=device)
    with pytest.raises(IndexError, match="12"):
        x[nw.asarray([0, 12], device=device)][nw.asarray([True, True], device=device)].numpy()
    with pytest.raises(IndexError, match="12"):
        nw.nonzero(x[nw.asarray([0, 12], device=device)] > 0)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("mask", [0, 0xFF, 0x7F00FF00, 0x00F000, -1])
def test_sorting_keys_that_use_few_of_their_bytes(device, dtype, mask):
    a = (np.random.default_rng(0).integers(-(2**62), 2**62, 5000) & mask).astype(dtype)
    assert_same(nw.argsort(put(a, device), stable=True), np.argsort(a, kind="stable"))
    assert_same(nw.sort(put(a, device), descending=True), np.sort(a)[::-1])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "float64"])
@pytest.mark.parametrize("shape", [(3, 2049), (2, 20_011), (2_000_003,)])
def test_long_rows_sort_stably(device, dtype, shape):
    if len(shape) == 1 and not device.startswith("cuda"):
        pytest.skip("only CUDA has larger tiles for many elements")
    rng = np.random.default_rng(0)
    a = rng.integers(-999, 999, shape) << (30 if dtype == "int64" else 0)
    a = (a / 7 if "float" in dtype else a).astype(dtype)
    if "float" in dtype:
        a[..., ::97], a[..., 1::101], a[..., 2::89] = np.nan, -0.0, -np.inf
    if len(shape) > 1:
        a[0] = 5
    assert_same(nw.argsort(put(a, device), stable=True), np.argsort(a, kind="stable"))
    assert_same(nw.sort(put(a, device)), np.sort(a, kind="stable"))


def test_many_long_rows_are_sorted_with_little_spare_memory(gpu, small):
    if small or nw.describe_device(gpu).is_software:
        pytest.skip("this would take a minute")
    x = nw.random.default_rng(0, gpu).standard_normal((20_001, 3000), dtype=nw.float32)
    nw.empty_cache(gpu)
    before = nw.memory_stats(gpu).allocated_bytes
    found = nw.sort(x)
    assert nw.memory_stats(gpu).peak_bytes - before < 1.6 * x.nbytes
    rows = np.s_[::500]
    assert_same(found[rows], np.sort(x[rows].numpy()))
    assert nw.all(nw.take_along_axis(x, nw.argsort(x), axis=1) == found)


@pytest.mark.parametrize("shape", [(5000,), (700_000,), (5000, 3)])
def test_a_bad_index_among_many_writes_changes_nothing(device, shape):
    places = np.random.default_rng(0).integers(5000, size=4000)
    places[1234] = -(2**32) * 3
    x = nw.zeros(shape, device=device)
    with pytest.raises(IndexError, match=str(places[1234])):
        x[put(places, device)] = nw.ones((4000, *shape[1:]), device=device)
    assert not nw.any(x)


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("groups", [50, 300_000])
def test_threads_change_no_bit_of_a_scatter(groups, width, restore_threads):
    rng = np.random.default_rng(0)
    keys = rng.integers(groups // width, size=400_000 // width, dtype=np.int32)
    values = rng.standard_normal((len(keys), width))
    written, added = np.zeros((2, groups // width, width))
    written[keys] = values
    np.add.at(added, keys, values)
    sums = []
    for threads in (1, 5):
        nw.set_num_threads(threads)
        x = nw.zeros(added.shape, dtype=nw.float64)
        sums.append(nw.scatter_reduce(x, nw.asarray(keys[:, None]), nw.asarray(values)))
        x[nw.asarray(keys)] = nw.asarray(values)
        assert_same(x, written)
    assert_same(sums[0], sums[1].numpy())
    np.testing.assert_allclose(sums[0], added, atol=1e-11)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("bins", [7, 1000, 5000])
def test_histograms_place_values_on_and_beside_each_edge(device, dtype, bins):
    rng = np.random.default_rng(bins)
    even = np.asarray(nw.histogram_bin_edges(nw.zeros(1, dtype=dtype), bins, (-300, 700)))
    uneven = np.sort(rng.standard_normal(bins + 1) * 200).astype(dtype)
    for edges, arguments in [(even, (bins, (-300, 700))), (uneven, (put(uneven, device),))]:
        near = [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]
        a = np.concatenate([*near, rng.standard_normal(40_000) * 300]).astype(dtype)
        special = np.asarray([] if dtype == "int32" else [np.nan, np.inf, -np.inf], dtype)
        counts = nw.histogram(put(np.concatenate([a, special]), device), *arguments)[0]
        exact = np.linspace(-300, 700, bins + 1) if dtype == "int32" and edges is even else edges
        assert_same(counts, np.histogram(a, exact)[0])


def test_changing_the_edges_of_a_histogram_changes_no_later_one(device):
    a = np.random.default_rng(0).standard_normal(100, np.float32)
    for bins, ends in [(8, (-2, 2)), (8, (-2, 2)), (8, (-2, 6)), (4, (-2, 6))]:
        counts, edges = nw.histogram(put(a, device), bins, ends)
        assert_same(counts, np.histogram(a, bins, ends)[0])
        assert_same(edges, np.linspace(*ends, bins + 1, dtype=np.float32))
        edges[:] = 0


@pytest.mark.parametrize("length", [1, 100, 4095, 4096, 70_001])
@pytest.mark.parametrize("side", ["left", "right"])
def test_many_searches_in_one_vector(device, length, side):
    rng = np.random.default_rng(length)
    edges = np.sort(rng.integers(-3000, 3000, length)).astype(np.float32)
    queries = np.append(rng.integers(-3100, 3100, 30_000), np.nan).astype(np.float32)
    found = nw.searchsorted(put(edges, device), put(queries, device), side=side)
    assert_same(found, np.searchsorted(edges, queries, side))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int8", -128, 127),
        ("uint32", 2**32 - 900, 2**32 - 1),
        ("int64", 3, 500),
        ("int64", -9, 10**6),
    ],
)
def test_unique_integers_of_a_small_range(device, dtype, low, high):
    a = np.random.default_rng(0).integers(low, high, (200, 200), dtype, endpoint=True)
    for name in ("unique_counts", "unique_inverse", "unique_all"):
        found, expected = getattr(nw, name)(put(a, device)), getattr(np, name)(a)
        for part, wanted in zip(found, expected, strict=True):
            assert_same(part, wanted)


@pytest.mark.parametrize(("dtype", "length"), [("float16", 7), ("int64", 30), ("float32", 600)])
def test_many_short_rows_sort_stably(device, dtype, length):
    a = np.random.default_rng(0).integers(-99, 99, (2**19 // length + 3, length)).astype(dtype)
    a[::3, 2], a[::2, 5] = (np.nan, -0.0) if "float" in dtype else (2**63 - 1, -(2**63))
    assert_same(nw.argsort(put(a, device), stable=True), np.argsort(a, kind="stable"))
    assert_same(nw.sort(put(a, device)), np.sort(a, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("groups", "rows", "width"),
    [(50_000, 5000, 32), (3000, 700, 515), (9, 9000, 11), (700, 9000, 3), (60_000, 70_000, 24)],
)
def test_whole_rows_are_summed_by_group(device, dtype, groups, rows, width):
    rng = np.random.default_rng(0)
    # A few groups span many rows, and most have one or none.
    keys = np.minimum(rng.zipf(1.3, rows), groups) - 2
    values = rng.integers(-99, 99, (rows, width)).astype(dtype)
    start = rng.integers(9, size=(groups, width)).astype(dtype)
    expected = start.copy()
    np.add.at(expected, keys, values)
    x, places = put(start, device), put(keys[:, None], device)
    for indices in (places, nw.broadcast_to(places, values.shape)):
        assert_same(nw.scatter_reduce(x, indices, put(values, device)), expected)
    places[7] = groups
    with pytest.raises(IndexError, match=str(groups)):
        nw.scatter_reduce(x, places, put(values, device)).numpy()


@pytest.mark.parametrize(("groups", "width"), [(3000, 16), (3000, 5), (400_000, 1)])
def test_one_group_has_most_rows(device, groups, width):
    rng = np.random.default_rng(width)
    keys = np.where(rng.random(6000) < 0.6, -7, rng.integers(groups, size=6000))
    keys[::7] = 64
    values = rng.integers(-99, 99, (len(keys), width)).astype(np.float32)
    expected = np.ones((groups, width), np.float32)
    x = put(expected, device)
    np.add.at(expected, keys, values)
    assert_same(nw.scatter_reduce(x, put(keys[:, None], device), put(values, device)), expected)
    # Its low word is that of the common key.
    keys[4321] = 2**33 + groups - 7
    with pytest.raises(IndexError, match=str(keys[4321])):
        nw.scatter_reduce(x, put(keys[:, None], device), put(values, device)).numpy()


def test_several_common_groups_in_one_workgroup(device):
    rng = np.random.default_rng(0)
    # Among so many common keys, some have the same owner.
    keys = rng.choice(rng.integers(5000, size=60), 30_000)
    values = rng.integers(-99, 99, (len(keys), 40)).astype(np.float32)
    expected = np.ones((5000, 40), np.float32)
    x = put(expected, device)
    np.add.at(expected, keys, values)
    assert_same(nw.scatter_reduce(x, put(keys[:, None], device), put(values, device)), expected)


def test_an_index_that_is_broadcast_along_rows_needs_no_offset_for_each_element(device):
    rng = np.random.default_rng(0)
    a, keys = rng.standard_normal((2000, 256), np.float32), rng.integers(2000, size=(2000, 1))
    x, y = put(a, device), nw.zeros(a.shape, device=device)
    places = nw.broadcast_to(put(keys, device), a.shape)
    nw.empty_cache(device)
    before = nw.memory_stats(device).allocated_bytes
    taken = nw.take_along_axis(x, places, axis=0)
    nw.put_along_axis(y, places, x, axis=0)
    assert nw.memory_stats(device).peak_bytes - before < 1.5 * a.nbytes
    assert_same(taken, a[keys[:, 0]])
    written = np.zeros_like(a)
    written[keys[:, 0]] = a
    assert_same(y, written)


@pytest.mark.parametrize("shape", [(5,), (500_000,), (5, 8)])
def test_the_last_write_wins_through_an_index_that_is_broadcast(device, shape):
    values = np.random.default_rng(0).standard_normal((5000, *shape[1:]), np.float32)
    x, expected = nw.zeros(shape, device=device), np.zeros(shape, np.float32)
    x[nw.broadcast_to(nw.asarray([3], device=device), (5000,))] = put(values, device)
    expected[3] = values[-1]
    assert_same(x, expected)


def test_histograms_and_long_sorts_under_transforms(device):
    def work(x):
        return nw.histogram(x, 9, (-2, 2))[0], nw.argsort(x, stable=True)

    compiled = nw.compile(work)
    a = np.random.default_rng(0).standard_normal((3, 5000), np.float32)
    batched = nw.vmap(work)(put(a, device))
    for i, row in enumerate(a):
        for counts, order in (compiled(put(row, device)), (batched[0][i], batched[1][i])):
            assert_same(counts, np.histogram(row, 9, (-2, 2))[0])
            assert_same(order, np.argsort(row, kind="stable"))


@pytest.mark.parametrize("width", [1, 3, 4, 23, 64])
@pytest.mark.parametrize("rows", [5, 900, 20_000])
def test_few_terms_in_a_large_table_are_rounded_once(rows, width):
    rng = np.random.default_rng(rows)
    keys = rng.integers(-9000, 9000, rows)
    keys[::3] = keys[0]
    values = rng.standard_normal((rows, width), np.float32)
    start = rng.standard_normal((9000, width), np.float32)
    expected = start.astype(np.float64)
    np.add.at(expected, keys, values)
    arrays = [nw.asarray(x) for x in (start, keys[:, None], values)]
    assert_same(nw.scatter_reduce(*arrays), expected.astype(np.float32))
    # The compiled sum works in the memory of the product.
    in_place = nw.compile(lambda x, *rest: nw.scatter_reduce(x * 2, *rest))
    assert_same(in_place(arrays[0] / 2, *arrays[1:]), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_write_refuses_the_indices_just_past_each_end(dtype):
    x = nw.zeros(50)
    for bad in (50, -51, np.iinfo(dtype).max, -np.iinfo(dtype).max):
        with pytest.raises(IndexError, match=str(bad)):
            x[nw.asarray(np.asarray([3, 0, 4, 0, bad], dtype))[::2]] = nw.ones(3)
    assert not nw.any(x)
    x[nw.asarray(np.asarray([-50, 49], dtype))] = nw.asarray([1.0, 2.0])
    assert x[::49].tolist() == [1, 2]
