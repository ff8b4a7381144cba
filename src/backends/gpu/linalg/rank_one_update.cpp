// Builds the phases of a rank-one update as kernels. A team of threads takes each root or pole.

#include "primitives/linalg/rank_one_update.h"

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

constexpr int kTeam = 32;

class Machine : public PanelKernel {
 public:
  Machine(const PanelTask& task, int subgroup)
      : PanelKernel(task), team_(builder_, kTeam, subgroup) {
    const Value teams = integer();
    size_ = integer();
    hair = builder_.scalar(dtype_);
    const Value team = builder_.group() * (ir::kGroupSize / kTeam) + team_.index();
    is_active_ = team < teams;
    item_ = least(team, teams - 1) / size_;
    own = least(team, teams - 1) % size_;
    last = size_ - 1;
    zero = number(0);
    one = number(1);
    epsilon = number(KernelArithmetic::epsilon());
  }

  ir::Kernel build(rank_one::Phase phase) {
    constexpr std::array kNames{"sort_poles", "find_roots", "correct_z", "make_vectors"};
    rank_one::run(*this, phase);
    return builder_.finish(kNames[static_cast<size_t>(phase)]);
  }

  Value at(rank_one::Line line, Value i) const { return side_->load(item_, int{line}, i); }
  void set(rank_one::Line line, Value i, Value x) {
    builder_.when(is_active_ & (team_.member() == 0),
                  [&] { side_->store(item_, int{line}, i, x); });
  }
  void set_vector(FunctionRef<Value(Value)> element) {
    builder_.when(is_active_,
                  [&] { share([&](Value i) { panel_.store(item_, own, i, element(i)); }); });
  }

  template <class Terms>
  auto sums(const Terms& terms) {
    std::invoke_result_t<Terms, Value> result;
    const ir::Variables totals = ir::make_variables(Values(result.size(), zero));
    share([&](Value i) {
      const auto next = terms(i);
      ir::set(totals, add_each(ir::get(totals), {next.begin(), next.end()}));
    });
    std::ranges::copy(team_.total(ir::get(totals), &add_each), result.begin());
    return result;
  }

  Value product(FunctionRef<Value(Value)> factor) {
    const ir::Variable total(one);
    share([&](Value i) { total.set(total.get() * factor(i)); });
    return team_.total({total.get()},
                       [](const Values& a, const Values& b) { return Values{a[0] * b[0]}; })[0];
  }

  /// The workgroup goes on until all its teams are done. Those that are keep their state.
  template <class State>
  State iterate(State state, int most, const auto& improve) {
    const ir::Variables kept = ir::make_variables({state.begin(), state.end()});
    const ir::Memory last_round = builder_.shared(int32, 1);
    const Value slot = ir::like(size_, 0);
    const ir::Variable goes_on(builder_.constant(bool_, true));
    builder_.when(builder_.thread() == 0, [&] { last_round.store(slot, slot - 1); });
    builder_.barrier();
    builder_.loop(0, slot + most, 1, [&](Value round) {
      builder_.when(goes_on.get(), [&] {
        std::ranges::copy(ir::get(kept), state.begin());
        const auto improved = improve(round, state);
        ir::set(kept, {improved.first.begin(), improved.first.end()});
        builder_.when(!improved.second, [&] { last_round.store(slot, round); });
        builder_.barrier();
        goes_on.set(last_round.load(slot) >= round);
      });
    });
    std::ranges::copy(ir::get(kept), state.begin());
    return state;
  }

  static Value between(Value a, Value b) {
    const DType bits = unsigned_of_size(itemsize(a.type()));
    return ir::bitcast((ir::bitcast(a, bits) + ir::bitcast(b, bits)) >> 1, a.type());
  }
  static Value greatest(Value a, Value b) { return choose(a < b, b, a); }
  static Value isnan(Value x) { return ir::isnan(x); }
  Value to_real(Value i) const { return ir::cast(i, dtype_); }
  static Value to_index(Value x) { return ir::cast(x, int32); }

  Value own;
  Value last;
  Value hair;
  Value zero;
  Value one;
  Value epsilon;

 private:
  void share(FunctionRef<void(Value)> visit) {
    builder_.loop(team_.member(), size_, kTeam, visit, /*unroll=*/2);
  }

  Team team_;
  Value size_;
  Value is_active_;
  Value item_;
};

}  // namespace

void run_rank_one_update(GpuBackend& backend, const PanelTask& given) {
  // Without vectors the panel is empty, and a kernel cannot be given it.
  PanelTask task = given;
  if (given.panel.size() == 0) task.panel = *given.side;
  const Dims& shape = given.panel.shape();
  const DType dtype = task.panel.dtype();
  for (const rank_one::Phase phase : rank_one::phases_for(shape[1])) {
    Arguments arguments = PanelKernel::pass(task, {shape[0] * shape[2], shape[2]});
    arguments.scalar(encode("eigh", rank_one::hair_for(dtype, shape[2]), dtype), dtype);
    arguments.expect_rounds({16, ceil_div(shape[2], kTeam)});
    backend
        .kernel(MemoKey("rank-one update", phase, dtype, PanelKernel::index_type_of(task)),
                [&] { return Machine(task, backend.hardware().subgroup).build(phase); })
        .launch(ceil_div(shape[0] * shape[2], ir::kGroupSize / kTeam), arguments);
  }
}

}  // namespace numweft::gpu
