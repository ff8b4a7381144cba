#pragma once

#include <algorithm>
#include <array>

#include "ir/kernel.h"

namespace numweft::gpu {

/// A thread's place in a rectangle of its group's threads that is `across` wide. A warp covers 4 by
/// 8 of them, or 8 by 4 in a narrow one, so each of its reads of a tile's operands is at most 128
/// bytes. Its lanes go down in pairs, since shared memory serves two threads' vectors as one only
/// if their lanes differ in one of the lowest two bits.
struct ThreadGrid {
  /// The bits of a lane that count the rows of a warp of 4 by 8.
  static constexpr std::array kRowBits{1, 16};

  ThreadGrid(ir::Value thread, int across) {
    const int lanes_across = std::min(across, 8);
    const int warps_across = across / lanes_across;
    const ir::Value warp = thread >> 5;
    row = warp / warps_across * (32 / lanes_across) + (thread & 31) / (2 * lanes_across) * 2 +
          (thread & 1);
    column = (warp & (warps_across - 1)) * lanes_across + (thread >> 1 & (lanes_across - 1));
  }

  ir::Value row;
  ir::Value column;
};

}  // namespace numweft::gpu
