#include "backends/cuda/backend.h"

#include <bit>
#include <utility>

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/runtime/cards.h"
#include "backends/cuda/weights/weight_kernel.h"
#include "base/errors.h"
#include "core/dry_run.h"

namespace numweft::cuda {
namespace {

// How the Array API standard numbers streams.
constexpr intptr_t kUnordered = -1;
constexpr intptr_t kLegacyStream = 1;
constexpr intptr_t kPerThreadStream = 2;

class EventTimestamp final : public Timestamp {
 public:
  explicit EventTimestamp(Context& context) : context_(context) {
    const Context::Scope scope(context_);
    HeldLaunches::release();
    check(driver().create_event(&event_, 0), "making an event");
    check(driver().record_event(event_, context_.stream()), "recording an event");
  }
  EventTimestamp(const EventTimestamp&) = delete;
  EventTimestamp& operator=(const EventTimestamp&) = delete;
  ~EventTimestamp() override {
    if_driver_works(context_, [&] { driver().destroy_event(event_); });
  }

  void wait() const override {
    const Context::Scope scope(context_);
    check(driver().synchronize_event(event_), "waiting for an event");
  }

  void make_stream_wait() const override {
    const Context::Scope scope(context_);
    check(driver().stream_wait(context_.stream(), event_, 0), "waiting for an event");
  }

  double microseconds_since(const Timestamp& earlier) const override {
    earlier.wait();
    wait();
    const Context::Scope scope(context_);
    float milliseconds = 0;
    check(driver().time_between(&milliseconds, static_cast<const EventTimestamp&>(earlier).event_,
                                event_),
          "timing events");
    return 1e3 * milliseconds;
  }

 private:
  Context& context_;
  EventHandle event_ = nullptr;
};

Usage& usage_of(const Tensor& x) { return DeviceStorage::of(*x.internal().storage).usage; }

/// Only the cards for data centres are fast at float64.
Capabilities capabilities_on(Target target) {
  const int capability = target.capability;
  return {.has_fast_float64 = capability == 80 || capability / 10 == 9 || capability == 100};
}

}  // namespace

Discovery discover_devices() {
  try {
    int version = 0;
    int count = 0;
    check(driver().initialize(0), "starting");
    check(driver().version(&version), "giving its version");
    check(driver().device_count(&count), "counting cards");
    if (count == 0) return {{}, "the NVIDIA driver sees no card"};
    // A driver cannot load what a later major version of the compiler made.
    static const Compiler* const kCompiler = new Compiler(version / 1000);
    Discovery found;
    for (int index = 0; index < std::min(count, kMostDevices); ++index) {
      found.backends.push_back(new CudaBackend(index, *kCompiler));
    }
    return found;
  } catch (const Error& error) {
    return {{}, error.what()};
  }
}

CudaBackend::CudaBackend(int index, const Compiler& compiler)
    : GpuBackend(Device(DeviceKind::kCuda, index), capabilities_on(target_of(index, compiler))),
      compiler_(compiler),
      target_(target_of(index, compiler)),
      hardware_(hardware_of(index, target_)),
      info_(describe_card(index, target_)),
      context_(index, target_.capability >= 90),
      allocator_(context_, info_.memory_bytes) {}

void CudaBackend::upload(const void* host, const Tensor& destination) {
  const Context::Scope scope(context_);
  HeldLaunches::release();
  context_.use(usage_of(destination), true);
  staging_.upload(std::bit_cast<DeviceAddress>(destination.data()), host, destination.nbytes(),
                  context_.stream());
}

void CudaBackend::download(const Tensor& source, void* host) {
  const Context::Scope scope(context_);
  HeldLaunches::release();
  context_.use(usage_of(source), false);
  staging_.download(host, std::bit_cast<DeviceAddress>(source.data()), source.nbytes(),
                    context_.stream());
  allocator_.return_borrowed();
}

void CudaBackend::synchronize() {
  const Context::Scope scope(context_);
  check(driver().synchronize_context(), "waiting for the device");
  allocator_.return_borrowed();
}

void CudaBackend::synchronize_stream(int id) {
  const Context::Scope scope(context_);
  check(driver().synchronize_stream(context_.stream(id)), "waiting for a stream");
  allocator_.return_borrowed();
}

int CudaBackend::next_stream() {
  const Context::Scope scope(context_);
  return context_.next_stream();
}

std::shared_ptr<const int> CudaBackend::borrow_stream(intptr_t native_stream) {
  if (native_stream == 0 || native_stream == kLegacyStream) return std::make_shared<int>(0);
  // The per-thread stream's handle means another stream on each thread.
  if (native_stream <= kPerThreadStream)
    fail<ValueError>("from_handle: {} does not name one CUDA stream", native_stream);
  const Context::Scope scope(context_);
  return context_.borrow_stream(std::bit_cast<StreamHandle>(native_stream));
}

int CudaBackend::exchange_stream(int id) { return std::exchange(context_.stream_id(), id); }

intptr_t CudaBackend::native_stream() {
  return context_.stream_id() == 0 ? kLegacyStream : std::bit_cast<intptr_t>(context_.stream());
}

void CudaBackend::run_foreign(std::span<const Tensor> read, std::span<const Tensor> written,
                              FunctionRef<void(intptr_t)> work) {
  const Context::Scope scope(context_);
  for (const Tensor& x : read) context_.use(usage_of(x), false);
  for (const Tensor& x : written) context_.use(usage_of(x), true);
  work(std::bit_cast<intptr_t>(context_.stream()));
}

void CudaBackend::lend(Storage& storage, intptr_t native_stream) {
  if (native_stream == 0 || native_stream < kUnordered) {
    fail<ValueError>("to_dlpack: {} is not a CUDA stream; the default stream is 1", native_stream);
  }
  const Context::Scope scope(context_);
  DeviceStorage& lent = DeviceStorage::of(storage);
  if (native_stream != kUnordered) {
    context_.make_wait(std::bit_cast<StreamHandle>(native_stream), lent.usage.streams());
  }
  if (native_stream == kLegacyStream) {
    lent.usage.add(0, true);
  } else {
    lent.lent_elsewhere = true;
  }
}

std::unique_ptr<Timestamp> CudaBackend::timestamp() {
  return std::make_unique<EventTimestamp>(context_);
}

void CudaBackend::offer_tensor_cores(gpu::GemmChooser& chooser) const {
  cuda::offer_tensor_cores(chooser);
  offer_weight_kernel(chooser);
}

FunctionHandle CudaBackend::build(const std::string& source, const std::string& name,
                                  int shared_bytes) {
  auto function = std::make_unique<Function>([=, this] {
    const Context::Scope scope(context_);
    return context_.load(compile_source(source), name, shared_bytes);
  });
  if (KernelSurvey* const survey = KernelSurvey::active()) {
    survey->compilations.emplace_back([copy = *function] { copy.loaded(); });
  } else {
    function->loaded();
  }
  return function.release();
}

}  // namespace numweft::cuda
