// The interface that every device's back end implements.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "core/capabilities.h"
#include "core/storage.h"
#include "numweft/products.h"
#include "numweft/runtime.h"

namespace numweft {

// The tasks are defined in src/primitives.
struct AttentionGradients;
struct AttentionTask;
struct DequantizeTask;
struct ConvTask;
struct FftTask;
struct IndexTask;
struct MapTask;
struct MatmulTask;
struct PanelTask;
struct ReduceTask;
struct ResampleTask;
struct RowsTask;
struct ScanTask;
struct SortTask;
struct SparseMergeTask;
struct SparseProductTask;
struct SparseRows;
struct Spectrum;
struct SpectrumTask;
struct SubstitutionTask;
struct WeightProductTask;
enum class PanelStep : uint8_t;

/// A point in the work of a stream.
class Timestamp {
 public:
  Timestamp() = default;
  Timestamp(const Timestamp&) = delete;
  Timestamp& operator=(const Timestamp&) = delete;
  virtual ~Timestamp() = default;

  /// Blocks the host until the device has reached this point.
  virtual void wait() const = 0;
  /// Makes later work on this thread's stream wait for this point, without blocking the host.
  virtual void make_stream_wait() const {}
  /// The time between two timestamps of one device. It waits until both have been reached.
  virtual double microseconds_since(const Timestamp& earlier) const = 0;
};

/// Kernel launches that are captured once and then replayed for the cost of one launch, as in a
/// CUDA graph.
class LaunchGraph {
 public:
  LaunchGraph() = default;
  LaunchGraph(const LaunchGraph&) = delete;
  LaunchGraph& operator=(const LaunchGraph&) = delete;
  virtual ~LaunchGraph() = default;

  /// Captures the launches that `work` makes, without running them. They replace any that `step`
  /// had before.
  virtual void capture(size_t step, FunctionRef<void()> work) = 0;
  /// Lets a launch run the steps again, for as long as `flag`, a bool, is true and `bad_indices`
  /// are all 0. It may stop after any turn, and by default does so after the first.
  virtual void repeat_while(const Tensor& /*flag*/, std::span<const Tensor> /*bad_indices*/) {}
  /// Runs all steps in order, on this thread's stream. `read` and `written` list all the memory
  /// that they touch.
  virtual void launch(std::span<Storage* const> read, std::span<Storage* const> written) = 0;
};

/// One device: its memory, its streams, and its kernels for the primitives. Work is queued on the
/// calling thread's stream. Any thread may call any method. A back end is never destroyed, so
/// tensors may outlive `main`.
class Backend {
 public:
  explicit Backend(Device device, const Capabilities& capabilities = {})
      : device_(device), capabilities_(capabilities) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  Device device() const { return device_; }
  const Capabilities& capabilities() const { return capabilities_; }
  virtual DeviceInfo describe() = 0;

  virtual bool holds(DType /*dtype*/) const { return true; }
  virtual std::shared_ptr<Storage> allocate(int64_t bytes) = 0;
  /// Storage over someone else's memory, which `owner` keeps alive.
  virtual std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner) = 0;
  virtual MemoryStats memory_stats() = 0;
  virtual void empty_cache() = 0;

  /// `upload` and `download` take contiguous tensors, and are finished with the host's memory when
  /// they return.
  virtual void upload(const void* host, const Tensor& destination) = 0;
  virtual void download(const Tensor& source, void* host) = 0;

  // Streams are numbered, and 0 is where a thread starts. The defaults suit a device with one.
  virtual void synchronize() {}
  virtual void synchronize_stream(int /*id*/) {}
  virtual int next_stream() { return 0; }
  /// Assigns a stream number to a stream that the user owns. The number is released when the last
  /// copy of the pointer is destroyed.
  virtual std::shared_ptr<const int> borrow_stream(intptr_t native_stream);
  /// Makes `id` this thread's stream, and returns the one before.
  virtual int exchange_stream(int /*id*/) { return 0; }
  /// The driver's handle of this thread's stream.
  virtual intptr_t native_stream() { return 0; }
  /// Another library is about to use `storage`, on its stream `native_stream`.
  virtual void lend(Storage& /*storage*/, intptr_t /*native_stream*/) {}
  /// Calls `work` with the native handle of a stream, on which another library queues work that
  /// reads and writes these arrays.
  virtual void run_foreign(std::span<const Tensor> /*read*/, std::span<const Tensor> /*written*/,
                           FunctionRef<void(intptr_t)> work) {
    work(0);
  }

  /// The end of the work that this thread's stream has so far. The default waits for it, and reads
  /// the host's clock.
  virtual std::unique_ptr<Timestamp> timestamp();
  /// Null if the device has nothing faster than launching one kernel after another.
  virtual std::unique_ptr<LaunchGraph> make_graph() { return nullptr; }

  /// Calls `work` for each item from 0 to `count`. No item may write what another reads or writes,
  /// or read anything back. So a device may run the like kernels of many items as one launch.
  virtual void side_by_side(int64_t count, FunctionRef<void(int64_t)> work) {
    for (int64_t item = 0; item < count; ++item) work(item);
  }

  virtual void map(const MapTask& task) = 0;
  virtual void reduce(const ReduceTask& task) = 0;
  /// Returns false if a row does not fit in on-chip memory, or its layout is unsuitable. The caller
  /// then composes the task of reductions and maps.
  virtual bool rows(const RowsTask& task) = 0;
  /// Pooling and resizing, and their gradients.
  virtual void resample(const ResampleTask& task) = 0;
  virtual void scan(const ScanTask& task) = 0;
  virtual void scatter(const IndexTask& task) = 0;
  virtual void sort(const SortTask& task) = 0;
  /// Top-k selection. The task's results are shorter than its rows, and receive the elements that
  /// would sort first, in their original order.
  virtual void select(const SortTask& task) = 0;
  /// Finds where each query would be inserted in a sorted vector: after its equals if `right`. All
  /// three tensors are contiguous.
  virtual void search(const Tensor& sorted, const Tensor& queries, bool right,
                      const Tensor& positions) = 0;
  virtual void matmul(const MatmulTask& task) = 0;
  /// Describes the kernel that `matmul` would choose, and throws what `matmul` would if that kernel
  /// cannot run. It touches no memory.
  virtual MatmulPlan explain(const MatmulTask& task) = 0;
  /// Whether `matmul` accepts a `TwoOfFour` (2:4 sparse) operand of 16-bit floats.
  virtual bool supports_two_of_four() const { return false; }
  /// A product that converts or dequantises its weights as it loads them. Returns false if the
  /// caller should rather convert them first, and call `matmul`.
  virtual bool weight_product(const WeightProductTask& /*task*/) { return false; }
  /// Returns false if the back end has no kernel for quantised weights.
  virtual bool dequantize(const DequantizeTask& /*task*/) { return false; }
  virtual void convolve(const ConvTask& task) = 0;
  /// Whether `matmul` accepts a `BlockScaled` operand.
  virtual bool supports_block_scales() const { return false; }
  /// Flash attention. It fills `result`, and the task's row maxima and inverse sums.
  virtual void attend(const AttentionTask& task, const Tensor& result) = 0;
  virtual void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) = 0;
  virtual void fft(const FftTask& task) = 0;
  virtual void panel(const PanelTask& task) = 0;
  /// The most columns of `matrices` that are worth giving to one panel step. The caller splits a
  /// wider panel in halves.
  virtual int64_t widest_panel(PanelStep step, const Tensor& matrices) const = 0;
  /// Returns nothing if the caller should compose the decomposition of panel steps and products.
  virtual std::optional<Spectrum> spectrum(const SpectrumTask& task);
  virtual void sparse_product(const SparseProductTask& task) = 0;
  /// Adds or multiplies two sparse matrices. The task must have short rows.
  virtual SparseRows sparse_merge(const SparseMergeTask& task) = 0;
  virtual void substitute(const SubstitutionTask& task) = 0;

 private:
  Device device_;
  Capabilities capabilities_;
};

/// The devices of one kind.
struct Discovery {
  std::vector<Backend*> backends;
  /// The reason, if no device was found or one was skipped.
  std::string why_absent{};
};

/// Looks for devices the first time that their kind is asked for. The back ends define it.
const Discovery& discover(DeviceKind kind);

/// The back end of `device`. If the device is absent, it throws a DeviceError that says why.
Backend& backend_of(Device device);

inline const Capabilities& capabilities_of(const Tensor& x) { return backend_of(x).capabilities(); }

/// `destination = source`, with a cast. They are on one device, and do not overlap. This is the one
/// primitive that dispatch itself needs, and primitives/map.cpp defines it.
void run_copy(const Tensor& source, const Tensor& destination);

}  // namespace numweft
