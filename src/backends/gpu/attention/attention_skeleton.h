#pragma once

// The skeleton of the portable flash attention kernels: their parameters, and how they read and
// write their arrays.

#include "backends/gpu/addressing.h"
#include "primitives/attention/attention.h"

namespace numweft::gpu {

/// A group's threads form a square with this side, and each holds four adjacent elements of a band.
inline constexpr int kSide = 16;
inline constexpr int kRun = 4;
inline constexpr int kBand = kSide * kRun;
/// The most bands of a result that one group keeps in registers.
inline constexpr int kMostBands = 4;

/// What a launch computes.
enum class AttentionTarget : uint8_t { kResult, kQueryGradient, kKeyGradient, kValueGradient };

struct AttentionLaunch {
  const AttentionTask& task;
  AttentionTarget target;
  /// Where the keys are split, this and the task's statistics have a head for each split.
  Tensor output;
  const AttentionGradients* gradients = nullptr;
  int64_t splits = 1;
  /// How many query heads a group of the single-query kernel has. They share their keys.
  int heads_together = 1;
  /// If it is given, the tiled kernel does nothing unless the first int32 of this is set.
  const Tensor* condition = nullptr;

  bool is_forward() const { return target == AttentionTarget::kResult; }
  bool has_rows_of_keys() const { return target >= AttentionTarget::kKeyGradient; }
  int bands() const {
    return static_cast<int>(std::min<int64_t>(ceil_div(output.shape()[3], kBand), kMostBands));
  }
};

/// The arrays of a launch, in the order of the kernel's parameters.
class AttentionForm {
 public:
  enum Role : uint8_t {
    kQ,
    kK,
    kV,
    kMask,
    kKeyLengths,
    kQueryLengths,
    kSeeds,
    kCotangent,
    kDeltas,
    kRowMaxima,
    kInverseSums,
    kOutput,
    kRoles
  };

  AttentionForm(const AttentionLaunch& given, const Hardware& card);
  MemoKey key(const char* kernel) const;

  const AttentionLaunch& launch;
  const Hardware& hardware;
  std::array<std::optional<Access>, kRoles> accesses;
  std::array<OperandForm, kRoles> forms{};
  DType index_type = int32;
};

class AttentionSkeleton {
 public:
  using enum AttentionForm::Role;

  explicit AttentionSkeleton(const AttentionForm& form);
  /// `grid` is the batch, the heads, the tiles of rows, the tiles of columns, and the splits.
  static void pass(Arguments& arguments, const AttentionForm& form, const Dims& grid);

  /// The rows of one head of an array, before `end`.
  struct Rows {
    AttentionForm::Role role;
    Value head;
    Value end;
    Value width;
  };
  Rows of_queries(AttentionForm::Role role, Value head) const {
    return {role, head, query_length, role == kQ ? width : value_width};
  }
  Rows of_keys(AttentionForm::Role role, Value head, Value end) const {
    return {role, head, end, role == kK ? width : value_width};
  }

  /// Four adjacent elements, in the dtype of arithmetic. Those outside are zeros.
  Values load_run(const Rows& rows, Value row, Value column);
  /// A query's row maximum, inverse sum or delta. Past the last real query, it is 0.
  Value load_statistic(AttentionForm::Role role, Value head, Value query) const;
  Value score(Value product, Value head, Value query, Value key, Value key_end) const;
  attention::Dropout dropout(Value head, Value query, Value key) const;
  /// The keys of this group's split that any of `count` queries sees, from `first` on.
  std::pair<Value, Value> key_range(Value first, int count) const;
  /// The queries that see any of `count` keys, from `first` on.
  std::pair<Value, Value> query_range(Value first, int count) const;

  // These write to this group's split, as far as the place is inside.
  void store(Value head, Value row, Value column, Value value);
  void store_statistics(Value head, Value query, Value row_max, Value inverse);

  Value index(Value small) const { return ir::cast(small, queries.type()); }

  const AttentionLaunch& launch;
  const Hardware& hardware;
  DType work;
  KernelBuilder builder;
  Value queries;
  Value width;
  Value value_width;
  Value gqa_group_size;
  attention::Scaling scaling;
  // This group's place. Of several heads, this is the first.
  Value head;
  Value row_tile;
  Value column_tile;
  /// How many real keys and queries this group's item of the batch has.
  Value key_length;
  Value query_length;

 private:
  const Operand& operand(AttentionForm::Role role) const { return *operands_[role]; }
  Value offset(AttentionForm::Role role, Value of_head, Value row, Value column) const {
    return operand(role).offset({item_, of_head, row, column});
  }

  Value keys_;
  Value splits_;
  Value window_;
  Value least_kept_;
  Value kept_factor_;
  Value item_;
  Value split_;
  std::array<std::optional<Operand>, AttentionForm::kRoles> operands_;
};

/// One step of the online softmax. It rescales what a query has summed so far to the new row
/// maximum `highest`, adds the exponentials of `scores` to the total, and gives them.
Values add_scores(Values scores, Value highest, const ir::Variable& row_max,
                  const ir::Variable& total, const ir::Variables& sums);

/// A query's attention over only some of its keys.
struct AttentionPiece {
  Value row_max;
  Value inverse;
  /// One element of its result.
  Value value;
};
/// Joins `count` such pieces into the attention over all the keys.
AttentionPiece joined(KernelBuilder& builder, Value count,
                      FunctionRef<AttentionPiece(Value)> piece);

/// A group has 64 queries or keys, and passes the others through shared memory.
ir::Kernel build_tiled_attention(const AttentionForm& form);
/// A group has one query of a few heads, and its teams take keys in turn. Both widths fit in
/// registers.
ir::Kernel build_single_query_attention(const AttentionForm& form);

}  // namespace numweft::gpu
