#include "backends/cpu/runtime/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "base/interrupts.h"
#include "base/machine.h"
#include "base/process.h"
#include "core/shapes.h"
#include "numweft/runtime.h"

namespace numweft {
namespace {

constexpr int kMostThreads = 1024;

/// Waking a sleeping thread takes tens of microseconds, longer than many operations.
constexpr std::chrono::microseconds kSpinTime{200};

/// The range of tasks that a thread runs first. It is the same for all jobs of one size, so the
/// thread finds the last job's data still in its cache.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

struct Job {
  FunctionRef<void(int64_t)> task;
  int64_t count;
  int workers;
  /// The caller's floating-point mode, which the workers adopt. Other libraries set flush-to-zero
  /// per thread, and results must not depend on which thread computes them.
  femode_t float_mode{};
  std::atomic<bool> failed = false;
  std::exception_ptr error{};

  /// Runs the thread's own share, and then steals what is left of the others'.
  void drain(Share* shares, int own) {
    current = this;
    attempt([&] {
      for (int other = 0; other <= workers; ++other) {
        Share& share = shares[(own + other) % (workers + 1)];
        while (!failed && share.next < share.end) {
          if (const int64_t i = share.next++; i < share.end) task(i);
        }
      }
    });
    current = nullptr;
  }

  void attempt(FunctionRef<void()> work) {
    try {
      work();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  /// The job that this thread is working on.
  static inline thread_local const Job* current = nullptr;
};

struct Worker {
  std::thread::native_handle_type thread{};
  /// This is only a hint. If it is stale, the cost is a needless `Detour`.
  std::atomic<bool> is_asleep = false;
};

class Pool {
 public:
  /// Runs the job, or returns false if the pool is busy with another.
  bool try_run(Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    spawn(job.workers);
    fegetmode(&job.float_mode);
    for (int i = 0; i <= job.workers; ++i) {
      shares_[i].next.store(job.count * i / (job.workers + 1), std::memory_order_relaxed);
      shares_[i].end = job.count * (i + 1) / (job.workers + 1);
    }
    job_ = &job;
    announce(job.workers);
    job.drain(shares_.data(), 0);
    // Only workers that have seen the job are waited for, not those that are still waking up.
    job_ = nullptr;
    for (int64_t spins = 0; active_workers_ != 0; ++spins) {
      spins < 1000 ? hwy::Pause() : std::this_thread::yield();
      if (spins >= 1000 && !job.failed) job.attempt([] { allow_interruption(); });
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void spawn(int count) {
    try {
      for (; hired_ < count; ++hired_) {
        std::thread thread([this, rank = hired_, seen = epoch_.load()] { work(rank, seen); });
        workers_[hired_].thread = thread.native_handle();
        thread.detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
    }
  }

  /// Wakes the workers. In a virtual machine, Linux often wakes a thread on the waker's processor,
  /// where it queues for milliseconds while another processor idles. A `Detour` prevents that, but
  /// takes three system calls, and one late worker among many matters little, so only jobs with few
  /// workers use it.
  void announce(int workers) {
    constexpr int kMostDetours = 3;
    std::array<std::optional<Detour>, kMostDetours> detours;
    for (int rank = 0; workers <= kMostDetours && rank < workers; ++rank) {
      if (workers_[rank].is_asleep.exchange(false)) detours[rank].emplace(workers_[rank].thread);
    }
    ++epoch_;
    epoch_.notify_all();
  }

  [[noreturn]] void work(int rank, uint32_t seen) {
    for (bool wanted = true;;) {
      const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
      while (wanted && epoch_ == seen && std::chrono::steady_clock::now() < give_up) hwy::Pause();
      if (epoch_ == seen) workers_[rank].is_asleep = true;
      epoch_.wait(seen);
      seen = epoch_;
      ++active_workers_;
      if (Job* job = job_; job != nullptr && rank < job->workers) {
        fesetmode(&job->float_mode);
        job->drain(shares_.data(), rank + 1);
      }
      --active_workers_;
      wanted = rank + 1 < get_num_threads();
    }
  }

  std::atomic<bool> busy_ = false;
  int hired_ = 0;
  std::array<Worker, kMostThreads> workers_{};
  std::atomic<Job*> job_ = nullptr;
  alignas(64) std::atomic<uint32_t> epoch_ = 0;
  alignas(64) std::atomic<int> active_workers_ = 0;
  std::array<Share, kMostThreads> shares_{};
};

// The workers are detached and the pool has no destructor, so exit waits for nothing.
constinit Pool pool;

// A forked child has none of the workers, and starts afresh.
[[maybe_unused]] const bool kForkHandler =
    call_at_fork({.in_child = [] { std::construct_at(&pool); }});

std::atomic<int> thread_count = 0;

int initial_thread_count() {
  const char* setting = std::getenv("NUMWEFT_NUM_THREADS");
  if (setting == nullptr || *setting == '\0')
    return static_cast<int>(std::clamp<int64_t>(available_processors(), 1, kMostThreads));
  const std::string_view text = setting;
  int count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 1 ||
      count > kMostThreads) {
    fail<ValueError>("NUMWEFT_NUM_THREADS: {} is not a number from 1 to {}", quote(text),
                     kMostThreads);
  }
  return count;
}

}  // namespace

int get_num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) thread_count.compare_exchange_strong(count, initial_thread_count());
  return thread_count.load(std::memory_order_relaxed);
}

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    fail<ValueError>("set_num_threads: {} is not from 1 to {}", count, kMostThreads);
  }
  thread_count = count;
}

int cpu::threads_at_hand() { return Job::current != nullptr ? 1 : get_num_threads(); }

void cpu::parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  if (count < 2 * grain || Job::current != nullptr) return task(0, count);
  const int64_t ranges = std::min(count / grain, int64_t{4} * get_num_threads());
  const int64_t length = ceil_div(count, ranges);
  const auto run_range = [&](int64_t i) { task(i * length, std::min((i + 1) * length, count)); };
  const int64_t tasks = ceil_div(count, length);
  Job job{run_range, tasks, static_cast<int>(std::min<int64_t>(get_num_threads(), tasks)) - 1};
  if (job.workers <= 0 || !pool.try_run(job)) {
    for (int64_t i = 0; i < tasks; ++i) run_range(i);
  }
  if (job.error) std::rethrow_exception(job.error);
}

void cpu::allow_stop() {
  // The caller gets the job's first exception, and never this one.
  if (Job::current != nullptr && Job::current->failed) throw Error("another thread has failed");
  allow_interruption();
}

void cpu::parallel_copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  parallel_ranges(bytes, 128 << 10, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                end - begin);
  });
}

}  // namespace numweft
