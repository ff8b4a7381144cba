"""Modules that wrap one function each. Arguments, initial values and names are PyTorch's."""

# The values are whatever a user's modules pass on.
# ruff: noqa: ANN401

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from numweft import _core
from numweft._core import Device, DType, Tensor, _nn
from numweft._core._random import Generator, default_rng
from numweft._module import Draws, Module

type Sizes = int | Sequence[int]
type MaybeDevice = Device | str | None
type MaybeDType = DType | str | None

# After `manual_seed`, it holds the generator that seeds each new module's own.
_seeds: list[Generator] = []


def manual_seed(seed: int) -> None:
    """Fixes the initial values and the dropout masks of the modules that are made from now on."""
    _seeds[:] = [default_rng(seed, "cpu")]


def _new_generator(device: MaybeDevice) -> Generator:
    return default_rng(int(_seeds[0].integers(1 << 62)) if _seeds else None, device)


def Parameter(data: Any, requires_grad: bool = True) -> Tensor:
    """A copy of `data` with `requires_grad`, which makes it a parameter of a module."""
    x = _core.stop_gradient(_core.asarray(data)).copy()
    x.requires_grad = requires_grad
    return x


def _trained(x: Tensor, dtype: MaybeDType) -> Tensor:
    x = x if dtype is None else x.astype(dtype)
    x.requires_grad = True
    return x


def _sizes(name: str, given: Sizes, count: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Iterable) else (given,) * count
    if len(sizes) != count:
        raise ValueError(f"{name} is {given}, but must be one number or {count}")
    return sizes


class _Weighted(Module):
    """A weight and a bias, which start uniform within 1 / sqrt(inputs of an output)."""

    def __init__(
        self, shape: tuple[int, ...], bias: bool, device: MaybeDevice, dtype: MaybeDType
    ) -> None:
        generator = _new_generator(device)
        bound = max(math.prod(shape[1:]), 1) ** -0.5
        self.weight = _trained(generator.uniform(-bound, bound, shape), dtype)
        self.bias = _trained(generator.uniform(-bound, bound, shape[0]), dtype) if bias else None


class Linear(_Weighted):
    """`nn.linear`, with a weight of [out_features, in_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Tensor) -> Tensor:
        return _nn.linear(x, self.weight, self.bias)


class Embedding(Module):
    """`nn.embedding`. The row of `padding_idx` starts at zero, and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        weight = _new_generator(device).standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            weight[padding_idx] = 0
            padding_idx %= num_embeddings
        self.weight = _trained(weight, dtype)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx

    def forward(self, indices: Tensor) -> Tensor:
        rows = _nn.embedding(indices, self.weight)
        if self.padding_idx is None:
            return rows
        is_padding = _core.asarray(indices, device=rows.device)[..., None] == self.padding_idx
        return _core.where(is_padding, _core.stop_gradient(rows), rows)


class _Conv(_Weighted):
    _RANK: ClassVar[int]
    # PyTorch's names for `pad`'s modes.
    _MODES: ClassVar = {"zeros": "", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        name, rank = type(self).__name__, self._RANK
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        if padding_mode not in self._MODES:
            raise ValueError(f"{name}: padding_mode is {padding_mode!r}, not in {[*self._MODES]}")
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f'{name}: padding is numbers, "same" or "valid", not {padding!r}')
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = _sizes(f"{name}: kernel_size", kernel_size, rank)
        self.stride = _sizes(f"{name}: stride", stride, rank)
        self.padding = (
            padding if isinstance(padding, str) else _sizes(f"{name}: padding", padding, rank)
        )
        self.dilation = _sizes(f"{name}: dilation", dilation, rank)
        self.groups, self.padding_mode = groups, padding_mode
        if padding == "same" and padding_mode != "zeros" and max(self.stride) > 1:
            raise ValueError(f'{name}: with a stride, padding="same" pads only with zeros')
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        super().__init__(shape, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            if isinstance(padding, str):
                spans = [d * (k - 1) for d, k in zip(self.dilation, self.kernel_size, strict=True)]
            else:
                spans = [2 * each for each in padding]
            widths = [(0, 0)] * (x.ndim - self._RANK) + [(n // 2, n - n // 2) for n in spans]
            x, padding = _core.pad(x, widths, self._MODES[self.padding_mode]), "valid"
        convolve = getattr(_nn, f"conv{self._RANK}d")
        y: Tensor = convolve(
            x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )
        return y


class Conv1d(_Conv):
    """`nn.conv1d`."""

    _RANK = 1


class Conv2d(_Conv):
    """`nn.conv2d`."""

    _RANK = 2


class Conv3d(_Conv):
    """`nn.conv3d`."""

    _RANK = 3


class _Norm(Module):
    """A weight of ones and a bias of zeros, either of which may be absent."""

    def __init__(
        self,
        shape: tuple[int, ...],
        has_weight: bool,
        has_bias: bool,
        device: MaybeDevice,
        dtype: MaybeDType,
    ) -> None:
        self.weight = _trained(_core.ones(shape, device=device), dtype) if has_weight else None
        self.bias = _trained(_core.zeros(shape, device=device), dtype) if has_bias else None

    def _refuse_shape(self, x: Tensor, wanted: str) -> None:
        raise ValueError(f"{type(self).__name__}: takes {wanted}, not an array of shape {x.shape}")


class _BatchNorm(_Norm):
    _RANKS: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        super().__init__((num_features,), affine, affine, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.running_mean = self.running_var = self.num_batches_tracked = None
        if track_running_stats:
            self.running_mean = _core.zeros(num_features, dtype=dtype, device=device)
            self.running_var = _core.ones(num_features, dtype=dtype, device=device)
            self.num_batches_tracked = _core.zeros((), dtype="int64", device=device)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in self._RANKS or x.shape[1] != self.num_features:
            ranks = " or ".join(map(str, self._RANKS))
            self._refuse_shape(x, f"{ranks} axes, with {self.num_features} channels on the second")
        count, momentum = self.num_batches_tracked, self.momentum
        if momentum is None:
            momentum = 1 / (int(count) + 1) if self.training and count is not None else 0.0
        y = _nn.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or self.running_mean is None,
            momentum,
            self.eps,
        )
        if self.training and count is not None:
            count += 1
        return y


class BatchNorm1d(_BatchNorm):
    """`nn.batch_norm` of [batch, channels] or [batch, channels, length]."""

    _RANKS = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`nn.batch_norm` of images. Training moves its running statistics, and `eval` uses them."""

    _RANKS = (4,)


class BatchNorm3d(_BatchNorm):
    """`nn.batch_norm` of volumes."""

    _RANKS = (5,)


class _LastAxesNorm(_Norm):
    normalized_shape: tuple[int, ...]

    def _rows(self, x: Tensor) -> Tensor:
        """Without a weight, a norm takes one axis, so the normalised ones are joined."""
        count = len(self.normalized_shape)
        if x.shape[-count:] != self.normalized_shape:
            self._refuse_shape(x, f"a shape that ends in {self.normalized_shape}")
        if self.weight is not None or count == 1:
            return x
        return x.reshape(*x.shape[:-count], math.prod(self.normalized_shape))


def _shape_of(sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)


class LayerNorm(_LastAxesNorm):
    """`nn.layer_norm` over the last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        self.normalized_shape, self.eps = _shape_of(normalized_shape), eps
        has_bias = elementwise_affine and bias
        super().__init__(self.normalized_shape, elementwise_affine, has_bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _nn.layer_norm(self._rows(x), self.weight, self.bias, self.eps).reshape(x.shape)


class RMSNorm(_LastAxesNorm):
    """`nn.rms_norm` over the last axes. Unless it is given, `eps` is that of the arithmetic."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        self.normalized_shape, self.eps = _shape_of(normalized_shape), eps
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        eps = self.eps
        if eps is None:
            eps = _core.finfo("float64" if x.dtype == _core.float64 else "float32").eps
        return _nn.rms_norm(self._rows(x), self.weight, eps).reshape(x.shape)


class GroupNorm(_Norm):
    """`nn.group_norm`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: MaybeDevice = None,
        dtype: MaybeDType = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels"
            )
        super().__init__((num_channels,), affine, affine, device, dtype)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps

    def forward(self, x: Tensor) -> Tensor:
        return _nn.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class Dropout(Module):
    """`nn.dropout` in training, and nothing after `eval`. It never works in place."""

    def __init__(
        self, p: float = 0.5, inplace: bool = False, *, generator: Generator | None = None
    ) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p is {p}, but must be from 0 to 1")
        self.p = p
        self._draws = Draws(_new_generator(None) if generator is None else generator)

    def forward(self, x: Tensor) -> Tensor:
        return _nn.dropout(x, self.p, self._draws.on(x.device)) if self.training else x


class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        axes = (self.start_dim, self.end_dim)
        first, last = (axis + x.ndim if axis < 0 else axis for axis in axes)
        if not 0 <= first <= last < x.ndim:
            raise ValueError(f"Flatten: an array of shape {x.shape} has no axes {axes}")
        joined = math.prod(x.shape[first : last + 1])
        return x.reshape(*x.shape[:first], joined, *x.shape[last + 1 :])


class Identity(Module):
    """Returns its argument."""

    def forward(self, x: Any) -> Any:
        return x


class ReLU(Module):
    """`nn.relu`. It never works in place."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        return _nn.relu(x)


class SiLU(Module):
    """`nn.silu`. It never works in place."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        return _nn.silu(x)


class GELU(Module):
    """`nn.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return _nn.gelu(x, self.approximate)


class MaxPool2d(Module):
    """`nn.max_pool2d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return _nn.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class Sequential(Module):
    """Calls its modules one after another. They are numbered, or named by a dict's keys."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        pairs: Any = modules[0] if is_named else {str(i): m for i, m in enumerate(modules)}
        for name, module in pairs.items():
            self._add(name, module)

    def _add(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"Sequential: item {name} is a {type(module).__name__}, not a Module")
        setattr(self, name, module)

    def _named(self) -> list[tuple[str, Module]]:
        return [(name, x) for name, x in vars(self).items() if isinstance(x, Module)]

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        self._add(str(len(self)), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self._named())

    def __len__(self) -> int:
        return len(self._named())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(self._named()[index]))
        return self._named()[index][1]

    def __setitem__(self, index: int, module: Module) -> None:
        self._add(self._named()[index][0], module)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
