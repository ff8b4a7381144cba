// Substitution in a triangle of up to a workgroup's size, with few right sides. That is one launch,
// where halving it down to panels takes fifteen. A thread has one row, and its unknown in each of
// the workgroup's right sides.

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

constexpr int kRightSides = 4;
/// The columns of the triangle that are on their way from memory while earlier ones are used.
constexpr int kColumnsAhead = 8;

class TriangleKernel : public PanelKernel {
 public:
  using PanelKernel::PanelKernel;

  ir::Kernel build(int sides, bool is_unit) {
    const Value right_sides = builder_.scalar(int32);
    const Value unknowns = builder_.scalar(int32);
    const Value groups_of_item = (right_sides + (sides - 1)) / sides;
    const Value item = builder_.group() / groups_of_item;
    const Value first_side = builder_.group() % groups_of_item * sides;
    const Value thread = builder_.thread();
    const Value row = ir::minimum(thread, unknowns - 1);
    const auto place = [&](int side) {
      return panel_.offset({item, ir::minimum(first_side + side, right_sides - 1), row});
    };
    const auto columns_from = [&](Value first) {
      Values line;
      for (int c = 0; c < kColumnsAhead; ++c)
        line.push_back(side_->load(side_->offset({item, row, ir::minimum(row, first + c)})));
      return line;
    };
    Values given;
    for (int side = 0; side < sides; ++side) given.push_back(panel_.load(place(side)));
    const ir::Variables rests = ir::make_variables(given);
    const ir::Variables ahead = ir::make_variables(columns_from(ir::like(row, 0)));
    const ir::Memory solved = builder_.shared(dtype_, ir::kGroupSize * sides);

    builder_.loop(0, unknowns, kColumnsAhead, [&](Value first) {
      const Values line = ir::get(ahead);
      ir::set(ahead, columns_from(first + kColumnsAhead));
      for (int c = 0; c < kColumnsAhead; ++c) {
        const Value j = first + c;
        builder_.when(thread == j, [&] {
          for (int side = 0; side < sides; ++side)
            solved.store(j * sides + side,
                         is_unit ? rests[side].get() : rests[side].get() / line[c]);
        });
        builder_.barrier();
        builder_.when(thread > j, [&] {
          for (int side = 0; side < sides; ++side)
            rests[side].set(ir::fma(-line[c], solved.load(j * sides + side), rests[side].get()));
        });
      }
    });
    builder_.buffer_barrier();
    for (int side = 0; side < sides; ++side) {
      builder_.when((thread < unknowns) & (first_side + side < right_sides),
                    [&] { panel_.store(place(side), solved.load(thread * sides + side)); });
    }
    return builder_.finish("large_triangles");
  }
};

}  // namespace

bool has_few_right_sides(const Tensor& right_sides, const Hardware& hardware) {
  const Dims& shape = right_sides.shape();
  return shape[0] * ceil_div(shape[1], kRightSides) <= 4 * int64_t{hardware.processors};
}

bool run_large_triangles(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  if (!task.has_independent_rows() || shape[2] > ir::kGroupSize) return false;
  const int sides =
      shape[0] * shape[1] <= 2 * int64_t{backend.hardware().processors} ? 1 : kRightSides;
  Arguments arguments = PanelKernel::pass(task);
  arguments.integer(shape[1]);
  arguments.integer(shape[2]);
  arguments.expect_rounds({shape[2]});
  backend
      .kernel(MemoKey("large triangles", task.step, task.panel.dtype(), sides),
              [&] {
                return TriangleKernel(task, int32)
                    .build(sides, task.step == PanelStep::kSubstituteUnit);
              })
      .launch(shape[0] * ceil_div(shape[1], sides), arguments);
  return true;
}

}  // namespace numweft::gpu
