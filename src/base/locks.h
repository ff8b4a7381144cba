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

/// For long work. A fork does not wait for it: the child finds it free, and the work unfinished.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  /// The generation of the process that holds it, or 0. A child's is one more than its parent's.
  std::atomic<uint32_t> holder_ = 0;
};

}  // namespace numweft
