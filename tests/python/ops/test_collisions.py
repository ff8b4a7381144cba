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


def test_tiny_terms_add_up_beside_a_large_one(device):
    values = np.float32([1] + [2**-40] * 2**18 + [-1])
    assert group_sums(values, np.zeros(len(values), np.int64), 1, device).tolist() == [2**-22]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_values_stay_in_their_groups(device, dtype):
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
    found = group_sums(np.concatenate(groups).astype(dtype), keys, len(groups), device)
    assert_close(
        put(found, device), np.asarray([inf, -inf, nan, nan, 0.75 * most, 0, 0, -3], dtype)
    )


@pytest.mark.parametrize("bins", [3, 4096, 5000])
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


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("mask", [0, 0xFF, 0x7F00FF00, 0x00F000, -1])
def test_sorting_keys_that_use_few_of_their_bytes(device, dtype, mask):
    a = (np.random.default_rng(0).integers(-(2**62), 2**62, 5000) & mask).astype(dtype)
    assert_same(nw.argsort(put(a, device), stable=True), np.argsort(a, kind="stable"))
    assert_same(nw.sort(put(a, device), descending=True), np.sort(a)[::-1])
