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
  DType dtype;

  int teams() const { return ir::kGroupSize / team; }
  int block() const { return std::min(is_complex(dtype) ? 4 : 8, team / 2); }
  /// The distance between rows in shared memory. The padding avoids bank conflicts.
  int pitch() const {
    const int vector = kVectorBytes / itemsize(dtype);
    return block() > vector ? block() + vector : block();
  }
  int unknowns() const { return teams() * 2 * block() * sides; }
  int shared_bytes() const {
    return (ir::kGroupSize * (pitch() + 2) + unknowns()) * itemsize(dtype);
  }
};

class SubstitutionKernel : public PanelKernel {
 public:
  SubstitutionKernel(const PanelTask& task, Sizes sizes)
      : PanelKernel(task),
        sizes_(sizes),
        is_unit_(task.step == PanelStep::kSubstituteUnit),
        sides_(sizes.sides),
        block_(sizes.block()),
        member_(builder_.thread() & (sizes.team - 1)),
        team_(builder_.thread() / sizes.team),
        columns_(builder_.shared(dtype_, ir::kGroupSize * sizes.pitch())),
        unknowns_(builder_.shared(dtype_, sizes.unknowns())) {
    const Value teams = integer();
    right_sides_ = integer();
    size_ = integer();
    const Value own = builder_.group() * sizes.teams() + team_;
    const Value teams_of_item = (right_sides_ + (sides_ - 1)) / sides_;
    is_active_ = own < teams;
    item_ = least(own, teams - 1) / teams_of_item;
    first_side_ = own % teams_of_item * sides_;
  }

  ir::Kernel build() {
    const Value row = least(member_, size_ - 1);
    Values given;
    for (int side = 0; side < sides_; ++side)
      given.push_back(panel_.load(item_, least(first_side_ + side, right_sides_ - 1), row));
    const ir::Variables rests = ir::make_variables(given);
    const ir::Variables ahead = ir::make_variables(share_of_columns(ir::like(row, 0)));
    if (!is_unit_ && !is_complex(dtype_)) prepare_divisions(side_->load(item_, row, row));
    builder_.loop(0, size_, block_, [&](Value first) {
      for (int i = 0; i < block_; ++i)
        columns_.store(start_of(loaded_row(i)) + member_ % block_, ahead[i].get());
      ir::set(ahead, share_of_columns(first + block_));
      // Odd and even blocks have their own unknowns, since a thread may be a block ahead.
      const Value start = (team_ * 2 + (first / block_ & 1)) * (block_ * sides_);
      builder_.when((member_ & -block_) == first, [&] {
        store_line(unknowns_, start + (member_ - first) * sides_, ir::get(rests));
      });
      builder_.barrier();
      builder_.when(member_ < sides_, [&] { solve_block(first, start + member_); });
      const Values line = load_line(columns_, start_of(member_), block_);
      builder_.barrier();
      builder_.when((member_ >= first + block_) & (member_ < size_), [&] {
        for (int c = 0; c < block_; ++c) {
          const Values solved = load_line(unknowns_, start + c * sides_, sides_);
          for (int side = 0; side < sides_; ++side)
            rests[side].set(ir::fma(-line[c], solved[side], rests[side].get()));
        }
      });
    });
    return builder_.finish("substitute", /*resident_groups=*/2);
  }

 private:
  Value in_group(Value row) const { return team_ * sizes_.team + row; }
  Value start_of(Value row) const { return in_group(row) * sizes_.pitch(); }
  Value loaded_row(int i) const { return member_ / block_ + i * (sizes_.team / block_); }

  /// This thread's share of a block's columns. Neighbouring threads take a small rectangle, which
  /// is few cache lines however the triangle lies. Nothing above the diagonal is read.
  Values share_of_columns(Value first) const {
    const Value column = least(first + member_ % block_, size_ - 1);
    Values share;
    for (int i = 0; i < block_; ++i) {
      const Value row = ir::maximum(least(loaded_row(i), size_ - 1), column);
      share.push_back(side_->load(item_, row, column));
    }
    return share;
  }

  /// Divisions would be most of the critical path, so the reciprocals are found beforehand. Each
  /// element of the diagonal is first scaled by a power of two, so that its reciprocal is normal.
  void prepare_divisions(Value diagonal) {
    divisors_ = builder_.shared(dtype_, 2 * ir::kGroupSize);
    const Value unit = power_of_two(exponent_bits(diagonal * 2)).inverse;
    divisors_->store(2 * builder_.thread(), {unit, 1 / (diagonal * unit)});
  }
  Value divided(Value x, Value diagonal, Value row) const {
    if (!divisors_) return x / diagonal;
    const Values divisor = divisors_->load(2 * in_group(row), 2);
    return quotient(x * divisor[0], diagonal * divisor[0], divisor[1]);
  }

  void solve_block(Value first, Value start) {
    Values x;
    for (int r = 0; r < block_; ++r) {
      const Values line = load_line(columns_, start_of(first + r), block_);
      Value rest = unknowns_.load(start + r * sides_);
      for (int c = 0; c < r; ++c) rest = ir::fma(-line[c], x[c], rest);
      x.push_back(is_unit_ ? rest : divided(rest, line[r], first + r));
    }
    const Value side = first_side_ + member_;
    for (int r = 0; r < block_; ++r) {
      unknowns_.store(start + r * sides_, x[r]);
      builder_.when(is_active_ & (side < right_sides_) & (first + r < size_),
                    [&] { panel_.store(item_, side, first + r, x[r]); });
    }
  }

  Sizes sizes_;
  bool is_unit_;
  int sides_;
  int block_;
  Value member_;
  Value team_;
  /// The current block's columns, by rows.
  ir::Memory columns_;
  ir::Memory unknowns_;
  std::optional<ir::Memory> divisors_;
  Value right_sides_;
  Value size_;
  Value is_active_;
  Value item_;
  Value first_side_;
};

Sizes sizes_for(const Tensor& right_sides, const Hardware& hardware) {
  constexpr int kFewSides = 4;
  const Dims& shape = right_sides.shape();
  // While the card has room, whole workgroups take few right sides each. That is the quickest, and
  // one kernel serves triangles of every size.
  Sizes sizes{ir::kGroupSize, kFewSides, right_sides.dtype()};
  if (shape[0] * ceil_div(shape[1], kFewSides) <= 2 * int64_t{hardware.processors}) return sizes;
  sizes.team = std::max(static_cast<int>(power_of_two_above(shape[2])), 4);
  if (shape[1] == 1) sizes.sides = 1;
  if (sizes.team >= 32 && shape[1] > 2 * kFewSides) sizes.sides = is_complex(sizes.dtype) ? 8 : 16;
  while (sizes.sides > 1 && sizes.shared_bytes() > shared_budget(hardware)) sizes.sides /= 2;
  return sizes;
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
