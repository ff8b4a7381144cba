// The direct kernel for the filters' gradient. A thread keeps the sums of a *slice* of the taps for
// its chunks of filters and channels, and goes through many strips of the outputs. Sixteen threads
// then add their sums, which makes one share of split-K.

#include <algorithm>
#include <map>

#include "backends/gpu/conv/direct_conv.h"

namespace numweft::gpu {
namespace {

constexpr int kSharers = 16;
constexpr int kMostSums = 100;

struct FiltersForm : DirectForm {
  explicit FiltersForm(const ConvTask& task)
      : DirectForm(task),
        across(static_cast<int>(
            ceil_div(task.axes[2].taps, ceil_div(task.axes[2].taps, kMostUnrolledTaps)))),
        cotangent(OperandForm::of(task.outputs, chunked_dimension, width)) {
    const int most = kMostSums * 4 / itemsize(task.accumulator());
    while (!is_depthwise && across * width * source_width > most) source_width /= 2;
    source = OperandForm::of(task.images, chunked_dimension, source_width);
    if (task.axes[1].taps * sums() <= most) down = static_cast<int>(task.axes[1].taps);
    strip = strip_for(task.axes[2].outputs, sums() > most / 2 || task.axes[2].stride > 1 ? 4 : 8);
    const int64_t wanted = lanes_are_adjacent ? (all_lanes(task) % 16 == 0 ? 16 : 8)
                                              : std::min<int64_t>(all_lanes(task) / task.groups, 8);
    lanes = static_cast<int>(
        power_of_two_above(std::clamp<int64_t>(std::min(wanted, all_lanes(task)), 1, kSharers)));
  }

  int channels_of_a_thread() const { return is_depthwise ? 1 : source_width; }
  int sums() const { return down * across * channels_of_a_thread() * width; }
  int64_t channel_chunks(const ConvTask& task) const {
    return task.channels / channels_of_a_thread();
  }
  int64_t all_lanes(const ConvTask& task) const { return chunks(task) * channel_chunks(task); }
  Dims slices(const ConvTask& task) const {
    return {task.axes[0].taps, task.axes[1].taps / down, ceil_div(task.axes[2].taps, across)};
  }

  /// The taps of a slice, along the last two axes.
  int down = 1;
  int across;
  OperandForm cotangent;
};

class FiltersKernel {
 public:
  FiltersKernel(const ConvTask& task, const FiltersForm& form)
      : task_(task),
        form_(form),
        images_(builder_, form.source, Operand::Role::kInput, kConvRank, form.chunked_dimension,
                form.index_type),
        cotangent_(builder_, form.cotangent, Operand::Role::kInput, kConvRank,
                   form.chunked_dimension, form.index_type),
        shares_(builder_, {Access::Kind::kMemory, task.accumulator(), OperandForm::Step::kStrided},
                Operand::Role::kOutput, kConvRank, 0, form.index_type),
        blocks_(builder_, 2 + kConvAxes, form.index_type),
        strips_(builder_, 4, form.index_type) {
    for (Value* number : {&all_lanes_, &strip_count_, &split_strips_, &split_stride_, &length_,
                          &sizes_[0], &sizes_[1], &sizes_[2]})
      *number = builder_.scalar(form.index_type);
  }

  ir::Kernel build() {
    block_ = blocks_(index(builder_.group()));
    const Values own =
        channels_of(ir::minimum(lane_of_all(form_.lane(builder_.thread())), all_lanes_ - 1));
    sums_ = ir::make_variables(Values(form_.sums(), builder_.constant(task_.accumulator(), 0)));
    const Value begin = block_[0] * split_strips_;
    builder_.loop(begin + index(form_.position(builder_.thread())),
                  ir::minimum(begin + split_strips_, strip_count_), ir::kGroupSize / form_.lanes,
                  [&](Value strip) { add_strip(own, strips_(strip)); });
    store_shares();
    return builder_.finish(form_.is_depthwise ? "conv_depthwise_filters" : "conv_grouped_filters",
                           form_.sums() <= 64 ? 2 : 1);
  }

 private:
  Value index(Value x) const { return ir::cast(x, form_.index_type); }
  Value lane_of_all(Value lane) const { return block_[1] * form_.lanes + index(lane); }

  /// The first filter, the group and the first channel of a lane.
  Values channels_of(Value lane) const {
    const int64_t count = form_.channel_chunks(task_);
    const Values filter = form_.group_and_channel(task_, lane / count);
    return {filter[1], filter[0], lane % count * form_.channels_of_a_thread()};
  }

  /// The first tap of the block's slice along an axis.
  Value first_tap(int d) const {
    return block_[2 + d] * (d == 2 ? form_.across : d == 1 ? form_.down : 1);
  }

  void add_strip(const Values& own, const Values& digits) {
    const Values outputs{digits[1], digits[3], digits[2] * form_.strip};
    const Value first = cotangent_.offset({digits[0], own[1], own[0], outputs[0], outputs[1]});
    std::vector<Values> given;
    for (int i = 0; i < form_.strip; ++i) {
      const Value at = outputs[2] + i;
      given.push_back(load_or_zeros(cotangent_, first + cotangent_.offset({at}, kConvRank - 1),
                                    form_.width, at < length_, task_.accumulator()));
    }
    Values corner;
    for (int d = 0; d < kConvAxes; ++d) {
      const ConvAxis& axis = task_.axes[d];
      corner.push_back(outputs[d] * axis.stride + first_tap(d) * axis.dilation - axis.padding);
    }
    const auto is_inside = [&](int d, Value at) { return (at >= 0) & (at < sizes_[d]); };
    const ConvAxis& along = task_.axes[2];
    auto sum = sums_.begin();
    for (int row = 0; row < form_.down; ++row) {
      const Value y = corner[1] + row * task_.axes[1].dilation;
      const Value line = images_.offset({digits[0], own[1], own[2], corner[0], y});
      std::map<int64_t, Values> loaded;
      for (int tap = 0; tap < form_.across; ++tap) {
        for (int i = 0; i < form_.strip; ++i) loaded[i * along.stride + tap * along.dilation];
      }
      for (auto& [shift, chunk] : loaded) {
        const Value x = corner[2] + shift;
        chunk = load_or_zeros(
            images_, line + images_.offset({x}, kConvRank - 1), form_.source_width,
            is_inside(0, corner[0]) & is_inside(1, y) & is_inside(2, x), task_.accumulator());
      }
      for (int tap = 0; tap < form_.across; ++tap) {
        for (int u = 0; u < form_.channels_of_a_thread(); ++u) {
          for (int v = 0; v < form_.width; ++v, ++sum) {
            for (int i = 0; i < form_.strip; ++i) {
              const Values& x = loaded[i * along.stride + tap * along.dilation];
              sum->set(ir::fma(x[form_.is_depthwise ? v : u], given[i][v], sum->get()));
            }
          }
        }
      }
    }
  }

  /// In each round, every thread puts sixteen sums in shared memory, and adds up sixteen others.
  void store_shares() {
    constexpr int kPitch = ir::kGroupSize + kSharers;
    const ir::Memory shared = builder_.shared(task_.accumulator(), kSharers * kPitch);
    const Value thread = builder_.thread();
    const Value slot = form_.position(thread) * form_.lanes + form_.lane(thread);
    const Value lane = lane_of_all(thread % form_.lanes);
    const Value share =
        block_[0] * (kSharers / form_.lanes) + index(thread % kSharers / form_.lanes);
    for (int first = 0; first < form_.sums(); first += kSharers) {
      if (first > 0) builder_.barrier();
      for (int i = first; i < std::min(first + kSharers, form_.sums()); ++i)
        shared.store(slot + (i - first) * kPitch, sums_[i].get());
      builder_.barrier();
      const Value which = index(thread / kSharers + first);
      const int per_tap = form_.channels_of_a_thread() * form_.width;
      const Value tap = first_tap(2) + which / per_tap % form_.across;
      builder_.when((which < form_.sums()) & (lane < all_lanes_) & (tap < task_.axes[2].taps), [&] {
        const Value start = thread / kSharers * kPitch + thread % kSharers;
        Value total = shared.load(start);
        for (int i = 1; i < kSharers; ++i) total = total + shared.load(start + i * kSharers);
        Values place = channels_of(lane);
        const int chunked = form_.is_depthwise ? kGroupDim : kOuterDim;
        place[chunked] = place[chunked] + which % form_.width;
        place[kChannelDim] = place[kChannelDim] + which % per_tap / form_.width;
        place.insert(place.end(),
                     {first_tap(0), first_tap(1) + which / per_tap / form_.across, tap});
        shares_.store(shares_.offset(place) + share * split_stride_, total);
      });
    }
  }

  const ConvTask& task_;
  const FiltersForm& form_;
  KernelBuilder builder_;
  Operand images_;
  Operand cotangent_;
  Operand shares_;
  Unravel blocks_;
  Unravel strips_;
  Value all_lanes_;
  Value strip_count_;
  Value split_strips_;
  Value split_stride_;
  Value length_;
  std::array<Value, kConvAxes> sizes_;
  /// The block's split, its block of lanes, and its slice along each axis.
  Values block_;
  /// By the row of the tap, its column, the channel and then the filter.
  ir::Variables sums_;
};

}  // namespace

void sum_filters_directly(GpuBackend& backend, const ConvTask& task) {
  FiltersForm form(task);
  const Dims digits{task.batch, task.axes[0].outputs, ceil_div(task.axes[2].outputs, form.strip),
                    task.axes[1].outputs};
  const int64_t strips = element_count(digits);
  const Dims slices = joined({ceil_div(form.all_lanes(task), form.lanes)}, form.slices(task));
  const int64_t resident = int64_t{backend.hardware().processors} * (form.sums() <= 64 ? 2 : 1);
  const int64_t rounds = element_count(slices) > resident / 4 ? 4 : 1;
  const int positions = ir::kGroupSize / form.lanes;
  const int64_t split_strips = round_up(
      ceil_div(strips, std::max<int64_t>(rounds * resident / element_count(slices), 1)), positions);
  const Dims blocks = joined({ceil_div(strips, split_strips)}, slices);
  const PartialSums partial(backend, task, blocks[0] * (kSharers / form.lanes));
  form.index_type = index_type_of(task, partial.splits);

  Arguments arguments;
  for (const Access& array : {task.images, task.outputs, partial.sums})
    Operand::pass(arguments, array);
  Unravel::pass(arguments, blocks, form.index_type);
  Unravel::pass(arguments, digits, form.index_type);
  for (const int64_t number :
       {form.all_lanes(task), strips, split_strips, partial.splits.stride, task.axes[2].outputs})
    arguments.integer(number);
  for (const ConvAxis& axis : task.axes) arguments.integer(axis.size);
  arguments.expect_rounds({split_strips / positions});
  MemoKey key = form.key("direct filters", task);
  key.add(form.cotangent.code());
  backend.kernel(key, [&] { return FiltersKernel(task, form).build(); })
      .launch(element_count(blocks), arguments);
  join_partial_sums(backend, task, partial.sums, partial.splits);
}

}  // namespace numweft::gpu
