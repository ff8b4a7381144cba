#pragma once

// What the CPU's back end asks of Linux: the processors and memory that this process may use.

#include <pthread.h>
#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>

namespace numweft {

struct ContainerLimits {
  static constexpr int64_t kNone = std::numeric_limits<int64_t>::max();

  /// The quota of processor time, rounded up to whole processors.
  int64_t processors = kNone;
  int64_t memory_bytes = kNone;
};

/// The tightest limits of this process's control groups, of version 1 or 2, and of the groups that
/// they are nested in. `root` is the folder that holds `proc` and `sys`.
ContainerLimits container_limits(const std::filesystem::path& root = "/");

// A container sees all of its host's processors and memory. These two give only its share.
int64_t available_processors();
int64_t available_memory_bytes();

std::string processor_name();
/// The size of one L2 cache, or 0 if the system does not say.
int64_t level2_cache_bytes();

#if defined(__x86_64__)
/// Asks for the use of AMX's tiles, which Linux saves only for processes that have asked.
bool request_amx();
#elif defined(__aarch64__)
bool has_arm_dot_products();
bool has_arm_bfloat16();
#endif

/// Asks the kernel to back a range with huge pages, which take fewer page faults to fill. `start`
/// is aligned to a huge page.
void prefer_huge_pages(void* start, size_t bytes);

/// While this exists, a thread is kept off the caller's processor, unless it may use no other.
class Detour {
 public:
  explicit Detour(pthread_t thread);
  Detour(const Detour&) = delete;
  Detour& operator=(const Detour&) = delete;
  ~Detour();

 private:
  pthread_t thread_;
  cpu_set_t allowed_{};
  bool is_taken_ = false;
};

}  // namespace numweft
