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

constexpr int kWarps = 16;
constexpr int kThreads = 32 * kWarps;
/// The most columns of a block.
constexpr int kMostColumns = kThreads / kWarps;
constexpr int kChunk = 8;

/// The vectors of a step. Two buffers take turns, and a number's last bit says which turn it is of.
class Exchange {
 public:
  NUMWEFT_DEVICE Exchange(Bits* mail, int step)
      : q_(mail + step % 2 * 2 * kHeld * kThreads), tag_(step / 2 % 2) {}

  NUMWEFT_DEVICE void post_q(int row, Element x) const { post_bits(q_ + row, tagged(x)); }
  NUMWEFT_DEVICE void post_y(int row, Element x) const { post_q(kHeld * kThreads + row, x); }

  /// Receives the rows from j on, and gives zeros for the others. It also waits for the row of q
  /// before those, by which the owner of that column says that it has read the other buffer.
  NUMWEFT_DEVICE void receive(int j, int n, Element (&q)[kHeld], Element (&y)[kHeld]) const {
    Bits bits[2][kHeld];
    for (Bits wrong = 1; (wrong & 1) != 0;) {
      wrong = 0;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int row = i * kThreads + threadIdx.x;
        bits[0][i] = row >= j - 1 && row < n ? peek(q_ + row) : tag_;
        bits[1][i] = row >= j && row < n ? peek(q_ + kHeld * kThreads + row) : tag_;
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
  Bits tag_;
};

/// The sum of one number from each warp. Each half of a warp may have its own.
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
      for (int r = threadIdx.x; r < n_; r += kThreads) {
        if (column(k) == 0) first.post_y(r, a_(r, 0));
        if (is_resident(k)) storage(k)[r] = a_(r, column(k));
      }
    }
#pragma unroll 1
    for (int j = 0; j <= column(columns_ - 1); ++j) step(j);
  }

 private:
  NUMWEFT_DEVICE static int row(int i) { return i * kThreads + threadIdx.x; }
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
      if (owns(row(i)) && row(i) < n_) store<2>(shared_.pairs[row(i) >> shift_], {{v_[i], w[i]}});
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
      if (row(i) == j && owns(j)) a_(j, j) = storage(j >> shift_)[j] - 2 * first_w;
      if (row(i) == j + 1) shared_.first_element = x[i];
      if (row(i) <= j) x[i] = 0;
      if (row(i) > j + 1) squares = fma(x[i], x[i], squares);
    }
    const Exchange next(mail_, j + 1);
#pragma unroll 1
    for (int k = columns_before(j + 1); k < columns_; k += kChunk) update_chunk(j, k, w, x, next);
    put_sum(shared_.squares, squares);
    __syncthreads();

    const int k = threadIdx.x / kWarps;
    const Element product = total(shared_.products[k]);
    if (threadIdx.x % kWarps == 0 && k < columns_ && column(k) >= j)
      next.post_q(column(k), product);
    if (j + 1 < n_) make_reflector(j, x);
  }

  /// Updates some columns below row j, and multiplies them by x.
  NUMWEFT_DEVICE void update_chunk(int j, int first, const Element (&w)[kHeld],
                                   const Element (&x)[kHeld], const Exchange& next) const {
    // So many columns are loaded before any is stored, so that their loads are in flight together.
    constexpr int kAtOnce = kHeld <= 2 ? 4 : kHeld <= 4 || kIsSingle ? 2 : 1;
    Element sums[kChunk] = {};
#pragma unroll
    for (int start = 0; start < kChunk; start += kAtOnce) {
      if (first + start >= columns_) break;
      const auto is_live = [&](int c, int i) {
        return first + start + c < columns_ && row(i) > j && row(i) < n_;
      };
      Element a[kAtOnce][kHeld];
#pragma unroll
      for (int c = 0; c < kAtOnce; ++c) {
#pragma unroll
        for (int i = 0; i < kHeld; ++i)
          a[c][i] = is_live(c, i) ? storage(first + start + c)[row(i)] : 0;
      }
#pragma unroll
      for (int c = 0; c < kAtOnce; ++c) {
        const int k = first + start + c;
        const Pack<Element, 2> pair = load<2>(shared_.pairs[k]);
        const Element own_w = w_of(pair.lanes[0], pair.lanes[1]);
#pragma unroll
        for (int i = 0; i < kHeld; ++i) {
          // The two products are rounded alike, so that the matrix stays symmetric.
          a[c][i] -= v_[i] * own_w + w[i] * pair.lanes[0];
          sums[start + c] = fma(a[c][i], x[i], sums[start + c]);
          if (is_live(c, i)) storage(k)[row(i)] = a[c][i];
          if (start + c == 0 && column(k) == j + 1 && is_live(c, i)) next.post_y(row(i), a[c][i]);
        }
      }
    }
    shared_.products[first + threadIdx.x % 32 * kChunk / 32][threadIdx.x / 32] = warp_sums(sums);
  }

  NUMWEFT_DEVICE void make_reflector(int j, const Element (&x)[kHeld]) {
    // The matrix is scaled, so a column whose squares nearly vanish is negligible.
    constexpr Element kNegligible = kIsSingle ? 0x1p-103 : 0x1p-970;
    const Element squares = total(shared_.squares);
    reflector_ = Reflector(shared_.first_element, squares < kNegligible ? 0 : squares);
    if (owns(j) && threadIdx.x == 0) a_.side<Element>(j) = reflector_.tau;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      v_[i] = row(i) == j + 1 ? 1 : x[i] * reflector_.factor;
      if (owns(j) && row(i) > j && row(i) < n_)
        a_(row(i), j) = row(i) == j + 1 ? reflector_.diagonal : v_[i];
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
