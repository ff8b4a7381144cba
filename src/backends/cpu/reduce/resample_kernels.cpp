// Pooling and resizing, a line of the result at a time. The lanes of a vector are channels if those
// are adjacent in memory. Otherwise they are positions along the line, and each tap is a
// permutation of two vectors of the source, or a gather where the windows lie further apart. A few
// planes then go together, as they share all the arithmetic on windows.

#include "primitives/resample.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "core/dtypes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce/resample_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using enum ResampleKind;

/// `kKeeps` says whether a maximum stores its choices.
template <class T, ResampleKind kKind, bool kKeeps = false>
class Resampler {
  using Code = hwy::MakeSigned<T>;
  using Tag = hn::ScalableTag<T>;
  using CodeTag = hn::ScalableTag<Code>;
  using Vector = hn::Vec<Tag>;
  using Codes = hn::Vec<CodeTag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int kPlanes = 4;
  static constexpr size_t kLargestPrefetchedGroup = 8 << 10;
  static constexpr size_t kCachedBytes = 2 << 20;
  static constexpr bool kHasCodes = kKeeps || kKind == kPick || kKind == kSpread;

 public:
  static void run(const ResampleTask& task, bool channels_last) {
    const Dims& shape = task.result.shape();
    const int64_t length = shape.back();
    const int64_t lines = element_count(shape.slice(2, shape.size() - 1)) *
                          (channels_last ? shape[0] : ceil_div(shape[0] * shape[1], kPlanes));
    // A strip of a line is short enough for its table of taps to stay in the L1 cache.
    const int64_t strip =
        channels_last ? 256 : kLanes * std::clamp<int64_t>(64 / task.axes.back().taps, 1, 32);
    int64_t work = std::min(strip, length) * (channels_last ? shape[1] : kPlanes);
    for (const ResampleAxis& axis : task.axes) work *= axis.taps;
    const int64_t items = ceil_div(length, strip) * lines;
    parallel_ranges(
        items, ceil_div(2 * kGrainSize, work), [&](int64_t begin, int64_t end) HWY_ATTR {
          Resampler resampler(task, channels_last);
          for (int64_t item = begin; item < end;) {
            const int64_t first = item / lines * strip;
            const int64_t count = std::min(lines - item % lines, end - item);
            resampler.run_strip(first, std::min(first + strip, length), item % lines, count);
            item += count;
          }
        });
  }

 private:
  struct Window {
    int32_t first;
    int32_t count;
    int32_t first_weight;
    int32_t unused;
  };

  /// An axis, with the strides along it. The task's axes are the last of three.
  struct Axis {
    static constexpr Window kOnly{0, 1, 0, 0};
    static constexpr T kOne = 1;

    const Window* windows = &kOnly;
    const T* weights = &kOne;
    int64_t size = 1;
    int64_t step = 1;
    int64_t source_stride = 0;
    int64_t result_stride = 0;
    int64_t code_mask = 0;
    int code_shift = 0;

    Code code_of(int64_t position) const {
      return static_cast<Code>((position & code_mask) << code_shift);
    }
    T weight_of(const Window& window, int64_t tap) const {
      return kKind == kWeighted || kKind == kAverage ? weights[window.first_weight + tap] : kOne;
    }
  };

  /// A line of the source that the current line of the result reads.
  struct Line {
    int64_t offset;
    T weight;
    Code code;
  };

  /// One tap of a vector of positions. The indices count from `offset`, and are below `reach`.
  struct alignas(64) LaneTap {
    std::array<Code, kLanes> indices, codes, is_inside;
    std::array<T, kLanes> weights;
    int64_t offset;
    int64_t reach;
  };

  /// A vector of results that is being computed.
  struct Fold {
    Vector total;
    Codes code;

    /// `codes` are those of the taps, or for `kSpread` their choices.
    HWY_INLINE void add(Vector value, Vector weight, Codes codes, hn::Mask<Tag> is_inside) {
      if constexpr (kKind == kMaximum) {
        auto wins = hn::Gt(value, total);
        if constexpr (std::is_floating_point_v<T>) wins = hn::Or(wins, hn::IsNaN(value));
        wins = hn::And(wins, is_inside);
        total = hn::IfThenElse(wins, value, total);
        if constexpr (kKeeps) code = hn::IfThenElse(hn::RebindMask(CodeTag(), wins), codes, code);
      } else {
        if constexpr (kHasCodes)
          is_inside = hn::And(is_inside, hn::RebindMask(Tag(), hn::Eq(codes, code)));
        const Vector sum =
            kKind == kWeighted ? hn::MulAdd(value, weight, total) : hn::Add(total, value);
        total = hn::IfThenElse(is_inside, sum, total);
      }
    }
  };

  // The choices have the strides of the array whose shape they have.
  Resampler(const ResampleTask& task, bool channels_last)
      : task_(task),
        channels_last_(channels_last),
        source_size_(task.source.size()),
        source_(reinterpret_cast<const T*>(address_of(task.source))),
        result_(reinterpret_cast<T*>(address_of(task.result))),
        choices_(task.choices ? reinterpret_cast<Code*>(address_of(*task.choices)) : nullptr) {
    for (size_t d = 0; d < task.axes.size(); ++d) {
      const ResampleAxis& axis = task.axes[d];
      const int dimension = static_cast<int>(d) + 2;
      axes_[d + 3 - task.axes.size()] = {
          reinterpret_cast<const Window*>(address_of(axis.windows)),
          axis.weights ? reinterpret_cast<const T*>(address_of(*axis.weights)) : nullptr,
          task.result.shape()[dimension],
          axis.step,
          task.source.strides()[dimension],
          task.result.strides()[dimension],
          (int64_t{1} << axis.code_bits) - 1,
          task.code_shift(d)};
    }
  }

  void run_strip(int64_t first, int64_t last, int64_t line, int64_t count) {
    if (!channels_last_) tabulate(first, last);
    const auto& [deep, down, across] = axes_;
    const int64_t area = deep.size * down.size;
    const int64_t planes = task_.result.shape()[0] * (channels_last_ ? 1 : task_.result.shape()[1]);
    // The hardware does not follow several short planes that are read side by side. So each line
    // prefetches its share of a later group of them.
    const int64_t group = source_size_ / planes * kPlanes;
    const bool prefetches = !channels_last_ && group * sizeof(T) <= kLargestPrefetchedGroup &&
                            source_size_ * sizeof(T) > kCachedBytes &&
                            source_size_ > task_.result.size();
    const int64_t share = prefetches ? ceil_div(group, area) : 0;
    for (const int64_t end = line + count; line < end;) {
      const int64_t plane = line / area;
      // Past the last plane, that one is computed again.
      for (int i = 0; i < kPlanes; ++i) {
        const int64_t index = channels_last_ ? plane : std::min(plane * kPlanes + i, planes - 1);
        sources_[i] = index * (source_size_ / planes);
        results_[i] = index * (task_.result.size() / planes);
      }
      int64_t z = line % area / down.size;
      int64_t y = line % down.size;
      for (const int64_t stop = std::min(end, (plane + 1) * area); line < stop; ++line) {
        if (line % 256 == 255) allow_stop();
        if (share > 0)
          prefetch_share(sources_[0] + 2 * group + (line - plane * area) * share, share);
        find_lines(z, y);
        const int64_t offset = z * deep.result_stride + y * down.result_stride;
        channels_last_ ? along_channels(offset, first, last) : along_line(offset, first, last);
        if (++y == down.size) y = 0, ++z;
      }
    }
  }

  void prefetch_share(int64_t first, int64_t count) const {
    if (first + count <= source_size_)
      prefetch(reinterpret_cast<const std::byte*>(source_ + first), count * int64_t{sizeof(T)});
  }

  void find_lines(int64_t z, int64_t y) {
    const auto& [deep, down, across] = axes_;
    const Window& slabs = deep.windows[z];
    const Window& rows = down.windows[y];
    lines_.resize(int64_t{slabs.count} * rows.count);
    Line* next = lines_.data();
    for (int64_t i = 0; i < slabs.count; ++i) {
      for (int64_t j = 0; j < rows.count; ++j) {
        const int64_t slab = slabs.first + i * deep.step;
        const int64_t row = rows.first + j * down.step;
        *next++ = {slab * deep.source_stride + row * down.source_stride,
                   kKind == kWeighted ? deep.weight_of(slabs, i) * down.weight_of(rows, j) : T{1},
                   static_cast<Code>(deep.code_of(slab) | down.code_of(row))};
      }
    }
    divisor_ = deep.weight_of(slabs, 0) * down.weight_of(rows, 0);
    own_code_ = kKind == kSpread ? deep.code_of(z) | down.code_of(y)
                : lines_.empty() ? -1
                                 : lines_[0].code;
  }

  /// The code that a result begins with, as far as the last axis decides it.
  Code initial_code(int64_t x) const {
    const Window& window = axes_[2].windows[x];
    if (kKind == kSpread) return axes_[2].code_of(x);
    return window.count == 0 ? -1 : axes_[2].code_of(window.first);
  }

  HWY_INLINE Fold begin(int64_t offset, int64_t count, Codes codes) const {
    using Limits = std::numeric_limits<T>;
    constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return {hn::Set(Tag(), kKind == kMaximum ? kLowest : 0),
            kKind == kPick ? hn::LoadN(CodeTag(), choices_ + offset, count)
                           : hn::Or(codes, hn::Set(CodeTag(), own_code_))};
  }

  HWY_INLINE void end(Fold fold, int64_t offset, int64_t count, Vector divisors) const {
    if constexpr (kKind == kAverage)
      fold.total = hn::Div(fold.total, hn::Mul(divisors, hn::Set(Tag(), divisor_)));
    if (count == kLanes) {
      hn::StoreU(fold.total, Tag(), result_ + offset);
    } else {
      hn::StoreN(fold.total, Tag(), result_ + offset, count);
    }
    if constexpr (kKeeps) hn::StoreN(fold.code, CodeTag(), choices_ + offset, count);
  }

  /// Computes `kVectors` vectors of channels at position `x`, each of `count` lanes.
  template <int kVectors>
  HWY_INLINE void fold_channels(int64_t result, int64_t x, int64_t channel, int64_t count) const {
    const Axis& across = axes_[2];
    const Window window = across.windows[x];
    const auto load = [&](auto tag, const auto* from) HWY_ATTR {
      return kVectors > 1 ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
    };
    std::array<Fold, kVectors> folds;
    for (int v = 0; v < kVectors; ++v)
      folds[v] = begin(result + v * kLanes, count, hn::Set(CodeTag(), initial_code(x)));
    for (const Line& line : lines_) {
      for (int64_t tap = 0; tap < window.count; ++tap) {
        const int64_t column = window.first + tap * across.step;
        const int64_t offset = sources_[0] + line.offset + column * across.source_stride + channel;
        const Vector weight =
            hn::Set(Tag(), kKind == kWeighted ? line.weight * across.weight_of(window, tap) : 1);
        const Codes code = hn::Set(CodeTag(), line.code | across.code_of(column));
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          folds[v].add(load(Tag(), source_ + offset + v * kLanes), weight,
                       kKind == kSpread ? load(CodeTag(), choices_ + offset + v * kLanes) : code,
                       hn::FirstN(Tag(), kLanes));
        }
      }
    }
    for (int v = 0; v < kVectors; ++v)
      end(folds[v], result + v * kLanes, count, hn::Set(Tag(), across.weight_of(window, 0)));
  }

  void along_channels(int64_t offset, int64_t first, int64_t last) const {
    const int64_t channels = task_.result.shape()[1];
    for (int64_t x = first; x < last; ++x) {
      const int64_t result = results_[0] + offset + x * axes_[2].result_stride;
      int64_t c = 0;
      for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
        fold_channels<4>(result + c, x, c, kLanes);
      for (; c + 2 * kLanes <= channels; c += 2 * kLanes)
        fold_channels<2>(result + c, x, c, kLanes);
      for (; c < channels; c += kLanes)
        fold_channels<1>(result + c, x, c, std::min(kLanes, channels - c));
    }
  }

  /// For each vector of the strip: one entry with its initial codes, its divisors and the range of
  /// all its taps, and then those taps.
  void tabulate(int64_t first, int64_t last) {
    const Axis& across = axes_[2];
    const int64_t taps = task_.axes.back().taps;
    table_.resize(ceil_div(last - first, kLanes) * (taps + 1));
    LaneTap* entry = table_.data();
    for (int64_t start = first; start < last; start += kLanes) {
      for (int64_t tap = -1; tap < taps; ++tap, ++entry) {
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          const int64_t x = std::min(start + lane, last - 1);
          const Window& window = across.windows[x];
          const int64_t nearest = std::max<int64_t>(std::min<int64_t>(tap, window.count - 1), 0);
          const int64_t column = window.first + nearest * across.step;
          entry->indices[lane] = static_cast<Code>(column);
          entry->codes[lane] = tap < 0 ? initial_code(x) : across.code_of(column);
          entry->is_inside[lane] = tap < window.count ? -1 : 0;
          entry->weights[lane] = across.weight_of(window, kKind == kWeighted ? nearest : 0);
        }
        const auto [lowest, highest] = std::ranges::minmax(entry->indices);
        for (Code& index : entry->indices) index -= lowest;
        entry->offset = lowest;
        entry->reach = highest - lowest + 1;
      }
      LaneTap& head = entry[-1 - taps];
      for (const LaneTap& tap : std::span(&head + 1, taps))
        head.reach = std::max(head.reach, tap.offset + tap.reach - head.offset);
    }
  }

  /// `is_near` says that the indices lie within two vectors, and that both may be read.
  template <class AnyTag>
  HWY_INLINE static hn::Vec<AnyTag> load_tap(AnyTag tag, const hn::TFromD<AnyTag>* from,
                                             Codes indices, bool is_near) {
    if (HWY_UNLIKELY(!is_near)) return hn::GatherIndex(tag, from, indices);
    return hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, from), hn::LoadU(tag, from + kLanes),
                                    hn::IndicesFromVec(tag, indices));
  }

  /// The last offset in a plane from which two vectors may be read.
  int64_t last_safe() const { return source_size_ - sources_.back() - 2 * kLanes; }

  HWY_INLINE static hn::Mask<Tag> inside_of(const LaneTap& tap) {
    return hn::RebindMask(Tag(), hn::MaskFromVec(hn::LoadU(CodeTag(), tap.is_inside.data())));
  }

  HWY_INLINE void fold_each_line(std::array<Fold, kPlanes>& folds,
                                 std::span<const LaneTap> taps) const {
    for (const Line& line : lines_) {
      for (const LaneTap& tap : taps) {
        const bool is_near = tap.reach <= 2 * kLanes && line.offset + tap.offset <= last_safe();
        const Codes indices = hn::LoadU(CodeTag(), tap.indices.data());
        const Codes codes =
            hn::Or(hn::LoadU(CodeTag(), tap.codes.data()), hn::Set(CodeTag(), line.code));
        const auto is_inside = inside_of(tap);
        Vector weights = hn::LoadU(Tag(), tap.weights.data());
        if constexpr (kKind == kWeighted) weights = hn::Mul(weights, hn::Set(Tag(), line.weight));
#pragma GCC unroll 4
        for (int i = 0; i < kPlanes; ++i) {
          const int64_t at = sources_[i] + line.offset + tap.offset;
          folds[i].add(
              load_tap(Tag(), source_ + at, indices, is_near), weights,
              kKind == kSpread ? load_tap(CodeTag(), choices_ + at, indices, is_near) : codes,
              is_inside);
        }
      }
    }
  }

  /// Where no choices tell the lines apart, they are folded as they lie, and permuted once.
  template <int kVectors>
  HWY_INLINE void fold_lines_first(std::array<Fold, kPlanes>& folds, int64_t first,
                                   std::span<const LaneTap> taps) const {
    const Codes unused = hn::Zero(CodeTag());
    std::array<Fold, kPlanes> low = folds;
    std::array<Fold, kPlanes> high = folds;
    for (const Line& line : lines_) {
      const Vector weight = hn::Set(Tag(), line.weight);
      const auto all = hn::FirstN(Tag(), kLanes);
#pragma GCC unroll 4
      for (int i = 0; i < kPlanes; ++i) {
        const T* const from = source_ + sources_[i] + line.offset + first;
        low[i].add(hn::LoadU(Tag(), from), weight, unused, all);
        if constexpr (kVectors > 1)
          high[i].add(hn::LoadU(Tag(), from + kLanes), weight, unused, all);
      }
    }
    for (const LaneTap& tap : taps) {
      const auto indices =
          hn::IndicesFromVec(Tag(), hn::Add(hn::LoadU(CodeTag(), tap.indices.data()),
                                            hn::Set(CodeTag(), tap.offset - first)));
#pragma GCC unroll 4
      for (int i = 0; i < kPlanes; ++i) {
        folds[i].add(kVectors > 1
                         ? hn::TwoTablesLookupLanes(Tag(), low[i].total, high[i].total, indices)
                         : hn::TableLookupLanes(low[i].total, indices),
                     hn::LoadU(Tag(), tap.weights.data()), unused, inside_of(tap));
      }
    }
  }

  void along_line(int64_t offset, int64_t first, int64_t last) const {
    const int64_t taps = task_.axes.back().taps;
    const LaneTap* head = table_.data();
    for (int64_t x = first; x < last; x += kLanes, head += taps + 1) {
      const int64_t count = std::min(kLanes, last - x);
      std::array<Fold, kPlanes> folds;
#pragma GCC unroll 4
      for (int i = 0; i < kPlanes; ++i)
        folds[i] = begin(results_[i] + offset + x, count, hn::LoadU(CodeTag(), head->codes.data()));
      const std::span<const LaneTap> all(head + 1, taps);
      if (kHasCodes || lines_.size() < 2 || head->reach > 2 * kLanes ||
          lines_.back().offset + head->offset > last_safe()) {
        fold_each_line(folds, all);
      } else if (head->reach > kLanes) {
        fold_lines_first<2>(folds, head->offset, all);
      } else {
        fold_lines_first<1>(folds, head->offset, all);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kPlanes; ++i)
        end(folds[i], results_[i] + offset + x, count, hn::LoadU(Tag(), head->weights.data()));
    }
  }

  const ResampleTask& task_;
  bool channels_last_;
  int64_t source_size_;
  const T* source_;
  T* result_;
  Code* choices_;
  std::array<Axis, 3> axes_{};
  std::vector<LaneTap> table_;
  /// Where the current planes, or the current image, begin.
  std::array<int64_t, kPlanes> sources_{};
  std::array<int64_t, kPlanes> results_{};
  // Of the current line, as far as the first two axes decide them.
  std::vector<Line> lines_;
  T divisor_ = 1;
  Code own_code_ = 0;
};

template <class T>
void resample_floats(const ResampleTask& task, bool channels_last) {
  switch (task.kind) {
    case kWeighted: return Resampler<T, kWeighted>::run(task, channels_last);
    case kAverage: return Resampler<T, kAverage>::run(task, channels_last);
    case kPick: return Resampler<T, kPick>::run(task, channels_last);
    case kSpread: return Resampler<T, kSpread>::run(task, channels_last);
    default:
      return task.choices ? Resampler<T, kMaximum, true>::run(task, channels_last)
                          : Resampler<T, kMaximum>::run(task, channels_last);
  }
}

}  // namespace

void resample_dense(const ResampleTask& task, bool channels_last) {
  const DType dtype = task.source.dtype();
  if (dtype == float32) return resample_floats<float>(task, channels_last);
  if (dtype == float64) return resample_floats<double>(task, channels_last);
  if (dtype == int64) return Resampler<int64_t, kMaximum>::run(task, channels_last);
  Resampler<uint64_t, kMaximum>::run(task, channels_last);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(resample_dense);

// The loops take dense arrays of one layout, in a few dtypes. Others go through copies.
void resample(const ResampleTask& task) {
  const DType dtype = task.source.dtype();
  const DType work = is_floating(dtype)     ? compute_dtype(dtype)
                     : itemsize(dtype) <= 2 ? float32
                     : itemsize(dtype) == 4 ? float64
                                            : dtype;
  const bool channels_last = task.result.shape()[1] >= 4 && task.result.strides()[1] == 1;
  const Dims order = axes_last(task.result.ndim(), channels_last ? 0b10 : 0);
  const auto dense = [&](const Tensor& x, DType wanted, bool is_input) {
    const Dims strides =
        permuted(contiguous_strides(permuted(x.shape(), order)), inverse_of(order));
    if (x.dtype() == wanted && broadcast_strides(x.shape(), x.strides(), x.shape()) ==
                                   broadcast_strides(x.shape(), strides, x.shape()))
      return x;
    Tensor copy =
        raw_view(allocate_tensor("resample", x.shape(), wanted, backend()), {x.shape(), strides});
    if (is_input) run_copy(x, copy);
    return copy;
  };
  const bool gives_choices = task.choices && task.kind == ResampleKind::kMaximum;
  ResampleTask plain{task.kind, dense(task.source, work, true), dense(task.result, work, false),
                     task.choices, task.axes};
  if (task.choices) plain.choices = dense(*task.choices, task.choices->dtype(), !gives_choices);
  HWY_DYNAMIC_DISPATCH(resample_dense)(plain, channels_last);
  if (!same_elements(plain.result, task.result)) run_copy(plain.result, task.result);
  if (gives_choices && !same_elements(*plain.choices, *task.choices))
    run_copy(*plain.choices, *task.choices);
}

}  // namespace numweft::cpu
#endif
