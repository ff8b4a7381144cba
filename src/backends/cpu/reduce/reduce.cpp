// Reductions work on a block of lanes at a time. The lanes are either neighbouring elements of one
// output, which are folded together at the end, or neighbouring outputs. Blocks are combined
// pairwise, in a tree that the shape and strides decide, and that threads have no part in.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <optional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/reduce/fold_loops.h"
#include "backends/cpu/reduce/product_loops.h"
#include "backends/cpu/reduce/truth.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "ir/dot_product.h"
#include "ir/nan_extreme.h"
#include "ir/scaled_product.h"
#include "primitives/reduce.h"

namespace numweft::cpu {
namespace {

/// Blocks that are added one after another before the tree takes over.
constexpr int64_t kRunLength = 16;
/// Checking for an interrupt reads a clock, so it is done only once in this many runs or tiles.
constexpr int64_t kRunsBetweenStops = 64;
constexpr int64_t kLanesPerOutput = 256;
constexpr int64_t kRowsPerTile = 32;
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
Loop nan_folder(const ReduceTask& task) {
  const DType dtype = task.operands[0].dtype;
  if (!is_real_float(dtype)) return nullptr;
  for (const ir::Fold fold : {ir::Fold::kMaximum, ir::Fold::kMinimum}) {
    if (task.reduction == &ir::nan_extreme(dtype, fold))
      return find_nan_extreme_loop(fold, compute_dtype(dtype));
  }
  return nullptr;
}

/// The loop that folds a whole block of each part to one element.
Loop block_folder(const ReduceTask& task) {
  const std::optional<ir::Fold> fold =
      is_several_sums(task.reduction->combine) ? ir::Fold::kSum : plain_fold(task);
  return fold ? find_fold_loop(*fold, task.reduction->combine.inputs[0]) : nan_folder(task);
}

/// The specialised loop for a plain sum over rows, which reads the input in place. Null if it does
/// not apply.
RowsAdder rows_adder(const ReduceTask& task) {
  const Access& input = task.operands[0];
  const bool is_plain = plain_fold(task) == ir::Fold::kSum && task.reduction->start.is_identity() &&
                        input.in_memory();
  const int last = task.kept_rank - 1;
  const bool has_runs = task.shape.size() == last + 2 && input.strides[last] == 1 &&
                        (last == 0 || task.shape[last] >= 8);
  return is_plain && has_runs ? find_rows_adder(input.dtype) : nullptr;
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
int64_t outputs_per_tile(const ReduceTask& task, bool has_adder) {
  const int64_t most = (task.reduction->start.is_identity() ? 2 : 1) * kBlockSize;
  return has_adder && task.length() >= 4 * kRunLength
             ? std::min(task.shape[task.kept_rank - 1], most)
             : most;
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

/// The task with its last kept dimension moved to the end, so that tiles of the reduced dimensions
/// span it.
ReduceTask with_columns_last(ReduceTask task) {
  const auto move = [&](Dims& dims, int64_t filler) {
    dims.push_back(std::exchange(dims[task.kept_rank - 1], filler));
  };
  move(task.shape, 1);
  for (Access& operand : task.operands) move(operand.strides, 0);
  return task;
}

/// For `any` or `all` of a long vector, the same task on the one element that decides it.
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

struct Plan {
  /// How many outputs lie side by side in each row of a block, for `with_columns_last`.
  /// Otherwise 1.
  int64_t columns;
  /// Whether a block is several whole rows, each of which is one call of the folder.
  bool rows_in_blocks;
  bool across;
  Loop folder;
  RowsAdder adder;
  ProductLoop multiplier;
  Loop dot;
  /// Whether one loop takes a block to a single accumulator.
  bool folds_blocks;
  /// Whether each output is one call of that loop on the input as it lies.
  bool whole_rows;
  Tiling kept;
  Tiling reduced;
  int64_t lanes;
  int64_t blocks_per_segment;
  int64_t segments;

  Plan(const ReduceTask& task, int64_t row_length)
      : columns(row_length),
        rows_in_blocks(folds_short_rows(task)),
        across(!rows_in_blocks && columns == 1 && lanes_are_outputs(task)),
        folder(across || columns > 1 ? nullptr : block_folder(task)),
        adder(across ? rows_adder(task) : nullptr),
        multiplier(columns > 1 ? nullptr : multiplier_of(task, across)),
        dot(across || columns > 1 ? nullptr : dot_loop_of(task)),
        folds_blocks(!across && (folder != nullptr || multiplier != nullptr || dot != nullptr)),
        whole_rows(folds_blocks &&
                   (multiplier != nullptr ||
                    (folder != nullptr && task.reduction->combine.output_count() == 1 &&
                     task.reduction->start.is_identity())) &&
                   task.shape.size() == task.kept_rank + 1 && task.operands[0].in_memory() &&
                   task.operands[0].strides.back() == 1 && task.length() <= 2 * kBlockSize),
        kept(task.shape, task.operands, 0, task.kept_rank,
             across           ? outputs_per_tile(task, adder != nullptr)
             : whole_rows     ? kRowsPerTile
             : rows_in_blocks ? 2 * kBlockSize / task.length()
                              : 1),
        reduced(task.shape, task.operands, task.kept_rank, task.shape.size(),
                across         ? 1
                : columns > 1  ? kBlockSize
                : folds_blocks ? 2 * kBlockSize
                               : kLanesPerOutput),
        lanes(rows_in_blocks ? kept.largest_tile() * task.length()
                             : std::max(kept.largest_tile(), reduced.largest_tile())),
        blocks_per_segment(std::max({ceil_div(reduced.count(), ceil_div(kEnoughWork, kept.count())),
                                     kGrainSize / lanes, (columns > 1 ? 2 : 8) * kRunLength})),
        segments(ceil_div(reduced.count(), blocks_per_segment)) {}
};

/// One thread's evaluators and accumulators.
class Reducer {
 public:
  Reducer(const ReduceTask& task, const Plan& plan, const PartialResults* partials)
      : task_(task),
        plan_(plan),
        partials_(partials),
        reduction_(*task.reduction),
        parts_(reduction_.combine.output_count()),
        start_is_identity_(reduction_.start.is_identity()),
        start_(reduction_.start, plan.lanes),
        combine_(reduction_.combine, plan.lanes),
        finish_(reduction_.finish, plan.kept.largest_tile() * plan.columns),
        part_bytes_(round_up(plan.lanes * 16, 64)),
        levels_((std::bit_width(static_cast<uint64_t>(plan.reduced.count() / kRunLength)) + 2) *
                parts_ * part_bytes_) {
    start_.fill_scalars(task.operands);
    fill_elements(finish_.block(parts_), &task.parameter, plan.kept.largest_tile() * plan.columns,
                  itemsize(reduction_.finish.inputs.back()));
    for (int part = 0; part < parts_; ++part) {
      identity_.push_back(encode("reduce", reduction_.identity[part], type_of(part)));
    }
  }

  void reduce(int64_t kept_index, int64_t segment) {
    Tile outputs;
    plan_.kept.locate(kept_index, first_offsets(task_.operands), outputs);
    if (plan_.whole_rows) return fold_rows(outputs);
    if (plan_.rows_in_blocks) return fold_block_of_rows(outputs);
    const int64_t width = plan_.across ? outputs.size() : plan_.folds_blocks ? 1 : plan_.lanes;
    const int64_t begin = segment * plan_.blocks_per_segment;
    const int64_t end = std::min(begin + plan_.blocks_per_segment, plan_.reduced.count());

    // Pairwise combination uses a stack of accumulators like a binary counter: two partial results
    // of equal size merge into one.
    int level = 0;
    for (int64_t run = 0; begin + run * kRunLength < end; ++run, ++level) {
      if (run % kRunsBetweenStops == kRunsBetweenStops - 1) allow_stop();
      const int64_t first = begin + run * kRunLength;
      accumulate_run(level, outputs, width, first, std::min(first + kRunLength, end));
      for (int64_t carries = run; (carries & 1) != 0; carries >>= 1, --level) {
        combine(level - 1, level, 0, width);
      }
    }
    for (--level; level > 0; --level) combine(level - 1, level, 0, width);

    const int64_t columns = plan_.columns;
    for (int64_t left = plan_.across ? 1 : width / columns; left > 1; left -= left / 2) {
      combine(0, 0, (left - left / 2) * columns, left / 2 * columns);
    }
    if (columns > 1) outputs.columns = columns;
    partials_ != nullptr ? store_partial(outputs, segment) : finish(outputs);
  }

 private:
  DType type_of(int part) const { return reduction_.combine.inputs[part]; }

  std::byte* accumulator(int level, int part) const {
    return levels_.data() + (level * parts_ + part) * part_bytes_;
  }

  void combine_into(int level, int64_t count) {
    for (int part = 0; part < parts_; ++part) {
      combine_.bind(part, accumulator(level, part));
      combine_.bind(2 * parts_ + part, accumulator(level, part));
    }
    combine_.run(count);
  }

  void combine(int level, int other_level, int64_t other_lane, int64_t count) {
    for (int part = 0; part < parts_; ++part) {
      combine_.bind(parts_ + part,
                    accumulator(other_level, part) + other_lane * itemsize(type_of(part)));
    }
    combine_into(level, count);
  }

  int64_t* exponents(int level) const { return reinterpret_cast<int64_t*>(accumulator(level, 1)); }

  void reset(int level, int64_t width) const {
    for (int part = 0; part < parts_; ++part) {
      fill_elements(accumulator(level, part), &identity_[part], width, itemsize(type_of(part)));
    }
  }

  void accumulate_run(int level, const Tile& outputs, int64_t width, int64_t begin, int64_t end) {
    reset(level, width);
    if (plan_.adder != nullptr) return add_rows(level, outputs, begin, end);
    const int first_started = start_is_identity_ ? 0 : reduction_.start.input_count();
    Tile block;
    for (int64_t index = begin; index < end; ++index) {
      plan_.reduced.locate(index, outputs.offsets, block);
      if (plan_.across) {
        block.rows = outputs.rows;
        block.columns = outputs.columns;
      }
      start_.bind_inputs(task_.operands, plan_.across ? plan_.kept : plan_.reduced, block);
      if (plan_.multiplier != nullptr) {
        plan_.multiplier(accumulator(level, 0), exponents(level), start_.bound(0), block.size());
        continue;
      }
      if (plan_.dot != nullptr) {
        plan_.dot(combine_.block(1), start_.bound(0), start_.bound(1), nullptr, block.size());
        combine_.bind(1, combine_.block(1));
        combine_into(level, 1);
        continue;
      }
      if (!start_is_identity_) start_.run(block.size());
      for (int part = 0; part < parts_; ++part) {
        combine_.bind(parts_ + part, start_.bound(first_started + part));
      }
      for (int i = parts_; plan_.folder != nullptr && i < 2 * parts_; ++i) {
        plan_.folder(combine_.block(i), combine_.bound(i), nullptr, nullptr, block.size());
        combine_.bind(i, combine_.block(i));
      }
      combine_into(level, plan_.folder != nullptr ? 1 : block.size());
    }
  }

  void add_rows(int level, const Tile& outputs, int64_t begin, int64_t end) const {
    const int size = itemsize(type_of(0));
    const Grid grid = plan_.kept.grid_of(0, outputs);
    const int64_t step = task_.operands[0].strides.back();
    for (int64_t run = 0; run < outputs.rows; ++run) {
      plan_.adder(accumulator(level, 0) + run * outputs.columns * size,
                  grid.data + (run * grid.row_stride + begin * step) * size, step, end - begin,
                  outputs.columns);
    }
  }

  void fold_rows(const Tile& outputs) {
    const Grid rows = plan_.kept.grid_of(0, outputs);
    const int size = itemsize(type_of(0));
    std::byte* total = accumulator(0, 0);
    if (plan_.multiplier != nullptr) reset(0, outputs.size());
    for (int64_t i = 0; i < outputs.rows; ++i) {
      for (int64_t j = 0; j < outputs.columns; ++j, total += size) {
        const std::byte* const row =
            rows.data + (i * rows.row_stride + j * rows.column_stride) * size;
        plan_.multiplier != nullptr
            ? plan_.multiplier(total, exponents(0) + i * outputs.columns + j, row,
                               task_.shape.back())
            : plan_.folder(total, row, nullptr, nullptr, task_.shape.back());
      }
    }
    finish(outputs);
  }

  void fold_block_of_rows(const Tile& outputs) {
    const int64_t length = task_.length();
    const Tile block{outputs.size(), length, outputs.offsets};
    start_.bind_inputs(task_.operands, Tiling(task_.shape, task_.operands, 0, 2, plan_.lanes),
                       block);
    start_.run(block.size());
    for (int part = 0; part < parts_; ++part) {
      const int size = itemsize(type_of(part));
      const std::byte* const terms = start_.bound(reduction_.start.input_count() + part);
      for (int64_t row = 0; row < block.rows; ++row) {
        plan_.folder(accumulator(0, part) + row * size, terms + row * length * size, nullptr,
                     nullptr, length);
      }
    }
    finish(outputs);
  }

  void finish(const Tile& outputs) {
    for (int part = 0; part < parts_; ++part) finish_.bind(part, accumulator(0, part));
    finish_.run(outputs.size());
    for (int i = 0; i < reduction_.finish.output_count(); ++i) {
      tiling_of_outputs().write(reduction_.start.input_count() + i, outputs,
                                finish_.block(parts_ + 1 + i));
    }
  }

  const Tiling& tiling_of_outputs() const { return plan_.columns > 1 ? plan_.reduced : plan_.kept; }

  void store_partial(const Tile& outputs, int64_t segment) const {
    const int output = reduction_.start.input_count();
    const int64_t offset = segment * task_.outputs() * plan_.columns + outputs.offsets[output] -
                           task_.operands[output].offset;
    Grid to = tiling_of_outputs().grid_of(output, outputs);
    for (int part = 0; part < parts_; ++part) {
      const int size = itemsize(type_of(part));
      to.data = static_cast<std::byte*>(partials_->buffers[part].data()) + offset * size;
      strided_copy(to, {accumulator(0, part), outputs.columns, 1}, outputs.rows, outputs.columns,
                   size);
    }
  }

  const ReduceTask& task_;
  const Plan& plan_;
  const PartialResults* partials_;
  const ir::Reduction& reduction_;
  int parts_;
  bool start_is_identity_;
  Evaluator start_;
  Evaluator combine_;
  Evaluator finish_;
  int64_t part_bytes_;
  Scratch levels_;
  InlineVector<ElementBits, kMaxOperands> identity_;
};

}  // namespace

void reduce(const ReduceTask& given) {
  if (locate_extremes(given)) return;
  if (const std::unique_ptr<ReduceTask> shorter = decided(given)) return reduce(*shorter);
  // GCC clears the whole of an empty `optional`, and a task is many kilobytes.
  std::unique_ptr<ReduceTask> moved;
  if (has_narrow_columns(given) && given.shape.size() < kMaxDimensions &&
      multiplier_of(given, true) == nullptr)
    moved = std::make_unique<ReduceTask>(with_columns_last(given));
  if (moved && transposed_dimension(moved->operands, moved->kept_rank, moved->shape.size()) >= 0)
    moved.reset();
  const ReduceTask& task = moved ? *moved : given;
  const Plan plan(task, moved ? task.shape.back() : 1);
  std::unique_ptr<PartialResults> partials;
  if (plan.segments > 1)
    partials = std::make_unique<PartialResults>(backend(), given, plan.segments);
  const int64_t item_size = plan.kept.largest_tile() * plan.reduced.largest_tile() *
                            std::min(plan.blocks_per_segment, plan.reduced.count());
  parallel_ranges(plan.kept.count() * plan.segments, ceil_div(kGrainSize, item_size),
                  [&](int64_t begin, int64_t end) {
                    Reducer reducer(task, plan, partials.get());
                    for (int64_t item = begin; item < end; ++item) {
                      if ((item - begin + 1) % kRunsBetweenStops == 0) allow_stop();
                      reducer.reduce(item % plan.kept.count(), item / plan.kept.count());
                    }
                  });
  if (partials) reduce(partials->merge);
}

}  // namespace numweft::cpu
