#pragma once

// A stable LSD radix sort that reads and writes the data once for each byte of the key (Onesweep).
// One kernel counts the digits of all bytes. Then each pass ranks a tile's elements by warp
// ballots, and learns how many of each digit come before the tile by decoupled look-back. A row
// skips the bytes in which its keys do not differ.
//
//   Bits          an unsigned integer as wide as an element
//   kIsFloat      whether the elements are floats
//   kHasIndices   whether their positions are sorted with them
//   kThreads      of a block, 256 or more
//   kItems        the elements of a thread

#include "prelude.cuh"

constexpr int kBytes = sizeof(Bits);
constexpr int kDigits = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kTile = kThreads * kItems;
using Key = decltype(Bits{} + 0U);

// A tile publishes a count for each digit: first its own, and then the total up to its end.
constexpr u32 kIsOwnCount = 1U << 30;
constexpr u32 kIsTotal = 1U << 31;
constexpr u32 kCountMask = kIsOwnCount - 1;

/// `ir::sort_key`. `flipped` has the bits to invert for a signed integer or a descending sort.
struct Order {
  Key largest_number;
  Key flipped;

  NUMWEFT_DEVICE Key key_of(Key bits) const {
    if constexpr (!kIsFloat) return bits ^ flipped;
    constexpr Key kSign = Key{1} << (8 * kBytes - 1);
    const Key magnitude = bits & (kSign - 1);
    const Key ordered = bits < kSign ? kSign + magnitude : kSign - magnitude;
    return (magnitude > largest_number ? kSign | (kSign - 1) : ordered) ^ flipped;
  }
  NUMWEFT_DEVICE u32 digit_of(Key bits, int byte) const {
    return u32(key_of(bits) >> 8 * byte) & (kDigits - 1);
  }
};

/// What is known of a row before its passes. It starts as zeros.
struct RowCounts {
  u32 digits[kBytes][kDigits];
  /// A bit for each byte in which some keys differ.
  u32 varying_bytes;
};

/// Each row is shared among `parts` blocks.
extern "C" __global__ void __launch_bounds__(kThreads)
    count_digits(const Bits* input, i64 length, u64 largest_number, u64 flipped, RowCounts* rows,
                 i64 parts) {
  __shared__ u32 counts[kBytes * kDigits];
  for (int i = threadIdx.x; i < kBytes * kDigits; i += kThreads) counts[i] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const Order order{Key(largest_number), Key(flipped)};
  const u32 row = blockIdx.x / u32(parts);
  const int size = int(length);
  input += row * length;
  const Key first_key = order.key_of(input[0]);
  Key differences = 0;
  constexpr int kLoads = 8;
  for (int start = blockIdx.x % u32(parts) * kLoads * kThreads + threadIdx.x; start < size;
       start += int(parts) * kLoads * kThreads) {
    Key elements[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) elements[i] = input[min(start + i * kThreads, size - 1)];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (start + i * kThreads >= size) break;
      differences |= order.key_of(elements[i]) ^ first_key;
#pragma unroll
      for (int byte = 0; byte < kBytes; ++byte)
        atomicAdd(&counts[byte * kDigits + order.digit_of(elements[i], byte)], 1);
    }
  }
  u32 varying = 0;
  for (int byte = 0; byte < kBytes; ++byte)
    varying |= __syncthreads_or(u8(differences >> 8 * byte) != 0) ? 1 << byte : 0;
  if (threadIdx.x == 0) atomicOr(&rows[row].varying_bytes, varying);
  for (int i = threadIdx.x; i < kBytes * kDigits; i += kThreads) {
    if (counts[i] != 0) atomicAdd(&rows[row].digits[i / kDigits][i % kDigits], counts[i]);
  }
}

/// The lanes of the warp that have this digit. Eight ballots are faster than `match.any`.
NUMWEFT_DEVICE u32 lanes_with(u32 digit) {
  u32 lanes = ~0U;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    u32 alike;
    asm volatile(
        "{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;"
        "vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
        : "=r"(alike)
        : "r"(digit), "r"(1 << bit));
    lanes &= alike;
  }
  return lanes;
}

/// The exclusive prefix sum over the first 256 threads. The whole block must call it.
NUMWEFT_DEVICE u64 sum_before(u64 own) {
  __shared__ u64 of_warps[kWarps];
  const int lane = threadIdx.x % 32;
  u64 sum = own;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const u64 earlier = __shfl_up_sync(~0U, sum, step);
    if (lane >= step) sum += earlier;
  }
  if (lane == 31) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kDigits / 32 - 1; ++warp)
    sum += warp < threadIdx.x / 32 ? of_warps[warp] : 0;
  return sum - own;
}

/// Adds up the counts of one digit in the row's `tile` earlier tiles. `status` is this tile's word
/// for the digit. Several words are read at once, since each takes a trip to the L2 cache.
NUMWEFT_DEVICE u32 look_back(const volatile u32* status, int tile) {
  constexpr int kWindow = 4;
  u32 total = 0;
  for (int back = 1;;) {
    u32 words[kWindow];
#pragma unroll
    for (int i = 0; i < kWindow; ++i) words[i] = status[-min(back + i, tile) * kDigits];
#pragma unroll
    for (int i = 0; i < kWindow; ++i) {
      if (words[i] == 0) break;
      total += words[i] & kCountMask;
      if (words[i] >= kIsTotal) return total;
      ++back;
    }
  }
}

/// One pass. Passes alternate between two buffers, so that a row's last one writes to `values`,
/// and to `indices`. `statuses` starts as zeros, and so does `ticket`.
extern "C" __global__ void __launch_bounds__(kThreads, kThreads > 256 ? 2 : 4)
    sweep(const Bits* input, i64 length, u64 largest_number, u64 flipped, const RowCounts* rows,
          i64 tiles, i64 byte_number, u32* ticket, volatile u32* statuses, Bits* values,
          Bits* spare_values, i64 wants_values, i64* indices, u32* even_indices, u32* odd_indices) {
  __shared__ Key staged[kTile];
  /// For each warp and digit: its count so far, and later where those start in the sorted tile.
  __shared__ u16 of_warps[kWarps][kDigits];
  /// For each digit, the offset from a position in the sorted tile to one in the row.
  __shared__ int moves[kDigits];
  __shared__ u32 number;
  const int thread = threadIdx.x;
  const int lane = thread % 32;
  u16* const counts = of_warps[thread / 32];
  for (int digit = lane; digit < kDigits; digit += 32) counts[digit] = 0;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  // Tiles are taken in the order in which blocks start, so a block waits only for running ones.
  if (thread == 0) number = atomicAdd(ticket, 1);
  __syncthreads();
  const u32 row = number / u32(tiles);
  const int tile = number - row * u32(tiles);
  const int byte = int(byte_number);
  const u32 passes = max(rows[row].varying_bytes, 1U);
  if ((passes >> byte & 1) == 0) return;
  const bool is_first = (passes & ((1 << byte) - 1)) == 0;
  const int later_passes = __popc(passes >> byte) - 1;
  const bool is_even = later_passes % 2 == 0;
  const i64 row_start = row * length;
  const int size = min(int(length) - tile * kTile, kTile);
  // A warp has consecutive elements, and its lanes take turns at them.
  const int first = (thread - lane) * kItems + lane;
  const i64 source = row_start + tile * kTile + first;

  const Order order{Key(largest_number), Key(flipped)};
  const Bits* const from = (is_first ? input : is_even ? spare_values : values) + source;
  Key elements[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) elements[i] = first + 32 * i < size ? from[32 * i] : 0;

  // The digit is kept above the rank. Elements past the end count as the highest digit.
  u32 ranks[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const u32 digit = first + 32 * i < size ? order.digit_of(elements[i], byte) : kDigits - 1;
    const u32 peers = lanes_with(digit);
    const u32 rank = counts[digit] + __popc(peers & ((1U << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) counts[digit] = rank + 1;
    __syncwarp();
    ranks[i] = digit << 16 | rank;
  }
  __syncthreads();

  volatile u32* const status = statuses + i64{number} * kDigits + thread;
  u32 count = 0;
  u32 in_row = 0;
  if (thread < kDigits) {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) count += of_warps[warp][thread];
    if (tile > 0) *status = kIsOwnCount | count;
    if (tile == 0) in_row = rows[row].digits[byte][thread];
  }
  // The first tile's totals start from the number of lower digits in the whole row.
  const u64 starts = sum_before(u64{in_row} << 32 | count);
  u32 before = starts >> 32;
  if (thread < kDigits) {
    if (tile == 0) *status = kIsTotal | (before + count);
    u32 start = u32(starts);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const u32 of_warp = of_warps[warp][thread];
      of_warps[warp][thread] = start;
      start += of_warp;
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    ranks[i] = u16(ranks[i]) + counts[ranks[i] >> 16];
    staged[ranks[i]] = elements[i];
  }
  u32 origins[kItems];
  if constexpr (kHasIndices) {
    const u32* const old = (is_even ? odd_indices : even_indices) + source;
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      origins[i] = !is_first && first + 32 * i < size ? old[32 * i] : tile * kTile + first + 32 * i;
  }
  if (thread < kDigits) {
    if (tile > 0) {
      before = look_back(status, tile);
      *status = kIsTotal | (before + count);
    }
    moves[thread] = before - u32(starts);
  }
  __syncthreads();

  Bits* const to = (is_even ? values : spare_values) + row_start;
  const bool writes_values = later_passes > 0 || wants_values != 0;
  int places[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int position = thread + i * kThreads;
    const Key element = staged[position];
    places[i] = moves[order.digit_of(element, byte)] + position;
    if (position < size && writes_values) to[places[i]] = element;
  }
  if constexpr (kHasIndices) {
    u32* const words = reinterpret_cast<u32*>(staged);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) words[ranks[i]] = origins[i];
    __syncthreads();
    u32* const next = (is_even ? even_indices : odd_indices) + row_start;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int position = thread + i * kThreads;
      if (position >= size) break;
      if (later_passes > 0) {
        next[places[i]] = words[position];
      } else {
        indices[row_start + places[i]] = words[position];
      }
    }
  }
}
