// The "shared" FMA kernel for batches of small matrices. A tile is too small to keep a group busy,
// so the group is cut into teams that each have one, and each thread has a 4 by 4 block of it. A
// product has few steps, so it is other groups that hide the wait for memory, and not a second
// buffer.

#include <algorithm>

#include "backends/gpu/gemm/fma_skeleton.h"

namespace numweft::gpu {
namespace {

/// A step of one operand of a team. It lies in shared memory as it does in global memory, so no
/// store is a transposition.
class Panel {
 public:
  Panel(FmaSkeleton& skeleton, bool is_a, Value team)
      : skeleton_(skeleton),
        is_a_(is_a),
        operand_(is_a ? skeleton.form.a : skeleton.form.b),
        side_(skeleton.form.config.rows),
        shared_(skeleton.builder.shared(skeleton.accumulator(),
                                        small_gemm_teams(side_) * side_ * side_)),
        start_(team * (side_ * side_)) {}

  /// Past the end of k, both operands are padded, so no infinity meets the padding. Past an edge, a
  /// thread reads the last row or column again, and its results are dropped.
  std::vector<Values> fetch(const FmaSkeleton::Tile& tile, Value first_k, Value member) const {
    const int width = operand_.width();
    const DType dtype = operand_.form.dtype;
    const Scalar nothing = is_a_ ? identity_of(skeleton_.form.semiring, dtype) : Scalar(0);
    const Values padding(width, skeleton_.builder.constant(dtype, nothing));
    const Value last = (is_a_ ? skeleton_.m : skeleton_.n) - (operand_.is_k_major ? 1 : width);
    std::vector<Values> fetched;
    for (int chunk = 0; chunk < kQuad * kQuad / width; ++chunk) {
      const auto [line, along] = place_of(chunk, member);
      const Value k = first_k + skeleton_.index(operand_.is_k_major ? along : line);
      const Value outer = ir::minimum(
          (is_a_ ? tile.row : tile.column) + skeleton_.index(operand_.is_k_major ? line : along),
          last);
      const auto load = [&] { return skeleton_.load(is_a_, tile, outer, k, width); };
      fetched.push_back(skeleton_.builder.guarded(k < tile.depth_end, load, padding));
    }
    return fetched;
  }

  void stage(std::vector<Values> fetched, Value member) const {
    for (int chunk = 0; chunk < std::ssize(fetched); ++chunk) {
      const auto [line, along] = place_of(chunk, member);
      for (Value& value : fetched[chunk]) value = ir::cast(value, skeleton_.accumulator());
      shared_.store(offset(line, along, line / kQuad), fetched[chunk]);
    }
  }

  /// For each of four values of k, a thread's four elements.
  std::vector<Values> fragments(Value position, Value k) const {
    std::vector<Values> lines;
    for (int i = 0; i < kQuad; ++i) {
      const Value start = operand_.is_k_major ? offset(position * kQuad + i, k, position)
                                              : offset(k + i, position * kQuad, position);
      lines.push_back(shared_.load(start, kQuad));
    }
    for (int i = 0; i < kQuad && operand_.is_k_major; ++i) {
      for (int j = 0; j < i; ++j) std::swap(lines[i][j], lines[j][i]);
    }
    return lines;
  }

 private:
  /// Neighbouring threads read the same place of different K-major lines. A swizzle by the position
  /// of a line's reader spreads those over the banks.
  Value offset(Value line, Value along, Value reader) const {
    return start_ + line * side_ + (operand_.is_k_major ? along ^ (reader * kQuad) : along);
  }

  /// The line of one of a thread's chunks, and its place along that.
  std::pair<Value, Value> place_of(int chunk, Value member) const {
    const int per_line = side_ / operand_.width();
    const Value index = member + chunk * (ir::kGroupSize / small_gemm_teams(side_));
    return {index / per_line, (index & (per_line - 1)) * operand_.width()};
  }

  FmaSkeleton& skeleton_;
  bool is_a_;
  FmaOperand operand_;
  int side_;
  ir::Memory shared_;
  Value start_;
};

}  // namespace

ir::Kernel build_small_gemm(const FmaForm& form) {
  FmaSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  const int side = form.config.rows;
  const int teams = small_gemm_teams(side);
  const int members = ir::kGroupSize / teams;
  const Value team = builder.thread() / members;
  const Value member = builder.thread() & (members - 1);
  const Value y = member / (side / kQuad);
  const Value x = member & (side / kQuad - 1);
  const Value first_tile = skeleton.index(builder.group()) * teams;
  const Value own_tile = first_tile + skeleton.index(team);
  const FmaSkeleton::Tile tile = skeleton.locate(ir::minimum(own_tile, skeleton.tile_count - 1));
  // A loop with barriers needs a bound that is plainly the same in all threads.
  const Value depth = skeleton.locate(first_tile).depth_end;
  const Panel a(skeleton, true, team);
  const Panel b(skeleton, false, team);

  const std::vector<ir::Variables> sums = skeleton.new_sums(kQuad, kQuad);
  builder.loop(ir::like(depth, 0), depth, side, [&](Value first_k) {
    const std::vector<Values> from_a = a.fetch(tile, first_k, member);
    const std::vector<Values> from_b = b.fetch(tile, first_k, member);
    builder.barrier();
    a.stage(from_a, member);
    b.stage(from_b, member);
    builder.barrier();
    const Value end = ir::cast(ir::minimum(depth - first_k, side), int32);
    builder.loop(builder.constant(int32, 0), end, kQuad, [&](Value k) {
      const std::vector<Values> of_a = a.fragments(y, k);
      const std::vector<Values> of_b = b.fragments(x, k);
      for (int i = 0; i < kQuad; ++i) skeleton.accumulate(sums, of_a[i], of_b[i]);
    });
  });
  builder.when(own_tile < skeleton.tile_count, [&] {
    for (int i = 0; i < kQuad; ++i) {
      skeleton.store(tile, tile.row + skeleton.index(y * kQuad + i),
                     tile.column + skeleton.index(x * kQuad), ir::get(sums[i]));
    }
  });
  return builder.finish("matmul_shared_small", 3);
}

}  // namespace numweft::gpu
