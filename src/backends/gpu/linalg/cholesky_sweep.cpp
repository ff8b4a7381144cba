// Cholesky factorisation, as a sweep. A workgroup has some rows of a block of columns, and a copy
// of that block's diagonal tile. Since each factors its own copy, none waits for another. Matrices
// no larger than a tile have a kernel of their own, in which a thread has one row.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

constexpr int kTile = 32;
/// The threads side by side in a tile, and the columns of each.
constexpr int kAcross = ir::kGroupSize / kTile;
constexpr int kColumns = kTile / kAcross;

/// The distance between columns in shared memory, for a workgroup with `tiles` tiles of its own.
int pitch_for(int tiles) { return (tiles + 1) * kTile + 1; }

/// The tiles that a workgroup has besides the diagonal one, or 0 if shared memory is too small.
int tiles_for(DType dtype, const Hardware& hardware) {
  int tiles = 2;
  while (tiles > 0 && (pitch_for(tiles) + 2) * kTile * itemsize(dtype) > shared_budget(hardware))
    --tiles;
  return tiles;
}

class SweepKernel : public PanelKernel {
 public:
  SweepKernel(const PanelTask& task, int tiles)
      : PanelKernel(task),
        tiles_(tiles),
        down_(builder_.thread() / kAcross),
        across_(builder_.thread() % kAcross),
        block_(builder_.shared(dtype_, kTile * pitch_for(tiles))) {
    const Value count = integer();
    rows_ = integer();
    columns_ = integer();
    const Value turn = integer();
    const Value pieces = integer();
    const Value is_owed = integer();
    // A diagonal tile cannot be overwritten while other workgroups read it. So it is owed to the
    // next launch, whose first workgroup factors it again and stores it.
    const Value job = builder_.group() / count - is_owed;
    const Value is_late = job < 0;
    const Value piece = ir::select(is_late, 0, job % pieces);
    const Value block = turn + ir::select(is_late, -1, job / pieces);
    item_ = builder_.group() % count;
    left_ = block * kTile;
    earlier_ = (least(block, turn) - 1) * kTile;
    factors_ = block <= turn;
    stores_diagonal_ = (piece == 0) & ((block != turn) | (pieces == 1));
    first_row_ = choose(is_late, rows_, left_ + kTile + piece * (tiles * kTile));
  }

  ir::Kernel build() {
    builder_.when(stores_diagonal_ | (first_row_ < rows_), [&] {
      for (int i = 0; i <= tiles_; ++i) {
        Values row;
        for (int c = 0; c < kColumns; ++c) row.push_back(load(i, left_ + column(c)));
        x_.push_back(ir::make_variables(row));
      }
      builder_.when(earlier_ >= 0, [&] { update(); });
      builder_.when(factors_, [&] { factor(); });
      for_each_element([&](int i, int c) {
        const Value is_owned = i == 0 ? stores_diagonal_ & (down_ >= column(c)) : row(i) < rows_;
        builder_.when(is_owned & (row(i) < rows_) & (left_ + column(c) < columns_),
                      [&] { panel_.store(item_, row(i), left_ + column(c), x_[i][c].get()); });
      });
    });
    return builder_.finish("cholesky_sweep");
  }

 private:
  /// This thread's row in a tile. Tile 0 is the diagonal one.
  Value row(int tile) const {
    return (tile == 0 ? left_ : first_row_ + (tile - 1) * kTile) + down_;
  }
  Value column(int c) const { return across_ + c * kAcross; }
  Value load(int tile, Value column) const {
    return panel_.load(item_, least(row(tile), rows_ - 1), least(column, columns_ - 1));
  }
  Value in_block(Value row, Value column) const { return column * pitch_for(tiles_) + row; }
  Value own_place(int tile, int c) const { return in_block(down_ + tile * kTile, column(c)); }
  void for_each_element(FunctionRef<void(int tile, int c)> visit) const {
    for (int i = 0; i <= tiles_; ++i) {
      for (int c = 0; c < kColumns; ++c) visit(i, c);
    }
  }

  /// Subtracts the product of column j of `block_` with its adjoint, from this thread's columns
  /// from `first` on. `weighted` may scale the elements of the adjoint.
  void subtract(Value j, int first, FunctionRef<Value(Value)> weighted) {
    for (int c = first; c < kColumns; ++c) {
      const Value right = weighted(conj(block_.load(in_block(column(c), j))));
      for (int i = 0; i <= tiles_; ++i) {
        if (c == first) left_factors_[i] = block_.load(in_block(down_ + i * kTile, j));
        x_[i][c].set(ir::fma(-left_factors_[i], right, x_[i][c].get()));
      }
    }
  }

  void update() {
    for_each_element(
        [&](int i, int c) { block_.store(own_place(i, c), load(i, earlier_ + column(c))); });
    builder_.barrier();
    builder_.loop(
        0, ir::like(left_, kTile), 1, [&](Value j) { subtract(j, 0, [](Value x) { return x; }); },
        /*unroll=*/4);
    builder_.barrier();
  }

  // The columns go to `block_` as they are finished, but are not divided by their roots until the
  // end. What lies above the diagonal only reaches registers that are never stored.
  void factor() {
    const auto pivot_of = [&](Value j) {
      const Value pivot = real(block_.load(in_block(j, j)));
      return choose(pivot > 0, pivot, nan());
    };
    const Value width = ir::minimum(columns_ - left_, kTile);
    for (int c = 0; c < kColumns; ++c) {
      builder_.loop(c * kAcross, ir::minimum(width, (c + 1) * kAcross), 1, [&](Value j) {
        builder_.when(column(c) == j, [&] {
          for (int i = 0; i <= tiles_; ++i) block_.store(own_place(i, c), x_[i][c].get());
        });
        builder_.barrier();
        // The pivot is scaled, because its own reciprocal might overflow.
        const Value pivot = pivot_of(j);
        const Value unit = power_of_two(exponent_bits(pivot)).inverse;
        const Value reciprocal = 1 / (pivot * unit);
        subtract(j, c, [&](Value x) { return scaled(scaled(x, unit), reciprocal); });
      });
    }
    const ir::Memory roots = builder_.shared(real_dtype(dtype_), 2 * kTile);
    builder_.when(builder_.thread() < width, [&] {
      const Value root = sqrt(pivot_of(builder_.thread()));
      roots.store(2 * builder_.thread(), {root, 1 / root});
    });
    builder_.barrier();
    for (int c = 0; c < kColumns; ++c) {
      const Values root = roots.load(2 * column(c), 2);
      for (int i = 0; i <= tiles_; ++i) {
        const Value x = scaled(block_.load(own_place(i, c)), root[1]);
        x_[i][c].set(i == 0 ? choose(down_ == column(c), widen(root[0]), x) : x);
      }
    }
  }

  int tiles_;
  Value down_;
  Value across_;
  ir::Memory block_;
  Value rows_;
  Value columns_;
  Value item_;
  /// The first column of this workgroup's block, and of the block that updates it.
  Value left_;
  Value earlier_;
  Value factors_;
  Value stores_diagonal_;
  Value first_row_;
  std::array<Value, 3> left_factors_;
  std::vector<ir::Variables> x_;
};

/// Each round shifts a thread's row left by one, so that the current column is always the first.
class SmallKernel : public PanelKernel {
 public:
  using PanelKernel::PanelKernel;

  ir::Kernel build(int width) {
    const Value count = integer();
    const Value side = integer();
    const Value row = builder_.thread() & (width - 1);
    const Value own = builder_.group() * (ir::kGroupSize / width) + builder_.thread() / width;
    const Value item = least(own, count - 1);
    Values given;
    for (int c = 0; c < width; ++c)
      given.push_back(panel_.load(item, least(row, side - 1), ir::minimum(side - 1, c)));
    const ir::Variables x = ir::make_variables(given);
    const ir::Memory columns = builder_.shared(dtype_, 2 * ir::kGroupSize);
    builder_.loop(0, side, 1, [&](Value j) {
      const Value start = (j & 1) * ir::kGroupSize + (builder_.thread() - row);
      const Value first = x[0].get();
      columns.store(start + ((row - j) & (width - 1)), conj(first));
      builder_.barrier();
      builder_.when((own < count) & (row < side) & (row >= j), [&] {
        const Values column = load_line(columns, start, width);
        const Value pivot = choose(real(column[0]) > 0, real(column[0]), nan());
        const Value multiplier = over(first, pivot);
        for (int c = 1; c < width; ++c) x[c - 1].set(ir::fma(-multiplier, column[c], x[c].get()));
        panel_.store(item, row, j, choose(row == j, widen(sqrt(pivot)), over(first, sqrt(pivot))));
      });
    });
    return builder_.finish("small_cholesky");
  }
};

void run_small(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const int width = std::max(static_cast<int>(power_of_two_above(shape[2])), 8);
  Arguments arguments = PanelKernel::pass(task, {shape[0], shape[2]});
  arguments.expect_rounds({shape[2]});
  backend
      .kernel(
          MemoKey("small cholesky", task.panel.dtype(), PanelKernel::index_type_of(task), width),
          [&] { return SmallKernel(task).build(width); })
      .launch(ceil_div(shape[0], ir::kGroupSize / width), arguments);
}

}  // namespace

int64_t widest_cholesky(const Tensor& matrices, const Hardware& hardware) {
  const int tiles = tiles_for(matrices.dtype(), hardware);
  if (tiles == 0) return 0;
  // The workgroups of a launch should all run at once.
  const int64_t pieces = matrices.shape()[0] * ceil_div(matrices.shape()[1], tiles * kTile);
  const int64_t blocks = 3 * int64_t{hardware.processors} / std::max<int64_t>(pieces, 1);
  return kTile * power_of_two_above(std::max<int64_t>(blocks, 4));
}

bool run_cholesky(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  if (shape[1] == shape[2] && shape[2] <= kTile) {
    run_small(backend, task);
    return true;
  }
  const int tiles = tiles_for(task.panel.dtype(), backend.hardware());
  if (tiles == 0) return false;
  const CompiledKernel& kernel = backend.kernel(
      MemoKey("cholesky sweep", task.panel.dtype(), PanelKernel::index_type_of(task)),
      [&] { return SweepKernel(task, tiles).build(); });
  const int64_t blocks = ceil_div(shape[2], kTile);
  int64_t owed = 0;
  for (int64_t turn = 0; turn < blocks + owed; ++turn) {
    const int64_t below = shape[1] - (turn + 1) * kTile;
    const int64_t pieces = ceil_div(std::max<int64_t>(below, 1), tiles * kTile);
    const int64_t jobs = owed + pieces * (turn == 0 ? 1 : blocks - turn);
    Arguments arguments =
        PanelKernel::pass(task, {shape[0], shape[1], shape[2], turn, pieces, owed});
    arguments.expect_rounds({kTile});
    kernel.launch(shape[0] * jobs, arguments);
    owed = turn < blocks && pieces > 1 ? 1 : 0;
  }
  return true;
}

}  // namespace numweft::gpu
