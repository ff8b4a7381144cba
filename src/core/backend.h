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
struct FftTask;
struct IndexTask;
struct MapTask;
struct MatmulTask;
struct PanelTask;
struct ReduceTask;
struct RowsTask;
struct ScanTask;
struct SortTask;
struct SparseMergeTask;
struct SparseProductTask;
struct SparseRows;
struct Spectrum;
struct SpectrumTask;
struct SubstitutionTask;
enum class PanelStep : uint8_t;

/// A point in the work of a stream.
class Timestamp {
 public:
  Timestamp() = default;
  Timestamp(const Timestamp&) = delete;
  Timestamp& operator=(const Timestamp&) = delete;
  virtual ~Timestamp() = default;

  /// Until the device has reached it.
  virtual void wait() const = 0;
  /// Makes this thread's stream wait for it, and not the host.
  virtual void hold_stream() const {}
  /// For two of one device. It waits for both.
  virtual double microseconds_since(const Timestamp& earlier) const = 0;
};

/// Launches that are written down once, and then start together at the cost of one.
class LaunchGraph {
 public:
  LaunchGraph() = default;
  LaunchGraph(const LaunchGraph&) = delete;
  LaunchGraph& operator=(const LaunchGraph&) = delete;
  virtual ~LaunchGraph() = default;

  /// The launches that `work` makes take the place of those that this step had, and do not run yet.
  virtual void capture(size_t step, FunctionRef<void()> work) = 0;
  /// Runs all steps in order, on this thread's stream. They touch no memory but this.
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

  /// Each takes contiguous tensors, and is finished with the host's memory when it returns.
  virtual void upload(const void* host, const Tensor& destination) = 0;
  virtual void download(const Tensor& source, void* host) = 0;

  // Streams are numbered, and 0 is where a thread starts. The defaults suit a device with one.
  virtual void synchronize() {}
  virtual void synchronize_stream(int /*id*/) {}
  virtual int next_stream() { return 0; }
  /// A number for a stream that the user owns. It is given back when the last copy has gone.
  virtual std::shared_ptr<const int> borrow_stream(intptr_t native_stream);
  /// Makes `id` this thread's stream, and returns the one before.
  virtual int exchange_stream(int /*id*/) { return 0; }
  /// The driver's handle of this thread's stream.
  virtual intptr_t native_stream() { return 0; }
  /// Another library is about to use `storage`, on its stream `native_stream`.
  virtual void lend(Storage& /*storage*/, intptr_t /*native_stream*/) {}
  /// `work` has another library queue something that uses these arrays, on the stream that it is
  /// given.
  virtual void run_foreign(std::span<const Tensor> /*read*/, std::span<const Tensor> /*written*/,
                           FunctionRef<void(intptr_t)> work) {
    work(0);
  }

  /// The end of the work that this thread's stream has so far. The default waits for it, and reads
  /// the host's clock.
  virtual std::unique_ptr<Timestamp> timestamp();
  /// Null if the device has nothing faster than launching one kernel after another.
  virtual std::unique_ptr<LaunchGraph> make_graph() { return nullptr; }

  virtual void map(const MapTask& task) = 0;
  virtual void reduce(const ReduceTask& task) = 0;
  /// False if a row does not fit on the chip, or does not lie well. The caller then composes it.
  virtual bool rows(const RowsTask& task) = 0;
  virtual void scan(const ScanTask& task) = 0;
  virtual void gather(const IndexTask& task) = 0;
  virtual void scatter(const IndexTask& task) = 0;
  virtual void sort(const SortTask& task) = 0;
  /// The results are shorter than the rows, and get those that would sort first, in their old
  /// order.
  virtual void select(const SortTask& task) = 0;
  /// Where each query would go in a sorted vector: after its equals if `right`. All are contiguous.
  virtual void search(const Tensor& sorted, const Tensor& queries, bool right,
                      const Tensor& positions) = 0;
  virtual void matmul(const MatmulTask& task) = 0;
  /// Throws what `matmul` would for a kernel that cannot run. It touches no memory.
  virtual MatmulPlan explain(const MatmulTask& task) = 0;
  /// Whether `matmul` takes a task with `kept_places`, of 16-bit floats.
  virtual bool multiplies_pruned() const { return false; }
  /// Fills `result`, and the task's peaks and inverses.
  virtual void attend(const AttentionTask& task, const Tensor& result) = 0;
  virtual void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) = 0;
  virtual void fft(const FftTask& task) = 0;
  virtual void panel(const PanelTask& task) = 0;
  /// The most columns of `matrices` that are worth giving to one such step. Wider ones are halved.
  virtual int64_t widest_panel(PanelStep step, const Tensor& matrices) const = 0;
  /// Nothing if the device leaves it to be composed of panel steps and products.
  virtual std::optional<Spectrum> spectrum(const SpectrumTask& task);
  virtual void sparse_product(const SparseProductTask& task) = 0;
  /// Null if the device leaves it to be composed of sorts.
  using SparseMerge = SparseRows (*)(const SparseMergeTask&);
  virtual SparseMerge sparse_merge() const { return nullptr; }
  virtual void substitute(const SubstitutionTask& task) = 0;

 private:
  Device device_;
  Capabilities capabilities_;
};

/// The devices of one kind.
struct Discovery {
  std::vector<Backend*> backends;
  /// Says why, if there are none or one was passed over.
  std::string why_absent{};
};

/// Looks for devices the first time that their kind is asked for. The back ends define it.
const Discovery& discover(DeviceKind kind);

/// A DeviceError that says why, if the device is absent.
Backend& backend_of(Device device);

inline const Capabilities& capabilities_of(const Tensor& x) { return backend_of(x).capabilities(); }

/// `destination = source`, with a cast. They are on one device, and do not overlap. This is the one
/// primitive that dispatch itself needs, and primitives/map.cpp defines it.
void run_copy(const Tensor& source, const Tensor& destination);

}  // namespace numweft
