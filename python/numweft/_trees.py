"""Arrays in nested lists, tuples and dicts, as a flat list and a structure."""

from collections.abc import Iterable, Iterator
from typing import Any

from numweft._core import Tensor, asarray

type Tree = Any
# None for an array. (kind, keys, children) for a container, with keys only in a dict. (None, tag,
# value) for anything else, where the tag tells apart what == does not, such as 1 and 1.0.
type Structure = tuple[Any, Any, Any] | None


def flatten(tree: Tree, arrays: list[Tensor]) -> Structure:
    """Appends the arrays to `arrays`."""
    if isinstance(tree, Tensor):
        arrays.append(tree)
        return None
    if isinstance(tree, (list, tuple)):
        return type(tree), None, tuple([flatten(item, arrays) for item in tree])
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([flatten(item, arrays) for item in tree.values()])
    return None, (type(tree), repr(tree) if isinstance(tree, (float, complex)) else None), tree


def unflatten(structure: Structure, items: Iterable[Tree]) -> Tree:
    """Puts the next of `items` in the place of each array."""
    return _build(structure, iter(items))


def _build(structure: Structure, items: Iterator[Tree]) -> Tree:
    if structure is None:
        return next(items)
    kind, keys, children = structure
    if kind is None:
        return children
    built = [_build(child, items) for child in children]
    if keys is not None:
        return dict(zip(keys, built, strict=True))
    return kind(*built) if hasattr(kind, "_fields") else kind(built)


def count_arrays(structure: Structure) -> int:
    if structure is None:
        return 1
    return 0 if structure[0] is None else sum(map(count_arrays, structure[2]))


def pair_leaves(structure: Structure, tree: Tree, what: str) -> list[tuple[Structure, Tree]]:
    """Each leaf of `structure`, with what `tree` has for it. A leaf of that serves all below."""
    is_leaf = structure is None or structure[0] is None
    is_container = isinstance(tree, (list, tuple, dict))
    if is_leaf and is_container:
        raise ValueError(f"{what} has a {type(tree).__name__} where there is a single value")
    if structure is None or is_leaf:
        return [(structure, tree)]
    _, keys, children = structure
    items = [tree] * len(children)
    if is_container:
        if isinstance(tree, dict) != (keys is not None) or (keys and set(tree) != set(keys)):
            raise ValueError(f"{what} does not have the keys {list(keys or [])}")
        if len(tree) != len(children):
            raise ValueError(f"{what} has {len(tree)} items where there are {len(children)}")
        items = [tree[key] for key in keys] if keys is not None else tree
    pairs = zip(children, items, strict=True)
    return [pair for child, item in pairs for pair in pair_leaves(child, item, what)]


def spread(structure: Structure, tree: Tree, what: str) -> list[Tree]:
    """What `tree` has for each array of `structure`."""
    return [item for leaf, item in pair_leaves(structure, tree, what) if leaf is None]


def flatten_numbers(tree: Tree, arrays: list[Tensor], name: str) -> Structure:
    """`flatten` for what is differentiated: numbers become arrays, and little else is allowed."""

    def convert(item: Tree) -> Tree:
        if isinstance(item, (list, tuple, dict)):
            values = item.values() if isinstance(item, dict) else item
            keys = tuple(item) if isinstance(item, dict) else None
            return type(item), keys, tuple(map(convert, values))
        if item is None or isinstance(item, Tensor):
            return flatten(item, arrays)
        if isinstance(item, (float, complex, int)):
            return flatten(asarray(item), arrays)
        raise TypeError(
            f"{name}: cannot differentiate a {type(item).__name__}, or with respect to one; "
            "it takes numweft arrays, in lists, tuples and dicts"
        )

    structure: Structure = convert(tree)
    return structure
