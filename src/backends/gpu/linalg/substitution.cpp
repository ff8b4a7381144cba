// Substitution in a triangle of up to a workgroup's size. Each thread of a team has one row, and
// its unknown in a few right sides. The team goes down the diagonal by small blocks: one thread for
// each right side solves the block, and then every row below subtracts its part.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::gpu {
namespace {

struct Sizes {
  int team;
  /// The right sides of a team.
  int sides;

  int teams() const { return ir::kGroupSize / team; }
  int block() const { return std::min(8, team / 2); }
};

class SubstitutionKernel : public PanelKernel {
 public:
  SubstitutionKernel(const PanelTask& task, Sizes sizes)
      : PanelKernel(task),
        is_unit_(task.step == PanelStep::kSubstituteUnit),
        sides_(sizes.sides),
        block_(sizes.block()),
        member_(builder_.thread() & (sizes.team - 1)),
        team_(builder_.thread() / sizes.team),
        triangles_(builder_.shared(dtype_, sizes.teams() * block_ * block_)),
        unknowns_(builder_.shared(dtype_, sizes.teams() * 2 * block_ * sides_)) {
    const Value teams = integer();
    right_sides_ = integer();
    size_ = integer();
    const Value own = builder_.group() * sizes.teams() + team_;
    const Value teams_of_item = (right_sides_ + (sides_ - 1)) / sides_;
    is_active_ = own < teams;
    item_ = least(own, teams - 1) / teams_of_item;
    first_side_ = own % teams_of_item * sides_;
    row_ = least(member_, size_ - 1);
  }

  ir::Kernel build() {
    Values given;
    for (int side = 0; side < sides_; ++side)
      given.push_back(panel_.load(item_, least(first_side_ + side, right_sides_ - 1), row_));
    const ir::Variables rests = ir::make_variables(given);
    const ir::Variables ahead = ir::make_variables(row_from(ir::like(row_, 0)));
    builder_.loop(0, size_, block_, [&](Value first) {
      const Values line = ir::get(ahead);
      ir::set(ahead, row_from(first + block_));
      // Odd and even blocks have their own unknowns, since a thread may be a block ahead.
      const Value start = (team_ * 2 + (first / block_ & 1)) * (block_ * sides_);
      builder_.when((member_ & -block_) == first, [&] {
        store_line(triangles_, (team_ * block_ + (member_ - first)) * block_, line);
        store_line(unknowns_, start + (member_ - first) * sides_, ir::get(rests));
      });
      builder_.barrier();
      builder_.when(member_ < sides_, [&] { solve_block(first, start + member_); });
      builder_.barrier();
      builder_.when((member_ >= first + block_) & (member_ < size_), [&] {
        for (int c = 0; c < block_; ++c) {
          const Values solved = load_line(unknowns_, start + c * sides_, sides_);
          for (int side = 0; side < sides_; ++side)
            rests[side].set(ir::fma(-line[c], solved[side], rests[side].get()));
        }
      });
    });
    return builder_.finish("substitute");
  }

 private:
  /// A block's worth of this thread's row. Nothing above the diagonal is read.
  Values row_from(Value first) const {
    Values line;
    for (int c = 0; c < block_; ++c)
      line.push_back(side_->load(item_, row_, least(row_, first + c)));
    return line;
  }

  void solve_block(Value first, Value start) {
    Values x;
    std::vector<Values> triangle;
    for (int r = 0; r < block_; ++r) {
      x.push_back(unknowns_.load(start + r * sides_));
      triangle.push_back(load_line(triangles_, (team_ * block_ + r) * block_, block_));
    }
    for (int c = 0; c < block_; ++c) {
      if (!is_unit_) x[c] = x[c] / triangle[c][c];
      for (int r = c + 1; r < block_; ++r) x[r] = ir::fma(-triangle[r][c], x[c], x[r]);
    }
    const Value side = first_side_ + member_;
    for (int r = 0; r < block_; ++r) {
      unknowns_.store(start + r * sides_, x[r]);
      builder_.when(is_active_ & (side < right_sides_) & (first + r < size_),
                    [&] { panel_.store(item_, side, first + r, x[r]); });
    }
  }

  bool is_unit_;
  int sides_;
  int block_;
  Value member_;
  Value team_;
  ir::Memory triangles_;
  ir::Memory unknowns_;
  Value right_sides_;
  Value size_;
  Value is_active_;
  Value item_;
  Value first_side_;
  Value row_;
};

int most_sides(DType dtype) { return is_complex(dtype) ? 8 : 16; }

Sizes sizes_for(const Tensor& right_sides, const Hardware& hardware) {
  constexpr int kFewSides = 4;
  const Dims& shape = right_sides.shape();
  // While the card has room, whole workgroups take few right sides each. That is the quickest, and
  // one kernel serves triangles of every size.
  if (shape[0] * ceil_div(shape[1], kFewSides) <= 2 * int64_t{hardware.processors})
    return {ir::kGroupSize, kFewSides};
  const int team = std::max(static_cast<int>(power_of_two_above(shape[2])), 4);
  if (shape[1] == 1) return {team, 1};
  return {team,
          team < 32 || shape[1] <= 2 * kFewSides ? kFewSides : most_sides(right_sides.dtype())};
}

}  // namespace

int64_t widest_triangle(const Tensor& right_sides, const Hardware& hardware) {
  // With this many right sides, arithmetic counts for more than launches, and products do it
  // faster.
  const Dims& shape = right_sides.shape();
  return shape[0] * shape[1] > 32 * int64_t{hardware.processors} ? 128 : ir::kGroupSize;
}

void run_substitution(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const Sizes sizes = sizes_for(task.panel, backend.hardware());
  const int64_t teams = shape[0] * ceil_div(shape[1], sizes.sides);
  Arguments arguments = PanelKernel::pass(task, {teams, shape[1], shape[2]});
  arguments.expect_rounds({ceil_div(shape[2], sizes.block())});
  backend
      .kernel(MemoKey("substitute", task.step, task.panel.dtype(), PanelKernel::index_type_of(task),
                      sizes.team, sizes.sides),
              [&] { return SubstitutionKernel(task, sizes).build(); })
      .launch(ceil_div(teams, sizes.teams()), arguments);
}

}  // namespace numweft::gpu
