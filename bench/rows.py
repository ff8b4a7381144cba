"""What a row of the benchmark is, and the usual one: a function of arrays."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numweft as nw
import torch

import numpy as np
from bench.draw import Draw
from bench.inputs import Input, channels_last, from_ours, generator_for, peer_device, to_ours
from bench.pytorch import PYTORCH
from bench.timing import Contender, contender

OURS = "numweft"
# More than a GPU's L2 cache holds.
ROTATED_BYTES = 150_000_000
MOST_COPIES = 32
# Limits on the norm of the difference from the peer. They catch a wrong result; the tests hold
# the accuracy. The key is the dtype's epsilon.
ERROR_LIMITS = {2**-3: 2e-2, 2**-7: 2e-2, 2**-10: 3e-3, 2**-23: 2e-4, 2**-52: 1e-9}

type Function = Callable[..., Any]


@dataclass
class Row(ABC):
    name: str
    _: KW_ONLY
    # The arithmetic that no method can avoid, and the dtype that it is done in.
    flops: float = 0
    dtype: str = "float32"
    # The same for memory. If it is unset, `check` counts each input and result once.
    bytes_moved: float | None = None
    # Peers that take less are timed as a CUDA graph too. It is 0 if they wait for the device.
    graph_microseconds: float = 400

    @abstractmethod
    def peers(self, device: str) -> list[Contender]:
        """Makes the inputs, and so is called first."""

    @abstractmethod
    def ours(self, device: str) -> Contender: ...

    @abstractmethod
    def check(self, result: object) -> float:
        """The error of our first result. It raises if that is too large."""


type Kind = Callable[[Draw], Row]


def parts(result: Any) -> list[Any]:
    if isinstance(result, list | tuple):
        return [part for item in result for part in parts(item)]
    return [result]


def as_torch(x: Any) -> torch.Tensor:
    return from_ours(x) if isinstance(x, nw.Tensor) else torch.as_tensor(x)


def checked_error(actual: Sequence[Any], expected: Sequence[Any], limit: float) -> float:
    errors = []
    for got, want in zip(map(as_torch, actual), map(as_torch, expected), strict=True):
        if got.shape != want.shape:
            raise AssertionError(f"the shape is {tuple(got.shape)}, not {tuple(want.shape)}")
        wide = torch.promote_types(want.dtype, torch.float64)
        difference = got.to(want.device, wide) - want.to(wide)
        errors.append(float(difference.norm() / want.to(wide).norm().clamp(min=1e-300)))
    if not all(error <= limit for error in errors):
        raise AssertionError(f"the errors are {errors}, and the limit is {limit}")
    return max(errors)


def pytorch_backward(f: Function) -> Function:
    """The last argument is the cotangent. It gives the result, and then the gradients."""

    def both_passes(*arrays: torch.Tensor) -> list[torch.Tensor]:
        *inputs, cotangent = arrays
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        result = f(*inputs)
        leaves = [x for x in inputs if x.requires_grad]
        return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]

    return both_passes


def our_backward(f: Function, floats: int) -> Function:
    """The same, for a function whose first arguments are its floating ones."""

    def both_passes(*arrays: nw.Tensor) -> list[nw.Tensor]:
        result, pull_back = nw.vjp(lambda *x: f(*x, *arrays[floats:-1]), *arrays[:floats])
        return [result, *pull_back(arrays[-1])]

    return both_passes


@dataclass
class Call(Row):
    """`function(xp, *arrays)`, where `xp` is numweft or a peer."""

    function: Function
    inputs: list[Input]
    _: KW_ONLY
    # PyTorch's spelling of the work, if it is not `function`, and further spellings by name.
    pytorch: Function | None = None
    other_peers: dict[str, Function] = field(default_factory=dict)
    # The further peers on the CPU: whether NumPy runs `function`, and SciPy's spelling.
    numpy: bool = False
    scipy: Function | None = None
    # Whether it runs under `compile`, and the peer under `torch.compile` too.
    compiled: bool = False
    backward: bool = False
    # Whether the peer may also have its images channels-last.
    has_images: bool = False
    rotates_inputs: bool = True
    # Picks the part of a result that has only one right value.
    compared: Function = parts
    error_limit: float | None = None

    def __post_init__(self) -> None:
        self.dtype = self.inputs[0].dtype
        self.name += ", with gradients" * self.backward

    def for_pytorch(self, function: Function) -> Function:
        return pytorch_backward(function) if self.backward else function

    def make_copies(self, device: str, forward: Function) -> list[list[torch.Tensor]]:
        generator = generator_for(device)
        first = [each.make(generator) for each in self.inputs]
        if self.backward:
            first.append(torch.randn_like(forward(*first)).contiguous())
        count = math.ceil(ROTATED_BYTES / sum(x.nbytes for x in first))
        count = min(count, MOST_COPIES) if device != "cpu" and self.rotates_inputs else 1
        return [first] + [[x.clone() for x in first] for _ in range(count - 1)]

    def peers(self, device: str) -> list[Contender]:
        function = self.function
        forward = self.pytorch or functools.partial(function, PYTORCH)
        self.copies = self.make_copies(device, forward)
        self.reference = self.for_pytorch(forward)
        spellings = {"PyTorch": forward, **self.other_peers}
        if self.compiled:
            spellings["torch.compile"] = torch.compile(lambda *x: forward(*x), dynamic=False)
        layouts = {"": self.copies}
        if self.has_images:
            layouts[", channels-last"] = [list(map(channels_last, each)) for each in self.copies]
        peers = [
            contender(name + layout, self.for_pytorch(spelling), copies)
            for name, spelling in spellings.items()
            for layout, copies in layouts.items()
        ]
        if peer_device(device) == "cpu" and self.dtype != "bfloat16":
            on_host = {"NumPy": self.numpy and functools.partial(function, np), "SciPy": self.scipy}
            arrays = [[x.numpy() for x in self.copies[0]]]
            peers += [contender(name, f, arrays) for name, f in on_host.items() if f]
        return peers

    def ours(self, device: str) -> Contender:
        function: Function = functools.partial(self.function, nw)
        if self.backward:
            function = our_backward(function, sum("float" in x.dtype for x in self.inputs))
        copies = [[to_ours(x, device) for x in each] for each in self.copies]
        return contender(OURS, nw.compile(function) if self.compiled else function, copies)

    def check(self, result: object) -> float:
        """The reference is the peer's result, with 16-bit floats widened to float32."""
        given = self.copies[0]
        if self.bytes_moved is None:
            self.bytes_moved = sum(x.nbytes for x in [*given, *parts(result)])
        widened = [x.float() if x.is_floating_point() and x.itemsize == 2 else x for x in given]
        expected = self.reference(*(x.clone() for x in widened))
        limit = self.error_limit
        if limit is None:
            is_inexact = given[0].is_floating_point() or given[0].is_complex()
            limit = ERROR_LIMITS[torch.finfo(given[0].dtype).eps] if is_inexact else 0
        return checked_error(parts(self.compared(result)), parts(self.compared(expected)), limit)
