#pragma once

// Householder's reduction of a symmetric matrix to tridiagonal form, in one cooperative launch. The
// blocks deal out the columns like cards, and keep as many as they can in shared memory. The method
// is that of gpu/linalg/tridiagonalization.cpp: every block makes each reflector for itself, and
// one pass over its columns both updates and multiplies them.
//
// In each step the blocks exchange two vectors: the next column y, and the product q of the matrix
// with the current column. Since v is that column but for its first element and a factor, A v
// follows from those two.
//
//   kHeld     the rows of a thread

#include "mailbox.cuh"

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
/// The most columns of a block.
constexpr int kMostColumns = kThreads / kWarps;
constexpr int kChunk = 4;

NUMWEFT_DEVICE int row(int i) { return i * kThreads + threadIdx.x; }
NUMWEFT_DEVICE bool is_within(int i, int first, int end) {
  return u32(row(i) - first) < u32(end - first);
}

/// The vectors of a step. Two buffers take turns, and a number's last bit says which turn it is of.
class Exchange {
 public:
  NUMWEFT_DEVICE Exchange(Bits* mail, int step)
      : q_(settled(mail + step % 2 * 2 * kHeld * kThreads)), tag_(step / 2 % 2) {}

  NUMWEFT_DEVICE void post_q(int row, Element x) const { post_bits(q_ + row, tagged(x)); }
  /// Posts the rows of a column from `first` to `end`.
  NUMWEFT_DEVICE void post_y(const Element* column, int first, int end) const {
    const Element* const from = settled(column + threadIdx.x);
    Bits* const to = settled(q_ + kHeld * kThreads + threadIdx.x);
    Element y[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) y[i] = is_within(i, first, end) ? from[i * kThreads] : 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (is_within(i, first, end)) post_bits(to + i * kThreads, tagged(y[i]));
    }
  }

  /// Receives the rows from j - 1 on, and gives zeros for the others. The first of those is no use,
  /// but by its q the owner of that column says that it has read the other buffer.
  NUMWEFT_DEVICE void receive(int j, int n, Element (&q)[kHeld], Element (&y)[kHeld]) const {
    const Bits* const own = settled(q_ + threadIdx.x);
    Bits bits[2][kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) bits[0][i] = bits[1][i] = tag_;
    for (u32 wrong = 1; (wrong & 1) != 0;) {
      wrong = 0;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (!is_within(i, j - 1, n)) continue;
        bits[0][i] = peek(own + i * kThreads);
        bits[1][i] = peek(own + (kHeld + i) * kThreads);
      }
#pragma unroll
      for (int i = 0; i < kHeld; ++i) wrong |= (bits[0][i] ^ tag_) | (bits[1][i] ^ tag_);
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      q[i] = bit_cast<Element>(bits[0][i] ^ tag_);
      y[i] = bit_cast<Element>(bits[1][i] ^ tag_);
    }
  }

 private:
  /// Rounds the last bit away, to even, and puts the tag there.
  NUMWEFT_DEVICE Bits tagged(Element x) const {
    const Bits bits = bit_cast<Bits>(x);
    return ((x == x ? bits + (bits >> 1 & 1) : bits) & ~Bits{1}) | tag_;
  }

  Bits* q_;
  u32 tag_;
};

/// The sum of one number from each warp. Each quarter of a warp may have its own.
NUMWEFT_DEVICE Element total(const Element (&of_warps)[kWarps]) {
  Element sum = of_warps[threadIdx.x % kWarps];
#pragma unroll
  for (int span = 1; span < kWarps; span *= 2) sum += __shfl_xor_sync(kAllLanes, sum, span);
  return sum;
}

NUMWEFT_DEVICE void put_sum(Element (&of_warps)[kWarps], Element x) {
  Element one[1] = {x};
  of_warps[threadIdx.x / 32] = warp_sums(one);
}

struct Shared {
  /// The elements of v and of A v in the rows that match this block's columns.
  alignas(16) Element pairs[kMostColumns + kChunk][2];
  Element products[kMostColumns + kChunk][kWarps];
  Element along_v[kWarps];
  Element squares[kWarps];
  Element first_product;
  Element first_element;
};

class Reduction {
 public:
  NUMWEFT_DEVICE Reduction(const PanelProblem& problem, Shared& shared, Element* resident)
      : problem_(problem),
        shared_(shared),
        resident_(resident),
        n_(problem.rows),
        block_(blockIdx.x % problem.blocks),
        shift_(__ffs(problem.blocks) - 1),
        columns_(columns_before(n_)),
        a_(problem, blockIdx.x / problem.blocks),
        mail_(mail_of(problem, blockIdx.x / problem.blocks)) {}

  NUMWEFT_DEVICE void run() {
    const Exchange first(mail_, 0);
    for (int k = 0; k < columns_; ++k) {
      if (threadIdx.x == 0) first.post_q(column(k), 0);
      for (int r = threadIdx.x; is_resident(k) && r < n_; r += kThreads)
        storage(k)[r] = a_(r, column(k));
    }
    if (owns(0)) first.post_y(storage(0), 0, n_);
#pragma unroll 1
    for (int j = 0; j <= min(column(columns_ - 1), problem_.origin); ++j) step(j);
  }

 private:
  NUMWEFT_DEVICE int column(int k) const { return (k << shift_) + block_; }
  NUMWEFT_DEVICE bool owns(int c) const { return (c & (problem_.blocks - 1)) == block_; }
  NUMWEFT_DEVICE int columns_before(int c) const {
    return (c - block_ + problem_.blocks - 1) >> shift_;
  }
  /// The last columns live the longest, so they are the ones in shared memory.
  NUMWEFT_DEVICE bool is_resident(int k) const { return columns_ - k <= problem_.resident_columns; }
  NUMWEFT_DEVICE Element* storage(int k) const {
    return is_resident(k) ? resident_ + (columns_ - 1 - k) * n_ : &a_(0, column(k));
  }
  /// The previous update is v wᵀ + w vᵀ. This gives w from v and p = A v.
  NUMWEFT_DEVICE Element w_of(Element v, Element p) const {
    return fma(reflector_.tau, p, -along_ * v);
  }

  NUMWEFT_DEVICE void step(int j) {
    Element w[kHeld];
    Element x[kHeld];
    Exchange(mail_, j).receive(j, n_, w, x);
    Element along = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      w[i] = row(i) >= j ? reflector_.factor * fma(-reflector_.diagonal, x[i], w[i]) : 0;
      along = fma(v_[i], w[i], along);
      if (row(i) == j) shared_.first_product = w[i];
    }
    // The number of blocks divides that of threads, so these are all in a few threads.
    if (owns(threadIdx.x)) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (row(i) < n_) store<2>(shared_.pairs[row(i) >> shift_], {{v_[i], w[i]}});
      }
    }
    put_sum(shared_.along_v, along);
    __syncthreads();

    along_ = total(shared_.along_v) * (reflector_.tau * reflector_.tau / 2);
    const Element first_w = w_of(1, shared_.first_product);
    Element squares = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      w[i] = w_of(v_[i], w[i]);
      x[i] -= v_[i] * first_w + w[i];
      if (row(i) == j + 1) shared_.first_element = x[i];
      if (row(i) <= j) x[i] = 0;
      if (row(i) > j + 1) squares = fma(x[i], x[i], squares);
    }
    if (j == problem_.origin) return store_rest(j, w);
    const Exchange next(mail_, j + 1);
    const int first = columns_before(j + 1);
    const int chunks = (columns_ - first + kChunk - 1) / kChunk;
#pragma unroll 1
    for (int i = 0; i < chunks; ++i) {
      // Every second step goes backwards, and so starts with the columns that are still in the
      // cache.
      const int k = first + (j % 2 == 0 ? i : chunks - 1 - i) * kChunk;
      update_chunk(j, k, w, x);
      if (k == first && owns(j + 1)) next.post_y(storage(k), j, n_);
    }
    put_sum(shared_.squares, squares);
    __syncthreads();

    const int k = threadIdx.x / kWarps;
    const Element product = total(shared_.products[k]);
    if (threadIdx.x % kWarps == 0 && k < columns_ && column(k) >= j)
      next.post_q(column(k), product);
    if (owns(j) && threadIdx.x == j % kThreads) a_(j, j) = storage(j >> shift_)[j] - 2 * first_w;
    if (j + 1 < n_) make_reflector(j, x);
  }

  /// Updates some columns below row j, and multiplies them by x.
  NUMWEFT_DEVICE void update_chunk(int j, int first, const Element (&w)[kHeld],
                                   const Element (&x)[kHeld]) const {
    // So many rows are loaded before any is stored, so that their loads are in flight together.
    constexpr int kAtOnce = kHeld < 4 ? kHeld : 4;
    Element* columns[kChunk];
    Element own_v[kChunk];
    Element own_w[kChunk];
#pragma unroll
    for (int c = 0; c < kChunk; ++c) {
      columns[c] = settled(storage(min(first + c, columns_ - 1)) + threadIdx.x);
      own_v[c] = shared_.pairs[first + c][0];
      own_w[c] = w_of(own_v[c], shared_.pairs[first + c][1]);
    }
    Element sums[kChunk] = {};
#pragma unroll
    for (int start = 0; start < kHeld; start += kAtOnce) {
      if ((start + kAtOnce) * kThreads <= j + 1 || start * kThreads >= n_) continue;
      const auto is_live = [&](int c, int i) {
        return first + c < columns_ && is_within(i, j + 1, n_);
      };
      Element a[kChunk][kAtOnce] = {};
#pragma unroll
      for (int i = start; i < start + kAtOnce; ++i) {
#pragma unroll
        for (int c = 0; c < kChunk; ++c) {
          if (is_live(c, i)) a[c][i - start] = columns[c][i * kThreads];
        }
      }
#pragma unroll
      for (int i = start; i < start + kAtOnce; ++i) {
#pragma unroll
        for (int c = 0; c < kChunk; ++c) {
          // The two products are rounded alike, so that the matrix stays symmetric.
          const Element updated = a[c][i - start] - (v_[i] * own_w[c] + w[i] * own_v[c]);
          sums[c] = fma(updated, x[i], sums[c]);
          if (is_live(c, i)) columns[c][i * kThreads] = updated;
        }
      }
    }
    shared_.products[first + threadIdx.x % 32 * kChunk / 32][threadIdx.x / 32] = warp_sums(sums);
  }

  /// Leaves what is not to be reduced in global memory, with the last update made.
  NUMWEFT_DEVICE void store_rest(int j, const Element (&w)[kHeld]) const {
#pragma unroll 1
    for (int k = columns_before(j); k < columns_; ++k) {
      const Element own_v = shared_.pairs[k][0];
      const Element own_w = w_of(own_v, shared_.pairs[k][1]);
      const Element* const from = settled(storage(k) + threadIdx.x);
      Element* const to = settled(&a_(threadIdx.x, column(k)));
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (is_within(i, j, n_))
          to[i * kThreads] = from[i * kThreads] - (v_[i] * own_w + w[i] * own_v);
      }
    }
  }

  NUMWEFT_DEVICE void make_reflector(int j, const Element (&x)[kHeld]) {
    // The matrix is scaled, so a column whose squares nearly vanish is negligible.
    constexpr Element kNegligible = kIsSingle ? 0x1p-103 : 0x1p-970;
    const Element squares = total(shared_.squares);
    reflector_ = Reflector(shared_.first_element, squares < kNegligible ? 0 : squares);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) v_[i] = row(i) == j + 1 ? 1 : x[i] * reflector_.factor;
    if (!owns(j)) return;
    if (threadIdx.x == 0) a_.side<Element>(j) = reflector_.tau;
    Element* const result = settled(&a_(threadIdx.x, j));
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (is_within(i, j + 1, n_))
        result[i * kThreads] = row(i) == j + 1 ? reflector_.diagonal : v_[i];
    }
  }

  const PanelProblem& problem_;
  Shared& shared_;
  Element* resident_;
  int n_;
  int block_;
  /// The number of blocks is two to this power.
  int shift_;
  int columns_;
  Panel a_;
  Bits* mail_;
  // These describe the previous reflector.
  Reflector reflector_;
  Element along_ = 0;
  Element v_[kHeld] = {};
};

/// The matrix has contiguous columns.
extern "C" __global__ void __launch_bounds__(kThreads)
    resident_tridiagonal(const __grid_constant__ PanelProblem problem) {
  __shared__ Shared shared;
  extern __shared__ __align__(16) Element resident[];
  wait_for_earlier_kernels();
  Reduction(problem, shared, resident).run();
}
