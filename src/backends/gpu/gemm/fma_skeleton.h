#pragma once

// The skeleton of the FMA kernels: their parameters, how they find a tile and load its
// operands, and how they store the result.

#include "backends/gpu/addressing.h"
#include "backends/gpu/gemm/gemm_choice.h"

namespace numweft::gpu {

/// Adjacent elements move together in fours.
inline constexpr int kQuad = 4;

/// How an operand lies in memory, seen as `outer` by k: a as it is, and b transposed.
struct FmaOperand {
  OperandForm form;
  /// Whether neighbours in memory are neighbours along k.
  bool is_k_major;

  /// The elements of a load.
  int width() const { return form.step == OperandForm::Step::kAligned ? kQuad : 1; }
};

/// Everything that an FMA kernel's code depends on.
struct FmaForm {
  /// The part of a `GemmConfig` that is compiled in.
  struct Tiling {
    MatmulKernel kernel;
    int rows;
    int columns;
    int depth;
  };

  Tiling config;
  DType index_type;
  FmaOperand a;
  FmaOperand b;
  OperandForm c;
  const ir::Formula* epilogue;
  OperandForms epilogue_operands;
  Semiring semiring;
  /// The dtype of the groups' offsets, or bool if the product is not grouped.
  DType group_end;
  /// Whether the groups cut k, and not the rows.
  bool groups_depth;
  /// Whether the last parameter is an int32 that must be set for anything to happen.
  bool is_conditional;
  /// Whether each element of the operands is a word that packs four terms. See byte_gemm.h.
  bool packs_bytes = false;

  FmaForm(const MatmulTask& task, const GemmConfig& chosen, bool conditional);
  /// Covers all but the epilogue's formula, which keeps a cache of its own kernels.
  MemoKey key() const;
};

class FmaSkeleton {
 public:
  explicit FmaSkeleton(const FmaForm& given);
  /// `tiles` is how many there are along each dimension of the result.
  static void pass(Arguments& arguments, const FmaForm& form, const MatmulTask& task,
                   const Dims& tiles, int64_t split_depth);

  /// One tile's place.
  struct Tile {
    Value outer_batch;
    Value inner_batch;
    Value row;
    Value column;
    Value row_end;
    /// The part of k that it sums.
    Value depth_begin;
    Value depth_end;

    Values at(Value first, Value second) const { return {outer_batch, inner_batch, first, second}; }
  };
  Tile locate(Value tile);

  Value index(Value small) const { return ir::cast(small, form.index_type); }
  DType accumulator() const { return accumulator_dtype(form.a.form.dtype); }

  /// Adjacent elements of an operand, from one place in it on.
  Values load(bool from_a, const Tile& tile, Value outer, Value k, int width);
  /// The same in two parts, so that a loop along k computes only the second.
  Value offset_of(bool in_a, const Tile& tile, Value outer, Value k) const;
  Values load_further(bool from_a, Value offset, Value further_k, int width);

  /// Rows of `columns` accumulators.
  std::vector<ir::Variables> new_sums(int rows, int columns);
  /// sums += the outer product of a column of a and a row of b.
  void accumulate(const std::vector<ir::Variables>& sums, const Values& from_a,
                  const Values& from_b) const;
  /// Finishes and stores the sums from `column` on, as far as they lie inside the result.
  void store(const Tile& tile, Value row, Value column, const Values& sums);

  const FmaForm& form;
  KernelBuilder builder;
  Value tile_count;
  Value m;
  Value n;

 private:
  void check_groups(Value is_first, Value limit);
  /// Where a group begins, clamped to the range from 0 to `limit`.
  Value start_of_group(Value group, Value limit) const;
  void move_to_group(Tile& tile, Value tile_row);
  Value finish(const Values& place, Value sum);

  Operand a_;
  Operand b_;
  Operand c_;
  std::vector<Operand> epilogue_operands_;
  Value k_;
  Value split_length_;
  Value split_step_;
  Unravel unravel_;
  struct Groups {
    ir::Memory offsets;
    Value first;
    Value stride;
    Value count;
    Value follows_zero;
    ir::Memory bad_offset;

    Value end_of(Value group) const {
      return ir::cast(offsets.load(first + group * stride), int64);
    }
  } groups_;
};

/// "simple" and "tiled": each thread has a tile of its own, and reads straight from memory.
ir::Kernel build_register_gemm(const FmaForm& form);
/// "tiled", for a step deeper than 1: teams of threads share out k, four values to each member.
ir::Kernel build_thin_gemm(const FmaForm& form, int subgroup);
/// "shared": a group has a tile, and passes the operands through shared memory.
ir::Kernel build_shared_gemm(const FmaForm& form, int subgroup);

/// The largest tile of `build_small_gemm`. Its tiles are cubes.
inline constexpr int kLargestSmallTile = 32;
/// How many tiles a group of that kernel has.
constexpr int small_gemm_teams(int side) {
  return ir::kGroupSize / (side * side / (kQuad * kQuad));
}
/// "shared", for small matrices with sums of 32 bits: a group has several tiles.
ir::Kernel build_small_gemm(const FmaForm& form);

}  // namespace numweft::gpu
