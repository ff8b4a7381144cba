#include "backends/cpu/reduce/reduce_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/reduce/truth.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "core/dtypes.h"
#include "ir/dot_product.h"
#include "ir/nan_extreme.h"
#include "ir/scaled_product.h"

namespace numweft::cpu {
namespace {

constexpr int64_t kLanesPerOutput = 256;
/// A row that is folded where it lies needs no block, so its pieces are longer. Up to
/// `kLongestWholeRow`, sharing one among threads would cost more than it saves.
constexpr int64_t kPieceOfRow = 16 * kBlockSize;
constexpr int64_t kLongestWholeRow = 8 * kPieceOfRow;
/// With fewer tiles of outputs than this, long reductions are cut so that threads can share them.
constexpr int64_t kEnoughWork = 64;

bool lanes_are_outputs(const ReduceTask& task) {
  const int64_t outputs = task.outputs();
  const int64_t length = task.length();
  if (length < 96) return outputs > length;
  const Dims& strides = task.operands[0].strides;
  const int64_t between_outputs = std::abs(strides[task.kept_rank - 1]);
  // A sum of gathered rows steps from one row to the next by its displacements.
  if (task.operands[0].lookup.is_gather() && between_outputs == 1) return outputs >= 16;
  return outputs >= 16 && between_outputs != 0 && between_outputs < std::abs(strides.back());
}

/// How the reduction combines its two accumulators, if one operation does it.
std::optional<ir::Fold> plain_fold(const ReduceTask& task) {
  const ir::Nodes& nodes = task.reduction->combine.nodes;
  // A complex sum is several nodes, and the same ones as in a dot product.
  if (const DType type = task.reduction->combine.inputs[0];
      is_complex(type) && nodes == ir::dot_product(type).combine.nodes)
    return ir::Fold::kSum;
  if (nodes.size() != 3 || task.reduction->combine.input_count() != 2) return std::nullopt;
  const bool is_bool = nodes[2].type == bool_;
  switch (nodes[2].op) {
    case ir::Op::kAdd: return ir::Fold::kSum;
    case ir::Op::kMultiply: return ir::Fold::kProduct;
    case ir::Op::kMaximum: return ir::Fold::kMaximum;
    case ir::Op::kMinimum: return ir::Fold::kMinimum;
    case ir::Op::kOr: return is_bool ? std::optional(ir::Fold::kMaximum) : std::nullopt;
    case ir::Op::kAnd: return is_bool ? std::optional(ir::Fold::kMinimum) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Whether each part of the accumulator is a sum by itself, and all have one type.
bool is_several_sums(const ir::Formula& combine) {
  const int parts = combine.output_count();
  for (int part = 0; part < parts; ++part) {
    const ir::Node& node = combine.nodes[combine.outputs[part]];
    if (node.op != ir::Op::kAdd || node.type != combine.inputs[0] ||
        node.args != std::vector{part, parts + part})
      return false;
  }
  return std::ssize(combine.nodes) == 3 * parts;
}

/// The loop for nanmax or nanmin, if the task is one of those.
RowsFolder nan_folder(const ReduceTask& task) {
  const DType dtype = task.operands[0].dtype;
  if (!is_real_float(dtype)) return nullptr;
  for (const ir::Fold fold : {ir::Fold::kMaximum, ir::Fold::kMinimum}) {
    if (task.reduction == &ir::nan_extreme(dtype, fold))
      return find_rows_folder(fold, compute_dtype(dtype), true);
  }
  return nullptr;
}

/// The loop that folds a whole block of each part to one element.
RowsFolder block_folder(const ReduceTask& task) {
  const std::optional<ir::Fold> fold =
      is_several_sums(task.reduction->combine) ? ir::Fold::kSum : plain_fold(task);
  return fold ? find_rows_folder(*fold, task.reduction->combine.inputs[0]) : nan_folder(task);
}

/// The loop for a plain fold over rows, which reads the input in place. Null if it does not apply.
ColumnsFolder columns_folder_of(const ReduceTask& task) {
  const Access& input = task.operands[0];
  const std::optional<ir::Fold> fold = plain_fold(task);
  const bool is_plain = fold && task.reduction->start.is_identity() && input.in_memory();
  const int last = task.kept_rank - 1;
  const bool has_runs = task.shape.size() == last + 2 && input.strides[last] == 1 &&
                        (last == 0 || task.shape[last] >= 8);
  return is_plain && has_runs ? find_columns_folder(*fold, input.dtype) : nullptr;
}

/// For `prod` of float32 or float64. It stands for the reduction's `start` and `combine`.
ProductLoop multiplier_of(const ReduceTask& task, bool across) {
  const DType dtype = task.operands[0].dtype;
  const bool has_loop = (dtype == float32 || dtype == float64) &&
                        task.reduction->combine.output_count() == 2 &&
                        task.reduction == &ir::scaled_product(dtype, dtype);
  return has_loop ? find_product_loop(dtype, !across) : nullptr;
}

/// For a dot product of floats. It stands for `start`, and folds the block too.
Loop dot_loop_of(const ReduceTask& task) {
  const DType dtype = task.operands[0].dtype;
  if (!is_floating(dtype) || is_narrow_float(dtype) || task.reduction->start.input_count() != 2)
    return nullptr;
  if (task.reduction == &ir::dot_product(dtype)) return find_dot_loop(dtype);
  return is_complex(dtype) && task.reduction == &ir::dot_product(dtype, true)
             ? find_dot_loop(dtype, true)
             : nullptr;
}

/// A long reduction keeps to one run of outputs, and so reads memory in order.
int64_t outputs_per_tile(const ReduceTask& task, bool folds_columns) {
  const int64_t most = (task.reduction->start.is_identity() ? 2 : 1) * kBlockSize;
  return folds_columns && task.length() > kRunOfRows
             ? std::min(task.shape[task.kept_rank - 1], most)
             : most;
}

/// For rows that are each folded by one call.
int64_t rows_per_tile(int64_t length) {
  const int64_t fewest = std::min<int64_t>(32, ceil_div(kPieceOfRow, length));
  return std::clamp(8 * kBlockSize / length, fewest, kBlockSize);
}

/// Whether it folds short rows whose terms must first be gathered or computed. One block then takes
/// many rows. Lanes across those would each read another cache line.
bool folds_short_rows(const ReduceTask& task) {
  const auto inputs = task.operands.span().first(task.reduction->start.input_count());
  const auto is_gathered_row = [](const Access& x) {
    return x.lookup.is_gather() && x.strides.back() == 1;
  };
  const auto runs_along = [](const Access& x) {
    return x.strides.back() == 0 || x.strides.back() == 1;
  };
  return task.shape.size() == 2 && task.length() >= 8 && task.length() <= kBlockSize / 2 &&
         (std::ranges::any_of(inputs, is_gathered_row) ||
          (!task.reduction->start.is_identity() && task.length() >= 16 &&
           std::ranges::all_of(inputs, runs_along))) &&
         block_folder(task) != nullptr;
}

/// Whether each output's elements are one run of memory.
bool lies_in_rows(const ReduceTask& task) {
  return task.shape.size() == task.kept_rank + 1 && task.operands[0].in_memory() &&
         task.operands[0].strides.back() == 1;
}

/// Whether each output folds such a run as it lies, which is long enough to use a vector.
bool has_plain_rows(const ReduceTask& task) {
  constexpr int64_t kShortestRow = 5;
  return lies_in_rows(task) && task.length() >= kShortestRow &&
         task.reduction->start.is_identity() && task.reduction->combine.output_count() == 1 &&
         block_folder(task) != nullptr;
}

/// Whether the outputs are the columns of a matrix whose rows are too short to be blocks.
bool has_narrow_columns(const ReduceTask& task) {
  const int kept = task.kept_rank - 1;
  const int64_t columns = task.shape[kept];
  const auto is_row_major = [&](const Access& x) {
    return !x.is_lookup() && (x.storage == nullptr || x.strides[kept] == 0 || x.strides[kept] == 1);
  };
  const Access& first = task.operands[0];
  return columns > 1 && columns <= kBlockSize / 4 && first.strides[kept] == 1 &&
         first.strides.back() == columns && task.shape.back() * columns >= 2 * kBlockSize &&
         std::all_of(task.operands.begin(),
                     task.operands.begin() + task.reduction->start.input_count(), is_row_major);
}

/// Whether a `ColumnsFolder` takes it, and has enough columns to use a vector.
bool has_plain_columns(const ReduceTask& task) {
  return task.shape[task.kept_rank - 1] >= 8 && columns_folder_of(task) != nullptr;
}

}  // namespace

bool gives_its_accumulator(const ir::Reduction& reduction) {
  const ir::Node& result = reduction.finish.nodes[reduction.finish.outputs[0]];
  return reduction.combine.output_count() == 1 && reduction.finish.output_count() == 1 &&
         result.op == ir::Op::kInput && result.immediate == 0;
}

void note_overflow(const ReduceTask& task, const void* totals, int64_t count) {
  if (task.may_overflow == nullptr) return;
  const DType type = task.reduction->combine.inputs[0];
  const auto is_finite = [&]<class T>(T sum) {
    const int64_t numbers = is_complex(type) ? 2 * count : count;
    if (numbers == 1) return std::isfinite(*static_cast<const T*>(totals));
    find_rows_folder(ir::Fold::kSum, real_dtype(type))(&sum, totals, 0, 1, numbers);
    return std::isfinite(sum);
  };
  if (!(real_dtype(type) == float32 ? is_finite(0.0F) : is_finite(0.0))) *task.may_overflow = true;
}

bool fold_at_once(const ReduceTask& task) {
  const ir::Reduction& reduction = *task.reduction;
  const Access& input = task.operands[0];
  const int64_t length = task.shape.back();
  if (length > kBlockSize || element_count(task.shape) != length || !input.in_memory() ||
      !reduction.start.is_identity() || !gives_its_accumulator(reduction))
    return false;
  const RowsFolder fold = block_folder(task);
  if (fold == nullptr) return false;
  alignas(64) std::array<std::byte, kBlockSize * sizeof(ElementBits)> block;
  const bool is_adjacent = input.strides.back() == 1;
  if (!is_adjacent) {
    strided_copy({block.data(), 0, 1}, {input.address(), 0, input.strides.back()}, 1, length,
                 itemsize(input.dtype));
  }
  fold(task.operands[1].address(), is_adjacent ? input.address() : block.data(), 0, 1, length);
  note_overflow(task, task.operands[1].address(), 1);
  return true;
}

std::unique_ptr<ReduceTask> decided(const ReduceTask& task) {
  constexpr int64_t kLongVector = 16384;
  const Access& input = task.operands[0];
  if (input.dtype != bool_ || task.shape.back() < kLongVector || !input.in_memory() ||
      element_count(task.shape) != task.shape.back() || input.strides.back() != 1 ||
      !task.reduction->start.is_identity() || !plain_fold(task))
    return nullptr;
  auto shorter = std::make_unique<ReduceTask>(task);
  shorter->operands[0].offset += deciding_position(
      {reinterpret_cast<const uint8_t*>(input.address()), static_cast<size_t>(task.shape.back())},
      plain_fold(task) == ir::Fold::kMaximum);
  shorter->shape.back() = 1;
  return shorter;
}

std::unique_ptr<ReduceTask> with_columns_last(const ReduceTask& task) {
  if (!has_narrow_columns(task) || task.shape.size() == kMaxDimensions ||
      multiplier_of(task, true) != nullptr || has_plain_columns(task))
    return nullptr;
  auto moved = std::make_unique<ReduceTask>(task);
  const auto move = [&](Dims& dims, int64_t filler) {
    dims.push_back(std::exchange(dims[task.kept_rank - 1], filler));
  };
  move(moved->shape, 1);
  for (Access& operand : moved->operands) move(operand.strides, 0);
  if (transposed_dimension(moved->operands, moved->kept_rank, moved->shape.size()) >= 0)
    return nullptr;
  return moved;
}

ReducePlan::ReducePlan(const ReduceTask& task, int64_t row_length)
    : columns(row_length),
      rows_in_blocks(folds_short_rows(task)),
      across(!rows_in_blocks && columns == 1 && !has_plain_rows(task) &&
             (lanes_are_outputs(task) || has_plain_columns(task))),
      folder(across || columns > 1 ? nullptr : block_folder(task)),
      columns_folder(across ? columns_folder_of(task) : nullptr),
      multiplier(columns > 1 ? nullptr : multiplier_of(task, across)),
      dot(across || columns > 1 ? nullptr : dot_loop_of(task)),
      folds_blocks(!across && (folder != nullptr || multiplier != nullptr || dot != nullptr)),
      long_pieces(folder != nullptr && has_plain_rows(task) && !is_complex(task.operands[0].dtype)),
      whole_rows(folds_blocks &&
                 task.length() <= (long_pieces ? kLongestWholeRow : 2 * kBlockSize) &&
                 (multiplier == nullptr ? has_plain_rows(task) : lies_in_rows(task))),
      kept(task.shape, task.operands, 0, task.kept_rank,
           across           ? outputs_per_tile(task, columns_folder != nullptr)
           : whole_rows     ? rows_per_tile(task.length())
           : rows_in_blocks ? 2 * kBlockSize / task.length()
                            : 1),
      reduced(task.shape, task.operands, task.kept_rank, task.shape.size(),
              across         ? 1
              : columns > 1  ? kBlockSize
              : long_pieces  ? kPieceOfRow
              : folds_blocks ? 2 * kBlockSize
                             : kLanesPerOutput),
      lanes(rows_in_blocks ? kept.largest_tile() * task.length()
            : long_pieces  ? kept.largest_tile()
                           : std::max(kept.largest_tile(), reduced.largest_tile())),
      blocks_per_segment(std::max(
          ceil_div(reduced.count(), ceil_div(kEnoughWork, kept.count())),
          whole_rows    ? reduced.count()
          : long_pieces ? 1
                        : std::max(kGrainSize / lanes, (columns > 1 ? 2 : 8) * kRunLength))),
      segments(ceil_div(reduced.count(), blocks_per_segment)) {}

}  // namespace numweft::cpu
