// Writes the panel steps down as kernels. A team of threads has a matrix, which stays in its
// buffer.

#include <algorithm>
#include <limits>

#include "backends/gpu/team.h"
#include "core/panel_steps.h"

namespace numweft::gpu {
namespace {

constexpr int kSmallTeam = 16;

struct PanelForm {
  PanelStep step;
  DType dtype;
  /// bool if there is none.
  DType side;
  bool writes_side;
  DType index_type;
  int team;
  int subgroup;
};

class Machine {
 public:
  using Visit = FunctionRef<void(Value)>;
  using Term = FunctionRef<Value(Value)>;

  explicit Machine(const PanelForm& form)
      : form_(form), team_(builder_, form.team, form.subgroup), panel_(declare(form.dtype, true)) {
    if (form.side != bool_) side_.emplace(declare(form.side, form.writes_side));
    const auto next = [&] { return builder_.scalar(form.index_type); };
    const Value teams = next();
    const Value pieces = next();
    const Value height = next();
    const Value all_rows = next();
    columns = next();
    side_rows = next();
    origin_ = next();
    zero = ir::like(teams, 0);
    // A spare team keeps the others company at their barriers, and writes nothing.
    const Value own = index(builder_.group()) * (ir::kGroupSize / form.team) + index(team_.index());
    is_active_ = own < teams;
    item_ = ir::minimum(own, teams - 1) / pieces;
    first_row_ = ir::minimum(own, teams - 1) % pieces * height;
    rows = ir::minimum(height, all_rows - first_row_);
    has_changed_.emplace(builder_.constant(int32, 1));
  }

  ir::Kernel build() {
    panel_steps::run(*this, form_.step);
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
  Value pivot(Value j) const {
    return ir::minimum(ir::maximum(index(side(j, zero)) - origin_, 0), columns - 1);
  }
  void set_pivot(Value j, Value row) const { set_side(j, ir::cast(row + origin_, int32)); }

  void loop(Value begin, Value end, Visit body) { builder_.loop(begin, end, 1, body); }
  void when(Value condition, FunctionRef<void()> body) { builder_.when(condition, body); }
  void sync() { builder_.buffer_barrier(); }
  void each(Value begin, Value end, Visit body) {
    share(begin, ir::select(is_active_, end, begin), body);
    sync();
  }

  Value sum(Value begin, Value end, Term term) {
    // The first row is always there, and its term tells the dtype.
    const ir::Variable total(ir::like(term(zero), 0));
    share(begin, end, [&](Value i) { total.set(total.get() + term(i)); });
    return pooled({total.get()}, &add_each)[0];
  }

  std::pair<Value, Value> largest(Value begin, Value end, Term measure) {
    const auto better = [](const Values& a, const Values& b) {
      return select_each((b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])), b, a);
    };
    const ir::Variables best = ir::make_variables({measure(begin), begin});
    share(begin, end, [&](Value i) { ir::set(best, better(ir::get(best), {measure(i), i})); });
    const Values found = pooled(ir::get(best), better);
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

  void note_change(Value changes) {
    has_changed_->set(has_changed_->get() | ir::cast(changes & is_active_, int32));
  }
  /// The whole group goes on while any team changes its matrix. That does nothing to one that is
  /// still.
  void until_still(int most, FunctionRef<void()> body) {
    loop(zero, zero + most, [&](Value /*round*/) {
      builder_.barrier();
      when(Team(builder_, ir::kGroupSize, form_.subgroup)
                   .total({has_changed_->get()}, &add_each)[0] != 0,
           [&] {
             has_changed_->set(builder_.constant(int32, 0));
             body();
           });
    });
  }

  static Value least(Value a, Value b) { return ir::minimum(a, b); }
  static Value choose(Value condition, Value a, Value b) { return ir::select(condition, a, b); }
  Value number(int value) { return builder_.constant(form_.dtype, value); }
  Value widen(Value x) const { return ir::cast(x, form_.dtype); }
  static Value real(Value x) { return ir::real(x); }
  static Value imag(Value x) { return ir::imag(x); }
  static Value abs(Value x) { return ir::abs(x); }
  static Value sqrt(Value x) { return ir::sqrt(x); }
  static Value hypot(Value x, Value y) { return ir::hypot(x, y); }
  static Value times(Value a, Value b) { return a * b; }
  static Value over(Value x, Value divisor) {
    return is_complex(x.type()) ? ir::complex(real(x) / divisor, imag(x) / divisor) : x / divisor;
  }
  static Value conj(Value x) { return is_complex(x.type()) ? ir::complex(real(x), -imag(x)) : x; }
  static Value size(Value x) {
    return is_complex(x.type()) ? abs(real(x)) * 0.5 + abs(imag(x)) * 0.5 : abs(x);
  }
  static Value square(Value x) { return real(conj(x) * x); }
  Value nan() {
    return builder_.constant(real_dtype(form_.dtype), std::numeric_limits<double>::quiet_NaN());
  }
  double epsilon() const { return finfo(form_.dtype).eps; }
  double tiny() const { return finfo(form_.dtype).smallest_normal / epsilon(); }

  Value zero;
  Value rows;
  Value columns;
  Value side_rows;

 private:
  Value index(Value x) const { return ir::cast(x, form_.index_type); }
  Operand declare(DType dtype, bool is_written) {
    return {builder_,
            {Access::Kind::kMemory, dtype, OperandForm::Step::kStrided},
            is_written ? Operand::Role::kOutput : Operand::Role::kInput,
            3,
            2,
            form_.index_type};
  }
  void share(Value begin, Value end, Visit body) {
    builder_.loop(begin + index(team_.member()), end, form_.team, body);
  }
  Values pooled(const Values& values, Combine combine) {
    if (form_.team > form_.subgroup) builder_.barrier();
    return team_.total(values, combine);
  }

  const PanelForm& form_;
  KernelBuilder builder_;
  Team team_;
  Operand panel_;
  std::optional<Operand> side_;
  Value origin_;
  Value is_active_;
  Value item_;
  Value first_row_;
  std::optional<ir::Variable> has_changed_;
};

}  // namespace

void GpuBackend::panel(const PanelTask& task) {
  constexpr int64_t kIndependentRows = 32;
  const Dims& shape = task.panel.shape();
  const int64_t height =
      task.has_independent_rows() ? std::min(shape[1], kIndependentRows) : shape[1];
  const int64_t pieces = ceil_div(shape[1], height);
  const int64_t teams = shape[0] * pieces;
  const bool is_small = task.step == PanelStep::kExchange ||
                        task.step >= PanelStep::kOrthogonalize ||
                        (height <= 2 * kSmallTeam && teams > 4 * hardware().processors);
  PanelForm form{task.step,
                 task.panel.dtype(),
                 task.side ? task.side->dtype() : bool_,
                 task.writes_side(),
                 int32,
                 is_small ? kSmallTeam : ir::kGroupSize,
                 hardware().subgroup};
  Arguments arguments;
  for (const std::optional<Tensor>& x : {std::optional(task.panel), task.side}) {
    if (!x) continue;
    const Access access = Access::of(*x, x->shape());
    form.index_type = std::max(form.index_type, index_type_for(x->shape(), {access}));
    Operand::pass(arguments, access);
  }
  for (const int64_t number : {teams, pieces, height, shape[1], shape[2],
                               task.side ? task.side->shape()[1] : 0, task.origin})
    arguments.integer(number);
  kernel(MemoKey("panel", form.step, form.dtype, form.index_type, form.team), [&] {
    return Machine(form).build();
  }).launch(ceil_div(teams, ir::kGroupSize / form.team), arguments);
}

}  // namespace numweft::gpu
