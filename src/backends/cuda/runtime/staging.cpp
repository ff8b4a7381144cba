#include "backends/cuda/runtime/staging.h"

#include <algorithm>
#include <string>

#include "backends/cpu/runtime/thread_pool.h"
#include "core/shapes.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;
/// Below this the driver's own staging is as fast, and needs no lock.
constexpr int64_t kSmallBytes = 64 << 10;

}  // namespace

Staging::Piece& Staging::take(int64_t index) {
  Piece& piece = pieces_[index % kPieces];
  if (piece.released == nullptr) {
    check(driver().create_event(&piece.released, kEventWithoutTiming), "making an event");
  }
  if (piece.memory == nullptr) {
    check(driver().allocate_pinned(&piece.memory, kPieceBytes, 0), "pinning host memory");
  }
  check(driver().synchronize_event(piece.released), "waiting for a copy");
  return piece;
}

void Staging::upload(DeviceAddress to, const void* from, int64_t bytes, StreamHandle stream) {
  if (bytes <= kSmallBytes) {
    // The data is copied first, because if the caller's memory were pinned, the driver would read
    // it after this returns.
    const std::string unpinned(static_cast<const char*>(from), bytes);
    return check(driver().copy_to_device(to, unpinned.data(), bytes, stream),
                 "copying to the device");
  }
  const std::lock_guard lock(mutex_);
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    const Piece& piece = take(next_upload_++);
    const int64_t size = std::min(kPieceBytes, bytes - done);
    cpu::parallel_copy(piece.memory, static_cast<const std::byte*>(from) + done, size);
    check(driver().copy_to_device(to + done, piece.memory, size, stream), "copying to the device");
    check(driver().record_event(piece.released, stream), "recording an event");
  }
}

void Staging::download(void* to, DeviceAddress from, int64_t bytes, StreamHandle stream) {
  if (bytes <= kSmallBytes)
    check(driver().copy_to_host(to, from, bytes, stream), "copying to the host");
  // The kernels before a large copy finish outside the lock, so other threads' copies go on.
  check(driver().synchronize_stream(stream), "waiting for a result");
  if (bytes <= kSmallBytes) return;

  const std::lock_guard lock(mutex_);
  const int64_t count = ceil_div(bytes, kPieceBytes);
  const auto size_of = [&](int64_t index) {
    return std::min(kPieceBytes, bytes - index * kPieceBytes);
  };
  for (int64_t started = 0, finished = 0; finished < count; ++finished) {
    for (; started < std::min(count, finished + kPieces); ++started) {
      const Piece& piece = take(started);
      check(driver().copy_to_host(piece.memory, from + started * kPieceBytes, size_of(started),
                                  stream),
            "copying to the host");
      check(driver().record_event(piece.released, stream), "recording an event");
    }
    cpu::parallel_copy(static_cast<std::byte*>(to) + finished * kPieceBytes, take(finished).memory,
                       size_of(finished));
  }
}

}  // namespace numweft::cuda
