"""What `numweft.optim` is made of. The arithmetic and the state are the library's."""

# The values are whatever a user's trees hold.
# ruff: noqa: ANN401

import functools
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any

from numweft import _structures
from numweft._core import Tensor, _optim, _transforms, asarray
from numweft._module import Module, under

type Rate = float | Tensor | Callable[[Tensor], Tensor | float]


def _by_path(name: str, tree: Any) -> dict[str, Tensor | None]:
    """The arrays and the Nones of a tree or an iterator, by how Python code reaches them."""
    tree = list(tree) if isinstance(tree, Iterator | ValuesView) else tree
    leaves, structure = _structures.flatten(tree, lambda x: x is None)
    for x in leaves:
        if not isinstance(x, Tensor | None):
            raise TypeError(f"{name}: takes numweft arrays, in a tree, not a {type(x).__name__}")
    return dict(zip(structure._paths(""), leaves, strict=True))


def _arrays_in(name: str, tree: Any) -> dict[str, Tensor]:
    return {path: x for path, x in _by_path(name, tree).items() if x is not None}


class Optimizer:
    """What `SGD`, `Adam` and `AdamW` share.

    `param_groups` is a list of dicts, each with its "params" and its settings. A setting that is
    changed there holds from the next step on.
    """

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self._native = _optim.Optimizer()
        params = list(params) if isinstance(params, Iterator | ValuesView) else params
        is_grouped = isinstance(params, list | tuple) and any(
            isinstance(group, dict) and "params" in group for group in params
        )
        for group in params if is_grouped else [{"params": params}]:
            self.add_param_group(group)
        # Where the parameters were in their tree, a line each. `compile` compares one string fast.
        self._paths = "" if is_grouped else "\n".join(_arrays_in("optim", params))

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the arrays under "params". Its other entries replace the optimiser's settings."""
        name = type(self).__name__
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f'{name}: a group of parameters is a dict with an entry "params"')
        params = list(_arrays_in(name, param_group["params"]).values())
        group = {**self.defaults, **param_group, "params": params}
        self._native.add_param_group(params, self._settings(group))
        self.param_groups.append(group)
        self._paths = ""

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        return {name: group[name] for name in self.defaults}

    def step(self, gradients: Any = None, *, skip: Tensor | bool | None = None) -> None:
        """Updates the parameters in place, from their `grad`s or from `gradients`.

        `gradients` is a tree like that of the parameters, or a list in their order. A parameter
        whose gradient is None is left as it is. If the bool array `skip` is true, nothing changes;
        it is not read back.
        """
        listed = None if gradients is None else self._in_order(gradients)
        native = self._native
        # Parameters that are a compiled function's arguments have stand-ins while it is traced.
        if listed is not None and _transforms.is_tracing():
            native = native.with_parameters(
                [x for group in self.param_groups for x in group["params"]]
            )
        native.step(listed, skip, [self._settings(group) for group in self.param_groups])

    def _in_order(self, gradients: Any) -> list[Tensor | None]:
        count = sum(len(group["params"]) for group in self.param_groups)
        is_flat = isinstance(gradients, list) and all(isinstance(x, Tensor) for x in gradients)
        if is_flat and len(gradients) == count:
            return list(gradients)
        name = f"{type(self).__name__}.step"
        given = _by_path(name, gradients)
        paths = self._paths.split("\n") if self._paths else []
        known = set(paths)
        if (
            known <= given.keys()
            and all(x is None or at in known for at, x in given.items())
            and known
        ):
            return [given[path] for path in paths]
        is_list = all(path == f"[{i}]" for i, path in enumerate(given))
        had_list = bool(paths) and all(path == f"[{i}]" for i, path in enumerate(paths))
        if is_list or isinstance(gradients, Tensor) or (had_list and isinstance(gradients, Module)):
            return list(given.values())
        odd = sorted(known ^ given.keys())[:3]
        raise ValueError(
            f"{name}: the gradients are not a tree like the parameters, as {', '.join(odd)} show; "
            "pass such a tree, or a list in the order of param_groups"
        )

    def zero_grad(self) -> None:
        """Drops each parameter's `grad`."""
        self._native.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """The step counts, moments and master copies, by name, for `save`. They are not copied.
        The settings are not among them."""
        return dict(self._native.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Any], *, prefix: str = "") -> None:
        """Copies what `state_dict` gave into the state. If any entries are missing, extra or
        misshapen, a ValueError names them all, and nothing changes. With `prefix`, it takes the
        entries whose names begin so."""
        given = {name: asarray(x) for name, x in under(prefix, state_dict).items()}
        _optim.load_state("load_state_dict", self.state_dict(), given, True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _native=_optim.Optimizer())
        for group in self.param_groups:
            self._native.add_param_group(group["params"], self._settings(group))
        self.load_state_dict(state["_native"])


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is given.

    Args:
        params: A module, a list or any tree of arrays, or a list of groups as `add_param_group`
            takes them.
        lr: The learning rate: a number, an array of one element, or a function of the steps taken.
        momentum: The share of the last step's direction that the next one keeps.
        dampening: The share of each later gradient that is left out of the momentum.
        weight_decay: How much of the parameter is added to its gradient.
        nesterov: Whether to use Nesterov's momentum.
        maximize: Whether to climb.

    Example:
        >>> w = nw.ones(2)
        >>> nw.optim.SGD([w], lr=0.5).step([nw.asarray([1.0, -1.0])])
        >>> w.tolist()
        [0.5, 1.5]
    """

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        common = {"lr": lr, "weight_decay": weight_decay, "maximize": maximize}
        own = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, common | own)


class Adam(Optimizer):
    """Steps along the gradient's running mean, divided by the root of its running mean square.

    Args:
        params: A module, a list or any tree of arrays, or a list of groups as `add_param_group`
            takes them.
        lr: The learning rate: a number, an array of one element, or a function of the steps taken.
        betas: How much of the mean, and of the mean square, each step keeps.
        eps: It is added to the root.
        weight_decay: How much of the parameter is added to its gradient.
        amsgrad: Whether to use the largest mean square so far.
        maximize: Whether to climb.
        decoupled_weight_decay: Whether to decay as `AdamW` does.

    Example:
        >>> w = nw.nn.Parameter([1.0, -1.0])
        >>> optimizer = nw.optim.Adam([w], lr=0.25)
        >>> nw.sum(w * w).backward()
        >>> optimizer.step()
        >>> [round(x, 4) for x in w.tolist()]
        [0.75, -0.75]
    """

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        common = {"lr": lr, "weight_decay": weight_decay, "maximize": maximize}
        own = {"betas": betas, "eps": eps, "amsgrad": amsgrad}
        super().__init__(params, common | own | {"decoupled_weight_decay": decoupled_weight_decay})


class AdamW(Adam):
    """`Adam`, but each step shrinks the parameter by `lr * weight_decay` of itself."""

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        given = (params, lr, betas, eps, weight_decay, amsgrad)
        super().__init__(*given, maximize=maximize, decoupled_weight_decay=True)


def warmup_cosine(
    peak: float, warmup_steps: int, total_steps: int, end: float = 0.0
) -> Callable[[Any], Tensor]:
    """A learning rate that rises in a line from 0, and then falls along half a cosine.

    Args:
        peak: The highest rate.
        warmup_steps: The step at which it is reached. The first step is number 0.
        total_steps: The step at which the fall ends.
        end: The rate from then on.

    Returns:
        A function from the number of a step to its rate, to be given as `lr`.

    Example:
        >>> rate = nw.optim.warmup_cosine(1.0, 2, 6)
        >>> [round(rate(step).item(), 4) for step in (0, 1, 2, 4, 6)]
        [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    # Without a step, this only checks the arguments.
    _optim.warmup_cosine(peak, warmup_steps, total_steps, end)
    return functools.partial(_warmup_cosine_at, peak, warmup_steps, total_steps, end)


def _warmup_cosine_at(peak: float, warmup: int, total: int, end: float, step: Any) -> Tensor:
    rate = _optim.warmup_cosine(peak, warmup, total, end, asarray(step))
    assert rate is not None
    return rate


def clip_grad_norm(parameters: Any, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales the parameters' `grad`s in place, so that their joint norm is at most `max_norm`.

    Args:
        parameters: A module, a list or any tree of arrays. Those without a `grad` are passed over.
        max_norm: The largest norm that is left as it is.
        norm_type: The order of the norm, which may be `inf`.

    Returns:
        The norm before the scaling, in float32 or wider. It is not read back, so
        `step(skip=~isfinite(norm))` drops a bad step without a wait.

    Example:
        >>> w = nw.nn.Parameter([0.0, 0.0])
        >>> w.grad = nw.asarray([3.0, 4.0])
        >>> nw.optim.clip_grad_norm([w], 1.0).item(), [round(x, 4) for x in w.grad.tolist()]
        (5.0, [0.6, 0.8])
    """
    arrays = list(_arrays_in("clip_grad_norm", parameters).values())
    return _optim.clip_grad_norm(arrays, max_norm, norm_type)


def clip_by_global_norm(
    gradients: Any, max_norm: float, norm_type: float = 2.0
) -> tuple[Any, Tensor]:
    """Like `clip_grad_norm`, for a tree of gradients. Gives a scaled copy of it, and the norm."""
    leaves, structure = _structures.flatten(gradients)
    clipped, norm = _optim.clip_by_global_norm(leaves, max_norm, norm_type)
    return _structures.unflatten(structure, clipped), norm
