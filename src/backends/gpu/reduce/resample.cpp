// A thread computes one position of a few channels, which share the arithmetic on windows. In a
// channels-last array they are one vector. Otherwise neighbouring threads take neighbouring
// positions. Short windows are unrolled, with their last tap repeated and masked where they are cut
// short, so that all of a thread's loads are in flight together.

#include "primitives/resample.h"

#include <algorithm>

#include "backends/gpu/addressing.h"

namespace numweft::gpu {
namespace {

constexpr int64_t kMostUnrolledTaps = 16;
/// The operands are the source, the result and perhaps the choices, over [batch, channels,
/// positions...].
constexpr int kChannels = 1;
constexpr int kFirstSpatial = 2;

struct ResampleForm {
  ResampleKind kind;
  DType index_type;
  /// Whether neighbouring threads take neighbouring chunks of channels.
  bool channels_last;
  int width;
  /// For each axis, the taps that are unrolled, or 0 for a loop.
  Dims unrolled;
  OperandForms operands;
  /// Whether a maximum compares integer keys, where comparing floats is slow.
  bool compares_keys;

  int rank() const { return unrolled.size(); }
  bool has_weights() const {
    return kind == ResampleKind::kWeighted || kind == ResampleKind::kAverage;
  }
};

/// Maps a float32 to an int32 of the same order, and back. Negative NaNs wrap round to the top.
constexpr int32_t kNanPatterns = 0x7FFFFF;
Value flip_if_negative(Value bits) { return bits ^ ((bits >> 31) & INT32_MAX); }
Value key_of(Value x) { return flip_if_negative(ir::bitcast(x, int32)) - kNanPatterns; }
Value number_of(Value key) { return ir::bitcast(flip_if_negative(key + kNanPatterns), float32); }

class ResampleKernel {
 public:
  explicit ResampleKernel(const ResampleForm& form)
      : form_(form),
        dtype_(form.operands[0].dtype),
        work_(compute_dtype(dtype_)),
        threads_(builder_.scalar(form.index_type)),
        unravel_(builder_, kFirstSpatial + form.rank(), form.index_type) {
    for (int i = 0; i < form.operands.size(); ++i) {
      const bool is_output = i == 1 || (i == 2 && form.kind == ResampleKind::kMaximum);
      operands_.emplace_back(builder_, form.operands[i],
                             is_output ? Operand::Role::kOutput : Operand::Role::kInput,
                             kFirstSpatial + form.rank(), kChannels, form.index_type);
    }
    for (int d = 0; d < form.rank(); ++d) {
      Axis& axis = axes_.emplace_back(Axis{builder_.read_buffer(int32)});
      if (form.has_weights()) axis.weights = builder_.read_buffer(work_);
      for (Value* number : {&axis.step, &axis.code_mask, &axis.code_shift})
        *number = builder_.scalar(int32);
    }
  }

  ir::Kernel build() {
    const Value thread = index(builder_.group()) * ir::kGroupSize + index(builder_.thread());
    builder_.when(thread < threads_, [&] {
      place_ = unravel_(thread);
      if (form_.channels_last) std::rotate(place_.begin() + 1, place_.end() - 1, place_.end());
      place_[kChannels] = place_[kChannels] * form_.width;
      compute();
    });
    return builder_.finish("resample");
  }

 private:
  struct Axis {
    ir::Memory windows;
    ir::Memory weights{};
    Value step{};
    Value code_mask{};
    Value code_shift{};
    /// This thread's row of `windows`.
    Values window{};

    Value code_of(Value position) const { return (position & code_mask) << code_shift; }
  };

  /// A tap, as far as the axes up to some axis decide it.
  struct Tap {
    Values place;
    Value is_inside;
    Value code;
    Value weight{};
  };

  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  bool has_choices() const { return operands_.size() > 2; }
  bool takes_maximum() const { return form_.kind == ResampleKind::kMaximum; }
  bool uses_keys() const { return takes_maximum() && !has_choices() && form_.compares_keys; }

  Values load(int operand, const Values& place, DType dtype) const {
    Values values = operands_[operand].load_chunk(operands_[operand].offset(place), form_.width);
    for (Value& value : values) value = ir::cast(value, dtype);
    return values;
  }

  void store(int operand, Values values) const {
    for (Value& value : values) value = ir::cast(value, form_.operands[operand].dtype);
    operands_[operand].store_chunk(operands_[operand].offset(place_), values);
  }

  void compute() {
    const Value zero = builder_.constant(int32, 0);
    Value is_empty = builder_.constant(bool_, false);
    Value first_code = zero;
    own_code_ = zero;
    Value divisor = builder_.constant(work_, 1);
    for (int d = 0; d < form_.rank(); ++d) {
      Axis& axis = axes_[d];
      const Value position = place_[kFirstSpatial + d];
      axis.window =
          axis.windows.load(position * int{ResampleAxis::kColumns}, ResampleAxis::kColumns);
      is_empty = is_empty | (axis.window[ResampleAxis::kCount] == 0);
      first_code = first_code | axis.code_of(axis.window[ResampleAxis::kFirst]);
      own_code_ = own_code_ | axis.code_of(ir::cast(position, int32));
      if (form_.kind == ResampleKind::kAverage)
        divisor = divisor * axis.weights.load(axis.window[ResampleAxis::kFirstWeight]);
    }
    const Value initial = builder_.constant(work_, takes_maximum() ? lowest_of(dtype_) : 0);
    totals_ = ir::make_variables(Values(form_.width, uses_keys() ? key_of(initial) : initial));
    codes_ =
        ir::make_variables(form_.kind == ResampleKind::kPick ? load(2, place_, int32)
                                                             : Values(form_.width, first_code));
    visit_taps(0, {{place_[0], place_[kChannels]}, builder_.constant(bool_, true), zero});

    Values results = ir::get(totals_);
    Values codes = ir::get(codes_);
    for (int lane = 0; lane < form_.width; ++lane) {
      if (uses_keys()) results[lane] = number_of(results[lane]);
      if (form_.kind == ResampleKind::kAverage) results[lane] = results[lane] / divisor;
      if (takes_maximum()) results[lane] = ir::select(is_empty, initial, results[lane]);
      codes[lane] = ir::select(is_empty, -1, codes[lane]);
    }
    store(1, results);
    if (takes_maximum() && has_choices()) store(2, codes);
  }

  void visit_taps(int d, const Tap& outer) {
    if (d == form_.rank()) return fold(outer);
    const Axis& axis = axes_[d];
    const Value count = axis.window[ResampleAxis::kCount];
    const auto visit = [&](Value number, Value is_inside) {
      const Value position = axis.window[ResampleAxis::kFirst] + number * axis.step;
      Tap tap{outer.place, outer.is_inside & is_inside, outer.code | axis.code_of(position)};
      tap.place.push_back(index(position));
      if (form_.kind == ResampleKind::kWeighted) {
        const Value weight = axis.weights.load(axis.window[ResampleAxis::kFirstWeight] + number);
        tap.weight = d == 0 ? weight : outer.weight * weight;
      }
      visit_taps(d + 1, tap);
    };
    for (int i = 0; i < form_.unrolled[d]; ++i)
      visit(i == 0 ? ir::like(count, 0) : ir::maximum(ir::minimum(count - 1, i), 0), count > i);
    if (form_.unrolled[d] == 0)
      builder_.loop(0, count, 1, [&](Value i) { visit(i, builder_.constant(bool_, true)); });
  }

  void fold(const Tap& tap) {
    const Values values = load(0, tap.place, work_);
    const Values choices =
        form_.kind == ResampleKind::kSpread ? load(2, tap.place, int32) : ir::get(codes_);
    // No choice has this code, so one comparison also tests that the tap is inside.
    const Value wanted =
        ir::select(tap.is_inside, form_.kind == ResampleKind::kSpread ? own_code_ : tap.code, -2);
    for (int lane = 0; lane < form_.width; ++lane) {
      const Value value = values[lane];
      const Value total = totals_[lane].get();
      if (uses_keys()) {
        totals_[lane].set(ir::maximum(total, key_of(value)));
        continue;
      }
      if (takes_maximum()) {
        const Value wins = is_floating(work_) ? (value > total) | ir::isnan(value) : value > total;
        totals_[lane].set(ir::select(wins, value, total));
        if (has_choices()) codes_[lane].set(ir::select(wins, tap.code, choices[lane]));
        continue;
      }
      const Value sum = tap.weight.exists() ? ir::fma(value, tap.weight, total) : total + value;
      totals_[lane].set(
          ir::select(has_choices() ? choices[lane] == wanted : tap.is_inside, sum, total));
    }
  }

  const ResampleForm& form_;
  DType dtype_;
  DType work_;
  KernelBuilder builder_;
  Value threads_;
  Unravel unravel_;
  std::vector<Operand> operands_;
  std::vector<Axis> axes_;
  /// The coordinates of the thread's first result, and their code.
  Values place_;
  Value own_code_;
  ir::Variables totals_;
  ir::Variables codes_;
};

/// Makes the batch a part of the channels if the strides allow it, so that they divide more evenly.
void merge_batch(Dims& shape, Accesses& operands) {
  const auto is_even = [&](const Access& x) {
    return x.strides[0] == x.strides[kChannels] * shape[kChannels];
  };
  if (!std::ranges::all_of(operands, is_even)) return;
  shape[kChannels] *= std::exchange(shape[0], 1);
}

}  // namespace

void GpuBackend::resample(const ResampleTask& task) {
  ResampleForm form{task.kind, int32};
  form.compares_keys = hardware().capability == 0 && compute_dtype(task.source.dtype()) == float32;
  Accesses operands;
  for (const std::optional<Tensor>& x : {{task.source}, {task.result}, task.choices}) {
    if (!x) continue;
    operands.push_back(Access::of(*x, x->shape()));
    if (index_type_for(x->shape(), {operands.back()}) == int64) form.index_type = int64;
  }
  Dims shape = task.result.shape();
  merge_batch(shape, operands);
  form.channels_last = operands[1].strides[kChannels] == 1;
  form.width = form.channels_last ? std::min(kVectorBytes / itemsize(task.result.dtype()), 8) : 8;
  // Long windows that lie side by side fill the L1 cache with the lines of even one channel.
  const int64_t inputs = task.source.shape().back();
  if (!form.channels_last && inputs >= 8 * task.result.shape().back()) form.width = 1;
  const auto is_too_wide = [&] {
    const bool fills_device =
        task.result.size() / form.width >= int64_t{1024} * hardware().processors;
    return shape[kChannels] % form.width != 0 || (!fills_device && form.width > 2);
  };
  while (is_too_wide()) form.width /= 2;

  int64_t unrolled = 1;
  gpu::TripCounts rounds{1, 1, 1};
  auto* next_loop = rounds.end();
  for (auto axis = task.axes.rbegin(); axis != task.axes.rend(); ++axis) {
    unrolled = std::min(unrolled * axis->taps, kMostUnrolledTaps + 1);
    form.unrolled.insert(0, unrolled <= kMostUnrolledTaps ? axis->taps : 0);
    if (form.unrolled[0] == 0) *--next_loop = axis->taps;
  }
  std::rotate(rounds.begin(), next_loop, rounds.end());

  MemoKey key("resample", form.kind, form.index_type, form.channels_last, form.width, form.rank());
  for (const int64_t taps : form.unrolled) key.add(taps);
  shape[kChannels] /= form.width;
  if (form.channels_last) shape = permuted(shape, axes_last(shape.size(), 1U << kChannels));
  Arguments arguments;
  arguments.integer(element_count(shape));
  Unravel::pass(arguments, shape, form.index_type);
  for (const Access& operand : operands) {
    form.operands.push_back(OperandForm::of(operand, kChannels, form.width));
    key.add(form.operands.back().code());
    Operand::pass(arguments, operand);
  }
  for (size_t d = 0; d < task.axes.size(); ++d) {
    const ResampleAxis& axis = task.axes[d];
    arguments.buffer(axis.windows);
    if (form.has_weights()) arguments.buffer(*axis.weights);
    arguments.integer(axis.step);
    arguments.integer((int64_t{1} << axis.code_bits) - 1);
    arguments.integer(task.code_shift(d));
  }
  arguments.expect_rounds(rounds);
  kernel(key, [&] {
    return ResampleKernel(form).build();
  }).launch(ceil_div(element_count(shape), ir::kGroupSize), arguments);
}

}  // namespace numweft::gpu
