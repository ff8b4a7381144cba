#pragma once

// Cholesky factorisation of a wide panel in one launch, as a dataflow of tiles. A block holds one
// tile in registers. It subtracts the products of the tiles to its left as they arrive by mail, and
// then factors or solves its own. All of that goes by strips of 16 columns, so that a tile is only
// a strip behind those that it depends on.
//
// The mail is L by columns, with whole tiles, and with the reciprocals of its diagonal.

#include "mailbox.cuh"

constexpr int kThreads = 256;
constexpr int kTile = 64;
constexpr int kStrip = 16;
/// The strips of a tile, and the elements that a thread has in each.
constexpr int kOwn = kTile / kStrip;

using Strip = Element[kStrip][kTile + 4];
using Sums = Element[kOwn][kOwn];

/// The operands of an update: the strips in the rows of this tile, and in the rows of the diagonal
/// tile. The second is stored in the order in which threads need its rows.
struct Operands {
  alignas(16) Strip own;
  alignas(16) Strip diagonal;

  NUMWEFT_DEVICE static int place(int row) { return row % kStrip * kOwn + row / kStrip; }
};

// Where a thread's element i of a strip is. Tensor cores decide that for doubles.

NUMWEFT_DEVICE int own_row(int i) {
  if constexpr (kIsSingle) return (threadIdx.x % 8 + threadIdx.x / 128 * 8) * kOwn + i;
  return threadIdx.x / 32 % 4 * 16 + i / 2 * 8 + threadIdx.x % 32 / 4;
}
NUMWEFT_DEVICE int own_column(int i) {
  if constexpr (kIsSingle) return threadIdx.x / 8 % kStrip;
  return threadIdx.x / 128 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/// Subtracts the product of the operands from the strips from `kFirst` on.
template <int kFirst>
NUMWEFT_DEVICE void subtract(const Operands& operands, float (&x)[kOwn][kOwn]) {
#pragma unroll 8
  for (int k = 0; k < kStrip; ++k) {
    const auto left = load<kOwn>(&operands.own[k][own_row(0)]);
    const auto right = load<kOwn>(&operands.diagonal[k][own_column(0) * kOwn]);
#pragma unroll
    for (int c = kFirst; c < kOwn; ++c) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) x[i][c] = fma(-left.lanes[i], right.lanes[c], x[i][c]);
    }
  }
}

template <int kFirst>
NUMWEFT_DEVICE void subtract(const Operands& operands, double (&x)[kOwn][kOwn]) {
  const int column = threadIdx.x / 128 * 8 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int first = 0; first < kStrip; first += 4) {
    const int k = first + threadIdx.x % 4;
    const Pack<Element, 2> right[2] = {load<2>(&operands.diagonal[k][column * kOwn]),
                                       load<2>(&operands.diagonal[k][column * kOwn + 2])};
    const double left[2] = {-operands.own[k][own_row(0)], -operands.own[k][own_row(2)]};
#pragma unroll
    for (int c = kFirst; c < kOwn; ++c) {
      const double b = right[c / 2].lanes[c % 2];
#if __CUDA_ARCH__ >= 900
      asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
          " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+d"(x[0][c]), "+d"(x[1][c]), "+d"(x[2][c]), "+d"(x[3][c])
          : "d"(left[0]), "d"(left[1]), "d"(b));
#else
#pragma unroll
      for (int i = 0; i < kOwn; i += 2) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(x[i][c]), "+d"(x[i + 1][c])
            : "d"(left[i / 2]), "d"(b));
      }
#endif
    }
  }
}

class TileOfL {
 public:
  NUMWEFT_DEVICE TileOfL(const PanelProblem& problem, int ticket)
      : problem_(problem),
        a_(problem, ticket % problem.count),
        mail_(mail_of(problem, ticket % problem.count)),
        pitch_((problem.rows + kTile - 1) / kTile * kTile) {
    // Tickets go down each column of tiles in turn.
    top_ = ticket / problem.count * kTile;
    for (left_ = 0; top_ >= pitch_; top_ += left_ - pitch_) left_ += kTile;
    // Beyond the matrix there is an identity, which needs no special care.
    for_each_element([&](int row, int column, Element& x) {
      const Element given =
          a_(min(max(row, column), problem.rows - 1), min(column, problem.columns - 1));
      x = is_in_triangle(row, column) ? given : row == column;
    });
  }

  NUMWEFT_DEVICE void subtract_earlier(Operands (&operands)[2]) {
    const auto places_from = [&](int first) {
      return [=, this](int i) { return loaded(first, i % kOwn, i < kOwn ? left_ : top_); };
    };
    Letter<2 * kOwn> letter;
    if (left_ > 0) letter.request(places_from(0));
#pragma unroll 1
    for (int first = 0; first < left_; first += kStrip) {
      letter.wait(is_urgent(), places_from(first));
      Operands& current = operands[first / kStrip % 2];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        current.diagonal[loaded_column(i)][Operands::place(threadIdx.x % kTile)] = letter[i];
        current.own[loaded_column(i)][threadIdx.x % kTile] = letter[kOwn + i];
      }
      letter.request(places_from(min(first + kStrip, left_ - kStrip)));
      __syncthreads();
      subtract<0>(current, x_);
    }
  }

  /// Each round shifts the strips left by one, so that the current one is always the first.
  NUMWEFT_DEVICE void finish(Strip& given, Operands& operands) {
#pragma unroll 1
    for (int first = left_; first < min(left_ + kTile, problem_.columns); first += kStrip) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwn; ++i) given[own_column(i)][own_row(i)] = x_[i][0];
      top_ == left_ ? factor_strip(first, given, operands) : solve_strip(first, given, operands);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const int row = top_ + own_row(i);
        const int column = first + own_column(i);
        if (is_in_triangle(row, column)) a_(row, column) = operands.own[own_column(i)][own_row(i)];
      }
      if (first + kStrip == left_ + kTile) break;
      subtract<1>(operands, x_);
#pragma unroll
      for (int c = 1; c < kOwn; ++c) {
#pragma unroll
        for (int i = 0; i < kOwn; ++i) x_[i][c - 1] = x_[i][c];
      }
    }
  }

 private:
  NUMWEFT_DEVICE bool is_in_triangle(int row, int column) const {
    return row >= column && row < problem_.rows && column < problem_.columns;
  }
  /// The tiles on and just under the diagonal are the critical path.
  NUMWEFT_DEVICE bool is_urgent() const { return top_ - left_ <= kTile; }
  NUMWEFT_DEVICE Bits* mail(int row, int column) const {
    return mail_ + (i64{column} * pitch_ + row);
  }
  NUMWEFT_DEVICE static int loaded_column(int i) { return threadIdx.x / kTile + i * kOwn; }
  /// Element i of what this thread loads of the strip at column `first`, from row `top` down.
  NUMWEFT_DEVICE const Bits* loaded(int first, int i, int top) const {
    return mail(top + threadIdx.x % kTile, first + loaded_column(i));
  }
  NUMWEFT_DEVICE void for_each_element(const auto& visit) {
#pragma unroll
    for (int c = 0; c < kOwn; ++c) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        visit(top_ + own_row(i), left_ + c * kStrip + own_column(i), x_[i][c]);
    }
  }

  // A lane has a row. Half of each warp has a copy of the strip's triangle, and factors it by
  // shuffles. The other half has rows below that.
  NUMWEFT_DEVICE void factor_strip(int first, const Strip& given, Operands& operands) const {
    __syncthreads();
    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32;
    const int start = first - left_;
    if (warp > 0 && start + (warp + 1) * kStrip >= kTile) return;
    const int down = lane < kStrip ? lane : warp * kStrip + lane;
    const bool owns_row = start + down < kTile && (warp == 0 || lane >= kStrip);
    const int row = (start + down) % kTile;
    Element x[kStrip];
#pragma unroll
    for (int c = 0; c < kStrip; ++c) x[c] = given[c][row];
    Element own_pivot = 0;
    Element own_inverse = 0;
    Element pivot = __shfl_sync(kAllLanes, x[0], 0);
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      const Element inverse = inverse_root_of(pivot);
      if (lane == j) {
        own_pivot = pivot;
        own_inverse = inverse;
      }
      x[j] *= inverse;
      if (j + 1 < kStrip) pivot = __shfl_sync(kAllLanes, fma(-x[j], x[j], x[j + 1]), j + 1);
#pragma unroll
      for (int c = j + 1; c < kStrip; ++c) x[c] = fma(-x[j], __shfl_sync(kAllLanes, x[j], c), x[c]);
    }
    if (!owns_row) return;
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      operands.own[j][row] = x[j];
      operands.diagonal[j][Operands::place(down)] = x[j];
      if (lane == j) x[j] = own_inverse;
    }
    post_row(top_ + row, first, x);
    if (lane < kStrip) operands.own[lane][row] = root_from(own_pivot, own_inverse);
  }

  /// It is NaN unless the pivot is positive.
  NUMWEFT_DEVICE static Element inverse_root_of(Element pivot) {
    // A tiny pivot is magnified, since the quick inverse root takes no subnormal number. Its last
    // step turns zero and negative numbers into NaN.
    const Element scale = pivot < Element(0x1p-100) ? 0x1p32 : 1;
    return quick_inverse_root(pivot * (scale * scale)) * scale;
  }

  NUMWEFT_DEVICE void post_row(int row, int first, const Element (&x)[kStrip]) const {
    Bits* const start = settled(mail(row, first));
#pragma unroll
    for (int j = 0; j < kStrip; ++j) post(start + j * pitch_, x[j]);
  }

  NUMWEFT_DEVICE void solve_strip(int first, const Strip& given, Operands& operands) const {
    const int down = threadIdx.x % kTile;
    if (first + down < left_ + kTile) {
      const auto places = [&](int i) { return loaded(first, i, first); };
      Letter<kOwn> letter;
      letter.request(places);
      letter.wait(is_urgent(), places);
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        operands.diagonal[loaded_column(i)][Operands::place(down)] = letter[i];
    }
    __syncthreads();
    if (threadIdx.x >= kTile) return;
    Element x[kStrip];
#pragma unroll
    for (int c = 0; c < kStrip; ++c) x[c] = given[c][down];
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      x[j] *= operands.diagonal[j][Operands::place(j)];
#pragma unroll
      for (int c = j + 1; c < kStrip; ++c)
        x[c] = fma(-x[j], operands.diagonal[j][Operands::place(c)], x[c]);
    }
    post_row(top_ + down, first, x);
#pragma unroll
    for (int j = 0; j < kStrip; ++j) operands.own[j][down] = x[j];
  }

  const PanelProblem& problem_;
  Panel a_;
  Bits* mail_;
  int pitch_;
  int top_;
  int left_;
  Sums x_;
};

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    tiled_cholesky(const __grid_constant__ PanelProblem problem) {
  __shared__ Operands operands[2];
  wait_for_earlier_kernels();
  TileOfL tile(problem, take_ticket(problem));
  tile.subtract_earlier(operands);
  tile.finish(operands[1].own, operands[0]);
}
