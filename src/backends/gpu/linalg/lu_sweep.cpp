// LU with partial pivoting, as a sweep. A team holds a block of columns in registers, and each of
// its threads has whole rows of that block. Registers cannot be indexed dynamically, so each round
// rotates the rows left by one as it updates them, and the current column is always the first.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

constexpr int kSmallTeam = 16;

struct Sizes {
  /// The threads that share a block.
  int team;
  int rows_per_thread;
  int width;
  /// Whether loads and stores are staged through shared memory, so that they are coalesced.
  bool is_staged = false;

  int teams() const { return ir::kGroupSize / team; }
  /// A small team's block is its whole matrix.
  bool sweeps() const { return team > kSmallTeam; }
};

class LuKernel : public PanelKernel {
 public:
  LuKernel(const PanelTask& task, Sizes sizes, int subgroup)
      : PanelKernel(task),
        sizes_(sizes),
        width_(sizes.width),
        pools_with_barrier_(sizes.team > subgroup),
        team_(builder_, sizes.team, subgroup) {
    const Value count = integer();
    rows_ = integer();
    columns_ = integer();
    origin_ = integer();
    const Value turn = integer();
    const Value blocks = (columns_ + (width_ - 1)) / width_;
    // The teams of a workgroup have the same block of different matrices. The block that is to be
    // factored comes first, and the one that was factored last is left out.
    const Value groups_of_block = (count + (sizes.teams() - 1)) / sizes.teams();
    const Value own = builder_.group() % groups_of_block * sizes.teams() + team_.index();
    // A team past the end of the batch must still reach every barrier, but stores nothing.
    is_active_ = own < count;
    item_ = least(own, count - 1);
    const Value zero = ir::like(count, 0);
    left_ = sizes.sweeps() ? (builder_.group() / groups_of_block + turn) % blocks * width_ : zero;
    done_ = sizes.sweeps() ? turn * width_ : zero;
    top_ = ir::maximum(done_ - width_, 0);
    for (int i = 0; i < sizes.rows_per_thread; ++i)
      row_numbers_.push_back(top_ + team_.member() + i * sizes.team);
    if (sizes.is_staged)
      stage_ = builder_.shared(dtype_, ir::kGroupSize * sizes.rows_per_thread * (strip() + 1));
  }

  ir::Kernel build() {
    if (sizes_.sweeps()) {
      upper_ = builder_.shared(dtype_, sizes_.teams() * width_ * width_);
      lower_ = builder_.shared(dtype_, sizes_.teams() * width_ * width_);
      builder_.when(done_ > 0, [&] { exchange_rows(); });
    }
    builder_.when(left_ >= done_, [&] {
      for (const Values& row : load_rows()) x_.push_back(ir::make_variables(row));
      if (sizes_.sweeps()) builder_.when(done_ > 0, [&] { update(); });
      const Value steps = ir::select((left_ == done_) & (done_ < rows_),
                                     ir::minimum(least(rows_, columns_) - done_, width_), 0);
      store_rows(factor(steps), steps);
    });
    return builder_.finish("lu_sweep");
  }

 private:
  Value load(Value row, const ir::Term& column) const {
    return panel_.load(item_, least(row, rows_ - 1), ir::minimum(columns_ - 1, column));
  }
  void store(Value row, Value column, Value value) {
    builder_.when(is_active_ & (row < rows_) & (column < columns_),
                  [&] { panel_.store(item_, row, column, value); });
  }
  /// The columns of the block that was factored last.
  Value last_width() const { return ir::minimum(least(rows_, columns_) - top_, width_); }
  /// A place in the team's square of `upper_` or `lower_`.
  Value in_square(const ir::Term& row, const ir::Term& column) const {
    return (team_.index() * width_ + row) * width_ + column;
  }

  // Makes the last block's interchanges in this block. A thread takes one interchange, and traces
  // its two rows back through all of them to find where their elements come from.
  void exchange_rows() {
    const auto partner_of = [&](Value row) {
      return choose(row < top_ + last_width(),
                    side_->load(item_, least(row, top_ + last_width() - 1)) - origin_, row);
    };
    const Value own = team_.member() & (width_ - 1);
    const Values targets{top_ + own, partner_of(top_ + own)};
    Values sources = targets;
    for (int j = width_ - 1; j >= 0; --j) {
      const Value one = top_ + j;
      const Value other = partner_of(one);
      for (Value& row : sources) row = choose(row == one, other, choose(row == other, one, row));
    }
    const int columns_at_once = std::min(sizes_.team / width_, width_);
    const auto column = [&](int first) { return team_.member() / width_ + first; };
    std::vector<Values> moved;
    for (int c = 0; c < width_; c += columns_at_once) {
      moved.push_back({load(sources[0], left_ + column(c)), load(sources[1], left_ + column(c)),
                       load(targets[0], top_ + column(c))});
    }
    builder_.buffer_barrier();
    builder_.when(column(0) < width_, [&] {
      for (int c = 0; c < width_; c += columns_at_once) {
        const Values& elements = moved[c / columns_at_once];
        // Threads that share a target write the same element.
        for (int i = 0; i < 2; ++i) store(targets[i], left_ + column(c), elements[i]);
        upper_.store(in_square(own, column(c)), elements[0]);
        lower_.store(in_square(own, column(c)), elements[2]);
      }
    });
    builder_.buffer_barrier();
  }

  /// Solves for the rows of U beside the last block, and subtracts their product with its L.
  void update() {
    builder_.when(team_.member() < width_, [&] {
      Values solved;
      for (int r = 0; r < width_; ++r) {
        Value x = upper_.load(in_square(r, team_.member()));
        const Values line = load_line(lower_, in_square(r, 0), width_);
        for (int c = 0; c < r; ++c) x = ir::fma(-line[c], solved[c], x);
        solved.push_back(x);
      }
      for (int r = 1; r < width_; ++r) upper_.store(in_square(r, team_.member()), solved[r]);
    });
    const auto multipliers = [&](Value j) {
      Values column;
      for (const Value row : row_numbers_) column.push_back(load(row, top_ + j));
      return column;
    };
    const ir::Variables ahead = ir::make_variables(multipliers(ir::like(top_, 0)));
    builder_.barrier();
    builder_.loop(0, last_width(), 1, [&](Value j) {
      const Values column = ir::get(ahead);
      ir::set(ahead, multipliers(least(j + 1, last_width() - 1)));
      const Values line = load_line(upper_, in_square(j, 0), width_);
      for (size_t i = 0; i < x_.size(); ++i) {
        for (int c = 0; c < width_; ++c) x_[i][c].set(ir::fma(-column[i], line[c], x_[i][c].get()));
      }
    });
    builder_.when(team_.member() < width_,
                  [&] { ir::set(x_[0], load_line(upper_, in_square(team_.member(), 0), width_)); });
  }

  /// Pivoting moves no data: rows stay with their threads, and only their numbers are exchanged.
  /// Returns those numbers.
  Values factor(Value steps) {
    const ir::Variables places = ir::make_variables(row_numbers_);
    const ir::Memory pivot_rows = builder_.shared(dtype_, sizes_.teams() * width_);
    builder_.loop(0, steps, 1, [&](Value step) {
      const Value j = done_ + step;
      const Values before = ir::get(places);
      const Value pivot_row = find_pivot(before, j);
      for (size_t i = 0; i < x_.size(); ++i) {
        builder_.when(before[i] == pivot_row,
                      [&] { store_line(pivot_rows, team_.index() * width_, ir::get(x_[i])); });
      }
      builder_.barrier();
      const Values line = load_line(pivot_rows, team_.index() * width_, width_);
      // The pivot is scaled by a power of two, so that its reciprocal is normal.
      const Value unit = power_of_two(exponent_bits(line[0])).inverse;
      const Value divisor = choose(size(line[0]) == 0, number(1), scaled(line[0], unit));
      const Value reciprocal = number(1) / divisor;
      builder_.when(is_active_ & (team_.member() == 0),
                    [&] { side_->store(item_, j, 0, pivot_row + origin_); });
      for (size_t i = 0; i < x_.size(); ++i) {
        const Value place =
            choose(before[i] == pivot_row, j, choose(before[i] == j, pivot_row, before[i]));
        const Values row = ir::get(x_[i]);
        const Value is_below = (place > j) & (place < rows_);
        const Value multiplier = quotient(scaled(row[0], unit), divisor, reciprocal);
        places[i].set(place);
        // Finished rows and columns are skipped. Multiplying by zero would spread NaN into them.
        for (int c = 1; c < width_; ++c) {
          x_[i][c - 1].set(choose(is_below & (step < width_ - c),
                                  ir::fma(-multiplier, line[c], row[c]), row[c]));
        }
        x_[i].back().set(choose(is_below, multiplier, row[0]));
      }
    });
    return ir::get(places);
  }

  Value find_pivot(const Values& places, Value j) {
    Values best;
    for (size_t i = 0; i < x_.size(); ++i) {
      // The bits of magnitudes order like them, with NaN as the largest. It is tested for, since a
      // driver need not clear its sign.
      const Value magnitude = size(x_[i][0].get());
      const DType bits = signed_of_size(itemsize(magnitude.type()));
      const Value measure = ir::select(ir::isnan(magnitude), bits == int32 ? INT32_MAX : INT64_MAX,
                                       ir::bitcast(magnitude, bits));
      const Values own{ir::select((places[i] >= j) & (places[i] < rows_), measure, -1), places[i]};
      best = i == 0 ? own : better(best, own);
    }
    if (!pools_with_barrier_) builder_.barrier();
    return team_.total(best, &better)[1];
  }

  /// The number of columns that are staged at a time: one 32-byte memory sector of each row.
  int strip() const { return std::min(32 / itemsize(dtype_), width_); }
  Value staged(Value row, const ir::Term& column) const {
    return (team_.index() * (sizes_.team * sizes_.rows_per_thread) + row) * (strip() + 1) + column;
  }
  /// This thread's share of a strip, by row and column.
  void share_strip(FunctionRef<void(Value, Value)> visit) const {
    for (int i = 0; i < strip() * sizes_.rows_per_thread; ++i)
      visit(team_.member() / strip() + i * sizes_.team / strip(), team_.member() % strip());
  }

  std::vector<Values> load_rows() {
    std::vector<Values> rows(row_numbers_.size());
    for (int c = 0; c < width_; ++c) {
      if (stage_ && c % strip() == 0) {
        builder_.barrier();
        share_strip([&](Value row, Value i) { stage_->store(staged(row, i), load(row, i + c)); });
        builder_.barrier();
      }
      for (size_t i = 0; i < rows.size(); ++i) {
        const Value row = row_numbers_[i];
        rows[i].push_back(stage_ ? stage_->load(staged(row, c % strip())) : load(row, left_ + c));
      }
    }
    return rows;
  }

  void store_rows(const Values& places, Value rotations) {
    const auto column = [&](const ir::Term& held) {
      return left_ + ((rotations + held) & (width_ - 1));
    };
    for (int first = 0; first < width_; first += strip()) {
      if (stage_) builder_.barrier();
      for (size_t i = 0; i < x_.size(); ++i) {
        for (int c = 0; c < strip(); ++c) {
          const Value value = x_[i][first + c].get();
          stage_ ? stage_->store(staged(places[i], c), value)
                 : store(places[i], column(first + c), value);
        }
      }
      if (!stage_) continue;
      builder_.barrier();
      share_strip(
          [&](Value row, Value c) { store(row, column(c + first), stage_->load(staged(row, c))); });
    }
  }

  Sizes sizes_;
  int width_;
  bool pools_with_barrier_;
  Team team_;
  Value rows_;
  Value columns_;
  Value origin_;
  Value is_active_;
  Value item_;
  /// The first column of this team's block.
  Value left_;
  /// The columns that earlier launches have factored, and the first row of their last block.
  Value done_;
  Value top_;
  Values row_numbers_;
  std::optional<ir::Memory> stage_;
  ir::Memory upper_;
  ir::Memory lower_;
  std::vector<ir::Variables> x_;
};

constexpr int kBytesOfAThread = 512;

std::optional<Sizes> sizes_for(const Tensor& panel, const Hardware& hardware) {
  const Dims& shape = panel.shape();
  const int width = lu_block_width(shape[1], panel.dtype());
  if (width == 0) return std::nullopt;
  const auto held_by = [&](int team) {
    return static_cast<int>(power_of_two_above(ceil_div(shape[1], team)));
  };
  const int whole =
      std::max(static_cast<int>(power_of_two_above(std::min<int64_t>(shape[2], 64))), 16);
  if (shape[0] > 1 && shape[1] <= 2 * kSmallTeam && whole <= 32 &&
      2 * whole * itemsize(panel.dtype()) <= kBytesOfAThread) {
    return Sizes{kSmallTeam, held_by(kSmallTeam), whole,
                 panel.strides()[2] == 1 && hardware.shared_bytes >= 32 << 10};
  }
  // Each of four teams has two squares of shared memory.
  const bool shares_group =
      shape[1] <= 128 && 8 * width * width * itemsize(panel.dtype()) < shared_budget(hardware);
  const int team = shares_group ? 64 : ir::kGroupSize;
  return Sizes{team, held_by(team), width};
}

}  // namespace

int lu_block_width(int64_t rows, DType dtype) {
  const int64_t held = power_of_two_above(ceil_div(rows, ir::kGroupSize));
  const auto width = static_cast<int>(kBytesOfAThread / itemsize(dtype) / held);
  return width >= 4 ? std::min(width, 16) : 0;
}

int64_t widest_lu(const Tensor& matrices, const Hardware& hardware) {
  return lu_block_width(matrices.shape()[1], matrices.dtype()) *
         blocks_in_sweep(matrices, hardware);
}

bool run_lu(GpuBackend& backend, const PanelTask& task) {
  const std::optional<Sizes> sizes = sizes_for(task.panel, backend.hardware());
  if (!sizes) return false;
  const Dims& shape = task.panel.shape();
  const CompiledKernel& kernel =
      backend.kernel(MemoKey("lu sweep", task.panel.dtype(), PanelKernel::index_type_of(task),
                             sizes->team, sizes->rows_per_thread, sizes->width, sizes->is_staged),
                     [&] { return LuKernel(task, *sizes, backend.hardware().subgroup).build(); });
  const int64_t blocks = ceil_div(shape[2], sizes->width);
  // One more launch than there are blocks to factor passes the last one's interchanges on.
  const int64_t turns = blocks == 1 ? 1 : ceil_div(std::min(shape[1], shape[2]), sizes->width) + 1;
  for (int64_t turn = 0; turn < turns; ++turn) {
    Arguments arguments =
        PanelKernel::pass(task, {shape[0], shape[1], shape[2], task.origin, turn});
    arguments.expect_rounds({sizes->width});
    kernel.launch(ceil_div(shape[0], sizes->teams()) * (turn == 0 ? 1 : blocks - 1), arguments);
  }
  return true;
}

}  // namespace numweft::gpu
