"""A batched matrix product in Triton, tuned over a few tile shapes."""

from typing import Any

import triton
import triton.language as tl

from numweft._core import Tensor, bfloat16, broadcast_shapes, broadcast_to, empty, float16

CONFIGS = [
    triton.Config({"rows": rows, "columns": columns}, num_warps=warps, num_stages=stages)
    for rows, columns, warps, stages in [(128, 256, 8, 3), (128, 128, 4, 3), (64, 64, 4, 5)]
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def kernel(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_batch: tl.tensor, a_row: tl.tensor, a_column: tl.tensor,
    b_batch: tl.tensor, b_row: tl.tensor, b_column: tl.tensor,
    rows: tl.constexpr, columns: tl.constexpr,
) -> None:  # fmt: skip
    # Bands of eight tile rows share their operands in L2.
    tiles_m, tiles_n = tl.cdiv(m, rows), tl.cdiv(n, columns)
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // tiles_n, tl.program_id(0) % tiles_n, tiles_m, tiles_n, 8
    )
    i = (tile_m * rows + tl.arange(0, rows))[:, None]
    j = (tile_n * columns + tl.arange(0, columns))[None, :]
    depth = tl.arange(0, 64)
    a += tl.program_id(1) * a_batch + i * a_row + depth[None, :] * a_column
    b += tl.program_id(1) * b_batch + depth[:, None] * b_row + j * b_column
    sums = tl.zeros((rows, columns), tl.float32)
    for first in range(0, k, 64):
        from_a = tl.load(a, (i < m) & (depth[None, :] < k - first), 0)
        from_b = tl.load(b, (j < n) & (depth[:, None] < k - first), 0)
        sums = tl.dot(from_a, from_b, sums)
        a += 64 * a_column
        b += 64 * b_row
    tl.store(c + (tl.program_id(1) * m + i) * n + j, sums.to(c.dtype.element_ty), (i < m) & (j < n))


def launch(arrays: tuple[Any, Any, Any], strides: tuple[int, ...]) -> None:
    """For stacks a, b and c of any library, and the strides of a and b."""
    (batch, m, k), n = arrays[0].shape, arrays[1].shape[-1]

    def grid(tile: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, tile["rows"]) * triton.cdiv(n, tile["columns"]), batch

    kernel[grid](*arrays, m, n, k, *strides)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in (float16, bfloat16):
        raise ValueError(f'matmul: kernel "triton" takes float16 and bfloat16, not {a.dtype}')
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast_to(x, (*batch, *x.shape[-2:])).reshape((-1, *x.shape[-2:])) for x in (a, b))
    c = empty((*a.shape[:2], b.shape[2]), dtype=a.dtype, device=a.device)
    reach = max(
        sum(size * abs(stride) for size, stride in zip(x.shape, x.strides, strict=True))
        for x in (a, b, c)
    )
    if reach >= 2**31 or a.shape[0] > 65535 or a.device.index != 0:
        raise ValueError(
            'matmul: kernel "triton" takes offsets of 31 bits and batch counts of 16, on cuda:0'
        )
    launch((a, b, c), (*a.strides, *b.strides))
    return c.reshape((*batch, *c.shape[1:]))
