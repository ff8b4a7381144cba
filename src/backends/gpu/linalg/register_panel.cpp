// Panel steps whose threads keep whole rows in registers. Registers cannot be indexed dynamically,
// so each round rotates the rows left by one as it updates them, and the current column is always
// the first.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"
#include "primitives/linalg/panel_steps.h"

namespace numweft::gpu {
namespace {

constexpr int kSmallTeam = 16;
constexpr int kNarrowest = 16;

struct Sizes {
  /// The threads that share a matrix.
  int team;
  int rows_per_thread;
  int width;
  /// Whether loads and stores are staged through shared memory, so that they are coalesced.
  bool is_staged = false;
};

class RegisterKernel : public PanelKernel {
 public:
  RegisterKernel(const PanelTask& task, Sizes sizes, int subgroup)
      : PanelKernel(task, int32),
        width_(sizes.width),
        pools_with_barrier_(sizes.team > subgroup),
        team_size_(sizes.team),
        team_(builder_, sizes.team, subgroup) {
    const Value teams = builder_.scalar(int32);
    const Value pieces = builder_.scalar(int32);
    rows_ = builder_.scalar(int32);
    columns_ = builder_.scalar(int32);
    origin_ = builder_.scalar(int32);
    // A team past the end of the batch must still reach every barrier, but has no rows.
    const Value own = builder_.group() * (ir::kGroupSize / sizes.team) + team_.index();
    is_active_ = own < teams;
    item_ = ir::minimum(own, teams - 1) / pieces;
    for (int i = 0; i < sizes.rows_per_thread; ++i)
      row_numbers_.push_back((own % pieces + i) * sizes.team + team_.member());
    if (sizes.is_staged)
      stage_ = builder_.shared(dtype_, ir::kGroupSize * sizes.rows_per_thread * (strip() + 1));
    for (const Values& row : load_rows()) x_.push_back(ir::make_variables(row));
  }

  ir::Kernel build(PanelStep step) {
    switch (step) {
      case PanelStep::kLu: lu(); break;
      case PanelStep::kHouseholder: householder(); break;
      case PanelStep::kCholesky: cholesky(); break;
      default: substitute(step == PanelStep::kSubstituteUnit);
    }
    return builder_.finish("register_panel");
  }

 private:
  Value offset(Value row, Value column) const { return panel_.offset({item_, row, column}); }
  Value has_row(Value row) const { return is_active_ & (row < rows_); }
  int vector_length() const { return kVectorBytes / itemsize(dtype_); }

  Values load_line(const ir::Memory& from, Value start, int count) const {
    Values line;
    for (int c = 0; c < count; c += vector_length()) {
      for (const Value value : from.load(start + c, vector_length())) line.push_back(value);
    }
    return line;
  }

  /// Broadcasts the row whose label is `wanted` to the team, through shared memory. `wait` must end
  /// in a barrier.
  Values shared_row(const Values& labels, Value wanted, FunctionRef<void()> wait) {
    const ir::Memory line = builder_.shared(dtype_, ir::kGroupSize / team_size_ * width_);
    const Value start = team_.index() * width_;
    for (size_t i = 0; i < labels.size(); ++i) {
      builder_.when(labels[i] == wanted, [&] {
        const Values row = ir::get(x_[i]);
        for (int c = 0; c < width_; c += vector_length())
          line.store(start + c, Values(row.begin() + c, row.begin() + c + vector_length()));
      });
    }
    wait();
    return load_line(line, start, width_);
  }

  Values pooled(const Values& values, Combine combine) {
    if (!pools_with_barrier_) builder_.barrier();
    return team_.total(values, combine);
  }

  /// Subtracts `multiplier` times `line` from a row, and shifts the row left by one.
  static void update(const ir::Variables& row, Value multiplier, const Values& line) {
    for (size_t c = 1; c < line.size(); ++c)
      row[c - 1].set(ir::fma(-multiplier, line[c], row[c].get()));
  }

  /// Zeroes `line` in the finished columns, which have rotated round to the end, so that `update`
  /// does not change them.
  Values without_finished(Values line, Value j) {
    for (int c = 1; c < width_; ++c) line[c] = choose(j < width_ - c, line[c], number(0));
    return line;
  }

  /// The number of columns that are staged at a time: one 32-byte memory sector of each row.
  int strip() const { return std::min(32 / itemsize(dtype_), width_); }
  Value staged(Value row, const ir::Term& column) const {
    return (team_.index() * (team_size_ * std::ssize(row_numbers_)) + row) * (strip() + 1) + column;
  }
  /// This thread's share of a strip, by row and column.
  void share_strip(FunctionRef<void(Value, Value)> visit) const {
    for (int i = 0; i < strip() * std::ssize(row_numbers_); ++i)
      visit(team_.member() / strip() + i * team_size_ / strip(), team_.member() % strip());
  }

  Value load(Value row, const ir::Term& column) {
    const Value element =
        panel_.load(offset(ir::minimum(row, rows_ - 1), ir::minimum(columns_ - 1, column)));
    return choose((row < rows_) & (column < columns_), element, number(0));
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
        rows[i].push_back(stage_ ? stage_->load(staged(row, c % strip())) : load(row, c));
      }
    }
    return rows;
  }

  void store_rows(const Values& places) {
    const auto store = [&](Value row, const ir::Term& held, Value value) {
      const Value column = (least(rows_, columns_) + held) & (width_ - 1);
      builder_.when(has_row(row) & (column < columns_),
                    [&] { panel_.store(offset(row, column), value); });
    };
    for (int first = 0; first < width_; first += strip()) {
      if (stage_) builder_.barrier();
      for (size_t i = 0; i < x_.size(); ++i) {
        for (int c = 0; c < strip(); ++c) {
          const Value value = x_[i][first + c].get();
          stage_ ? stage_->store(staged(places[i], c), value) : store(places[i], first + c, value);
        }
      }
      if (!stage_) continue;
      builder_.barrier();
      share_strip([&](Value row, Value c) { store(row, c + first, stage_->load(staged(row, c))); });
    }
  }

  void set_side(Value j, Value value) {
    builder_.when(is_active_ & (team_.member() == 0),
                  [&] { side_->store(side_->offset({item_, j}), value); });
  }

  /// For steps that store each column when it is finished. Later rounds need fewer registers.
  void for_each_column(FunctionRef<void(Value j, int live)> round) {
    for (int live = width_; live >= kNarrowest; live /= 2) {
      const int end = live > kNarrowest ? width_ - live / 2 : width_;
      builder_.loop(width_ - live, ir::minimum(columns_, end), 1, [&](Value j) { round(j, live); });
    }
  }

  // Pivoting moves no data: rows stay with their threads, and only their row numbers are exchanged.
  void lu() {
    const ir::Variables places = ir::make_variables(row_numbers_);
    builder_.loop(0, least(rows_, columns_), 1, [&](Value j) {
      const Values before = ir::get(places);
      Values best;
      for (size_t i = 0; i < x_.size(); ++i) {
        const Value measure = size(x_[i][0].get());
        // NaN counts as infinity, or the threads could disagree about the pivot.
        const Value ordered = ir::select(ir::isnan(measure), INFINITY, measure);
        const Values own{ir::select(before[i] >= j, ordered, -1), before[i]};
        best = i == 0 ? own : better(best, own);
      }
      const Value pivot_row = pooled(best, &better)[1];
      const Values top =
          without_finished(shared_row(before, pivot_row, [&] { builder_.barrier(); }), j);
      const Value divisor = choose(size(top[0]) == 0, number(1), top[0]);
      set_side(j, pivot_row + origin_);
      for (size_t i = 0; i < x_.size(); ++i) {
        const Value place =
            choose(before[i] == pivot_row, j, choose(before[i] == j, pivot_row, before[i]));
        const Value first = x_[i][0].get();
        const Value is_below = (place > j) & (place < rows_);
        // Rows that need no multiplier divide the pivot by itself, since dividing a zero takes a
        // GPU's slow path.
        const Value multiplier = choose(is_below, first, divisor) / divisor;
        places[i].set(place);
        update(x_[i], choose(is_below, multiplier, number(0)), top);
        x_[i].back().set(choose(is_below, multiplier, first));
      }
    });
    store_rows(ir::get(places));
  }

  void householder() {
    const Values& rows = row_numbers_;
    builder_.loop(0, least(rows_, columns_), 1, [&](Value j) {
      Value peak = real(number(0));
      for (size_t i = 0; i < x_.size(); ++i)
        peak = choose(rows[i] >= j, ir::maximum(peak, size(x_[i][0].get())), peak);
      const Values top = shared_row(
          {rows.begin(),
           rows.begin() +
               ceil_div(std::min<int64_t>(width_, std::ssize(rows) * team_size_), team_size_)},
          j, [&] { peak = pooled({peak}, &maximum_each)[0]; });
      const Value unit = ir::select(peak == 0, 1, peak);
      // The dot products with the other columns use the unnormalised vector, so they share one
      // reduction with its length.
      Values scaled;
      Values sums(width_, number(0));
      for (size_t i = 0; i < x_.size(); ++i) {
        const Value is_below = (rows[i] > j) & (rows[i] < rows_);
        scaled.push_back(
            choose(is_below, over(choose(is_below, x_[i][0].get(), widen(unit)), unit), number(0)));
        for (int c = 0; c < width_; ++c)
          sums[c] = ir::fma(conj(scaled[i]), c == 0 ? scaled[i] : x_[i][c].get(), sums[c]);
      }
      sums = pooled(sums, &add_each);
      const panel_steps::Reflector reflector(*this, top[0], unit, real(sums[0]));
      for (int c = 1; c < width_; ++c)
        sums[c] = conj(reflector.tau) * ir::fma(conj(reflector.factor), sums[c], top[c]);
      sums = without_finished(sums, j);
      set_side(j, reflector.tau);
      for (size_t i = 0; i < x_.size(); ++i) {
        const Value first = x_[i][0].get();
        const Value v = scaled[i] * reflector.factor;
        update(x_[i], choose(rows[i] == j, number(1), v), sums);
        x_[i].back().set(choose(rows[i] > j, v, choose(rows[i] == j, reflector.diagonal, first)));
      }
    });
    store_rows(rows);
  }

  // What lies above the diagonal only reaches registers that are never stored.
  void cholesky() {
    const ir::Memory columns = builder_.shared(dtype_, 2 * ir::kGroupSize);
    const Value row = row_numbers_[0];
    for_each_column([&](Value j, int live) {
      const Value start = (j & 1) * ir::kGroupSize + team_.index() * width_;
      const Value first = x_[0][0].get();
      columns.store(start + ((row - j) & (width_ - 1)), conj(first));
      builder_.barrier();
      builder_.when(has_row(row) & (row >= j), [&] {
        const Values column = load_line(columns, start, live);
        const Value pivot = choose(real(column[0]) > 0, real(column[0]), nan());
        update(x_[0], over(first, pivot), column);
        panel_.store(offset(row, j),
                     choose(row == j, widen(sqrt(pivot)), over(first, sqrt(pivot))));
      });
    });
  }

  void substitute(bool is_unit) {
    // Shared memory holds each column of the triangle, from its diagonal down.
    const ir::Memory triangle = builder_.shared(dtype_, width_ * width_);
    for (int first = 0; first < width_ * width_; first += ir::kGroupSize) {
      const Value i = builder_.thread() + first;
      const Value r = ir::minimum(i / width_ + i % width_, columns_ - 1);
      triangle.store(i, side_->load(side_->offset({item_, r, ir::minimum(i / width_, r)})));
    }
    builder_.barrier();
    builder_.when(has_row(row_numbers_[0]), [&] {
      for_each_column([&](Value j, int live) {
        const Values column = load_line(triangle, j * width_, live);
        const Value solved = is_unit ? x_[0][0].get() : x_[0][0].get() / column[0];
        update(x_[0], solved, column);
        panel_.store(offset(row_numbers_[0], j), solved);
      });
    });
  }

  int width_;
  bool pools_with_barrier_;
  int team_size_;
  Team team_;
  Value rows_;
  Value columns_;
  Value origin_;
  Value is_active_;
  Value item_;
  Values row_numbers_;
  std::optional<ir::Memory> stage_;
  std::vector<ir::Variables> x_;
};

std::optional<Sizes> sizes_for(const PanelTask& task, const Hardware& hardware) {
  const Dims& shape = task.panel.shape();
  const int widest = widest_in_registers(task.step, shape[1], task.panel.dtype());
  if (shape[2] > widest) return std::nullopt;
  const int width = std::clamp(static_cast<int>(power_of_two_above(shape[2])),
                               std::min(kNarrowest, widest), widest);
  if (task.step == PanelStep::kCholesky)
    return shape[1] == shape[2] ? std::optional(Sizes{width, 1, width}) : std::nullopt;
  if (task.has_independent_rows()) return Sizes{ir::kGroupSize, 1, width};
  const int team = shape[1] <= 2 * kSmallTeam && shape[0] > 1 ? kSmallTeam : ir::kGroupSize;
  return Sizes{
      team, static_cast<int>(power_of_two_above(ceil_div(shape[1], team))), width,
      team == kSmallTeam && task.panel.strides()[2] == 1 && hardware.shared_bytes >= 32 << 10};
}

}  // namespace

bool run_in_registers(GpuBackend& backend, const PanelTask& task) {
  const std::optional<Sizes> sizes = sizes_for(task, backend.hardware());
  if (!sizes) return false;
  const Dims& shape = task.panel.shape();
  const int64_t pieces = task.has_independent_rows() ? ceil_div(shape[1], sizes->team) : 1;
  Arguments arguments = PanelKernel::pass(task);
  for (const int64_t number : {shape[0] * pieces, pieces, shape[1], shape[2], task.origin})
    arguments.integer(number);
  arguments.expect_rounds({shape[2]});
  backend
      .kernel(MemoKey("register panel", task.step, task.panel.dtype(), sizes->team,
                      sizes->rows_per_thread, sizes->width, sizes->is_staged),
              [&] {
                return RegisterKernel(task, *sizes, backend.hardware().subgroup).build(task.step);
              })
      .launch(ceil_div(shape[0] * pieces, ir::kGroupSize / sizes->team), arguments);
  return true;
}

}  // namespace numweft::gpu
