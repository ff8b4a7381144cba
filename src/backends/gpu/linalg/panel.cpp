// Builds the panel steps as kernels, for panels of any size. A team of threads works on each
// matrix, in global memory.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"
#include "primitives/linalg/panel_steps.h"

namespace numweft::gpu {
namespace {

constexpr int kSmallTeam = 16;

class Machine : public PanelKernel {
 public:
  using Visit = FunctionRef<void(Value)>;
  using Term = FunctionRef<Value(Value)>;

  Machine(const PanelTask& task, DType index_type, int team_size, int subgroup)
      : PanelKernel(task, index_type),
        team_size_(team_size),
        subgroup_(subgroup),
        team_(builder_, team_size, subgroup) {
    const auto next = [&] { return builder_.scalar(index_type); };
    const Value teams = next();
    const Value pieces = next();
    const Value height = next();
    const Value all_rows = next();
    columns = next();
    origin = next();
    side_columns = next();
    zero = ir::like(teams, 0);
    // A team past the end of the batch must still reach every barrier, but writes nothing.
    const Value own = index(builder_.group()) * (ir::kGroupSize / team_size) + index(team_.index());
    is_active_ = own < teams;
    item_ = ir::minimum(own, teams - 1) / pieces;
    first_row_ = ir::minimum(own, teams - 1) % pieces * height;
    rows = ir::minimum(height, all_rows - first_row_);
    has_changed_.emplace(builder_.constant(int32, 1));
  }

  ir::Kernel build(PanelStep step) {
    panel_steps::run(*this, step);
    return builder_.finish("panel");
  }

  Value at(Value r, Value c) const {
    return panel_.load(panel_.offset({item_, first_row_ + r, c}));
  }
  void set(Value r, Value c, Value value) const {
    panel_.store(panel_.offset({item_, first_row_ + r, c}), value);
  }
  Value side(Value r, Value c) const { return side_->load(side_->offset({item_, r, c})); }
  void set_side(Value j, Value value) const { side_->store(side_->offset({item_, j}), value); }
  void set_side(Value r, Value c, Value value) const {
    side_->store(side_->offset({item_, r, c}), value);
  }
  static void exchange() { ir::require(false, "exchanges have a kernel of their own"); }
  void set_pivot(Value j, Value row) const { set_side(j, ir::cast(row + origin, int32)); }

  void loop(Value begin, Value end, Visit body) { builder_.loop(begin, end, 1, body); }
  void when(Value condition, FunctionRef<void()> body) { builder_.when(condition, body); }
  void sync() { builder_.buffer_barrier(); }
  void each(Value begin, Value end, Visit body) {
    share(begin, ir::select(is_active_, end, begin), body);
    sync();
  }

  void each_pair(Value first_row, Value end_row, Value first, Value end,
                 FunctionRef<void(Value, Value)> body) {
    const Value height = end_row - first_row;
    each(zero, height * (end - first),
         [&](Value i) { body(first_row + i % height, first + i / height); });
  }

  Value sum(Value begin, Value end, Term term) {
    // The first row is always there, and its term tells the dtype.
    const ir::Variable total(ir::like(term(zero), 0));
    share(begin, end, [&](Value i) { total.set(total.get() + term(i)); });
    return pooled({total.get()}, &add_each)[0];
  }

  std::pair<Value, Value> largest(Value begin, Value end, Term measure) {
    const ir::Variables best = ir::make_variables({measure(begin), begin});
    share(begin, end, [&](Value i) { ir::set(best, better(ir::get(best), {measure(i), i})); });
    const Values found = pooled(ir::get(best), &better);
    sync();
    return {found[0], found[1]};
  }

  void subtract(Value first_row, Value end_row, Value first, Value end, Value j, Term factor_of) {
    const Value width = end - first;
    each(zero, (end_row - first_row) * width, [&](Value i) {
      const Value r = first_row + i / width;
      const Value c = first + i % width;
      set(r, c, ir::fma(-at(r, j), factor_of(c), at(r, c)));
    });
  }

  void subtract_sum(Value first_row, Value c, Value first, Value end, Term factor_of) {
    each(first_row, rows, [&](Value r) {
      const ir::Variable rest(at(r, c));
      builder_.loop(
          first, end, 1, [&](Value j) { rest.set(ir::fma(-at(r, j), factor_of(j), rest.get())); },
          /*unroll=*/8);
      set(r, c, rest.get());
    });
  }

  void note_change(Value changes) {
    has_changed_->set(has_changed_->get() | ir::cast(changes & is_active_, int32));
  }
  /// Repeats `body` until no team of the workgroup changes its matrix. An extra round leaves a
  /// converged matrix as it is.
  void until_converged(int most, FunctionRef<void()> body) {
    loop(zero, zero + most, [&](Value /*round*/) {
      builder_.barrier();
      when(
          Team(builder_, ir::kGroupSize, subgroup_).total({has_changed_->get()}, &add_each)[0] != 0,
          [&] {
            has_changed_->set(builder_.constant(int32, 0));
            body();
          });
    });
  }

  Value zero;
  Value rows;
  Value columns;
  Value origin;
  Value side_columns;

 private:
  Value index(Value x) const { return ir::cast(x, index_type_); }
  void share(Value begin, Value end, Visit body) {
    builder_.loop(begin + index(team_.member()), end, team_size_, body);
  }
  Values pooled(const Values& values, Combine combine) {
    if (team_size_ > subgroup_) builder_.barrier();
    return team_.total(values, combine);
  }

  int team_size_;
  int subgroup_;
  Team team_;
  Value is_active_;
  Value item_;
  Value first_row_;
  std::optional<ir::Variable> has_changed_;
};

}  // namespace

/// Each level of the blocked recursion costs launches, so a panel is as wide as registers allow.
int64_t GpuBackend::widest_panel(PanelStep step, const Tensor& matrices) const {
  const int64_t count = matrices.shape()[0];
  const int64_t rows = matrices.shape()[1];
  if (step == PanelStep::kSubstitute && are_many_small_systems(count, rows))
    return kWidestSmallTriangle;
  if (step == PanelStep::kSubstitute && has_few_right_sides(matrices, hardware()))
    return ir::kGroupSize;
  const int64_t widest = widest_in_registers(step, rows, matrices.dtype());
  return widest > 0 ? widest : 16;
}

void GpuBackend::panel(const PanelTask& task) {
  const auto indices_for = [](const Tensor& x) {
    return index_type_for(x.shape(), {Access::of(x, x.shape())});
  };
  const DType index_type =
      std::max(indices_for(task.panel), task.side ? indices_for(*task.side) : int32);
  if (task.step == PanelStep::kExchange) return run_exchange(*this, task, index_type);
  if (index_type == int32 && (run_small_triangles(*this, task) || run_in_registers(*this, task) ||
                              run_large_triangles(*this, task)))
    return;

  constexpr int64_t kIndependentRows = 32;
  const Dims& shape = task.panel.shape();
  const int64_t height =
      task.has_independent_rows() ? std::min(shape[1], kIndependentRows) : shape[1];
  const int64_t pieces = ceil_div(shape[1], height);
  const int64_t teams = shape[0] * pieces;
  const bool is_small = task.step >= PanelStep::kOrthogonalize ||
                        (height <= 2 * kSmallTeam && teams > 4 * hardware().processors);
  const int team = is_small ? kSmallTeam : ir::kGroupSize;
  Arguments arguments = PanelKernel::pass(task);
  for (const int64_t number : {teams, pieces, height, shape[1], shape[2], task.origin,
                               task.side ? task.side->shape()[2] : 0})
    arguments.integer(number);
  // For each column, a step goes over the rest of the panel, or of the band and the right sides.
  const int64_t width = task.is_banded() ? height + task.side->shape()[2] : shape[2];
  arguments.expect_rounds(
      {task.step == PanelStep::kReduceColumn ? 1 : shape[2], ceil_div(height * width, team)});
  kernel(MemoKey("panel", task.step, task.panel.dtype(), index_type, team), [&] {
    return Machine(task, index_type, team, hardware().subgroup).build(task.step);
  }).launch(ceil_div(teams, ir::kGroupSize / team), arguments);
}

}  // namespace numweft::gpu
