"""Describes a row's arrays, makes them in PyTorch, and copies them to the other libraries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numweft as nw
import torch

SHORT_NAMES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
    "float8_e4m3fn": "e4m3",
}


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str = "float32"
    # Makes the values from normal numbers. The layout that it gives them is kept.
    arrange: Callable[[torch.Tensor], torch.Tensor] = torch.Tensor.contiguous

    def make(self, generator: torch.Generator) -> torch.Tensor:
        dtype = getattr(torch, self.dtype)
        drawn = dtype if dtype.is_complex or dtype == torch.float64 else torch.float32
        normals = torch.randn(self.shape, dtype=drawn, generator=generator, device=generator.device)
        return self.arrange(normals).to(dtype)


def indices(shape: tuple[int, ...], bound: int, dtype: str = "int64") -> Input:
    """Uniform whole numbers from 0 up to the bound."""
    return Input(shape, dtype, lambda x: (x.double().mul(2**30) % bound).floor())


def column_major(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def describe(dtype: str, *shapes: Sequence[int]) -> str:
    sizes = ", ".join("x".join(map(str, shape)) for shape in shapes)
    return f"{SHORT_NAMES.get(dtype, dtype)} {sizes}"


def peer_device(device: str) -> str:
    """WebGPU is held to PyTorch on CUDA, where there is one."""
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def generator_for(device: str) -> torch.Generator:
    return torch.Generator(peer_device(device)).manual_seed(0)


def to_ours(x: torch.Tensor, device: str) -> nw.Tensor:
    """A copy in our own memory, with the same order of axes."""
    order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
    dense = x.detach().permute(order)
    shared = nw.from_dlpack(dense if device.startswith("cuda") else dense.cpu())
    copy = nw.asarray(shared, device=device, copy=True)
    return nw.permute_dims(copy, tuple(map(order.index, range(x.ndim))))


def from_ours(x: nw.Tensor) -> torch.Tensor:
    return torch.from_dlpack(x.to_device("cpu") if x.device.kind == "webgpu" else x)
