// Substitution in many small triangular systems. Each thread keeps one row of a matrix in
// registers, and solves for that row's unknown in each right side in turn.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

class TriangleKernel : public PanelKernel {
 public:
  using PanelKernel::PanelKernel;

  ir::Kernel build(int team_size, bool is_unit) {
    const Value items = builder_.scalar(int32);
    const Value right_sides = builder_.scalar(int32);
    const Value unknowns = builder_.scalar(int32);
    const Value thread = builder_.thread();
    const Value member = thread & (team_size - 1);
    const Value own = builder_.group() * (ir::kGroupSize / team_size) + thread / team_size;
    const Value is_active = (own < items) & (member < unknowns);
    const Value item = ir::minimum(own, items - 1);
    const Value row = ir::minimum(member, unknowns - 1);
    Values line;
    for (int c = 0; c < team_size; ++c)
      line.push_back(side_->load(side_->offset({item, row, ir::minimum(row, c)})));

    const ir::Memory solved = builder_.shared(dtype_, ir::kGroupSize);
    builder_.loop(0, right_sides, 1, [&](Value right_side) {
      const Value place = panel_.offset({item, right_side, row});
      Value rest =
          builder_.guarded(is_active, [&] { return Values{panel_.load(place)}; }, {number(1)})[0];
      for (int j = 0; j < team_size; ++j) {
        builder_.when(member == j, [&] { solved.store(thread, is_unit ? rest : rest / line[j]); });
        builder_.barrier();
        if (j + 1 == team_size) break;
        rest = choose(member > j, ir::fma(-line[j], solved.load(thread - member + j), rest), rest);
      }
      builder_.when(is_active, [&] { panel_.store(place, solved.load(thread)); });
    });
    return builder_.finish("small_triangles");
  }
};

}  // namespace

bool run_small_triangles(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  if (!task.has_independent_rows() || shape[2] > kWidestSmallTriangle ||
      !are_many_small_systems(shape[0], shape[1]))
    return false;
  const int team_size = std::max(static_cast<int>(power_of_two_above(shape[2])), 4);
  Arguments arguments = PanelKernel::pass(task);
  for (const int64_t number : shape) arguments.integer(number);
  backend
      .kernel(MemoKey("small triangles", task.step, task.panel.dtype(), team_size),
              [&] {
                return TriangleKernel(task, int32)
                    .build(team_size, task.step == PanelStep::kSubstituteUnit);
              })
      .launch(ceil_div(shape[0], ir::kGroupSize / team_size), arguments);
  return true;
}

}  // namespace numweft::gpu
