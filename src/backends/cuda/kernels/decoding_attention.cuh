#pragma once

// Flash decoding: a few queries over a long cache, at the speed of memory. All the queries of the
// heads that share a key are the rows of one tile, so each key is read once. Warps take steps of
// keys in turn, each with a softmax of its own, and their pieces are joined: those of a block in
// shared memory, and those of several blocks within their cluster or by a second kernel.

#include "attention_cache.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kRows = 8 * kHalves;
/// The padding keeps the rows of queries on different banks.
constexpr int kQueryPitch = (kKeyLoads * 4 * kKeyRun * kFactorBytes + 127) / 128 * 128 + 64;
/// A row of a piece is its sums, its row maximum and its total.
constexpr int kPiecePitch = kValueWidth + 4;

/// The queries of one head of keys, or as many of them as a tile holds.
struct Tile : Item {
  int key_head;
  int first_row;
  int rows;

  NUMWEFT_DEVICE Tile(const AttentionProblem& problem, u32 index)
      : Item(problem, index / problem.tiles_in_head / problem.heads),
        key_head(index / problem.tiles_in_head % problem.heads),
        first_row(index % problem.tiles_in_head * kRows),
        rows(min(problem.gqa_group_size.value * problem.queries.value - first_row, kRows)) {}

  // A row past the last stands for the last.
  NUMWEFT_DEVICE int head_of(const AttentionProblem& problem, int row) const {
    return key_head * problem.gqa_group_size.value +
           (first_row + min(row, rows - 1)) / problem.queries;
  }
  NUMWEFT_DEVICE int query_of(const AttentionProblem& problem, int row) const {
    return (first_row + min(row, rows - 1)) % problem.queries;
  }
};

/// Four columns of a query's attention over some of its keys.
struct Piece {
  float row_max = kHidden;
  float total = 0;
  Pack<float, 4> sums{};

  NUMWEFT_DEVICE static Piece read(const float* row, int column) {
    const Pack<float, 2> statistics = load<2>(row + kValueWidth);
    return {statistics.lanes[0], statistics.lanes[1], load<4>(row + column)};
  }
  NUMWEFT_DEVICE void write(float* row, int column) const {
    store<4>(row + column, sums);
    if (column == 0) store<2>(row + kValueWidth, Pack<float, 2>{row_max, total});
  }

  NUMWEFT_DEVICE void join(const Piece& other, float factor) {
    const float highest = fmaxf(row_max, other.row_max);
    const float base = highest == kHidden ? 0 : highest;
    const float own_share = quick_exp2((row_max - base) * factor);
    const float other_share = quick_exp2((other.row_max - base) * factor);
    row_max = highest;
    total = fmaf(total, own_share, other.total * other_share);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums.lanes[i] = fmaf(sums.lanes[i], own_share, other.sums.lanes[i] * other_share);
  }

  /// Stores a piece that covers all the keys.
  NUMWEFT_DEVICE void finish(const AttentionProblem& problem, const Tile& tile, int row,
                             int column) const {
    const int head = tile.head_of(problem, row);
    const int query = tile.query_of(problem, row);
    const float factor = finish_row(problem, tile, head, query, row_max, total, column == 0);
    const StridedMatrices& to = problem.results[1];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = query < tile.query_length ? sums.lanes[i] * factor : 0;
      if constexpr (kIsFloat32) {
        tile.at<float>(to, head, query)[(column + i) * to.column] = x;
      } else {
        tile.at<u16>(to, head, query)[(column + i) * to.column] =
            kIsBfloat16 ? narrow_to_bfloat16(x) : narrow_to_float16(x);
      }
    }
  }
};

struct Shared {
  alignas(16) char queries[kRows][kQueryPitch];
  /// What each row's products must be multiplied by.
  float query_scales[16];
  /// A piece for each warp, and then the block's. Only as many rows exist as the tile has.
  alignas(16) float pieces[1];

  NUMWEFT_DEVICE float* piece_row(int row, int piece) {
    return pieces + (row * (kWarps + 1) + piece) * kPiecePitch;
  }
};

/// Copies the queries to shared memory, padded with zeros. To meet an 8-bit cache, bfloat16 becomes
/// float16, scaled by a power of two that brings the row into its range.
NUMWEFT_DEVICE void stage_queries(Shared& shared, const AttentionProblem& problem,
                                  const Tile& tile) {
  constexpr int kEach = (kKeyLoads * 4 * kKeyRun + 31) / 32;
  constexpr int kTurns = (kRows + kWarps - 1) / kWarps;
  using Bits = typename Carrier<kFactorBytes>::Type;
  const StridedMatrices& q = problem.resident[0];
  const int lane = threadIdx.x % 32;
  Bits elements[kTurns][kEach];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int row = turn * kWarps + threadIdx.x / 32;
    const Bits* const from =
        tile.at<Bits>(q, tile.head_of(problem, row), tile.query_of(problem, row));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int column = 32 * i + lane;
      elements[turn][i] = row < tile.rows && column < kWidth ? from[column * q.column] : 0;
    }
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int row = turn * kWarps + threadIdx.x / 32;
    if (row >= kRows) break;
    if constexpr (kIsBfloat16 && kIsNarrow) {
      u32 exponent = 16;
#pragma unroll
      for (const Bits x : elements[turn]) exponent = max(exponent, u32(x >> 7 & 0xFF));
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2)
        exponent = max(exponent, __shfl_xor_sync(~0U, exponent, distance));
#pragma unroll
      for (Bits& x : elements[turn])
        x = narrow_to_float16(widen_bfloat16(x) * __uint_as_float((268 - exponent) << 23));
      if (lane == 0) shared.query_scales[row] = __uint_as_float((exponent - 14) << 23);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      reinterpret_cast<Bits*>(shared.queries[row])[32 * i + lane] = elements[turn][i];
  }
}

/// Attends to this warp's share of the keys, and leaves its piece in shared memory.
NUMWEFT_DEVICE void attend_share(Shared& shared, const AttentionProblem& problem, const Tile& tile,
                                 int split) {
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int lane = threadIdx.x % 32;
  const CachedRows key_cache(problem.streamed[0], tile, tile.key_head);
  const CachedRows value_cache(problem.streamed[1], tile, tile.key_head);
  const int stride = problem.splits.value * kWarps * kStep;
  int first = tile.keys_seen_by(problem, 0).begin + (split * kWarps + warp) * kStep;
  Keys keys;
  Values values;
  if (first < tile.key_length) {
    keys.load(key_cache, first);
    values.load(value_cache, first);
  }
  stage_queries(shared, problem, tile);
  __syncthreads();

  ValueSums sums;
  Softmax<kHalves> softmax;
  int heads[kHalves];
  int queries[kHalves];
  Range seen[kHalves];
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    heads[half] = tile.head_of(problem, 8 * half + lane / 4);
    queries[half] = tile.query_of(problem, 8 * half + lane / 4);
    seen[half] = tile.keys_seen_by(problem, queries[half]);
  }
  const auto for_each_score = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i) {
      if (i / 2 % 2 < kHalves) visit(i, i / 2 % kHalves, first + i / 4 * 8 + lane % 4 * 2 + i % 2);
    }
  };
  // Keys and values are each loaded again as soon as they have been used, so that one of the two is
  // always on its way.
#pragma unroll 1
  for (; first < tile.key_length; first += stride) {
    const bool has_more = first + stride < tile.key_length;
    float scores[kStep / 2] = {};
    keys.multiply(scores, __cvta_generic_to_shared(shared.queries), kQueryPitch);
    if (has_more) keys.load(key_cache, first + stride);
    for_each_score([&](int i, int half, int key) {
      if (kIsBfloat16 && kIsNarrow) scores[i] *= shared.query_scales[8 * half + lane / 4];
      scores[i] = score_of(problem, scores[i]);
      if constexpr (kHasMask) {
        const MaskElement* const row =
            tile.at<MaskElement>(problem.mask, heads[half], queries[half]);
        scores[i] = masked(scores[i], row[min(key, problem.keys - 1) * problem.mask.column]);
      }
      if (key < seen[half].begin || key >= seen[half].end) scores[i] = kHidden;
    });
    softmax.add(scores, exponent_factor(problem));
    if constexpr (kHasDropout) {
      for_each_score([&](int i, int half, int key) {
        if (!is_kept(problem, *tile.at<u32>(problem.seeds, heads[half], 0), queries[half], key))
          scores[i] = 0;
      });
    }
    sums.rescale(softmax);
    values.add_weighted(sums, scores);
    if (has_more) values.load(value_cache, first + stride);
  }

#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    const float total = softmax.row_total(half);
    if (lane % 4 == 0 && 8 * half + lane / 4 < tile.rows) {
      store<2>(shared.piece_row(8 * half + lane / 4, warp) + kValueWidth,
               Pack<float, 2>{softmax.row_maxima[half], total});
    }
#pragma unroll
    for (int n = 0; n < ValueSums::kColumns / 2; ++n) {
      const int row = ValueSums::row_of(half, n % 2);
      const int column = ValueSums::column_of(n / 2 * 4);
      const auto own = [&](int i) { return sums.sums[half][n / 2 * 4 + i][n % 2]; };
      if (row < tile.rows && column < kValueWidth)
        store<4>(shared.piece_row(row, warp) + column,
                 Pack<float, 4>{own(0), own(1), own(2), own(3)});
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    attention_decoding(const __grid_constant__ AttentionProblem problem) {
  extern __shared__ __align__(16) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const u32 split = blockIdx.x % problem.splits;
  const Tile tile(problem, blockIdx.x / problem.splits);
  attend_share(shared, problem, tile, split);
  __syncthreads();

  const float factor = exponent_factor(problem);
  const int runs = tile.rows * (kValueWidth / 4);
  for (int run = threadIdx.x; run < runs; run += kThreads) {
    const int row = run / (kValueWidth / 4);
    const int column = run % (kValueWidth / 4) * 4;
    Piece piece = Piece::read(shared.piece_row(row, 0), column);
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp)
      piece.join(Piece::read(shared.piece_row(row, warp), column), factor);
    if (problem.splits.value == 1) {
      piece.finish(problem, tile, row, column);
    } else {
      piece.write(problem.pieces == nullptr
                      ? shared.piece_row(row, kWarps)
                      : problem.pieces + (i64{blockIdx.x} * kRows + row) * kPiecePitch,
                  column);
    }
  }

#if __CUDA_ARCH__ >= 900
  if (problem.splits.value == 1 || problem.pieces != nullptr) return;
  constexpr int kLargestCluster = 8;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  for (int run = (threadIdx.x / 32 * problem.splits.value + split) * 32 + threadIdx.x % 32;
       run < runs; run += kThreads * problem.splits.value) {
    const int row = run / (kValueWidth / 4);
    const int column = run % (kValueWidth / 4) * 4;
    Piece others[kLargestCluster];
#pragma unroll
    for (int block = 0; block < kLargestCluster; ++block) {
      const float* remote;
      asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared.piece_row(row, kWarps)), "r"(block));
      if (block < problem.splits.value) others[block] = Piece::read(remote, column);
    }
#pragma unroll
    for (int block = 1; block < kLargestCluster; ++block) others[0].join(others[block], factor);
    others[0].finish(problem, tile, row, column);
  }
  // A block's shared memory must outlive the others' reads.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

/// Joins the pieces that blocks have left in global memory. A block has one row of a tile, and
/// eight threads share each run of four columns.
extern "C" __global__ void __launch_bounds__(512)
    attention_join(const __grid_constant__ AttentionProblem problem) {
  constexpr int kSharers = 8;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const u32 index = blockIdx.x / kRows;
  const int row = blockIdx.x % kRows;
  const Tile tile(problem, index);
  if (row >= tile.rows) return;
  const float factor = exponent_factor(problem);
  const int column = min(threadIdx.x / kSharers * 4, kValueWidth - 4);
  Piece piece;
#pragma unroll 4
  for (int split = threadIdx.x % kSharers; split < problem.splits.value; split += kSharers) {
    const i64 block = i64{index} * problem.splits.value + split;
    piece.join(Piece::read(problem.pieces + (block * kRows + row) * kPiecePitch, column), factor);
  }
#pragma unroll
  for (int distance = 1; distance < kSharers; distance *= 2) {
    auto words = bit_cast<Pack<float, 8>>(piece);
#pragma unroll
    for (float& word : words.lanes) word = __shfl_xor_sync(~0U, word, distance);
    piece.join(bit_cast<Piece>(words), factor);
  }
  if (threadIdx.x == column / 4 * kSharers) piece.finish(problem, tile, row, column);
}
