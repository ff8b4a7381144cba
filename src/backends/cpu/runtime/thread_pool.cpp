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

/// A job is cut into at most this many ranges for each thread.
constexpr int kRangesOfAThread = 4;

/// It lives on the caller's stack, so a worker may read it only while it holds one of its ranges.
struct alignas(64) Job {
  FunctionRef<void(int64_t, int64_t)> task;
  int64_t count;
  int ranges;
  /// The caller's floating-point mode, which the workers adopt. Other libraries set flush-to-zero
  /// per thread, and results must not depend on which thread computes them.
  femode_t float_mode{};
  std::atomic<bool> failed = false;
  std::exception_ptr error{};

  void run(int range) const {
    const auto start = [&](int i) { return count / ranges * i + count % ranges * i / ranges; };
    task(start(range), start(range + 1));
  }

  void attempt(FunctionRef<void()> work) {
    try {
      if (!failed) work();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  /// The job that this thread is working on.
  static inline thread_local const Job* current = nullptr;
};

/// What a thread needs to claim a job's ranges.
struct Notice {
  /// It grows by `kRangesOfAThread` with each job.
  uint64_t first_ticket;
  Job* job;
  int ranges;
  int threads;
};

/// The ranges that a thread runs first. They are the same for all jobs of one size, so the thread
/// finds the last job's data still in its cache.
///
/// Moving a cache line between cores takes about 100 ns on a server, and those moves are the cost
/// of a small job. So the counters only grow: the caller need not reset them, and a thread that is
/// late for a job finds all its tickets taken.
struct alignas(64) Share {
  std::atomic<uint64_t> next_ticket;
  /// How many ranges this thread has finished, of any share and any job.
  std::atomic<uint64_t> finished;

  /// Takes the next of the job's `size` ranges in this share, or returns -1.
  int claim(uint64_t first_ticket, int size) {
    for (uint64_t seen = next_ticket.load(std::memory_order_relaxed);;) {
      const uint64_t ticket = std::max(seen, first_ticket);
      if (ticket >= first_ticket + size) return -1;
      if (next_ticket.compare_exchange_weak(seen, ticket + 1))
        return static_cast<int>(ticket - first_ticket);
    }
  }
};

/// The latest notice, under a sequence lock. It is the one line that waiting workers read.
class alignas(64) Board {
 public:
  void post(const Notice& notice) {
    first_ticket_.store(0, std::memory_order_relaxed);
    job_.store(notice.job, std::memory_order_release);
    ranges_.store(notice.ranges, std::memory_order_release);
    threads_.store(notice.threads, std::memory_order_release);
    first_ticket_.store(notice.first_ticket, std::memory_order_release);
    ++epoch;
    epoch.notify_all();
  }

  /// There is none while the next is being posted.
  std::optional<Notice> read() const {
    const Notice notice{first_ticket_, job_, ranges_, threads_};
    if (notice.first_ticket == 0 || notice.first_ticket != first_ticket_) return std::nullopt;
    return notice;
  }

  /// It changes after each post.
  std::atomic<uint32_t> epoch = 0;

 private:
  std::atomic<uint64_t> first_ticket_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<int> ranges_ = 0;
  std::atomic<int> threads_ = 0;
};

struct Worker {
  std::thread::native_handle_type thread{};
  /// This is only a hint. If it is stale, the cost is a needless `Detour`.
  std::atomic<bool> is_asleep = false;
};

class Pool {
 public:
  /// Runs the job, or returns false if the pool is busy with another.
  bool try_run(Job& job, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    spawn(threads - 1);
    fegetmode(&job.float_mode);
    const Notice notice{last_ticket_ += kRangesOfAThread, &job, job.ranges, threads};
    const uint64_t goal = finished(threads) + job.ranges;
    announce(notice);
    drain(notice, 0);
    // Only ranges that were claimed are waited for, not workers that are still waking up.
    for (int64_t spins = 0; finished(threads) != goal; ++spins) {
      spins < 1000 ? hwy::Pause() : std::this_thread::yield();
      if (spins >= 1000) job.attempt([] { allow_interruption(); });
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  uint64_t finished(int threads) const {
    uint64_t total = 0;
    for (int i = 0; i < threads; ++i) total += shares_[i].finished.load(std::memory_order_acquire);
    return total;
  }

  /// Runs the thread's own share, and then steals what is left of the others'.
  void drain(const Notice& notice, int own) {
    std::atomic<uint64_t>& finished = shares_[own].finished;
    for (int turn = 0; turn < notice.threads; ++turn) {
      const int owner = (own + turn) % notice.threads;
      const int first = notice.ranges * owner / notice.threads;
      const int size = notice.ranges * (owner + 1) / notice.threads - first;
      for (int i = 0; (i = shares_[owner].claim(notice.first_ticket, size)) >= 0;) {
        Job& job = *notice.job;
        if (own != 0) fesetmode(&job.float_mode);
        Job::current = &job;
        job.attempt([&] { job.run(first + i); });
        Job::current = nullptr;
        finished.store(finished.load(std::memory_order_relaxed) + 1, std::memory_order_release);
      }
    }
  }

  void spawn(int count) {
    try {
      for (; hired_ < count; ++hired_) {
        std::thread thread([this, rank = hired_, seen = board_.epoch.load()] { work(rank, seen); });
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
  void announce(const Notice& notice) {
    const int workers = notice.threads - 1;
    constexpr int kMostDetours = 3;
    std::array<std::optional<Detour>, kMostDetours> detours;
    for (int rank = 0; workers <= kMostDetours && rank < workers; ++rank) {
      if (workers_[rank].is_asleep.exchange(false)) detours[rank].emplace(workers_[rank].thread);
    }
    board_.post(notice);
  }

  [[noreturn]] void work(int rank, uint32_t seen) {
    const std::atomic<uint32_t>& epoch = board_.epoch;
    for (bool wanted = true;;) {
      const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
      while (wanted && epoch == seen && std::chrono::steady_clock::now() < give_up) hwy::Pause();
      if (epoch == seen) workers_[rank].is_asleep = true;
      epoch.wait(seen);
      seen = epoch;
      if (const auto notice = board_.read(); notice && rank + 1 < notice->threads)
        drain(*notice, rank + 1);
      wanted = rank + 1 < get_num_threads();
    }
  }

  std::atomic<bool> busy_ = false;
  int hired_ = 0;
  uint64_t last_ticket_ = 0;
  std::array<Worker, kMostThreads> workers_{};
  Board board_;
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
  const int threads = get_num_threads();
  auto ranges = static_cast<int>(std::min(count / grain, int64_t{kRangesOfAThread} * threads));
  // With equal shares, no thread need take a range whose data is in another's cache.
  if (ranges > threads && ranges < count) ranges -= ranges % threads;
  Job job{task, count, ranges};
  if (threads == 1 || !pool.try_run(job, std::min(threads, ranges))) {
    for (int i = 0; i < ranges; ++i) job.run(i);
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
