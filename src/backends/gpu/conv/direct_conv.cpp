// The direct kernel for the outputs and the images' gradient.

#include "backends/gpu/conv/direct_conv.h"

#include <algorithm>
#include <map>
#include <utility>

namespace numweft::gpu {
namespace {

constexpr int kMostFilterBytes = 24 << 10;

/// The pitch, in shared memory, of the weights that one tap and channel of the source meets.
int weight_pitch(const DirectForm& form) { return (form.lanes + (form.lanes > 1)) * form.width; }

int64_t filter_bytes(const ConvTask& task, const DirectForm& form) {
  return task.taps() * task.source_channels() * weight_pitch(form) * itemsize(task.accumulator());
}

/// The digits of a strip's number, the slowest first. Neighbouring strips lie side by side, so that
/// the threads of a group read the same lines of the source.
Dims strip_digits(const ConvTask& task, const DirectForm& form) {
  return {task.batch, task.sweep(0).length, ceil_div(task.sweep(2).length, form.strip),
          task.sweep(1).length};
}

class DirectKernel {
 public:
  DirectKernel(const ConvTask& task, const DirectForm& form, const OperandForm& result)
      : task_(task),
        form_(form),
        source_(builder_, form.source, Operand::Role::kInput, kConvRank, form.chunked_dimension,
                form.index_type),
        filters_(builder_, {Access::Kind::kMemory, task.dtype(), OperandForm::Step::kStrided},
                 Operand::Role::kInput, kConvRank, 0, form.index_type),
        result_(builder_, result, Operand::Role::kOutput, kConvRank, form.chunked_dimension,
                form.index_type),
        finish_(builder_, task, form.index_type),
        blocks_(builder_, 2, form.index_type),
        strips_(builder_, 4, form.index_type) {
    for (Value* number : {&chunks_, &strip_count_, &length_, &source_lengths_[0],
                          &source_lengths_[1], &source_lengths_[2]})
      *number = builder_.scalar(form.index_type);
  }

  /// Returns the number of groups.
  static int64_t pass(Arguments& arguments, const ConvTask& task, const DirectForm& form) {
    for (const Access& array : {task.source(), task.filters, task.result()})
      Operand::pass(arguments, array);
    Finisher::pass(arguments, task.bias);
    const Dims digits = strip_digits(task, form);
    const Dims blocks{ceil_div(element_count(digits), ir::kGroupSize / form.lanes),
                      ceil_div(form.chunks(task), form.lanes)};
    Unravel::pass(arguments, blocks, form.index_type);
    Unravel::pass(arguments, digits, form.index_type);
    for (const int64_t number : {form.chunks(task), element_count(digits), task.sweep(2).length})
      arguments.integer(number);
    for (int d = 0; d < kConvAxes; ++d) arguments.integer(task.sweep(d).source_length);
    return element_count(blocks);
  }

  ir::Kernel build() {
    const Values block = blocks_(index(builder_.group()));
    stage_filters(block[1] * form_.lanes);
    const Value chunk = block[1] * form_.lanes + index(form_.lane(builder_.thread()));
    const Value strip =
        block[0] * (ir::kGroupSize / form_.lanes) + index(form_.position(builder_.thread()));
    builder_.when((chunk < chunks_) & (strip < strip_count_), [&] {
      const Values digits = strips_(strip);
      const Values channel = form_.group_and_channel(task_, chunk);
      place_ = {digits[0], channel[0], channel[1], digits[1], digits[3], digits[2] * form_.strip};
      for (int i = 0; i < form_.strip; ++i) {
        sums_.push_back(
            ir::make_variables(Values(form_.width, builder_.constant(task_.accumulator(), 0))));
      }
      add_axis(0, source_.offset({place_[0], place_[1]}), builder_.constant(int32, 0),
               builder_.constant(bool_, true));
      for (int i = 0; i < form_.strip; ++i) store(i);
    });
    return builder_.finish(form_.is_depthwise ? "conv_depthwise" : "conv_grouped", 2);
  }

 private:
  Value index(Value x) const { return ir::cast(x, form_.index_type); }

  /// Calls `body` with 0, `step` and so on, below `count`.
  void repeat(int64_t count, int step, FunctionRef<void(Value)> body, int unroll = 1) {
    if (count <= step) return body(builder_.constant(int32, 0));
    builder_.loop(0, builder_.constant(int32, count), step, body, unroll);
  }

  /// Shared memory gets the weights of the group's chunks, by tap and then by source channel.
  void stage_filters(Value first_chunk) {
    const int64_t terms = task_.taps() * task_.source_channels();
    weights_ = builder_.shared(task_.accumulator(), static_cast<int>(terms) * weight_pitch(form_));
    const auto stage = [&](Value i) {
      const Value own = i / terms;
      const Value tap = i % task_.taps();
      const Value from = index(i % terms / task_.taps());
      Values place = form_.group_and_channel(
          task_, ir::minimum(first_chunk + index(own / form_.width), chunks_ - 1));
      place[form_.is_depthwise ? 0 : 1] =
          place[form_.is_depthwise ? 0 : 1] + index(own % form_.width);
      place.insert(place.begin(), from);
      if (!task_.is_transposed()) std::swap(place[kOuterDim], place[kChannelDim]);
      const int64_t across = task_.axes[2].taps;
      const int64_t down = task_.axes[1].taps;
      for (const Value digit : {tap / (down * across), tap / across % down, tap % across})
        place.push_back(index(digit));
      weights_.store(
          (tap * task_.source_channels() + ir::cast(from, int32)) * weight_pitch(form_) + own,
          ir::cast(filters_.load(filters_.offset(place)), task_.accumulator()));
    };
    builder_.loop(builder_.thread(), builder_.constant(int32, terms * form_.lanes * form_.width),
                  ir::kGroupSize, stage, /*unroll=*/4);
    builder_.barrier();
  }

  /// Loops over the taps of the axes from `d` on. `line` numbers the taps of those before.
  void add_axis(int d, Value offset, Value line, Value is_inside) {
    if (d == kConvAxes - 1) return add_line(offset, line, is_inside);
    const ConvAxis& axis = task_.axes[d];
    const auto add_tap = [&](Value tap) {
      const Value own = place_[kFirstAxisDim + d];
      const Value reach = index(tap) * axis.dilation - axis.padding;
      const auto go_on = [&](Value at) {
        add_axis(d + 1, offset + source_.offset({at}, kFirstAxisDim + d), line * axis.taps + tap,
                 is_inside & (at >= 0) & (at < source_lengths_[d]));
      };
      if (!task_.is_transposed()) return go_on(own * axis.stride + reach);
      if (axis.stride == 1) return go_on(own - reach);
      builder_.when((own >= reach) & ((own - reach) % axis.stride == 0),
                    [&] { go_on((own - reach) / axis.stride); });
    };
    // A few taps are unrolled, so that the loads of all their lines are in flight together.
    repeat(axis.taps, 1, add_tap, d == 1 && form_.is_depthwise && task_.taps() <= 9 ? 3 : 1);
  }

  void add_line(Value offset, Value line, Value is_inside) {
    const int64_t taps = task_.axes[2].taps;
    const int64_t looped = taps > 2 * kMostUnrolledTaps ? taps - taps % kMostUnrolledTaps : 0;
    repeat(task_.source_channels(), form_.is_depthwise ? 1 : form_.source_width, [&](Value from) {
      const auto add = [&](Value first, int64_t count) {
        add_taps(offset + source_.offset({index(from)}, kChannelDim), is_inside, first, count,
                 (line * taps + first) * task_.source_channels() + from);
      };
      if (looped > 0)
        repeat(looped, kMostUnrolledTaps, [&](Value first) { add(first, kMostUnrolledTaps); });
      add(builder_.constant(int32, looped), taps - looped);
    });
  }

  /// Adds `count` taps along the strip, from `first` on. `term` is the first one's row of weights.
  void add_taps(Value offset, Value is_inside, Value first, int64_t count, Value term) {
    const ConvAxis& axis = task_.axes[2];
    const bool is_transposed = task_.is_transposed();
    // With a stride, a transposed strip starts on a multiple of it, and has all its taps at once.
    const Value start = is_transposed ? place_.back() / axis.stride - index(first) * axis.dilation
                                      : place_.back() * axis.stride + index(first) * axis.dilation;
    std::map<int64_t, Values> loaded;
    std::vector<std::vector<const Values*>> met(count);
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t reach = tap * axis.dilation - axis.padding;
      for (int i = 0; i < form_.strip; ++i) {
        const bool meets = !is_transposed || (i - reach) % axis.stride == 0;
        const int64_t shift = is_transposed ? (i - reach) / axis.stride : i * axis.stride + reach;
        met[tap].push_back(meets ? &loaded[shift] : nullptr);
      }
    }
    for (auto& [shift, chunk] : loaded) {
      const Value at = start + shift;
      chunk =
          load_or_zeros(source_, offset + source_.offset({at}, kConvRank - 1), form_.source_width,
                        is_inside & (at >= 0) & (at < source_lengths_[2]), task_.accumulator());
    }
    const Value own = term * weight_pitch(form_) + form_.lane(builder_.thread()) * form_.width;
    for (int64_t tap = 0; tap < count; ++tap) {
      for (int u = 0; u < (form_.is_depthwise ? 1 : form_.source_width); ++u) {
        const Values weights =
            read_weights(own + (tap * task_.source_channels() + u) * weight_pitch(form_));
        for (int i = 0; i < form_.strip; ++i) {
          for (int v = 0; v < form_.width && met[tap][i] != nullptr; ++v) {
            const Value x = (*met[tap][i])[form_.is_depthwise ? v : u];
            sums_[i][v].set(ir::fma(x, weights[v], sums_[i][v].get()));
          }
        }
      }
    }
  }

  Values read_weights(Value first) const {
    const int run = std::min(form_.width, kVectorBytes / itemsize(task_.accumulator()));
    Values weights;
    for (int v = 0; v < form_.width; v += run) {
      const Values part = weights_.load(first + v, run);
      weights.insert(weights.end(), part.begin(), part.end());
    }
    return weights;
  }

  void store(int i) {
    Values place = place_;
    place.back() = place.back() + i;
    builder_.when(place.back() < length_, [&] {
      Values results;
      for (int v = 0; v < form_.width; ++v) {
        Values own(place.begin(), place.begin() + kFirstAxisDim);
        own[form_.chunked_dimension] = own[form_.chunked_dimension] + v;
        results.push_back(finish_(sums_[i][v].get(), own));
      }
      result_.store_chunk(result_.offset(place), results);
    });
  }

  const ConvTask& task_;
  const DirectForm& form_;
  KernelBuilder builder_;
  Operand source_;
  Operand filters_;
  Operand result_;
  Finisher finish_;
  Unravel blocks_;
  Unravel strips_;
  Value chunks_;
  Value strip_count_;
  Value length_;
  std::array<Value, kConvAxes> source_lengths_;
  ir::Memory weights_;
  /// The coordinates of the strip's first sum.
  Values place_;
  std::vector<ir::Variables> sums_;
};

/// In channels-first images, strips run down the columns, so that neighbouring threads read
/// neighbouring elements.
ConvTask with_strips_last(ConvTask task) {
  if (task.is_channels_last(task.source_role()) || task.axes[1].outputs < 4) return task;
  std::swap(task.axes[1], task.axes[2]);
  for (Access* array : {&task.images, &task.filters, &task.outputs})
    std::swap(array->strides[kFirstAxisDim + 1], array->strides[kFirstAxisDim + 2]);
  return task;
}

}  // namespace

DirectForm::DirectForm(const ConvTask& task)
    : is_depthwise(task.channels == 1 && task.filter_count == 1),
      chunked_dimension(is_depthwise ? kGroupDim : kChannelDim),
      width(chunk_width(is_depthwise ? task.groups : task.result_channels())),
      source_width(is_depthwise ? width : chunk_width(task.source_channels())),
      lanes_are_adjacent(task.is_channels_last(task.source_role())),
      index_type(index_type_of(task)),
      source(OperandForm::of(task.source(), chunked_dimension, source_width)) {}

MemoKey DirectForm::key(const char* name, const ConvTask& task) const {
  MemoKey key(name, task.computes, task.channels, task.filter_count, width, source_width,
              lanes_are_adjacent, lanes, strip, index_type, source.code());
  for (const ConvAxis& axis : task.axes)
    key.add(axis.taps, axis.stride, axis.dilation, axis.padding);
  return key;
}

Values DirectForm::group_and_channel(const ConvTask& task, Value chunk) const {
  return {chunk * width / task.result_channels(), chunk * width % task.result_channels()};
}

int strip_for(int64_t length, int most) {
  if (length < 4 || most < 4) return length < 2 || most < 2 ? 1 : 2;
  if (most < 7 || length == 4) return 4;
  return round_up(length, 7) < round_up(length, 8) ? 7 : 8;
}

bool convolve_directly(GpuBackend& backend, const ConvTask& given) {
  const ConvTask task = with_strips_last(given);
  if (task.computes == ConvRole::kFilters) {
    sum_filters_directly(backend, task);
    return true;
  }
  DirectForm form(task);
  const Sweep along = task.sweep(2);
  if (along.phases > 8 || (along.phases > 1 && along.axis.taps > 2 * kMostUnrolledTaps))
    return false;
  // Long strips need fewer loads, but a small task needs its threads.
  const int64_t busy = int64_t{backend.hardware().processors} * 2 * ir::kGroupSize;
  const int64_t most = element_count(task.result_shape()) / form.width / busy;
  const int64_t longest = along.stride > 1 || task.accumulator() == float64 ? 4 : 8;
  form.strip = static_cast<int>(
      round_up(strip_for(along.length, static_cast<int>(std::clamp<int64_t>(most, 2, longest))),
               along.phases));

  const int64_t strips = element_count(strip_digits(task, form));
  const int64_t of_a_group = std::clamp<int64_t>(task.result_channels() / form.width, 1, 4);
  const int64_t wanted = form.lanes_are_adjacent
                             ? (form.chunks(task) % 16 == 0 ? 16 : 8)
                             : std::max(of_a_group, ir::kGroupSize / power_of_two_above(strips));
  form.lanes = static_cast<int>(power_of_two_above(std::min(wanted, form.chunks(task))));
  while (form.lanes > 1 && filter_bytes(task, form) > kMostFilterBytes) form.lanes /= 2;
  if (filter_bytes(task, form) > kMostFilterBytes) return false;

  const OperandForm result = OperandForm::of(task.result(), form.chunked_dimension, form.width);
  Arguments arguments;
  const int64_t groups = DirectKernel::pass(arguments, task, form);
  arguments.expect_rounds({task.axes[1].taps, task.source_channels()});
  MemoKey key = form.key("direct conv", task);
  key.add(result.code());
  Finisher::kernel(backend, task, key, [&] {
    return DirectKernel(task, form, result).build();
  }).launch(groups, arguments);
  return true;
}

}  // namespace numweft::gpu
