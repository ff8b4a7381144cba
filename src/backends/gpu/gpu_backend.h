#pragma once

// What all GPUs share: the primitives, written in the kernel language. A back end below this
// compiles and launches them, and may offer matrix kernels of its own.

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/memo_table.h"
#include "core/backend.h"
#include "ir/formula.h"
#include "ir/kernel.h"

namespace numweft::gpu {

/// What kernels are chosen by. The rates need only be roughly right.
struct Hardware {
  int processors;
  /// CUDA's compute capability, such as 86. Zero on other GPUs.
  int capability;
  /// The most shared memory that one workgroup may use.
  int shared_bytes;
  double cycles_per_us;
  double bytes_per_us;
  /// The subgroup (warp) size: so many threads can exchange values by shuffles.
  int subgroup = 32;
  /// Whether it is a software rasteriser, whose compiler takes minutes over a long kernel.
  bool is_software = false;
  /// Whether compiled kernels are cached on disk. If not, every process compiles them again.
  bool keeps_kernels = true;
  /// A processor's fused multiply-adds in a cycle, without tensor cores.
  int float32_rate = 128;
  int float64_rate = 64;
  /// Whether its tensor cores sum floats at half their architecture's rate, as a GeForce card's do.
  bool has_halved_tensor_cores = false;
  /// The device's memory, where it is known.
  int64_t memory_bytes = int64_t{8} << 30;
};

/// Rough trip counts for a kernel's loops of variable length, by nesting depth from the outermost.
/// An omitted count is taken as 1.
using TripCounts = std::array<int64_t, 3>;

/// A launch's arguments, in the order of the kernel's parameters.
class Arguments {
 public:
  struct Item {
    /// A scalar, or the offset in bytes at which the kernel's view of `storage` starts.
    uint64_t bits;
    Storage* storage;
  };

  void integer(int64_t value) { items_.push_back({static_cast<uint64_t>(value), nullptr}); }
  void scalar(const ElementBits& value, DType dtype);
  void buffer(Storage& storage, int64_t offset, DType dtype) {
    items_.push_back({static_cast<uint64_t>(offset * itemsize(dtype)), &storage});
  }

  void buffer(const Tensor& x) {
    buffer(*x.internal().storage, x.internal().layout.offset, x.dtype());
  }

  std::span<const Item> items() const { return items_.span(); }

  /// A kernel whose loops can be long gives their trip counts. A back end whose driver has a
  /// watchdog can then split the launch into shorter ones.
  void expect_rounds(const TripCounts& rounds) { rounds_ = rounds; }
  const TripCounts& rounds() const { return rounds_; }

  /// The most operands of a formula, each with the most dimensions, and room to spare.
  static constexpr int kCapacity = 1024;

 private:
  InlineVector<Item, kCapacity> items_;
  TripCounts rounds_{8};
};

class CompiledKernel {
 public:
  CompiledKernel() = default;
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  virtual ~CompiledKernel() = default;

  virtual void launch(int64_t groups, const Arguments& arguments) const = 0;
};

class GemmChooser;
struct GemmConfig;

class GpuBackend : public Backend {
 public:
  using Backend::Backend;

  virtual const Hardware& hardware() const = 0;

  /// The kernel that `build` gives. It is built once for each key, so it may depend on nothing
  /// else.
  const CompiledKernel& kernel(const MemoKey& key, FunctionRef<ir::Kernel()> build) {
    return *kernels_.get(key, [&] { return compile(build()); });
  }
  /// The same for a kernel that computes `formula`. The formula owns it, and frees it.
  const CompiledKernel& kernel(const ir::Formula& formula, MemoKey key,
                               FunctionRef<ir::Kernel()> build) {
    key.add(number_);
    return *formula.derived.get(key, [&] { return compile(build()); });
  }

  /// Offers the back end's own matrix kernels, or says why they cannot run.
  virtual void offer_tensor_cores(GemmChooser& chooser) const = 0;
  virtual void launch_tensor_cores(const MatmulTask& task, const GemmConfig& config) = 0;

  /// These run the convolution if the back end has a kernel of its own for it, and say so. The
  /// first is preferred to every portable kernel, and the second is an implicit GEMM.
  virtual bool convolve_few_channels(const ConvTask& /*task*/) { return false; }
  virtual bool convolve_on_tensor_cores(const ConvTask& /*task*/) { return false; }

  /// Runs attention if the back end has kernels for it, and says so. If it may decline one pass of
  /// a task but not the other, it keeps the statistics as the portable kernels do.
  virtual bool attend_on_tensor_cores(const AttentionTask& /*task*/, const Tensor* /*result*/,
                                      const AttentionGradients* /*gradients*/) {
    return false;
  }

  void map(const MapTask& task) final;
  void reduce(const ReduceTask& task) final;
  bool rows(const RowsTask& task) final;
  void resample(const ResampleTask& task) final;
  void scan(const ScanTask& task) final;
  void scatter(const IndexTask& task) final;
  void sort(const SortTask& task) override;
  void select(const SortTask& task) final;
  void search(const Tensor& sorted, const Tensor& queries, bool right,
              const Tensor& positions) final;
  void matmul(const MatmulTask& task) final;
  MatmulPlan explain(const MatmulTask& task) final;
  void convolve(const ConvTask& task) final;
  bool weight_product(const WeightProductTask& task) override;
  bool dequantize(const DequantizeTask& task) final;
  void attend(const AttentionTask& task, const Tensor& result) final;
  void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) final;
  void fft(const FftTask& task) final;
  void panel(const PanelTask& task) override;
  int64_t widest_panel(PanelStep step, const Tensor& matrices) const override;
  std::optional<Spectrum> spectrum(const SpectrumTask& task) final;
  void sparse_product(const SparseProductTask& task) final;
  SparseRows sparse_merge(const SparseMergeTask& task) final;
  void substitute(const SubstitutionTask& task) final;

 protected:
  virtual std::unique_ptr<CompiledKernel> compile(const ir::Kernel& kernel) = 0;

 private:
  static inline std::atomic<int> backends_made_ = 0;
  /// Tells this back end's kernels from those of others, among those that a formula keeps.
  int number_ = backends_made_++;
  MemoTable<std::unique_ptr<CompiledKernel>> kernels_;
};

}  // namespace numweft::gpu
