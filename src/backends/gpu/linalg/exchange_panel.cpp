// Applies a list of column interchanges in parallel, as LAPACK's laswp does for rows. Each thread
// takes one interchange, and traces its two columns back through all of its team's interchanges to
// find where their elements come from.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

constexpr int kRowsOfATeam = 8;

class ExchangeKernel : public PanelKernel {
 public:
  using PanelKernel::PanelKernel;

  /// `index_type` holds the number of every thread in the launch.
  ir::Kernel build(DType index_type) {
    const auto next = [&] { return builder_.scalar(index_type); };
    const Value teams = next();
    const Value pieces = next();
    const Value rows = next();
    const Value columns = next();
    const Value count = next();
    const Value origin = next();
    const Value team_size = next();
    const Value thread = ir::cast(builder_.thread(), index_type);
    const Value member = thread % team_size;
    const Value own =
        (ir::cast(builder_.group(), index_type) * ir::kGroupSize + thread) / team_size;
    const Value item = ir::minimum(own, teams - 1) / pieces;
    const Value first_row = own % pieces * kRowsOfATeam;
    const ir::Memory partners = builder_.shared(index_type, ir::kGroupSize);

    builder_.loop(0, count, team_size, [&](Value first) {
      const Value column = ir::minimum(first + member, count - 1);
      const Value given = ir::cast(side_->load(item, column), index_type);
      const Values targets{column, ir::minimum(ir::maximum(given - origin, 0), columns - 1)};
      partners.store(builder_.thread(), targets[1]);
      builder_.barrier();
      const ir::Variables sources = ir::make_variables(targets);
      const Value last = ir::minimum(team_size, count - first) - 1;
      const auto undo = [&](Value back) {
        const Value one = first + last - back;
        const Value other = partners.load(ir::cast(thread - member + last - back, int32));
        for (const ir::Variable& source : sources) {
          const Value now = source.get();
          source.set(choose(now == one, other, choose(now == other, one, now)));
        }
      };
      builder_.loop(0, last + 1, 1, undo, /*unroll=*/8);

      Values moved;
      for (int i = 0; i < 2 * kRowsOfATeam; ++i)
        moved.push_back(
            panel_.load(item, least(first_row + i / 2, rows - 1), sources[i % 2].get()));
      builder_.buffer_barrier();
      // Threads that share a target write the same element.
      for (int row = 0; row < kRowsOfATeam; ++row) {
        builder_.when((own < teams) & (first_row + row < rows), [&] {
          for (int i = 0; i < 2; ++i)
            panel_.store(item, first_row + row, targets[i], moved[2 * row + i]);
        });
      }
      builder_.buffer_barrier();
    });
    return builder_.finish("exchange");
  }
};

}  // namespace

void run_exchange(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const int64_t count = task.side->shape()[1];
  const int64_t team_size = std::min<int64_t>(power_of_two_above(count), ir::kGroupSize);
  const int64_t pieces = ceil_div(shape[1], kRowsOfATeam);
  const int64_t teams = shape[0] * pieces;
  const DType index_type =
      std::max(PanelKernel::index_type_of(task), index_type_for({teams, team_size}, {}));
  Arguments arguments =
      PanelKernel::pass(task, {teams, pieces, shape[1], shape[2], count, task.origin, team_size});
  arguments.expect_rounds({ceil_div(count, team_size), team_size});
  backend
      .kernel(MemoKey("exchange", task.panel.dtype(), PanelKernel::index_type_of(task), index_type),
              [&] { return ExchangeKernel(task).build(index_type); })
      .launch(ceil_div(teams * team_size, ir::kGroupSize), arguments);
}

}  // namespace numweft::gpu
