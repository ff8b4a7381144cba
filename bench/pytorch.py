"""PyTorch under numweft's names, so that a row or a model is written once, as `f(xp, *arrays)`.

Each name is PyTorch's own fused function, where it has one.
"""

from types import SimpleNamespace

import torch
from torch.nn import functional


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """With OpenBLAS, one row is three times as fast when it is given as a vector."""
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
