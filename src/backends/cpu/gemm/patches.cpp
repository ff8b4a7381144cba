#include "backends/cpu/gemm/patches.h"

#include <algorithm>

namespace numweft::cpu {
namespace {

template <class Bits>
void gather(Bits* to, const Matrices& images, const Patches& patches, const Rectangle& part) {
  const auto& [down, across] = patches;
  const Bits* const first = reinterpret_cast<const Bits*>(images.address());
  const int64_t pitch = across.stride * across.step;
  for (int64_t row = part.row; row < part.row + part.rows; ++row) {
    const int64_t channel = row / across.taps / down.taps;
    const int64_t top = row / across.taps % down.taps * down.dilation - down.padding;
    const int64_t left = row % across.taps * across.dilation - across.padding;
    // The outputs along a line whose tap lies inside the image.
    const int64_t inside_from = ceil_div(std::max<int64_t>(-left, 0), across.stride);
    const int64_t inside_to = ceil_div(std::max<int64_t>(across.size - left, 0), across.stride);

    int64_t image = part.column / across.outputs / down.outputs;
    int64_t line = part.column / across.outputs % down.outputs;
    int64_t begin = part.column % across.outputs;
    for (int64_t wanted = part.columns; wanted > 0; begin = 0) {
      const int64_t end = std::min(across.outputs, begin + wanted);
      const int64_t y = top + line * down.stride;
      const int64_t low = std::clamp(inside_from, begin, end);
      const int64_t high = y >= 0 && y < down.size ? std::clamp(inside_to, low, end) : low;
      to = std::fill_n(to, low - begin, 0);
      if (high > low) {
        const Bits* from = first + (channel * images.row_stride + image * images.column_stride +
                                    y * down.step + left * across.step + low * pitch);
        if (pitch == 1) std::copy_n(from, high - low, to);
        for (int64_t i = 0; pitch != 1 && i < high - low; ++i) to[i] = from[i * pitch];
      }
      to = std::fill_n(to + (high - low), end - high, 0);
      wanted -= end - begin;
      if (++line == down.outputs) {
        line = 0;
        ++image;
      }
    }
  }
}

}  // namespace

void gather_patches(std::byte* to, const Matrices& images, const Patches& patches,
                    const Rectangle& part) {
  switch (itemsize(images.dtype)) {
    case 1: return gather(reinterpret_cast<uint8_t*>(to), images, patches, part);
    case 2: return gather(reinterpret_cast<uint16_t*>(to), images, patches, part);
    case 4: return gather(reinterpret_cast<uint32_t*>(to), images, patches, part);
    default: return gather(reinterpret_cast<uint64_t*>(to), images, patches, part);
  }
}

}  // namespace numweft::cpu
