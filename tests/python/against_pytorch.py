"""Holds a function, and its gradients, to PyTorch's in float64."""

import numweft as nw
import torch
from support import assert_close, normal, put, wide

import numpy as np

# Of the largest element.
TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 1e-5, "float64": 1e-13}

torch.set_num_threads(1)


def assert_near(found, expected, dtype):
    expected = expected.detach().numpy()
    assert found.dtype == getattr(nw, dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    # Where everything cancels, what is left is the rounding of terms of about 1.
    scale = scale if scale > 1e-14 else 1
    assert_close(found, expected, rtol=0, atol=TOLERANCES[dtype] * scale)


def check(ours, theirs, arrays, device, dtype="float32"):
    """`arrays` are NumPy's, or the shapes of random ones."""
    arrays = [
        normal(seed, *a, dtype=dtype) if isinstance(a, tuple) else a
        for seed, a in enumerate(arrays)
    ]
    exact = [torch.tensor(wide(a), requires_grad=True) for a in arrays]
    expected = theirs(*exact)
    inputs = [put(a, device) for a in arrays]
    assert_near(ours(*inputs), expected, dtype)
    result, pullback = nw.vjp(ours, *inputs)
    assert_near(result, expected, dtype)
    cotangent = normal(99, *expected.shape, dtype=dtype)
    gradients = torch.autograd.grad(expected, exact, torch.tensor(wide(cotangent)))
    for found, gradient in zip(pullback(put(cotangent, device)), gradients, strict=True):
        assert_near(found, gradient, dtype)
