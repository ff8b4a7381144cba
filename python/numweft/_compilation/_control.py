"""`scan`, `fori_loop`, `while_loop` and `cond`, over trees. The arguments are JAX's."""

import operator
from collections.abc import Callable, Sequence

from numweft import tree
from numweft._compilation._bodies import Body, Leaves, device_among, is_number, until_settled
from numweft._core import Device, Tensor, _transforms, asarray
from numweft._trees import Tree

_CHANGED = "is {}, but the body returns {} for it"
_DISAGREES = "is {} in the true branch, but {} in the false one"


def _length_of(items: Leaves, length: int | None) -> int:
    source = "length is"
    length = None if length is None else operator.index(length)
    for i, x in enumerate(items.given):
        if not isinstance(x, Tensor):
            raise TypeError(
                f"scan: {items.path(i)} is a {type(x).__name__}, not an array; numweft.asarray "
                "converts arrays, and lists of numbers"
            )
        if x.ndim == 0:
            raise ValueError(f"scan: {items.path(i)} has no axis to go along")
        if length is None:
            source, length = f"{items.path(i)} has", x.shape[0]
        if x.shape[0] != length:
            raise ValueError(f"scan: {items.path(i)} has {x.shape[0]} items, but {source} {length}")
    if length is None:
        raise ValueError("scan: needs xs or a length")
    return length


def _condition(name: str, value: object, device: Device | str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not is_number(value):
        raise TypeError(
            f"{name}: the condition is a {type(value).__name__}, not an array or a bool"
        )
    return asarray(bool(value), device=device)


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """A loop along the first axis of arrays, which carries a state and stacks its results.

    `f` is traced once, however long the loop is.

    Args:
        f: From the carry and an item of `xs` to a pair of the next carry and a result. The carry
            keeps its structure, shapes and dtypes.
        init: The first carry: arrays or numbers, in any tree.
        xs: A tree of arrays that have the same length, or None.
        length: The number of turns. It is needed only without `xs`.
        reverse: Whether to go from the last item to the first. Each result stays in its item's
            position.

    Returns:
        The last carry, and the results of all turns along a new first axis.

    Example:
        >>> nw.scan(lambda total, x: (total + x, total), 0, nw.asarray([1, 2, 3]))
        (Tensor(6, dtype=int64), Tensor([0, 1, 3], dtype=int64))
    """
    body = Body("scan", f)
    state, items = Leaves("scan", "carry", init), Leaves("scan", "xs", xs)
    count = _length_of(items, length)
    device = device_among(state.given, items.given, body.objects)
    structures = []

    def turn(carry: Sequence[Tensor], x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        pair = body(state.rebuilt(carry), items.rebuilt(x))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("scan: the function must return a pair of the carry and a result")
        results = Leaves("scan", "y", pair[1])
        structures.append(results.structure)
        return state.conforming(pair[0], carry, _CHANGED), results.arrays(device)

    last, ys = until_settled(
        lambda: _transforms.scan(turn, state.arrays(device), items.given, count, bool(reverse))
    )
    return state.rebuilt(last), tree.unflatten(structures[-1], ys)


def fori_loop(
    lower: int | Tensor,
    upper: int | Tensor,
    body_fun: Callable[[Tensor, Tree], Tree],
    init_val: Tree,
) -> Tree:
    """`value = body_fun(i, value)` for each `i` in `range(lower, upper)`, traced once.

    Args:
        lower: The first `i`.
        upper: The end, which is left out. If a bound is an array, the loop is a `while_loop`, and
            `grad` cannot pass through it.
        body_fun: From `i`, as an int64 array, and the value to the next value.
        init_val: The first value: arrays or numbers, in any tree.

    Returns:
        The last value.

    Example:
        >>> def fill(i, a):
        ...     a[i] = a[i - 1] + a[i - 2]
        ...     return a
        >>> nw.fori_loop(2, 6, fill, nw.ones(6, dtype="int32"))
        Tensor([1, 1, 2, 3, 5, 8], dtype=int32)
    """
    body = Body("fori_loop", body_fun)
    state = Leaves("fori_loop", "carry", init_val)
    device = device_among(state.given, body.objects, (lower, upper))

    def turn(i: Tensor, carry: Sequence[Tensor]) -> list[Tensor]:
        return state.conforming(body(i, state.rebuilt(carry)), carry, _CHANGED)

    return state.rebuilt(
        until_settled(
            lambda: _transforms.fori_loop(lower, upper, turn, state.arrays(device), device)
        )
    )


def while_loop(
    cond_fun: Callable[[Tree], Tensor | bool], body_fun: Callable[[Tree], Tree], init_val: Tree
) -> Tree:
    """`value = body_fun(value)` for as long as `cond_fun(value)` is true, traced once.

    `jvp` can pass through it, but `grad` cannot.

    Args:
        cond_fun: From the value to one bool.
        body_fun: From the value to the next value.
        init_val: The first value: arrays or numbers, in any tree.

    Returns:
        The first value for which `cond_fun` is false.

    Example:
        >>> nw.while_loop(lambda x: x < 100, lambda x: x * 2, 1)
        Tensor(128, dtype=int64)
    """
    test, body = Body("while_loop", cond_fun), Body("while_loop", body_fun)
    state = Leaves("while_loop", "carry", init_val)
    device = device_among(state.given, body.objects, test.objects)

    def goes_on(carry: Sequence[Tensor]) -> Tensor:
        return _condition("while_loop", test(state.rebuilt(carry)), device)

    def turn(carry: Sequence[Tensor]) -> list[Tensor]:
        return state.conforming(body(state.rebuilt(carry)), carry, _CHANGED)

    return state.rebuilt(
        until_settled(lambda: _transforms.while_loop(goes_on, turn, state.arrays(device)))
    )


def cond(
    pred: Tensor | bool,
    true_fun: Callable[..., Tree],
    false_fun: Callable[..., Tree],
    *operands: Tree,
) -> Tree:
    """`true_fun(*operands)` if `pred` is true, and otherwise `false_fun(*operands)`.

    Both functions are traced, and only the chosen one runs.

    Args:
        pred: One bool or number.
        true_fun: A function that returns arrays or numbers, in any tree.
        false_fun: A function whose result has the same structure, shapes and dtypes.
        *operands: The arguments of both.

    Returns:
        The result of the chosen function.

    Example:
        >>> x = nw.asarray(-4.0)
        >>> nw.cond(x > 0, nw.sqrt, nw.negative, x)
        Tensor(4., dtype=float32)
    """
    if_true, if_false = Body("cond", true_fun), Body("cond", false_fun)
    given, structure = tree.flatten(operands)
    device = device_among(given, (pred,), if_true.objects, if_false.objects)
    # What the true branch gave, in each attempt.
    traced: list[tuple[Leaves, list[Tensor]]] = []

    def arguments(symbols: Sequence[Tensor]) -> Tree:
        rest = iter(symbols)
        return tree.unflatten(
            structure, [next(rest) if isinstance(x, Tensor) else x for x in given]
        )

    def first(symbols: Sequence[Tensor]) -> list[Tensor]:
        result = Leaves("cond", "result", if_true(*arguments(symbols)))
        if traced:
            result.keep_dtypes_of(traced[-1][0])
        traced.append((result, result.arrays(device)))
        return traced[-1][1]

    def second(symbols: Sequence[Tensor]) -> list[Tensor]:
        result, arrays = traced[-1]
        return result.conforming(if_false(*arguments(symbols)), arrays, _DISAGREES)

    choice = _condition("cond", pred, device)
    arrays = [x for x in given if isinstance(x, Tensor)]
    results = until_settled(lambda: _transforms.cond(choice, first, second, arrays))
    return traced[-1][0].rebuilt(results)
