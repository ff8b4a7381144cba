#include "backends/cuda/memory.h"

#include <bit>
#include <cstdlib>
#include <string_view>

#include "core/errors.h"

namespace numweft::cuda {
namespace {

class Borrowed final : public DeviceStorage {
 public:
  Borrowed(Context& context, void* data, std::shared_ptr<const void> owner)
      : DeviceStorage(static_cast<std::byte*>(data)), context_(context), owner_(std::move(owner)) {
    // The lender has ordered its work before this thread's stream, and no other.
    usage.add(context.stream_id(), true);
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  ~Borrowed() override {
    if (!owner_) return;
    if_driver_works(context_, [&] {
      if (lent_elsewhere) driver().synchronize_context();
      for (uint32_t streams = usage.streams(); streams != 0; streams &= streams - 1) {
        driver().synchronize_stream(context_.stream(std::countr_zero(streams)));
      }
    });
  }

 private:
  Context& context_;
  std::shared_ptr<const void> owner_;
};

bool pooling_is_on() {
  const char* setting = std::getenv("NUMWEFT_CUDA_POOL");
  return setting == nullptr || std::string_view(setting) != "0";
}

}  // namespace

class Allocator::Owned final : public DeviceStorage {
 public:
  Owned(Allocator& allocator, const Block& block)
      : DeviceStorage(std::bit_cast<std::byte*>(block.address)),
        allocator_(allocator),
        bytes_(block.bytes) {
    usage = block.usage;
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  ~Owned() override {
    allocator_.release({std::bit_cast<DeviceAddress>(data()), bytes_, usage}, lent_elsewhere);
  }

 private:
  Allocator& allocator_;
  int64_t bytes_;
};

Allocator::Allocator(Context& context) : context_(context), pools_(pooling_is_on()) {}

std::shared_ptr<Storage> Allocator::allocate(int64_t bytes) {
  const Block block = acquire(pools_ ? size_class(bytes) : std::max<int64_t>(bytes, 1));
  meter_.add(block.bytes);
  return std::make_shared<Owned>(*this, block);
}

std::shared_ptr<Storage> Allocator::borrow(void* data, std::shared_ptr<const void> owner) {
  return std::make_shared<Borrowed>(context_, data, std::move(owner));
}

Allocator::Block Allocator::acquire(int64_t bytes) {
  // In a forked child this throws, before a lock that the parent may have held.
  const Driver& api = driver();
  const uint32_t other_streams = ~(1U << context_.stream_id());
  {
    const std::lock_guard lock(mutex_);
    // A block that another stream has used would tie the two streams together.
    const auto is_ours = [&](const Block& block) {
      return (block.usage.streams() & other_streams) == 0;
    };
    if (const std::optional<Block> block = pool_.take(bytes, is_ours)) return *block;
    if (const std::optional<Block> block = pool_.take_if_several(bytes)) return *block;
  }
  const Context::Scope scope(context_);
  Block block{0, bytes, {}};
  Status status = api.allocate(&block.address, bytes);
  if (status == kOutOfMemory) {
    free_cached_blocks();
    status = api.allocate(&block.address, bytes);
  }
  size_t free = 0;
  size_t total = 0;
  // The driver calls an absurd size an invalid value.
  if (status != 0 && api.memory_info(&free, &total) == 0 &&
      (status == kOutOfMemory || static_cast<size_t>(bytes) > total)) {
    fail<MemoryError>("cuda:{} is out of memory: {} are needed, and {} of {} are free",
                      context_.index(), format_bytes(bytes),
                      format_bytes(static_cast<int64_t>(free)),
                      format_bytes(static_cast<int64_t>(total)));
  }
  check(status, "allocating memory");
  return block;
}

void Allocator::release(const Block& block, bool must_wait) noexcept {
  if (is_forked_child()) return;
  meter_.add(-block.bytes);
  if (must_wait || !pools_) {
    if_driver_works(context_, [&] {
      driver().synchronize_context();
      if (!pools_) driver().free(block.address);
    });
  }
  if (!pools_) return;
  const std::lock_guard lock(mutex_);
  pool_.keep(block);
}

void Allocator::free_cached_blocks() {
  const std::lock_guard lock(mutex_);
  check(driver().synchronize_context(), "waiting for the device");
  pool_.drain([](const Block& block) { driver().free(block.address); });
}

MemoryStats Allocator::stats() {
  driver();
  const std::lock_guard lock(mutex_);
  return meter_.stats(pool_.cached_bytes());
}

void Allocator::empty_cache() {
  const Context::Scope scope(context_);
  free_cached_blocks();
  meter_.reset_peak();
}

}  // namespace numweft::cuda
