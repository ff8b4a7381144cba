"""A batched matrix product in Triton, tuned over a few tile shapes, as a peer."""

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"rows": rows, "columns": columns}, num_warps=warps, num_stages=stages)
    for rows, columns, warps, stages in [(128, 256, 8, 3), (128, 128, 4, 3), (64, 64, 4, 5)]
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def kernel(  # noqa: ANN201
    a, b, c, m, n, k, a_batch, a_row, a_column, b_batch, b_row, b_column,  # noqa: ANN001
    rows: tl.constexpr, columns: tl.constexpr,
):  # fmt: skip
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


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (*batch, m, k), n = a.shape, b.shape[-1]
    c = a.new_empty((*batch, m, n))

    def grid(tile: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, tile["rows"]) * triton.cdiv(n, tile["columns"]), batch[
            0
        ] if batch else 1

    kernel[grid](a, b, c, m, n, k, *(0, *a.stride())[-3:], *(0, *b.stride())[-3:])
    return c
