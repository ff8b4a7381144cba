// Householder QR as a sweep, and the product of its reflectors with a matrix. A block of columns is
// held in registers. Each column belongs to one team, so that its dot product with a reflector is
// one reduction, and reflectors reach the teams through shared memory.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"
#include "primitives/linalg/panel_steps.h"

namespace numweft::gpu {
namespace {

struct Sizes {
  /// The threads that share a column, and the rows of each.
  int team;
  int rows;
  /// The teams that share a block, and the columns of each.
  int teams;
  int columns;

  int width() const { return teams * columns; }
  int threads() const { return team * teams; }
  /// The blocks in a workgroup. They are the same block of different matrices.
  int blocks() const { return ir::kGroupSize / threads(); }
  int height() const { return team * rows; }
};

class HouseholderKernel : public PanelKernel {
 public:
  HouseholderKernel(const PanelTask& task, Sizes sizes, int subgroup)
      : PanelKernel(task),
        sizes_(sizes),
        factors_(task.step == PanelStep::kHouseholder),
        team_(builder_, sizes.team, subgroup),
        own_team_(team_.index() & (sizes.teams - 1)),
        own_block_(builder_.thread() / sizes.threads()) {
    const Value count = integer();
    rows_ = integer();
    columns_ = integer();
    done_ = integer();
    if (!factors_) reflectors_.emplace(declare(dtype_, false));
    const Value groups_of_block = (count + (sizes.blocks() - 1)) / sizes.blocks();
    const Value own = builder_.group() % groups_of_block * sizes.blocks() + own_block_;
    // A team past the end of the batch must still reach every barrier, but stores nothing.
    is_active_ = own < count;
    item_ = least(own, count - 1);
    const Value zero = ir::like(count, 0);
    left_ = builder_.group() / groups_of_block * sizes.width() + (factors_ ? done_ : zero);
    top_ = factors_ ? ir::maximum(done_ - sizes.width(), 0) : zero;
    if (sizes.teams > 1) vector_ = builder_.shared(dtype_, sizes.blocks() * sizes.height());
  }

  ir::Kernel build() {
    for (int c = 0; c < sizes_.columns; ++c) {
      Values column;
      for (int i = 0; i < sizes_.rows; ++i) {
        const Value x = panel_.load(item_, least(row(i), rows_ - 1),
                                    least(left_ + own_team_ + c * sizes_.teams, columns_ - 1));
        column.push_back(choose(row(i) < rows_, x, number(0)));
      }
      x_.push_back(ir::make_variables(column));
    }
    const Value end = factors_ ? least(done_, rows_) : done_;
    builder_.when(top_ < end, [&] { apply_stored(end); });
    // Registers cannot be indexed dynamically, so the columns move up as the first are finished.
    builder_.loop(left_, least(left_ + sizes_.width(), columns_), sizes_.teams, [&](Value first) {
      if (factors_) {
        const Value last = least(first + sizes_.teams, least(rows_, columns_));
        builder_.loop(first, choose(left_ == done_, last, first), 1,
                      [&](Value j) { factor_column(j, j - first); });
      }
      for (int i = 0; i < sizes_.rows; ++i) {
        builder_.when(is_active_ & (row(i) < rows_) & (first + own_team_ < columns_),
                      [&] { panel_.store(item_, row(i), first + own_team_, x_[0][i].get()); });
      }
      for (int c = 1; c < sizes_.columns; ++c) ir::set(x_[c - 1], ir::get(x_[c]));
    });
    return builder_.finish(factors_ ? "householder_sweep" : "reflect");
  }

 private:
  Value row(const ir::Term& i) const {
    return top_ + team_.member() + i.beside(top_) * sizes_.team;
  }

  /// The place in `vector_` of a thread's row i. A thread's rows are adjacent in runs of a vector.
  Value in_vector(const ir::Term& i) const {
    const Value slot = i.beside(top_);
    const Value thread = own_block_ * sizes_.team + team_.member();
    return (slot / run() * (sizes_.blocks() * sizes_.team) + thread) * run() + slot % run();
  }
  int run() const { return std::min(kVectorBytes / itemsize(dtype_), sizes_.rows); }
  Values read_vector() const {
    Values v;
    for (int i = 0; i < sizes_.rows; i += run()) {
      for (const Value x : vector_.load(in_vector(i), run())) v.push_back(x);
    }
    return v;
  }

  static Value dot(const Values& v, const Values& x) {
    // Two chains of additions are half as long as one.
    Values sums;
    for (size_t i = 0; i < v.size(); ++i) {
      if (i < 2) {
        sums.push_back(conj(v[i]) * x[i]);
      } else {
        sums[i % 2] = ir::fma(conj(v[i]), x[i], sums[i % 2]);
      }
    }
    return sums.size() > 1 ? sums[0] + sums[1] : sums[0];
  }

  void subtract(int c, const Values& v, Value weight) const {
    for (int i = 0; i < sizes_.rows; ++i) x_[c][i].set(ir::fma(-v[i], weight, x_[c][i].get()));
  }

  /// Applies the reflectors from `top_` to `end`: their adjoints in order for a factorisation, and
  /// otherwise themselves from the last.
  void apply_stored(Value end) {
    const MatrixOperand& stored = factors_ ? panel_ : *reflectors_;
    const auto number_of = [&](Value step) { return factors_ ? top_ + step : end - 1 - step; };
    // The teams share the loading of a reflector, a step before they use it.
    const int share = std::max(sizes_.rows / sizes_.teams, 1);
    const auto slot = [&](int i) { return (own_team_ + i * sizes_.teams) & (sizes_.rows - 1); };
    const auto fetch = [&](Value step) {
      const Value j = number_of(least(step, end - top_ - 1));
      Values part;
      for (int i = 0; i < share; ++i)
        part.push_back(stored.load(item_, least(row(slot(i)), rows_ - 1), j));
      part.push_back(side_->load(item_, j));
      return part;
    };
    const ir::Variables ahead = ir::make_variables(fetch(ir::like(end, 0)));
    builder_.loop(0, end - top_, 1, [&](Value step) {
      Values v = ir::get(ahead);
      ir::set(ahead, fetch(step + 1));
      const Value tau = factors_ ? conj(v.back()) : v.back();
      v.pop_back();
      const Value j = number_of(step);
      for (int i = 0; i < share; ++i) {
        const Value r = row(slot(i));
        v[i] = choose((r > j) & (r < rows_), v[i], choose(r == j, number(1), number(0)));
      }
      builder_.barrier();
      if (sizes_.teams > 1) {
        builder_.when(own_team_ < sizes_.rows, [&] {
          for (int i = 0; i < share; ++i) vector_.store(in_vector(slot(i)), v[i]);
        });
        builder_.barrier();
        v = read_vector();
      }
      Values sums;
      for (const ir::Variables& column : x_) sums.push_back(dot(v, ir::get(column)));
      sums = team_.total(sums, &add_each);
      for (int c = 0; c < sizes_.columns; ++c) subtract(c, v, tau * sums[c]);
    });
  }

  /// Shares row j within each team, and the first column of the team `owner` among all teams.
  std::pair<Values, Values> share_row_and_column(Value j, Value owner) {
    const ir::Memory rows = builder_.shared(dtype_, ir::kGroupSize / sizes_.team * sizes_.columns);
    builder_.barrier();
    for (int i = 0; i < rows_near_diagonal(); ++i) {
      builder_.when(row(i) == j, [&] {
        Values line;
        for (const ir::Variables& column : x_) line.push_back(column[i].get());
        store_line(rows, team_.index() * sizes_.columns, line);
      });
    }
    const Values own = ir::get(x_[0]);
    if (sizes_.teams > 1) {
      builder_.when(own_team_ == owner, [&] {
        for (int i = 0; i < sizes_.rows; i += run())
          vector_.store(in_vector(i), Values(own.begin() + i, own.begin() + i + run()));
      });
    }
    builder_.barrier();
    Values line = load_line(rows, team_.index() * sizes_.columns, sizes_.columns);
    line.push_back(rows.load((team_.index() - own_team_ + owner) * sizes_.columns));
    return {line, sizes_.teams > 1 ? read_vector() : own};
  }

  /// Only so many of a thread's rows can be on or above the diagonal in this launch.
  int rows_near_diagonal() const {
    return std::min(static_cast<int>(ceil_div(2 * sizes_.width(), sizes_.team)), sizes_.rows);
  }

  // Every team makes the reflector for itself. The dot products use the vector before it is
  // normalised, so that they share one reduction with its length.
  void factor_column(Value j, Value owner) {
    auto [line, v] = share_row_and_column(j, owner);
    const Value first = line.back();
    Value exponent = exponent_bits(first);
    for (int i = 0; i < sizes_.rows; ++i) {
      if (i < rows_near_diagonal()) v[i] = choose(row(i) > j, v[i], number(0));
      exponent = ir::maximum(exponent, exponent_bits(v[i]));
    }
    const PowerOfTwo unit = power_of_two(team_.total({exponent}, &maximum_each)[0]);
    for (Value& x : v) x = scaled(x, unit.inverse);
    Values sums;
    for (const ir::Variables& column : x_) sums.push_back(dot(v, ir::get(column)));
    sums.push_back(real(dot(v, v)));
    sums = team_.total(sums, &add_each);
    const panel_steps::Reflector reflector(*this, scaled(first, unit.inverse),
                                           ir::like(unit.value, 1), sums.back());
    for (int i = 0; i < sizes_.rows; ++i) {
      v[i] = v[i] * reflector.factor;
      if (i < rows_near_diagonal()) v[i] = choose(row(i) == j, number(1), v[i]);
    }
    for (int c = 0; c < sizes_.columns; ++c) {
      const Value weight = conj(reflector.tau) * ir::fma(conj(reflector.factor), sums[c], line[c]);
      c == 0 ? builder_.when(own_team_ > owner, [&] { subtract(c, v, weight); })
             : subtract(c, v, weight);
    }
    builder_.when(own_team_ == owner, [&] {
      const Value diagonal = scaled(reflector.diagonal, unit.value);
      for (int i = 0; i < sizes_.rows; ++i) {
        x_[0][i].set(i >= rows_near_diagonal()
                         ? v[i]
                         : choose(row(i) > j, v[i], choose(row(i) == j, diagonal, x_[0][i].get())));
      }
      builder_.when(is_active_ & (team_.member() == 0),
                    [&] { side_->store(item_, j, 0, reflector.tau); });
    });
  }

  Sizes sizes_;
  bool factors_;
  Team team_;
  Value own_team_;
  Value own_block_;
  Value rows_;
  Value columns_;
  /// The reflectors that have been made.
  Value done_;
  std::optional<MatrixOperand> reflectors_;
  Value is_active_;
  Value item_;
  /// The first column and row of this block.
  Value left_;
  Value top_;
  ir::Memory vector_;
  /// By column, and then by row.
  std::vector<ir::Variables> x_;
};

std::optional<Sizes> sizes_for(const Tensor& matrices, const Hardware& hardware) {
  const Dims& shape = matrices.shape();
  const int bytes = itemsize(matrices.dtype());
  // Registers limit the rows of a thread, and so does the shared memory that a reflector needs.
  const int most_rows = bytes == 16 || hardware.shared_bytes < 32 << 10 ? 8 : 16;
  if (shape[1] > ir::kGroupSize * most_rows) return std::nullopt;
  const auto height = static_cast<int>(power_of_two_above(std::max<int64_t>(shape[1], 4)));
  // Many small matrices do best with few threads to a column, and so with few shuffles.
  if (height <= 64 && shape[0] > hardware.processors) {
    const int rows = std::min(height, 8);
    const auto width = static_cast<int>(power_of_two_above(std::clamp<int64_t>(shape[2], 4, 32)));
    return Sizes{height / rows, rows, width / 2, 2};
  }
  const int team = std::max(height / most_rows, 32);
  const int teams = ir::kGroupSize / team;
  return Sizes{team, std::max(height / team, 4), teams,
               std::min(16 / teams, 512 / (most_rows * bytes))};
}

const CompiledKernel& kernel_for(GpuBackend& backend, const PanelTask& task, Sizes sizes) {
  return backend.kernel(
      MemoKey("householder", task.step, task.panel.dtype(), PanelKernel::index_type_of(task),
              sizes.team, sizes.rows, sizes.teams, sizes.columns),
      [&] { return HouseholderKernel(task, sizes, backend.hardware().subgroup).build(); });
}

}  // namespace

int64_t widest_householder(const Tensor& matrices, const Hardware& hardware) {
  const std::optional<Sizes> sizes = sizes_for(matrices, hardware);
  return sizes ? sizes->width() * blocks_in_sweep(matrices, hardware) : 0;
}

bool run_householder(GpuBackend& backend, const PanelTask& task) {
  const std::optional<Sizes> sizes = sizes_for(task.panel, backend.hardware());
  if (!sizes) return false;
  const Dims& shape = task.panel.shape();
  const CompiledKernel& kernel = kernel_for(backend, task, *sizes);
  const int width = sizes->width();
  // The columns of a wide matrix that lie beyond its square get only the last launch's update.
  for (int64_t done = 0; done < shape[2] && done < shape[1] + width; done += width) {
    Arguments arguments = PanelKernel::pass(task, {shape[0], shape[1], shape[2], done});
    arguments.expect_rounds({width, sizes->teams});
    const int64_t blocks = done == 0 ? 1 : ceil_div(shape[2] - done, width);
    kernel.launch(ceil_div(shape[0], sizes->blocks()) * blocks, arguments);
  }
  return true;
}

int64_t most_reflectors(const Tensor& matrices, const Hardware& hardware) {
  const std::optional<Sizes> sizes = sizes_for(matrices, hardware);
  if (!sizes) return 0;
  // Products take fewer steps for each reflector, but several launches. They win once the rows are
  // many, or the workgroups no longer run at once.
  const Dims& shape = matrices.shape();
  const int64_t groups = ceil_div(shape[0], sizes->blocks()) * ceil_div(shape[2], sizes->width());
  return shape[1] <= 512 && groups <= hardware.processors ? shape[1] : 64;
}

void run_reflect(GpuBackend& backend, const PanelTask& task) {
  const Sizes sizes = sizes_for(task.panel, backend.hardware()).value();
  const Dims& shape = task.panel.shape();
  const int64_t reflectors = task.side->shape()[1];
  Arguments arguments = PanelKernel::pass(task, {shape[0], shape[1], shape[2], reflectors});
  MatrixOperand::pass(arguments, *task.reflectors);
  arguments.expect_rounds({reflectors});
  kernel_for(backend, task, sizes)
      .launch(ceil_div(shape[0], sizes.blocks()) * ceil_div(shape[2], sizes.width()), arguments);
}

}  // namespace numweft::gpu
