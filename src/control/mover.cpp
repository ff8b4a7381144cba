#include "control/mover.h"

#include <bit>
#include <cstring>

#include "core/strided_copy.h"

namespace numweft::control {

Mover::Mover(const Dims& shape, const Dims& to, const Dims& from, int itemsize, Displaced side,
             const Dims& displacements)
    : side_(side) {
  for (int d = 0; d < shape.size(); ++d) {
    const Axis next{shape[d], to[d], from[d], displacements.empty() ? 0 : displacements[d]};
    if (next.length == 1) continue;
    if (!axes_.empty() && axes_.back().to == next.to * next.length &&
        axes_.back().from == next.from * next.length &&
        axes_.back().displacements == next.displacements * next.length) {
      axes_.back() = {axes_.back().length * next.length, next.to, next.from, next.displacements};
    } else {
      axes_.push_back(next);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 0, 0, 0});
  constexpr std::array kMoves{move<1>, move<2>, move<4>, move<8>, move<16>};
  move_ = kMoves[std::countr_zero(static_cast<unsigned>(itemsize))];
}

template <int kSize>
void Mover::move(const Mover& self, size_t axis, std::byte* to, const std::byte* from,
                 const int64_t* displacements) {
  const auto [length, to_step, from_step, displacement_step] = self.axes_[axis];
  if (axis + 1 < self.axes_.size()) {
    for (int64_t i = 0; i < length; ++i) {
      move<kSize>(self, axis + 1, to + i * to_step * kSize, from + i * from_step * kSize,
                  displacements + i * displacement_step);
    }
    return;
  }
  const bool gathers = self.side_ == Displaced::kSource;
  if (displacement_step != 0) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t displacement = displacements[i * displacement_step];
      std::memcpy(to + (i * to_step + (gathers ? 0 : displacement)) * kSize,
                  from + (i * from_step + (gathers ? displacement : 0)) * kSize, kSize);
    }
    return;
  }
  if (gathers) from += *displacements * kSize;
  if (self.side_ == Displaced::kDestination) to += *displacements * kSize;
  if (to_step == 1 && from_step == 1) return void(std::memmove(to, from, length * kSize));
  if (to_step == 1 && from_step == 0) return fill_elements(to, from, length, kSize);
#pragma GCC unroll 4
  for (int64_t i = 0; i < length; ++i)
    std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
}

}  // namespace numweft::control
