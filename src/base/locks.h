#pragma once

// Locks that a forked child never finds held. The child has only the thread that forked, so an
// ordinary mutex that another thread held at that moment would stay locked for ever.

#include <atomic>
#include <cstdint>
#include <mutex>

namespace numweft {

/// Guards a few steps on the data of `object`. A fork waits for them, so the child finds the data
/// whole. Objects share these locks, so the holder takes no other lock, runs no kernel, and
/// destroys no tensor or callback.
[[nodiscard]] std::unique_lock<std::mutex> brief_lock(const void* object);

/// A mutex for long work. A fork does not wait for it, so the child finds the mutex unlocked and
/// the work that it guarded unfinished.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  /// The fork generation of the process that locked the mutex, or 0. A child's generation is one
  /// more than its parent's, so a lock that was taken before the fork does not count in the child.
  std::atomic<uint32_t> holder_ = 0;
};

}  // namespace numweft
