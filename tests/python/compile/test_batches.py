"""Like steps that run as one launch, and the checks of indices that ride in kernels."""

import numweft as nw
import pytest
from support import assert_close, assert_same, kernels, launches, normal, put, whole

import numpy as np


def update(xp, weights, gradients, means):
    norm = xp.sqrt(xp.sum(xp.stack([xp.sum(g * g) for g in gradients])))
    for w, g, m in zip(weights, gradients, means, strict=True):
        m += 0.1 * (g / xp.maximum(norm, 1) - m)
        w -= 0.5 * m


def test_an_optimiser_is_a_handful_of_launches(device):
    sizes = [(3,), (70, 33), (1024,), (), (300, 257)] * (60 if device.startswith("cuda") else 3)
    arrays = [[np.asarray(normal(i + 999 * k, *s)) for i, s in enumerate(sizes)] for k in range(3)]
    ours = [[put(a, device) for a in group] for group in arrays]
    compiled = nw.compile(lambda *groups: update(nw, *groups), strict=True)
    for turn in range(4):
        if turn == 2:
            ours[1] = [g.copy() for g in ours[1]]
        compiled(*ours)
        update(np, *arrays)
    for x, expected in zip(ours[0] + ours[2], arrays[0] + arrays[2], strict=True):
        assert_close(x, expected, atol=1e-6)
    if device != "cpu":
        assert sum(row.calls for row in kernels(lambda: compiled(*ours))) <= 8
    if device.startswith("cuda"):
        assert launches(lambda: compiled(*ours)) <= 30


def test_steps_that_depend_on_each_other_keep_their_order(device):
    def chain(xp, a, b, c):
        a += xp.flip(b)
        b += xp.flip(a)
        c += xp.flip(b)
        b += xp.flip(c)
        return xp.sum(a), xp.sum(b)

    arrays = [whole(seed, 500) for seed in range(3)]
    ours = [put(a, device) for a in arrays]
    compiled = nw.compile(lambda *x: chain(nw, *x))
    for _ in range(3):
        results = compiled(*ours)
        for x, expected in zip([*results, *ours], [*chain(np, *arrays), *arrays], strict=True):
            assert_same(x, expected)


def test_a_gather_and_its_check_are_one_launch(gpu):
    table, i = put(whole(0, 50, 8), gpu), nw.asarray([3, -1, 7], device=gpu)
    dots = nw.compile(lambda table, i, j: nw.sum(table[i] * table[j], axis=-1))
    j = nw.astype(i, nw.int16)
    assert launches(lambda: table[i]) == launches(lambda: dots(table, i, j)) == 1


@pytest.mark.parametrize("bad", [50, -51, 2**32, -(2**40)])
@pytest.mark.parametrize(
    "f",
    [
        lambda table, i: table[i] + 1,
        lambda table, i: nw.sum(table[i] ** 2) * nw.sort(table[0]),
        lambda table, i: table[i, i % 8] * 2,
        lambda table, i: (table.__setitem__(i, table[:3] * 0), table + 1)[1],
    ],
)
def test_a_bad_index_spoils_only_its_own_call(device, f, bad):
    table, compiled = put(whole(0, 50, 8), device), nw.compile(f)
    i = nw.zeros(3, dtype=nw.int64, device=device)
    for indices in ([3, -1, 7], [3, bad, 7], [0, 49, 49]):
        i[...] = nw.asarray(indices, device=device)
        if bad in indices:
            with pytest.raises(IndexError, match=f" {bad} is out of range"):
                compiled(table.copy(), i).tolist()
        else:
            assert_same(compiled(table.copy(), i), np.asarray(f(table.copy(), i)))


@pytest.mark.needs_plain_build
def test_a_long_while_loop_stops_at_the_right_turn(device):
    def count(x):
        return nw.while_loop(
            lambda s: nw.min(s[0]) < turns, lambda s: (s[0] + 1, nw.roll(s[1], 1)), (x * 0, x)
        )

    turns = 2500 if device.startswith("cuda") else 30
    for seed in range(2):
        a = whole(seed, 77)
        counts, rolled = count(put(a, device))
        assert_same(counts, a * 0 + turns)
        assert_same(rolled, np.roll(a, turns))


def test_a_bad_index_ends_a_while_loop(device):
    table = nw.zeros(40, device=device)
    with pytest.raises(IndexError, match="40 is out of range"):
        nw.while_loop(
            lambda s: nw.sum(s[1]) < 1, lambda s: (s[0] + 1, s[1] + table[s[0]]), (0, table)
        )[1].tolist()


def test_a_counted_loop_keeps_a_bad_index_of_any_turn(device):
    table = nw.arange(40.0, device=device)

    def total(shift):
        return nw.fori_loop(0, 30, lambda i, s: nw.roll(s, 1) + table[(i == 7) * shift + i], table)

    assert_same(total(0), np.roll(np.arange(40, dtype=np.float32), 30) + sum(range(30)))
    with pytest.raises(IndexError, match="57 is out of range"):
        total(50).tolist()
