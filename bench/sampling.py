"""The rows of random numbers, special functions and statistics."""

import numpy as np
import numweft as nw
import torch
from scipy import special
from scipy.spatial import distance

from bench.rows import OURS, Field, Row, check, contender, peer_device, random_inputs, to_ours
from bench.streaming import Function

GROUP = "sampling and statistics"
COUNT = 2**26


def normals(device: str) -> Field:
    ours, numpy = nw.random.default_rng(0, device), np.random.default_rng(0)
    draws = {OURS: lambda: ours.standard_normal(COUNT)}
    if peer_device(device) == "cuda":
        draws["PyTorch"] = lambda: torch.randn(COUNT, device="cuda")
    else:
        draws["NumPy"] = lambda: numpy.standard_normal(COUNT, np.float32)
    error = abs(float(nw.std(draws[OURS]())) - 1)
    if not error < 1e-3:
        raise AssertionError(f"the deviation of the normal numbers is off by {error:.1e}")
    return Field([contender(name, draw, [()]) for name, draw in draws.items()], {OURS: error})


def against_peer(
    name: str, shapes: list[tuple[int, ...]], ours: Function, pytorch: Function, scipy: Function
) -> Row:
    """The peer is PyTorch on a GPU, and NumPy or SciPy on the CPU."""

    def prepare(device: str) -> Field:
        inputs = [
            [x.abs() + 1e-3 for x in each] for each in random_inputs(shapes, "float32", device)
        ]
        own = contender(OURS, ours, [[to_ours(x, device) for x in each] for each in inputs])
        errors = check([own], pytorch(*(x.double() for x in inputs[0])), 1e-5)
        if peer_device(device) == "cuda":
            return Field([own, contender("PyTorch", pytorch, inputs)], errors, allows_graphs=False)
        return Field([own, contender("SciPy", scipy, [[x.numpy() for x in inputs[0]]])], errors)

    return Row(GROUP, f"f32 {name}", prepare)


def rows(kind: str) -> list[Row]:
    return [
        Row(GROUP, "f32 2^26 normals", normals),
        against_peer("erf of 2^26", [(COUNT,)], nw.special.erf, torch.erf, special.erf),
        against_peer(
            "gammaln of 2^26", [(COUNT,)], nw.special.gammaln, torch.lgamma, special.gammaln
        ),
        against_peer("median of 2^24", [(2**24,)], nw.median, torch.median, np.median),
        against_peer(
            "cdist 4096x4096x128", [(4096, 128)] * 2, nw.distance.cdist, torch.cdist, distance.cdist
        ),
    ]
