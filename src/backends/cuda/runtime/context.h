#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {

/// Which streams have work on a block of memory: the last that wrote it, and all since.
class Usage {
 public:
  Usage() = default;
  Usage(const Usage& other) : bits_(other.bits_.load()) {}
  Usage& operator=(const Usage& other) {
    bits_ = other.bits_.load();
    return *this;
  }
  ~Usage() = default;

  /// A bit for each stream.
  uint32_t streams() const { return static_cast<uint32_t>(bits_.load(std::memory_order_relaxed)); }

  /// The streams that new work on `stream` must wait for.
  uint32_t conflicts(int stream, bool writes) const;
  /// Records that `stream` uses the memory. Call it once the waits for its conflicts are queued.
  void add(int stream, bool writes);
  /// Whether a launch that was recorded for a graph writes the array. If none does, the kernels of
  /// a graph may read it without waiting for those before them. A copy does not inherit this.
  bool is_written_in_a_graph() const { return is_written_in_a_graph_; }

 private:
  /// The low 32 bits are the mask of streams, and the high 32 have the last writer's bit.
  std::atomic<uint64_t> bits_ = 0;
  std::atomic<bool> is_written_in_a_graph_ = false;
};

struct LaunchShape {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  /// Whether the blocks wait for each other, so that all must be on the card at once.
  bool is_cooperative = false;

  friend bool operator==(const LaunchShape&, const LaunchShape&) = default;
};

struct LaunchArguments {
  std::span<void*> pointers;
  /// The size of each argument in bytes. Empty if all have 8.
  std::span<const size_t> sizes{};
};

/// A kernel, which may be compiled and loaded only when it is first needed. Copies share it.
class Function {
 public:
  explicit Function(std::function<LoadedFunction()> load) : load_(std::move(load)) {}

  LoadedFunction loaded() const {
    const LoadedFunction known = if_loaded();
    return known != nullptr ? known : load();
  }
  LoadedFunction if_loaded() const { return loaded_->load(std::memory_order_acquire); }

 private:
  /// It takes no lock, which a fork could catch held. Threads that race each load a copy.
  LoadedFunction load() const {
    LoadedFunction earlier = nullptr;
    LoadedFunction own = load_();
    return loaded_->compare_exchange_strong(earlier, own) ? own : earlier;
  }

  std::function<LoadedFunction()> load_;
  std::shared_ptr<std::atomic<LoadedFunction>> loaded_ =
      std::make_shared<std::atomic<LoadedFunction>>();
};
/// It lasts for ever, unless an `OwnedFunction` takes it.
using FunctionHandle = const Function*;

/// A recorded launch, with a copy of its arguments.
struct Launch {
  LoadedFunction function;
  LaunchShape shape;
  std::vector<uint64_t> words{};
  /// The word at which each argument starts.
  std::vector<size_t> starts{};

  friend bool operator==(const Launch&, const Launch&) = default;
};

/// While this is set, the thread's launches are recorded in it for a graph, instead of being run.
inline thread_local std::vector<Launch>* recorded_launches = nullptr;

/// Launches that this thread holds back, so as to merge them.
class HeldLaunches {
 public:
  HeldLaunches() = default;
  HeldLaunches(const HeldLaunches&) = delete;
  HeldLaunches& operator=(const HeldLaunches&) = delete;
  virtual ~HeldLaunches() = default;

  /// Any other work on the stream must call this first.
  static void release() {
    if (active != nullptr) active->launch_all();
  }
  /// Leaves the freeing of a block until they are launched, as they may use it side by side.
  virtual void free_later(int64_t bytes, std::function<void()> free) = 0;

  static inline thread_local HeldLaunches* active = nullptr;

 protected:
  virtual void launch_all() = 0;
};

struct DestroyEvent {
  void operator()(EventHandle event) const { driver().destroy_event(event); }
};
/// A stream that waits for an event goes on waiting after the event is destroyed.
using OwnedEvent = std::unique_ptr<OpaqueEvent, DestroyEvent>;

/// One card's primary context, which other libraries share, and our streams on it.
class Context {
 public:
  static constexpr int kStreams = 32;
  /// Stream ids from this one on are for streams that users own.
  static constexpr int kFirstBorrowed = 24;

  Context(int index, bool overlaps_kernels);

  /// While it lives, the context is this thread's. The methods below that call the driver need one.
  /// It leaves the thread as it found it, even with no context, since other libraries take the
  /// thread's context to say which card is meant by "cuda".
  class Scope {
   public:
    explicit Scope(Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::optional<ContextHandle> to_restore_;
  };

  ContextHandle handle();
  int index() const { return index_; }
  /// Whether the card has programmatic dependent launch.
  bool overlaps_kernels() const { return overlaps_kernels_; }

  /// This thread's stream. Stream 0 is the legacy default stream, where other libraries work too.
  int& stream_id() const;
  StreamHandle stream() const { return stream(stream_id()); }
  StreamHandle stream(int id) const { return streams_[id]; }
  int next_stream();
  std::shared_ptr<const int> borrow_stream(StreamHandle handle);

  /// Orders the next work on this thread's stream after whatever else uses the memory.
  void use(Usage& usage, bool writes) const {
    const int id = stream_id();
    if (const uint32_t earlier = usage.conflicts(id, writes)) make_wait(stream(id), earlier);
    usage.add(id, writes);
  }
  /// Makes `waiter` wait for the work queued so far on each of our streams in the mask `streams`.
  void make_wait(StreamHandle waiter, uint32_t streams) const;
  /// An event at the end of the work that one of our streams has so far.
  OwnedEvent record_stream(int id) const;
  /// An event at the end of the work of all streams, those of other libraries too. With a driver
  /// before CUDA 12.5, which has no such events, the host waits for that work instead.
  OwnedEvent record_all_streams();

  LoadedFunction load(const std::string& binary, const std::string& name, int shared_bytes) const;
  void launch(FunctionHandle function, const LaunchShape& shape,
              const LaunchArguments& arguments) const;
  /// A launch without programmatic dependent launch, for a kernel that does not itself wait for
  /// earlier ones. Only the sizes in `config` need be set.
  void launch_without_pdl(LoadedFunction function, LaunchConfig config, unsigned cluster,
                          void** arguments) const;

 private:
  /// Gives a stream id to another stream. Memory records its users by id, so the new stream first
  /// waits for the old one.
  void hand_over(int id, StreamHandle successor);

  struct Loan {
    std::weak_ptr<const int> holders;
    /// Our own stream, which holds the id between loans, since the user may then destroy theirs.
    StreamHandle keeper = nullptr;
  };

  int index_;
  bool overlaps_kernels_;
  /// The context is created on first use, so that listing devices does not pay its time and memory.
  std::once_flag retained_;
  ContextHandle handle_ = nullptr;
  std::mutex streams_mutex_;
  std::array<std::atomic<StreamHandle>, kStreams> streams_{};
  std::array<Loan, kStreams - kFirstBorrowed> loans_{};
  int last_stream_ = 0;
};

/// For destructors. At exit or in a forked child the driver is gone, and there is nothing to wait
/// for or to free.
template <class Work>
void if_driver_works(Context& context, const Work& work) noexcept {
  try {
    const Context::Scope scope(context);
    work();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call reports it
  }
}

/// A kernel that is unloaded with this object.
class OwnedFunction {
 public:
  OwnedFunction(Context& context, FunctionHandle function)
      : context_(context), function_(function) {}
  OwnedFunction(const OwnedFunction&) = delete;
  OwnedFunction& operator=(const OwnedFunction&) = delete;
  ~OwnedFunction();

  FunctionHandle get() const { return function_.get(); }

 private:
  Context& context_;
  std::unique_ptr<const Function> function_;
};

/// The most cards that one process can use.
inline constexpr int kMostDevices = 64;

}  // namespace numweft::cuda
