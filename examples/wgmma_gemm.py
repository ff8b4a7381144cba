"""A small matrix product for Hopper, written with hopper.cuh: python wgmma_gemm.py

A warpgroup computes 64 rows by the shape's n, and waits for each load. The library's own kernel
adds a ring of loads, and warps with roles.
"""

import sys

import numweft as nw

SOURCE = """
#include <numweft/cuda/hopper.cuh>
using namespace numweft::hopper;

extern "C" __global__ void gemm(const __grid_constant__ TensorMap a,
                                const __grid_constant__ TensorMap b, Sum* c, int m, int n, int k) {
  __shared__ alignas(1024) char tiles[(64 + kColumns) * 128];
  __shared__ unsigned long long counter;
  const SharedAddress from_a = shared_address(tiles), from_b = from_a + 64 * 128;
  const Barrier loaded{shared_address(&counter)};
  if (threadIdx.x == 0) {
    loaded.initialize(1);
    publish_barriers();
  }

  const int row = blockIdx.y * 64, column = blockIdx.x * kColumns;
  Sum sums[kColumns / 2] = {};
  for (int step = 0; step * kDepth < k; ++step) {
    __syncthreads();
    if (threadIdx.x == 0) {
      loaded.arrive_expecting(sizeof tiles);
      load_box(from_a, a, {step * kDepth, row}, loaded);
      load_box(from_b, b, {step * kDepth, column}, loaded);
    }
    __syncwarp();
    loaded.wait(step % 2);
    wgmma_fence();
    for (int byte = 0; byte < 128; byte += 32)
      Product::multiply(sums, Descriptor::at(from_a) + byte, Descriptor::at(from_b) + byte, true);
    wgmma_commit();
    wgmma_wait<0>();
    acquire(sums);
  }

#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
    const int y = row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
    const int x = column + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (y < m && x < n) c[(long long)y * n + x] = sums[i];
  }
}
"""


def source_for(shape: nw.cuda.WgmmaShape) -> str:
    sums = "int" if shape.accumulator == nw.int32 else "float"
    return f"""
        #include <numweft/cuda/hopper.cuh>
        using Product = {shape.wrapper};
        using Sum = {sums};
        constexpr int kColumns = {shape.n}, kDepth = {4 * shape.k};
        {SOURCE}"""


def multiply(a: nw.Tensor, b: nw.Tensor, shape: nw.cuda.WgmmaShape) -> nw.Tensor:
    """a @ b.T, for arrays of the shape's input dtype."""
    (m, k), n = a.shape, b.shape[0]
    c = nw.empty((m, n), dtype=shape.accumulator, device=a.device)
    maps = [nw.cuda.TensorMap(x, (rows, 4 * shape.k)) for x, rows in [(a, 64), (b, shape.n)]]
    kernel = nw.cuda.Kernel(source_for(shape), "gemm", device=a.device)
    kernel(*maps, c, m, n, k, grid=(-(-n // shape.n), -(-m // 64)), block=128)
    return c


if __name__ == "__main__":
    cards = [d for d in nw.devices() if nw.describe_device(d).architecture == "sm_90"]
    if not cards:
        sys.exit("This example needs a Hopper card. `numweft devices` shows what was found.")
    x = nw.random.default_rng(0, device=cards[0]).standard_normal((1000, 512), dtype=nw.float16)
    chosen = next(s for s in nw.cuda.WgmmaShape.all() if (s.input, s.n) == (nw.float16, 128))
    difference = multiply(x, x, chosen) - nw.matmul(x, x.T, out_dtype=nw.float32)
    print(f"{chosen} differs from matmul by {float(nw.max(abs(difference))):.1e}")
