#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {

/// Moves ordinary host memory through a ring of pinned pieces, so that the bus carries one piece
/// while the CPU's threads copy the next. Both calls need the context to be current.
class Staging {
 public:
  void upload(DeviceAddress to, const void* from, int64_t bytes, StreamHandle stream);
  void download(void* to, DeviceAddress from, int64_t bytes, StreamHandle stream);

 private:
  static constexpr int kPieces = 4;

  struct Piece {
    void* memory = nullptr;
    /// Marks the end of the device's last use of it.
    EventHandle released = nullptr;
  };

  /// Waits until the piece is free.
  Piece& take(int64_t index);

  std::mutex mutex_;
  std::array<Piece, kPieces> pieces_{};
  int64_t next_upload_ = 0;
};

}  // namespace numweft::cuda
