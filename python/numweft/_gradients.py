"""Transforms of functions, over trees of arrays. The names are JAX's."""

import functools
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any

from numweft._core import Tensor, _transforms, asarray, moveaxis, zeros_like
from numweft._trees import (
    Structure,
    Tree,
    count_arrays,
    flatten,
    flatten_numbers,
    open_if_needed,
    pair_leaves,
    spread,
    unflatten,
)

type Function = Callable[..., Any]
type Positions = int | Sequence[int]


class _Flat:
    """A function of a tree as one of lists. It remembers the structure of the result."""

    def __init__(self, function: Callable[[Tree], Tree], structure: Structure) -> None:
        self.function = function
        self.structure = structure
        self.result: Structure = None

    def __call__(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        self.result = flatten(self.function(unflatten(self.structure, arrays)), results)
        return results


def _choose(
    name: str, f: Function, argnums: Positions, args: Sequence[Tree], kwargs: dict[str, Tree]
) -> tuple[_Flat, list[Tensor]]:
    """`f` as a function of the chosen arguments alone, and their arrays."""
    single = isinstance(argnums, int)
    given = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= position < len(args) for position in given):
        raise TypeError(f"{name}: argnums is {argnums}, but {len(args)} arguments were given")
    positions = [position % len(args) for position in given]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums {argnums} names an argument twice")

    def of_chosen(chosen: Tree) -> Tree:
        replaced = dict(zip(positions, [chosen] if single else chosen, strict=True))
        return f(*(replaced.get(i, each) for i, each in enumerate(args)), **kwargs)

    arrays: list[Tensor] = []
    chosen = args[positions[0]] if single else tuple(args[i] for i in positions)
    return _Flat(of_chosen, flatten_numbers(chosen, arrays, name)), arrays


def _giving_arrays(name: str, f: Function) -> Function:
    """`f`, with arrays for the numbers in its result, so that each has a derivative."""

    def function(*args: Tree, **kwargs: Tree) -> Tree:
        arrays: list[Tensor] = []
        return unflatten(flatten_numbers(f(*args, **kwargs), arrays, name), arrays)

    return function


def _check_pair(name: str, result: Tree) -> None:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"{name}: with has_aux, the function must return a pair")


def _check_differentiable(what: str, result: Tree, constants: tuple[type, ...]) -> None:
    """Refuses a result that no cotangent could pass through, unless it is one of `constants`."""
    for leaf, _ in pair_leaves(flatten(result, []), None, what):
        if leaf is not None and leaf.value is not None and not isinstance(leaf.value, constants):
            raise TypeError(
                f"{what} holds a {type(leaf.value).__name__}, whose gradient would be lost; return "
                "numweft arrays, in trees such as lists, dicts and dataclasses"
            )


def _derivatives(
    what: str, structure: Structure, tree: Tree, like: Sequence[Tensor]
) -> list[Tensor | None]:
    """One for each array of `structure`. Numbers become arrays, and None is zero."""
    if structure is None and isinstance(tree, Tensor):
        return [tree]
    found: list[Tensor | None] = []
    for leaf, array in zip(spread(structure, tree, what), like, strict=True):
        if isinstance(leaf, (int, float, complex)):
            found.append(asarray(leaf, dtype=array.dtype, device=array.device))
        elif leaf is None or isinstance(leaf, Tensor):
            found.append(leaf)
        else:
            raise TypeError(
                f"{what} holds a {type(leaf).__name__}; numweft.asarray converts arrays"
            )
    return found


def value_and_grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The function that gives the value of `f`, which is one real number, and its gradient.

    Args:
        f: A function that returns one real number, as an array.
        argnums: The position of the argument to differentiate, or several positions.
        has_aux: Whether `f` returns a pair of that number and something else.

    Returns:
        A function that gives the pair of what `f` returns and the gradient, from one call of `f`.

    Example:
        >>> value, slope = nw.value_and_grad(lambda x: x**2)(nw.asarray(3.0))
        >>> value.item(), slope.item()
        (9.0, 6.0)
    """

    def checked(*args: Tree, **kwargs: Tree) -> Tree:
        result = f(*args, **kwargs)
        if has_aux:
            _check_pair("grad", result)
        value = result[0] if has_aux else result
        if not isinstance(value, Tensor):
            raise TypeError(
                f"grad: the function must return an array, not a {type(value).__name__}"
            )
        return result

    @functools.wraps(f)
    def both(*args: Tree, **kwargs: Tree) -> Tree:
        flat, primals = _choose("grad", checked, argnums, args, kwargs)
        results, gradients = _transforms.value_and_grad(flat, primals)
        return unflatten(flat.result, results), unflatten(flat.structure, gradients)

    return both


def grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The gradient of `f`. With `has_aux`, `f` returns a pair, and its second item is passed on.

    Args:
        f: A function that returns one real number, as an array.
        argnums: The position of the argument to differentiate, or several positions. An argument
            may be any tree of arrays, such as a dict, a dataclass or a module.
        has_aux: Whether `f` returns a pair of that number and something else.

    Returns:
        A function with the arguments of `f`. Its result is nested as the argument is. With
        `has_aux` it gives a pair of that and the second item.

    Example:
        >>> def loss(weights, x):
        ...     return nw.sum(weights["w"] * x) ** 2
        >>> nw.grad(loss)({"w": nw.ones(2)}, nw.asarray([1.0, 2.0]))
        {'w': Tensor([ 6., 12.], dtype=float32)}
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f)
    def gradient(*args: Tree, **kwargs: Tree) -> Tree:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Tree, ...]:
    """The result of `f`, and the function from its cotangent to a tuple of the primals' own.

    Args:
        f: A function of arrays, which may be nested.
        *primals: The arguments at which it is differentiated.
        has_aux: Whether `f` returns a pair, whose second item is not differentiated.

    Returns:
        The result, the function that multiplies by the Jacobian from the left, and with `has_aux`
        the second item.

    Example:
        >>> y, pull_back = nw.vjp(nw.square, nw.asarray([1.0, 2.0]))
        >>> pull_back(nw.asarray([1.0, 10.0]))
        (Tensor([ 2., 40.], dtype=float32),)
    """
    arrays: list[Tensor] = []
    flat = _Flat(lambda given: f(*given), flatten_numbers(primals, arrays, "vjp"))
    outputs, flat_pullback = _transforms.vjp(flat, arrays)
    result = unflatten(flat.result, outputs)
    if has_aux:
        _check_pair("vjp", result)
    if flat.result is not None:
        _check_differentiable("vjp: the result", result[0] if has_aux else result, (Number, str))

    def pullback(cotangent: Tree) -> Tree:
        whole = (cotangent, None) if has_aux else cotangent
        given = _derivatives("vjp: the cotangent", flat.result, whole, outputs)
        return unflatten(flat.structure, flat_pullback(given))

    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def jvp(f: Function, primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """The result of `f(*primals)`, and its derivative along `tangents`.

    Args:
        f: A function of arrays, which may be nested.
        primals: A tuple of its arguments.
        tangents: A tuple with a direction for each argument, in its shape.

    Returns:
        The result, and the Jacobian times the directions, in one forward pass.

    Example:
        >>> y, change = nw.jvp(nw.square, (nw.asarray([1.0, 2.0]),), (nw.ones(2),))
        >>> change
        Tensor([2., 4.], dtype=float32)
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents are tuples, with an item for each argument")
    flat, arrays = _choose("jvp", _giving_arrays("jvp", f), range(len(primals)), primals, {})
    given = _derivatives("jvp: tangents", flat.structure, tangents, arrays)
    seeds = [zeros_like(x) if seed is None else seed for x, seed in zip(arrays, given, strict=True)]
    outputs, found = _transforms.jvp(flat, arrays, seeds)
    return unflatten(flat.result, outputs), unflatten(flat.result, found)


def hvp(f: Function, x: Tree, v: Tree) -> Tree:
    """The Hessian of `f` at `x`, times `v`."""
    return jvp(grad(f), (x,), (v,))[1]


def _jacobian(name: str, f: Function, argnums: Positions) -> Function:
    @functools.wraps(f)
    def jacobian(*args: Tree, **kwargs: Tree) -> Tree:
        flat, primals = _choose(name, _giving_arrays(name, f), argnums, args, kwargs)
        if not primals:
            raise ValueError(f"{name}: the arguments hold no array")
        blocks = iter(getattr(_transforms, name)(flat, primals))
        rows = [unflatten(flat.structure, blocks) for _ in range(count_arrays(flat.result))]
        return unflatten(flat.result, rows)

    return jacobian


def jacfwd(f: Function, argnums: Positions = 0) -> Function:
    """The Jacobian, a column at a time. It has the axes of the result, then of the argument."""
    return _jacobian("jacfwd", f, argnums)


def jacrev(f: Function, argnums: Positions = 0) -> Function:
    """The Jacobian, a row at a time. It has the axes of the result, then of the argument."""
    return _jacobian("jacrev", f, argnums)


def hessian(f: Function, argnums: Positions = 0) -> Function:
    """The second derivatives of `f`.

    Args:
        f: A function of arrays.
        argnums: The position of the argument to differentiate, or several positions.

    Returns:
        A function whose result has the axes of the result of `f`, and then the argument's twice.

    Example:
        >>> nw.hessian(lambda x: x[0] ** 2 * x[1])(nw.asarray([1.0, 3.0]))
        Tensor([[6., 2.],
                [2., 0.]], dtype=float32)
    """
    return jacfwd(jacrev(f, argnums), argnums)


def _foreign_batches(tree: Tree) -> Iterator[str | None]:
    """For each leaf, the name of what it belongs to, if that looks like a batch but is no array."""

    def is_number(item: Tree) -> bool:
        return isinstance(item, Number) or (is_foreign(item) and getattr(item, "shape", None) == ())

    def is_foreign(item: Tree) -> bool:
        return hasattr(item, "__array__") and not isinstance(item, Tensor)

    name = type(tree).__name__
    opened = open_if_needed(tree)
    if opened is None:
        is_batch = isinstance(tree, range) or (is_foreign(tree) and not is_number(tree))
        yield name if is_batch else None
    # A dict or a named tuple of numbers is a record, such as a function's settings.
    elif opened[0] is None and not hasattr(tree, "_fields") and all(map(is_number, tree)):
        yield from [f"{name} of numbers"] * len(tree)
    else:
        for item in opened[1]:
            yield from _foreign_batches(item)


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """`f` for each item of a batch. An argument whose axis is None is shared by all items.

    Args:
        f: A function that is written for one item.
        in_axes: The batch axis of all arguments, or a tuple with an axis or None for each.
        out_axes: Where the batch axis goes in the results.

    Returns:
        A function for whole batches, which runs each operation of `f` once.

    Example:
        >>> dots = nw.vmap(nw.vecdot, in_axes=(0, None))
        >>> dots(nw.asarray([[1, 2], [3, 4]]), nw.asarray([1, 10]))
        Tensor([21, 43], dtype=int64)
    """

    @functools.wraps(f)
    def batched(*args: Tree, **kwargs: Tree) -> Tree:
        arrays: list[Tensor] = []
        flat = _Flat(lambda both: f(*both[0], **both[1]), flatten((args, kwargs), arrays))
        pairs = pair_leaves(flat.structure, (in_axes, 0), "vmap: in_axes")
        holders = [each for arg in (*args, *kwargs.values()) for each in _foreign_batches(arg)]
        for (_, axis), holder in zip(pairs, holders, strict=True):
            if axis is not None and holder is not None:
                raise TypeError(
                    f"vmap: cannot map a {holder}; convert it with numweft.asarray, or pass it by "
                    "position with the axis None"
                )
        axes = [axis for leaf, axis in pairs if leaf is None]
        if not all(axis is None or isinstance(axis, int) for axis in axes):
            raise TypeError(f"vmap: in_axes holds integers and None, not {in_axes!r}")
        results = _transforms.vmap(flat, arrays, axes)
        targets = spread(flat.result, out_axes, "vmap: out_axes")
        if not all(isinstance(axis, int) for axis in targets):
            raise TypeError(f"vmap: out_axes holds integers, not {out_axes!r}")
        places = zip(results, targets, strict=True)
        return unflatten(
            flat.result, [moveaxis(x, 0, axis) if axis != 0 else x for x, axis in places]
        )

    return batched


def checkpoint(f: Function) -> Function:
    """`f`, whose inner results are not kept for a backward pass, but computed again in it.

    Args:
        f: A function of arrays, such as one block of a deep network.

    Returns:
        A function with the same results and gradients. This rematerialisation trades time for
        memory.

    Example:
        >>> block = nw.checkpoint(lambda x: nw.square(nw.square(x)))
        >>> nw.grad(block)(nw.asarray(2.0)).item()
        32.0
    """

    @functools.wraps(f)
    def checkpointed(*args: Tree, **kwargs: Tree) -> Tree:
        results = []

        def call(_: Sequence[Tensor]) -> list[Tensor]:
            results.append(f(*args, **kwargs))
            return []

        _transforms.checkpoint(call)
        return results.pop()

    return checkpointed


class custom_vjp:
    """A function with a derivative of your own, which `defvjp` gives.

    Args:
        f: The function. It takes as arguments all arrays that are being differentiated.
        nondiff_argnums: The positions of arguments that have no derivative.

    Example:
        >>> rounded = nw.custom_vjp(nw.round)  # With a straight-through gradient.
        >>> rounded.defvjp(lambda x: (nw.round(x), None), lambda _, cotangent: (cotangent,))
        >>> nw.grad(rounded)(nw.asarray(0.3)).item()
        1.0
    """

    def __init__(self, f: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f)
        self._function = f
        self._fixed = sorted(nondiff_argnums)
        self._rules: tuple[Function, Function] | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` gives the result and residuals. `backward(residuals, cotangent)` gives a
        tuple with a cotangent or None for each argument, and first gets those of `nondiff_argnums`.
        """
        self._rules = forward, backward

    def __call__(self, *args: Tree) -> Tree:
        if self._rules is None:
            raise ValueError("custom_vjp: call defvjp before the function")
        forward, backward = self._rules
        if not all(-len(args) <= i < len(args) for i in self._fixed):
            raise TypeError(
                f"custom_vjp: nondiff_argnums is {self._fixed}, but there are {len(args)} arguments"
            )
        positions = sorted({i % len(args) for i in self._fixed})
        fixed = [args[i] for i in positions]
        free = [i for i in range(len(args)) if i not in positions]
        arrays: list[Tensor] = []
        structure = flatten(tuple(args[i] for i in free), arrays)
        # The node that keeps these functions must not keep the arrays.
        others = [each if i in positions else None for i, each in enumerate(args)]
        kept: list[Structure] = []

        def call(function: Function, chosen: Tree) -> Tree:
            replaced = dict(zip(free, chosen, strict=True))
            return function(*(replaced.get(i, each) for i, each in enumerate(others)))

        flat = _Flat(functools.partial(call, self._function), structure)

        def flat_forward(inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            pair = call(forward, unflatten(structure, inputs))
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError("custom_vjp: forward must return the result and the residuals")
            _check_differentiable("custom_vjp: the result of forward", pair[0], (int, str))
            outputs: list[Tensor] = []
            residuals: list[Tensor] = []
            flat.result = flatten(pair[0], outputs)
            kept[:] = [flatten(pair[1], residuals)]
            return outputs, residuals

        def flat_backward(residuals: Sequence[Tensor], given: Sequence[Tensor]) -> list[Tree]:
            found = backward(*fixed, unflatten(kept[0], residuals), unflatten(flat.result, given))
            leaves = (
                spread(structure, found, "custom_vjp: the result of backward")
                if isinstance(found, tuple)
                else [found]
            )
            if not isinstance(found, tuple) or not all(
                isinstance(x, Tensor | None) for x in leaves
            ):
                raise TypeError("custom_vjp: backward must return a tuple of arrays and None")
            return leaves

        outputs = _transforms.custom_vjp(flat, flat_forward, flat_backward, arrays)
        return unflatten(flat.result, outputs)
