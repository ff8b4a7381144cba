import collections
import dataclasses

import numweft as nw
import pytest

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: object
    bias: object = None


def test_flatten_and_unflatten_are_inverses():
    tree = {"z": [1, (2, None)], "a": Pair(3, Layer(4)), 0: collections.OrderedDict(y=5, x="six")}
    leaves, structure = nw.tree.flatten(tree)
    assert leaves == nw.tree.leaves(tree) == [5, "six", 3, 4, 1, 2]
    again = nw.tree.unflatten(structure, leaves)
    assert repr(again) == repr(tree)
    assert len({structure, nw.tree.flatten(dict(reversed(tree.items())))[1]}) == 1


def test_map_pairs_leaves_by_their_keys():
    first = collections.defaultdict(list, a=1, b=[2])
    found = nw.tree.map(lambda x, y: x - y, first, collections.defaultdict(list, b=[20], a=10))
    assert (found, found["missing"]) == ({"a": -9, "b": [-18], "missing": []}, [])
    assert nw.tree.map(len, {"a": [1, 2]}, is_leaf=lambda x: isinstance(x, list)) == {"a": 2}


def test_the_leaf_of_a_sparse_array_is_its_values(device):
    matrix = nw.sparse.csr_array(nw.asarray([[0.0, 2.0], [3.0, 0.0]], device=device))
    (doubled,) = nw.tree.map(lambda x: x * 2, [matrix])
    assert doubled.toarray().tolist() == [[0, 4], [6, 0]]


def test_trees_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"tree\['a'\]\.bias is None in the first tree, but \*"):
        nw.tree.map(max, {"a": Layer(1)}, {"a": Layer(1, 2)})
    leaves, structure = nw.tree.flatten([1, 2])
    with pytest.raises(ValueError, match="1 leaves were given for 2"):
        nw.tree.unflatten(structure, [1])
    with pytest.raises(TypeError, match="the structure comes first"):
        nw.tree.unflatten(leaves, structure)
