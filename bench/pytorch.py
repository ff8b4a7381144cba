"""PyTorch under numweft's names, so that a row or a model is written once, as `f(xp, *arrays)`.

Each name is PyTorch's own fused function, where it has one.
"""

from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.nn import functional


class Int4Weight(NamedTuple):
    """What PyTorch's 4-bit product takes, with 32 codes to a scale."""

    packed: torch.Tensor
    scales_and_zeros: torch.Tensor


def linear(
    x: torch.Tensor, weight: torch.Tensor | Int4Weight, bias: torch.Tensor | None = None
) -> torch.Tensor:
    if isinstance(weight, Int4Weight):
        aten = torch.ops.aten
        product = aten._weight_int4pack_mm_for_cpu if x.is_cpu else aten._weight_int4pack_mm
        # In float32 the CPU's kernel is over fifty times as slow.
        y: torch.Tensor = product(x.bfloat16(), weight.packed, 32, weight.scales_and_zeros).to(
            x.dtype
        )
        return y if bias is None else y + bias
    # With OpenBLAS, one row is three times as fast when it is given as a vector.
    if x.is_cpu and x.shape[:-1] == (1,) and bias is None:
        return torch.mv(weight, x[0])[None]
    return functional.linear(x, weight, bias)


nn = SimpleNamespace(
    **vars(functional)
    | {
        "attention": lambda q, k, v, causal=False: functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        ),
        "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        "linear": linear,
        "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
        "softmax": lambda x, axis=-1: x.softmax(axis),
    }
)

PYTORCH = SimpleNamespace(
    **vars(torch)
    | {
        "nn": nn,
        "argsort": lambda x, stable: x.argsort(stable=stable),
        "ascontiguousarray": torch.Tensor.contiguous,
        "astype": lambda x, dtype: x.to(dtype),
        "concat": lambda arrays, axis=0: torch.cat(arrays, axis),
        "cumulative_sum": lambda x, axis: x.cumsum(axis),
        "max": lambda x, axis, keepdims=False: x.amax(axis, keepdims),
        "nonzero": lambda x: x.nonzero(as_tuple=True),
        "permute_dims": torch.permute,
        "sort": lambda x: x.sort().values,
        "split": lambda x, parts, axis: x.chunk(parts, axis),
        "unique_counts": lambda x: x.unique(return_counts=True),
    }
)
