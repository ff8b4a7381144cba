#include <hwy/targets.h>

#include <cstdlib>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/real_panels.h"
#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "base/errors.h"
#include "base/machine.h"
#include "primitives/index.h"
#include "primitives/linalg/panel.h"
#include "primitives/linalg/spectrum.h"
#include "primitives/matmul.h"
#include "primitives/reduce.h"
#include "primitives/rows.h"
#include "primitives/scan.h"
#include "primitives/sort.h"
#include "primitives/sparse.h"
#include "primitives/weight_product.h"

namespace numweft::cpu {
namespace {

std::string_view instruction_set_name(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  return (target & HWY_ALL_NEON) != 0 ? "NEON" : hwy::TargetName(target);
}

/// Chooses the best instruction set that the processor has, or the one that NUMWEFT_CPU_ISA names.
std::string_view choose_instruction_set() {
  const char* wanted = std::getenv("NUMWEFT_CPU_ISA");
  std::string available;
  // Highway numbers better targets lower.
  for (int64_t left = hwy::SupportedTargets() & HWY_TARGETS; left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    const std::string_view name = instruction_set_name(target);
    if (wanted == nullptr || *wanted == '\0') return name;
    if (name == wanted) {
      hwy::DisableTargets(target - 1);
      return name;
    }
    available += fmt::format(" {}", name);
  }
  fail<ValueError>("NUMWEFT_CPU_ISA: {} is not one that this processor has:{}", quote(wanted),
                   available);
}

constexpr Capabilities kCapabilities{.uses_host_memory = true,
                                     .queues_work = false,
                                     .scatter_adds = true,
                                     .product_updates_are_free = true,
                                     .prefers_column_major_panels = false,
                                     .has_fast_float64 = true,
                                     .elements_per_piece = 1 << 17,
                                     .splits_at_seams = true,
                                     .operations_per_byte = 1,
                                     .bytes_per_launch = 1 << 14};

class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(Device(), kCapabilities), instruction_set_(choose_instruction_set()) {}

  DeviceInfo describe() override {
    return {.device = device(),
            .name = processor_name(),
            .architecture = std::string(instruction_set_),
            .processors = get_num_threads(),
            .memory_bytes = available_memory_bytes()};
  }

  std::shared_ptr<Storage> allocate(int64_t bytes) override { return cpu::allocate(bytes); }
  std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner) override {
    return cpu::borrow(data, std::move(owner));
  }
  MemoryStats memory_stats() override { return cpu::memory_stats(); }
  void empty_cache() override { cpu::empty_cache(); }

  void upload(const void* host, const Tensor& destination) override {
    parallel_copy(destination.data(), host, destination.nbytes());
  }
  void download(const Tensor& source, void* host) override {
    parallel_copy(host, source.data(), source.nbytes());
  }

  void map(const MapTask& task) override { cpu::map(task); }
  void reduce(const ReduceTask& task) override { cpu::reduce(task); }
  bool rows(const RowsTask& task) override { return cpu::rows(task); }
  void resample(const ResampleTask& task) override { cpu::resample(task); }
  void scan(const ScanTask& task) override { cpu::scan(task); }
  void scatter(const IndexTask& task) override { cpu::scatter(task); }
  void sort(const SortTask& task) override { cpu::sort(task); }
  void select(const SortTask& task) override { cpu::select(task); }
  void search(const Tensor& sorted, const Tensor& queries, bool right,
              const Tensor& positions) override {
    cpu::search(sorted, queries, right, positions);
  }
  void matmul(const MatmulTask& task) override {
    streams_weights(task) ? cpu::weight_product(*as_weight_product(task)) : cpu::matmul(task);
  }
  MatmulPlan explain(const MatmulTask& task) override {
    if (!streams_weights(task)) return cpu::explain(task);
    return {"dot", "float32 sums of weights that are widened in registers"};
  }
  void convolve(const ConvTask& task) override { cpu::convolve(task); }
  bool weight_product(const WeightProductTask& task) override {
    cpu::weight_product(task);
    return true;
  }
  bool dequantize(const DequantizeTask& task) override {
    cpu::dequantize(task);
    return true;
  }
  void attend(const AttentionTask& task, const Tensor& result) override {
    cpu::attend(task, result);
  }
  void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) override {
    cpu::attend_backward(task, gradients);
  }
  void fft(const FftTask& task) override { cpu::fft(task); }
  void panel(const PanelTask& task) override {
    task.step == PanelStep::kRankOneUpdate ? rank_one_update(task) : cpu::panel(task);
  }
  int64_t widest_panel(PanelStep step, const Tensor& matrices) const override {
    return cpu::widest_panel(step, matrices);
  }
  std::optional<Spectrum> spectrum(const SpectrumTask& task) override {
    return cpu::spectrum(task);
  }
  void sparse_product(const SparseProductTask& task) override { cpu::sparse_product(task); }
  SparseRows sparse_merge(const SparseMergeTask& task) override { return merge_sparse(task); }
  void substitute(const SubstitutionTask& task) override { cpu::substitute(task); }

 private:
  std::string_view instruction_set_;
};

}  // namespace

Backend& backend() {
  static Backend* const instance = new CpuBackend;
  return *instance;
}

}  // namespace numweft::cpu
