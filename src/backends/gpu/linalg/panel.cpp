// Chooses the kernel of a panel step. Where no other kernel takes it, a team of threads runs the
// step's general algorithm on each matrix, in global memory.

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

  Machine(const PanelTask& task, int team_size, int subgroup)
      : PanelKernel(task),
        team_size_(team_size),
        subgroup_(subgroup),
        team_(builder_, team_size, subgroup) {
    const auto next = [&] { return builder_.scalar(index_type_); };
    const Value count = next();
    rows = next();
    columns = next();
    origin = next();
    side_columns = next();
    zero = ir::like(count, 0);
    // A team past the end of the batch must still reach every barrier, but writes nothing.
    const Value own = index(builder_.group()) * (ir::kGroupSize / team_size) + index(team_.index());
    is_active_ = own < count;
    item_ = ir::minimum(own, count - 1);
  }

  ir::Kernel build(PanelStep step) {
    panel_steps::run(*this, step);
    return builder_.finish("panel");
  }

  Value at(Value r, Value c) const { return panel_.load(item_, r, c); }
  void set(Value r, Value c, Value value) const { panel_.store(item_, r, c, value); }
  Value side(Value r, Value c) const { return side_->load(item_, r, c); }
  void set_side(Value j, Value value) const { side_->store(item_, j, 0, value); }
  void set_side(Value r, Value c, Value value) const { side_->store(item_, r, c, value); }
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
};

void run_in_memory(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const bool is_small = shape[1] <= 2 * kSmallTeam && shape[0] > 4 * backend.hardware().processors;
  const int team = is_small ? kSmallTeam : ir::kGroupSize;
  const int64_t side_columns = task.side ? task.side->shape()[2] : 0;
  Arguments arguments =
      PanelKernel::pass(task, {shape[0], shape[1], shape[2], task.origin, side_columns});
  // For each column, a step goes over the rest of the panel, or of the band and the right sides.
  const int64_t width = task.is_banded() ? shape[1] + side_columns : shape[2];
  arguments.expect_rounds(
      {task.step == PanelStep::kReduceColumn ? 1 : shape[2], ceil_div(shape[1] * width, team)});
  backend
      .kernel(
          MemoKey("panel", task.step, task.panel.dtype(), PanelKernel::index_type_of(task), team),
          [&] { return Machine(task, team, backend.hardware().subgroup).build(task.step); })
      .launch(ceil_div(shape[0], ir::kGroupSize / team), arguments);
}

}  // namespace

int64_t GpuBackend::widest_panel(PanelStep step, const Tensor& matrices) const {
  const auto or_in_memory = [](int64_t widest) { return widest > 0 ? widest : 16; };
  switch (step) {
    case PanelStep::kLu: return or_in_memory(widest_lu(matrices, hardware()));
    case PanelStep::kCholesky: return or_in_memory(widest_cholesky(matrices, hardware()));
    case PanelStep::kHouseholder: return or_in_memory(widest_householder(matrices, hardware()));
    case PanelStep::kReflect: return most_reflectors(matrices, hardware());
    case PanelStep::kTridiagonalize: return widest_tridiagonalization(matrices);
    default: return widest_triangle(matrices, hardware());
  }
}

void GpuBackend::panel(const PanelTask& task) {
  bool is_done = false;
  switch (task.step) {
    case PanelStep::kExchange: return run_exchange(*this, task);
    case PanelStep::kSubstitute:
    case PanelStep::kSubstituteUnit: return run_substitution(*this, task);
    case PanelStep::kRankOneUpdate: return run_rank_one_update(*this, task);
    case PanelStep::kReflect: return run_reflect(*this, task);
    case PanelStep::kTridiagonalize: return run_tridiagonalization(*this, task);
    case PanelStep::kLu: is_done = run_lu(*this, task); break;
    case PanelStep::kCholesky: is_done = run_cholesky(*this, task); break;
    case PanelStep::kHouseholder: is_done = run_householder(*this, task); break;
    default: break;
  }
  if (!is_done) run_in_memory(*this, task);
}

}  // namespace numweft::gpu
