#include "backends/cpu/conv/transfer_kernels.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels.h"
#include "primitives/map.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/transfer_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

template <bool kLoads, class Element>
HWY_INLINE void move_lines(Element* array, float* buffer, std::span<const OffsetPair> lines,
                           int64_t length) {
  for (const auto [in_array, in_buffer] : lines) {
    const auto move = [&](int64_t i, int64_t count) HWY_ATTR {
      kLoads ? write(read(array + in_array + i, count), buffer + in_buffer + i, count)
             : write(read(buffer + in_buffer + i, count), array + in_array + i, count);
    };
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) move(i, kLanes);
    if (i < length) move(i, length - i);
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector

/// Each round interleaves the first half of the vectors with the second half.
HWY_INLINE void transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes; bit *= 2) {
    Vector old[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) old[i] = square[i];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(Tag(), old[i], old[i + kLanes / 2]);
      square[2 * i + 1] = hn::InterleaveWholeUpper(Tag(), old[i], old[i + kLanes / 2]);
    }
  }
}

/// `count` pixels are adjacent in the array, and `channels` in the buffer.
template <bool kLoads, class Element>
HWY_INLINE void move_square(Element* array, int64_t channel_step, float* buffer,
                            const OffsetPair* pixels, int64_t count, int64_t channels) {
  Vector square[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    square[i] = kLoads ? read(array + std::min(i, channels - 1) * channel_step, count)
                       : read(buffer + pixels[std::min(i, count - 1)].in_other, channels);
  }
  transpose(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i >= (kLoads ? count : channels)) break;
    kLoads ? write(square[i], buffer + pixels[i].in_other, channels)
           : write(square[i], array + i * channel_step, count);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

/// The pixels come in runs of `run` that are adjacent in the array.
template <bool kLoads, class Element>
HWY_INLINE void move_planes(Element* array, float* buffer, std::span<const OffsetPair> pixels,
                            int64_t run, int64_t channels, int64_t channel_step) {
  for (int64_t start = 0; start < std::ssize(pixels); start += run) {
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const int64_t width = std::min(kLanes, channels - channel);
      for (int64_t first = start; first < start + run; first += kLanes) {
        const int64_t count = std::min(kLanes, start + run - first);
        Element* const corner = array + pixels[first].in_a + channel * channel_step;
        if (count == kLanes && width == kLanes) {
          move_square<kLoads>(corner, channel_step, buffer + channel, &pixels[first], kLanes,
                              kLanes);
        } else {
          move_square<kLoads>(corner, channel_step, buffer + channel, &pixels[first], count, width);
        }
      }
    }
  }
}

/// Says whether the layouts allowed it.
template <bool kLoads, class Element>
HWY_NOINLINE bool move(Dims shape, const Access& array, const Access& buffer, OffsetTable& table) {
  auto* const elements = reinterpret_cast<Element*>(array.address());
  auto* const numbers = reinterpret_cast<float*>(buffer.address());
  const auto tabulate = [&] { return table.of(shape, array.strides, buffer.strides); };
  const Dims across{kGroupDim, kChannelDim};
  if (even_step(shape, buffer.strides, across) != 1) {
    if (array.strides.back() != 1 || buffer.strides.back() != 1) return false;
    const int64_t length = std::exchange(shape.back(), 1);
    move_lines<kLoads>(elements, numbers, tabulate(), length);
    return true;
  }
  const std::optional<int64_t> channel_step = even_step(shape, array.strides, across);
  const int64_t channels =
      std::exchange(shape[kGroupDim], 1) * std::exchange(shape[kChannelDim], 1);
  if (!channel_step || 2 * channels < kLanes) return false;
  int64_t run = 1;
  for (int d = kConvRank - 1; d >= kFirstAxisDim && (shape[d] == 1 || array.strides[d] == run); --d)
    run *= shape[d];
  if (*channel_step != 1 && run < 4) return false;
  *channel_step == 1
      ? move_lines<kLoads>(elements, numbers, tabulate(), channels)
      : move_planes<kLoads>(elements, numbers, tabulate(), run, channels, *channel_step);
  return true;
}

}  // namespace

bool transfer(const Dims& shape, const Access& array, const Access& buffer, bool loads,
              OffsetTable& table) {
  if (buffer.dtype != float32) return false;
  if (array.dtype == float32)
    return loads ? move<true, float>(shape, array, buffer, table)
                 : move<false, float>(shape, array, buffer, table);
  return array.dtype == bfloat16 && (loads ? move<true, uint16_t>(shape, array, buffer, table)
                                           : move<false, uint16_t>(shape, array, buffer, table));
}

void pair_words(uint32_t* pairs, const uint32_t* numbers, int64_t count, int64_t distance) {
  for (int64_t i = 0; i < count; ++i)
    pairs[i] = numbers[i] >> 16 | (numbers[i + distance] & 0xFFFF0000);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(transfer);
HWY_EXPORT(pair_words);

std::span<const OffsetPair> OffsetTable::of(const Dims& shape, const Dims& in_a,
                                            const Dims& in_other) {
  if (shape == arguments_[0] && in_a == arguments_[1] && in_other == arguments_[2]) return entries_;
  entries_.resize(element_count(shape));
  arguments_ = {shape, in_a, in_other};
  if (entries_.empty()) return entries_;
  OffsetPair* const entries = entries_.data();
  entries[0] = {0, 0};
  // Each dimension repeats the entries of those after it.
  int64_t done = 1;
  for (int d = shape.size() - 1; d >= 0; done *= shape[d--]) {
    for (int64_t i = 1; i < shape[d]; ++i) {
      const OffsetPair step{i * in_a[d], i * in_other[d]};
      for (int64_t j = 0; j < done; ++j)
        entries[i * done + j] = {entries[j].in_a + step.in_a, entries[j].in_other + step.in_other};
    }
  }
  return entries_;
}

void Transfer::load(const Dims& shape, const Access& array, const Access& buffer) {
  if (!HWY_DYNAMIC_DISPATCH(transfer)(shape, array, buffer, true, table_))
    run_copy(backend(), shape, array, buffer);
}

void Transfer::store(const Dims& shape, const Access& buffer, const Access& array) {
  if (!HWY_DYNAMIC_DISPATCH(transfer)(shape, array, buffer, false, table_))
    run_copy(backend(), shape, buffer, array);
}

void pair_up(void* pairs, const void* numbers, int64_t count, int64_t distance) {
  HWY_DYNAMIC_DISPATCH(pair_words)
  (static_cast<uint32_t*>(pairs), static_cast<const uint32_t*>(numbers), count, distance);
}

}  // namespace numweft::cpu
#endif
