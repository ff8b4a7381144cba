import random

import numweft as nw
import pytest
from support import assert_same, kernels, put, whole

import numpy as np


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex64"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("aB,Bc->caB", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("i, j -> ij", [(2,), (3,)]),
        (",i", [(), (3,)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j...", [(2, 4, 3), (3, 1)]),
        ("ij,ij->", [(1, 3), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ab,bc,cd,da", [(2, 3), (3, 4), (4, 5), (5, 2)]),
    ],
)
def test_einsum_agrees_with_numpy(device, dtype, subscripts, shapes):
    arrays = [whole(i, *shape, dtype=dtype) for i, shape in enumerate(shapes)]
    assert_same(
        nw.einsum(subscripts, *(put(a, device) for a in arrays)), np.einsum(subscripts, *arrays)
    )


def test_random_subscripts_in_any_order():
    for seed in range(500):
        choices = random.Random(seed)
        sizes = {label: choices.randint(1, 3) for label in "abcde"}
        terms = [
            choices.choices("abcde", k=choices.randint(0, 4)) for _ in range(choices.randint(1, 4))
        ]
        used = sorted({label for term in terms for label in term})
        result = "".join(choices.sample(used, choices.randint(0, len(used))))
        subscripts = ",".join(map("".join, terms)) + "->" + result
        arrays = [whole(i, *(sizes[label] for label in term)) for i, term in enumerate(terms)]
        path = [choices.sample(range(left), 2) for left in range(len(terms), 1, -1)]
        for optimize in (True, False, path):
            actual = nw.einsum(subscripts, *map(nw.asarray, arrays), optimize=optimize)
            assert_same(actual, np.einsum(subscripts, *arrays))


def test_the_order_spares_work():
    matrix, vector = nw.ones((100, 100)), nw.ones(100)

    def flops(optimize):
        rows = kernels(lambda: nw.einsum("ij,jk,k", matrix, matrix, vector, optimize=optimize))
        return sum(row.flops for row in rows)

    assert flops(True) == flops(["einsum_path", (1, 2), (0, 1)]) == 4 * 100**2
    assert flops(False) > 2 * 100**3


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "names 2 arrays, but 1"),
        ("ij,jk", [(2, 3), (4, 5)], "j has the sizes 3 and 4"),
        ("ii", [(1, 3)], "i has the sizes 1 and 3"),
        ("ijk", [(2, 3)], "does not fit an array of 2"),
        ("i.", [(2, 3)], "only letters"),
        ("é", [(2, 3)], "only letters"),
        ("ij->k", [(2, 3)], "k must be in an array"),
        ("ij->ii", [(2, 3)], "only once"),
        ("...j->j", [(2, 3)], 'needs "..."'),
    ],
)
def test_bad_subscripts_are_named(subscripts, shapes, message):
    with pytest.raises(ValueError, match=message):
        nw.einsum(subscripts, *map(nw.ones, shapes))
