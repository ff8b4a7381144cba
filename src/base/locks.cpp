#include "base/locks.h"

#include <pthread.h>

#include <array>

namespace numweft {
namespace {

/// One of several mutexes that objects are hashed onto (lock striping), so that threads which use
/// different objects seldom contend.
struct alignas(64) Stripe {
  std::mutex mutex;
};
constinit std::array<Stripe, 13> stripes;

constinit uint32_t generation = 1;

void lock_stripes() {
  for (Stripe& stripe : stripes) stripe.mutex.lock();
}

void unlock_stripes() {
  for (Stripe& stripe : stripes) stripe.mutex.unlock();
}

[[maybe_unused]] const int kForkHandler = pthread_atfork(lock_stripes, unlock_stripes, [] {
  ++generation;
  unlock_stripes();
});

}  // namespace

std::unique_lock<std::mutex> brief_lock(const void* object) {
  return std::unique_lock(stripes[reinterpret_cast<uintptr_t>(object) % stripes.size()].mutex);
}

void ForkSafeMutex::lock() {
  while (holder_.exchange(generation, std::memory_order_acquire) == generation)
    holder_.wait(generation, std::memory_order_relaxed);
}

void ForkSafeMutex::unlock() {
  holder_ = 0;
  holder_.notify_one();
}

}  // namespace numweft
