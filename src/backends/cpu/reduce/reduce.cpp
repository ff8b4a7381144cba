// Reductions work on a block of lanes at a time. The lanes are either neighbouring elements of one
// output, which are folded together at the end, or neighbouring outputs. Blocks are combined
// pairwise, in a tree that the shape and strides decide, and that threads have no part in.

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels.h"
#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/reduce/reduce_plan.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {
namespace {

/// Checking for an interrupt reads a clock, so it is done only once in this many runs or tiles.
constexpr int64_t kRunsBetweenStops = 64;

/// One thread's evaluators and accumulators.
class Reducer {
 public:
  Reducer(const ReduceTask& task, const ReducePlan& plan, const PartialResults* partials)
      : task_(task),
        plan_(plan),
        partials_(partials),
        reduction_(*task.reduction),
        parts_(reduction_.combine.output_count()),
        start_is_identity_(reduction_.start.is_identity()),
        finish_is_identity_(gives_its_accumulator(reduction_)),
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
    const int64_t run_length = plan_.columns_folder != nullptr ? kRunOfRows : kRunLength;
    int level = 0;
    for (int64_t run = 0; begin + run * run_length < end; ++run, ++level) {
      if (run % kRunsBetweenStops == kRunsBetweenStops - 1) allow_stop();
      const int64_t first = begin + run * run_length;
      accumulate_run(level, outputs, width, first, std::min(first + run_length, end));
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
    if (plan_.columns_folder != nullptr) return fold_columns(level, outputs, begin, end);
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
        plan_.folder(combine_.block(i), combine_.bound(i), 0, 1, block.size());
        combine_.bind(i, combine_.block(i));
      }
      combine_into(level, plan_.folder != nullptr ? 1 : block.size());
    }
  }

  void fold_columns(int level, const Tile& outputs, int64_t begin, int64_t end) const {
    const int size = itemsize(type_of(0));
    const Grid grid = plan_.kept.grid_of(0, outputs);
    const int64_t step = task_.operands[0].strides.back();
    for (int64_t run = 0; run < outputs.rows; ++run) {
      plan_.columns_folder(accumulator(level, 0) + run * outputs.columns * size,
                           grid.data + (run * grid.row_stride + begin * step) * size, step,
                           end - begin, outputs.columns);
    }
  }

  void fold_rows(const Tile& outputs) {
    const Grid rows = plan_.kept.grid_of(0, outputs);
    const int size = itemsize(type_of(0));
    if (plan_.multiplier != nullptr) reset(0, outputs.size());
    for (int64_t i = 0; i < outputs.rows; ++i) {
      std::byte* const totals = accumulator(0, 0) + i * outputs.columns * size;
      const std::byte* const first = rows.data + i * rows.row_stride * size;
      if (plan_.multiplier == nullptr) {
        plan_.folder(totals, first, rows.column_stride, outputs.columns, task_.shape.back());
        continue;
      }
      for (int64_t j = 0; j < outputs.columns; ++j) {
        plan_.multiplier(totals + j * size, exponents(0) + i * outputs.columns + j,
                         first + j * rows.column_stride * size, task_.shape.back());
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
      plan_.folder(accumulator(0, part), start_.bound(reduction_.start.input_count() + part),
                   length, block.rows, length);
    }
    finish(outputs);
  }

  void finish(const Tile& outputs) {
    note_overflow(task_, accumulator(0, 0), outputs.size());
    if (finish_is_identity_)
      return tiling_of_outputs().write(reduction_.start.input_count(), outputs, accumulator(0, 0));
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
  const ReducePlan& plan_;
  const PartialResults* partials_;
  const ir::Reduction& reduction_;
  int parts_;
  bool start_is_identity_;
  bool finish_is_identity_;
  Evaluator start_;
  Evaluator combine_;
  Evaluator finish_;
  int64_t part_bytes_;
  Scratch levels_;
  InlineVector<ElementBits, kMaxOperands> identity_;
};

}  // namespace

void reduce(const ReduceTask& given) {
  if (fold_at_once(given) || locate_extremes(given)) return;
  if (const std::unique_ptr<ReduceTask> shorter = decided(given)) return reduce(*shorter);
  const std::unique_ptr<ReduceTask> moved = with_columns_last(given);
  const ReduceTask& task = moved ? *moved : given;
  const ReducePlan plan(task, moved ? task.shape.back() : 1);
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
  if (!partials) return;
  partials->merge.may_overflow = task.may_overflow;
  reduce(partials->merge);
}

}  // namespace numweft::cpu
