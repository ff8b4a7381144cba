// Kernels of the kernel language, launched alone or in batches. In a batch, many launches of one
// kernel become one launch: each block looks up its item in a table among the kernel's parameters,
// and takes that item's arguments.

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "backends/cuda/backend.h"
#include "backends/cuda/batchable_kernel.h"
#include "backends/cuda/printer.h"
#include "core/dry_run.h"

namespace numweft::cuda {
namespace {

/// Every argument gets 8 bytes. The driver reads only as many as the parameter has, which on a
/// little-endian host are the low ones.
using Words = InlineVector<uint64_t, gpu::Arguments::kCapacity>;
using Pointers = InlineVector<void*, gpu::Arguments::kCapacity>;

class PortableKernel final : public gpu::CompiledKernel, public BatchableKernel {
 public:
  PortableKernel(CudaBackend& backend, const ir::Kernel& kernel)
      : backend_(backend),
        kernel_(kernel),
        function_(backend.context(), backend.build(print_kernel(kernel), entry_name(kernel), 0)) {}

  void launch(int64_t groups, const gpu::Arguments& arguments) const override;

  void launch_together(std::span<HeldLaunch> launches) const override {
    // The most that every driver passes to a kernel.
    constexpr int64_t kParameterBytes = 4096;
    const size_t parameters = kernel_.parameters.size();
    std::vector<bool> varying(parameters);
    for (size_t i = 0; i < parameters; ++i) {
      // Pointers always count as varying, so that moving arrays compiles nothing.
      varying[i] = kernel_.parameters[i].kind != ir::Parameter::Kind::kScalar ||
                   std::ranges::any_of(launches, [&](const HeldLaunch& x) {
                     return x.words[i] != launches[0].words[i];
                   });
    }
    const int64_t words = std::ranges::count(varying, true);
    const int64_t room = kParameterBytes - 8 * (std::ssize(varying) - words);
    // A short table is quicker to pass, and two sizes are few to compile.
    constexpr int64_t kFewItems = 4;
    const int64_t most = room / (8 * words + 4) / 2 * 2;
    const int64_t items = std::ssize(launches) <= kFewItems ? std::min(most, kFewItems) : most;
    while (!launches.empty()) {
      size_t count = 1;
      for (int64_t groups = launches[0].groups;
           count < launches.size() && std::cmp_less(count, items); ++count) {
        groups += launches[count].groups;
        if (groups > INT32_MAX) break;
      }
      count == 1 ? launch_one(launches[0].groups, launches[0].words)
                 : launch_table(launches.first(count), varying, static_cast<int>(items));
      launches = launches.subspan(count);
    }
  }

 private:
  void launch_one(int64_t groups, std::span<uint64_t> words) const {
    Pointers pointers;
    for (uint64_t& word : words) pointers.push_back(&word);
    backend_.context().launch(function_.get(), {groups, ir::kGroupSize},
                              {{pointers.begin(), pointers.end()}});
  }

  void launch_table(std::span<HeldLaunch> launches, const std::vector<bool>& varying,
                    int items) const {
    std::vector<uint32_t> ends(items, UINT32_MAX);
    std::vector<uint64_t> table(items / 2);
    uint32_t groups = 0;
    for (size_t item = 0; item < launches.size(); ++item) {
      ends[item] = groups += static_cast<uint32_t>(launches[item].groups);
      for (size_t i = 0; i < varying.size(); ++i) {
        if (varying[i]) table.push_back(launches[item].words[i]);
      }
    }
    std::memcpy(table.data(), ends.data(), ends.size() * sizeof(uint32_t));
    table.resize(items / 2 + items * std::ranges::count(varying, true));
    std::vector<void*> pointers{table.data()};
    std::vector<size_t> sizes{table.size() * sizeof(uint64_t)};
    for (size_t i = 0; i < varying.size(); ++i) {
      if (varying[i]) continue;
      pointers.push_back(&launches[0].words[i]);
      sizes.push_back(sizeof(uint64_t));
    }
    backend_.context().launch(batched(varying, items), {groups, ir::kGroupSize}, {pointers, sizes});
  }

  FunctionHandle batched(const std::vector<bool>& varying, int items) const {
    const std::lock_guard lock(mutex_);
    auto found = batched_.find({varying, items});
    if (found == batched_.end()) {
      FunctionHandle function =
          backend_.build(print_batched_kernel(kernel_, varying, items), entry_name(kernel_), 0);
      found = batched_.try_emplace({varying, items}, backend_.context(), function).first;
    }
    return found->second.get();
  }

  CudaBackend& backend_;
  ir::Kernel kernel_;
  OwnedFunction function_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::vector<bool>, int>, OwnedFunction> batched_;
};

/// Holds the launches of items that are independent. Each item's first launch is in the first
/// round, its second in the next, and so on.
class Batch final : public HeldLaunches {
 public:
  explicit Batch(CudaBackend& backend) : backend_(backend) { active = this; }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() override {
    // If an item has thrown, the work of those before it is still owed.
    if_driver_works(backend_.context(), [&] { launch_all(); });
    active = nullptr;
  }

  bool is_for(const CudaBackend& backend) const { return &backend == &backend_; }

  void begin_item() {
    constexpr int64_t kMostKeptBytes = 256 << 20;
    if (kept_bytes_ > kMostKeptBytes) launch_all();
    round_ = 0;
  }

  void hold(HeldLaunch launch) {
    if (round_ == rounds_.size()) rounds_.emplace_back();
    rounds_[round_++].push_back(std::move(launch));
  }

  void free_later(int64_t bytes, std::function<void()> free) override {
    kept_bytes_ += bytes;
    frees_.push_back(std::move(free));
  }

  void launch_all() override {
    const std::unique_ptr<Batch, decltype([](Batch* self) { active = self; })> resumes(this);
    active = nullptr;
    round_ = 0;
    kept_bytes_ = 0;
    const Context::Scope scope(backend_.context());
    for (std::vector<HeldLaunch>& round : std::exchange(rounds_, {})) {
      for (auto first = round.begin(); first != round.end();) {
        const BatchableKernel* const kernel = first->kernel;
        const auto end = std::stable_partition(
            first, round.end(), [&](const HeldLaunch& x) { return x.kernel == kernel; });
        kernel->launch_together({std::exchange(first, end), end});
      }
    }
    for (const std::function<void()>& free : std::exchange(frees_, {})) free();
  }

 private:
  CudaBackend& backend_;
  std::vector<std::vector<HeldLaunch>> rounds_;
  size_t round_ = 0;
  std::vector<std::function<void()>> frees_;
  int64_t kept_bytes_ = 0;
};

void PortableKernel::launch(int64_t groups, const gpu::Arguments& arguments) const {
  ir::require(arguments.items().size() == kernel_.parameters.size(),
              "a launch gives every argument");
  if (DryRun::is_active()) return;
  Context& context = backend_.context();
  const Context::Scope scope(context);
  Words words;
  for (const auto& [bits, storage] : arguments.items()) {
    if (storage != nullptr) {
      context.use(DeviceStorage::of(*storage).usage,
                  kernel_.parameters[words.size()].kind == ir::Parameter::Kind::kWriteBuffer);
    }
    words.push_back(bits + (storage != nullptr ? std::bit_cast<uint64_t>(storage->data()) : 0));
  }
  if (!hold(backend_, groups, words.span())) launch_one(groups, {words.begin(), words.end()});
}

}  // namespace

bool BatchableKernel::hold(const CudaBackend& backend, int64_t groups,
                           std::span<const uint64_t> words) const {
  auto* const batch = static_cast<Batch*>(HeldLaunches::active);
  if (batch == nullptr || !batch->is_for(backend)) return false;
  batch->hold({this, groups, {words.begin(), words.end()}});
  return true;
}

void CudaBackend::side_by_side(int64_t count, FunctionRef<void(int64_t)> work) {
  // Within another batch, these launches are those of one item.
  if (HeldLaunches::active != nullptr) return Backend::side_by_side(count, work);
  Batch batch(*this);
  for (int64_t item = 0; item < count; ++item) {
    batch.begin_item();
    work(item);
  }
  batch.launch_all();
}

std::unique_ptr<gpu::CompiledKernel> CudaBackend::compile(const ir::Kernel& kernel) {
  return std::make_unique<PortableKernel>(*this, kernel);
}

}  // namespace numweft::cuda
