#include "backends/cuda/runtime/context.h"

#include <bit>
#include <cstring>

#include "base/errors.h"
#include "core/dry_run.h"
#include "core/observers.h"

namespace numweft::cuda {
namespace {

StreamHandle new_stream() {
  StreamHandle stream = nullptr;
  check(driver().create_stream(&stream, kStreamNonBlocking), "making a stream");
  return stream;
}

OwnedEvent new_event() {
  EventHandle event = nullptr;
  check(driver().create_event(&event, kEventWithoutTiming), "making an event");
  return OwnedEvent(event);
}

}  // namespace

uint32_t Usage::conflicts(int stream, bool writes) const {
  const uint32_t own = 1U << stream;
  if (writes) return streams() & ~own;
  // A reader waits only for the last writer, and a stream that is already listed has done so.
  return (streams() & own) != 0 ? 0 : bits_.load(std::memory_order_relaxed) >> 32;
}

void Usage::add(int stream, bool writes) {
  if (writes && recorded_launches != nullptr) is_written_in_a_graph_ = true;
  const uint32_t own = 1U << stream;
  if (writes) {
    bits_.store(uint64_t{own} << 32 | own, std::memory_order_relaxed);
  } else if ((streams() & own) == 0) {
    bits_.fetch_or(own, std::memory_order_relaxed);
  }
}

Context::Context(int index, bool overlaps_kernels)
    : index_(index), overlaps_kernels_(overlaps_kernels) {}

ContextHandle Context::handle() {
  std::call_once(retained_, [&] {
    int device = 0;
    check(driver().device(&device, index_), "finding a card");
    check(driver().retain_primary_context(&handle_, device), "making a context");
  });
  return handle_;
}

Context::Scope::Scope(Context& context) {
  ContextHandle current = nullptr;
  check(driver().current_context(&current), "reading the context");
  if (current == context.handle()) return;
  check(driver().set_context(context.handle()), "setting the context");
  to_restore_ = current;
}

Context::Scope::~Scope() {
  if (to_restore_) driver().set_context(*to_restore_);
}

int& Context::stream_id() const {
  thread_local std::array<int, kMostDevices> ids{};
  return ids[index_];
}

int Context::next_stream() {
  const std::lock_guard lock(streams_mutex_);
  last_stream_ = last_stream_ % (kFirstBorrowed - 1) + 1;
  if (streams_[last_stream_] == nullptr) streams_[last_stream_] = new_stream();
  return last_stream_;
}

void Context::hand_over(int id, StreamHandle successor) {
  make_wait(successor, 1U << id);
  streams_[id] = successor;
}

std::shared_ptr<const int> Context::borrow_stream(StreamHandle handle) {
  const std::lock_guard lock(streams_mutex_);
  int id = -1;
  for (int i = kFirstBorrowed; i < kStreams; ++i) {
    const Loan& loan = loans_[i - kFirstBorrowed];
    if (streams_[i] == loan.keeper && id < 0) id = i;
    if (streams_[i] != handle) continue;
    if (auto holder = loan.holders.lock()) return holder;
  }
  if (id < 0) {
    fail<ValueError>("from_handle: {} streams of others are in use, which is the most",
                     kStreams - kFirstBorrowed);
  }
  Loan& loan = loans_[id - kFirstBorrowed];
  if (loan.keeper == nullptr) streams_[id] = loan.keeper = new_stream();
  hand_over(id, handle);
  std::shared_ptr<const int> holder(new int(id), [this, &loan](const int* number) {
    const std::unique_ptr<const int> owned(number);
    if_driver_works(*this, [&] {
      const std::lock_guard returning(streams_mutex_);
      hand_over(*number, loan.keeper);
    });
  });
  loan.holders = holder;
  return holder;
}

void Context::make_wait(StreamHandle waiter, uint32_t streams) const {
  for (; streams != 0; streams &= streams - 1) {
    check(driver().stream_wait(waiter, record_stream(std::countr_zero(streams)).get(), 0),
          "ordering streams");
  }
}

OwnedEvent Context::record_stream(int id) const {
  OwnedEvent event = new_event();
  check(driver().record_event(event.get(), stream(id)), "recording an event");
  return event;
}

OwnedEvent Context::record_all_streams() {
  // An event that was never recorded counts as reached.
  OwnedEvent event = new_event();
  check(driver().record_context_event != nullptr
            ? driver().record_context_event(handle(), event.get())
            : driver().synchronize_context(),
        "recording an event");
  return event;
}

LoadedFunction Context::load(const std::string& binary, const std::string& name,
                             int shared_bytes) const {
  ModuleHandle module = nullptr;
  LoadedFunction function = nullptr;
  check(driver().load_module(&module, binary.c_str()), "loading a kernel");
  check(driver().find_function(&function, module, name.c_str()), "finding a kernel");
  if (shared_bytes > 0) {
    check(driver().set_function_attribute(function, kMostDynamicSharedBytes, shared_bytes),
          "reserving shared memory");
  }
  return function;
}

OwnedFunction::~OwnedFunction() {
  if (function_->if_loaded() == nullptr) return;
  if_driver_works(context_, [&] {
    HeldLaunches::release();
    // A launch of the kernel may still be queued, on any stream.
    check(driver().synchronize_context(), "waiting for the device");
    ModuleHandle module = nullptr;
    check(driver().module_of(&module, function_->if_loaded()), "finding a kernel's module");
    check(driver().unload_module(module), "unloading a kernel");
  });
}

void Context::launch(FunctionHandle function, const LaunchShape& shape,
                     const LaunchArguments& arguments) const {
  if (KernelSurvey::active() != nullptr) return;
  HeldLaunches::release();
  if (shape.blocks > INT32_MAX)
    fail<ValueError>("a launch of {} blocks is too large", shape.blocks);
  if (recorded_launches != nullptr) {
    Launch& launch = recorded_launches->emplace_back(function->loaded(), shape);
    for (size_t i = 0; i < arguments.pointers.size(); ++i) {
      const size_t size = arguments.sizes.empty() ? 8 : arguments.sizes[i];
      launch.starts.push_back(launch.words.size());
      launch.words.resize(launch.words.size() + (size + 7) / 8);
      std::memcpy(&launch.words[launch.starts.back()], arguments.pointers[i], size);
    }
    return;
  }
  ++launch_count;
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.is_cooperative) {
    attributes[count++] = {LaunchAttribute::kCooperative, {1}};
  } else if (overlaps_kernels_) {
    attributes[count++] = {LaunchAttribute::kOverlapEarlierKernel, {1}};
  }
  if (shape.cluster > 1) {
    attributes[count++] = {LaunchAttribute::kClusterShape,
                           {static_cast<unsigned>(shape.cluster), 1, 1}};
  }
  const LaunchConfig config{{static_cast<unsigned>(shape.blocks), 1, 1},
                            {static_cast<unsigned>(shape.threads), 1, 1},
                            static_cast<unsigned>(shape.shared_bytes),
                            stream(),
                            attributes.data(),
                            count};
  check(driver().launch(&config, function->loaded(), arguments.pointers.data(), nullptr),
        "launching a kernel");
}

void Context::launch_without_pdl(LoadedFunction function, LaunchConfig config, unsigned cluster,
                                 void** arguments) const {
  HeldLaunches::release();
  ++launch_count;
  LaunchAttribute attribute{LaunchAttribute::kClusterShape, {cluster, 1, 1}};
  config.stream = stream();
  config.attributes = &attribute;
  config.attribute_count = cluster > 1 ? 1 : 0;
  check(driver().launch(&config, function, arguments, nullptr), "launching a kernel");
}

}  // namespace numweft::cuda
