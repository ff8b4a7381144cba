import numweft as nw
import pytest
import torch
from against_pytorch import check
from numweft import nn
from support import FLOATS, assert_close, normal, put

import numpy as np


def reference(x, positions, base=10000.0, interleaved=False):
    """Pairs are complex numbers. `positions` broadcasts to all the axes of x but the last."""
    pairs = x.shape[-1] // 2
    angles = torch.as_tensor(positions)[..., None] * base ** (-torch.arange(pairs).double() / pairs)
    real, imag = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :pairs], x[..., pairs:])
    turned = torch.complex(real, imag) * torch.exp(1j * angles)
    return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)


def check_rope(shape, positions, aligned, device, dtype="float32", **options):
    check(
        lambda x: nn.rope(x, put(positions, device), **options),
        lambda x: reference(x, aligned, **options),
        [shape],
        device,
        dtype,
    )


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes_and_pairings(device, dtype, interleaved):
    positions = np.arange(7)
    check_rope((2, 3, 7, 20), positions, positions, device, dtype, interleaved=interleaved)


def test_shapes_of_positions(device):
    each = np.random.default_rng(0).integers(-50, 50, (3, 5))
    check_rope((3, 3, 5, 8), each, each[:, None], device, base=500.0)
    check_rope((3, 5, 8), each, each, device)
    check_rope((3, 5, 2, 8), each[..., None], each[..., None], device)
    check_rope((8,), np.array(4), 4, device)
    check_rope((5, 2), each[0], each[0], device)


def test_far_positions_keep_their_precision(device):
    positions = np.array([4095, 131071, 1000003])
    check_rope((3, 128), positions, positions, device, base=500000.0)


def test_fractional_positions_have_a_gradient(device):
    check(nn.rope, reference, [(2, 5, 8), (5,)], device)


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_compiled_rope_is_a_table_and_one_pass(device, interleaved):
    x, positions = put(normal(0, 2, 8, 64, 32), device), put(np.arange(64), device)

    def turned(x):
        return nn.rope(2 * x, positions, interleaved=interleaved) + 1

    compiled = nw.compile(turned)
    assert_close(compiled(x), turned(x).numpy(), atol=1e-5)
    with nw.profile() as profile:
        compiled(x)
    # On the CPU, the two rolls of interleaved pairs take a pass of their own.
    assert sum(row.calls for row in profile.rows()) <= 2 + (interleaved and device == "cpu")
    gradient = nw.grad(lambda x: (turned(x) ** 2).sum())
    assert_close(nw.compile(gradient)(x), gradient(x).numpy(), atol=1e-4)


def test_bad_input(device):
    x, positions = nw.ones((2, 3, 5, 8), device=device), nw.arange(5, device=device)
    with pytest.raises(ValueError, match="even width"):
        nn.rope(x[..., 1:], positions)
    with pytest.raises(ValueError, match=r"positions of shape \(4,\) do not fit"):
        nn.rope(x, positions[1:])
    with pytest.raises(ValueError, match="base is 0"):
        nn.rope(x, positions, base=0)
    with pytest.raises(TypeError, match="not bool"):
        nn.rope(x, positions > 0)
    assert nn.rope(x[:0], positions).shape == (0, 3, 5, 8)
