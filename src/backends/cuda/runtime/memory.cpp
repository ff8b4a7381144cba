#include "backends/cuda/runtime/memory.h"

#include <bit>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/errors.h"

namespace numweft::cuda {
namespace {

class Borrowed final : public DeviceStorage {
 public:
  Borrowed(Lenders& lenders, int stream, void* data, std::shared_ptr<const void> owner)
      : DeviceStorage(static_cast<std::byte*>(data)), lenders_(lenders), owner_(std::move(owner)) {
    // The lender has synchronised only with this thread's stream, so that counts as the last
    // writer.
    usage.add(stream, true);
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  ~Borrowed() override {
    if (owner_) lenders_.give_back(*this, std::move(owner_));
  }

 private:
  Lenders& lenders_;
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

Allocator::Allocator(Context& context, int64_t card_bytes)
    : context_(context), pools_(pooling_is_on()), lenders_(context, card_bytes / 32) {}

std::shared_ptr<Storage> Allocator::allocate(int64_t bytes) {
  const Block block = acquire(pools_ ? size_class(bytes) : std::max<int64_t>(bytes, 1));
  meter_.add(block.bytes);
  return std::make_shared<Owned>(*this, block);
}

std::shared_ptr<Storage> Allocator::borrow(void* data, std::shared_ptr<const void> owner) {
  return std::make_shared<Borrowed>(lenders_, context_.stream_id(), data, std::move(owner));
}

Allocator::Block Allocator::acquire(int64_t bytes) {
  // In a forked child this throws, before taking a lock that the parent may have held at the fork.
  const Driver& api = driver();
  const uint32_t other_streams = ~(1U << context_.stream_id());
  {
    const std::lock_guard lock(mutex_);
    // Blocks that no other stream has used come first, since reusing any other would make this
    // stream wait for that one.
    const auto is_ours = [&](const Block& block) {
      return (block.usage.streams() & other_streams) == 0;
    };
    if (const std::optional<Block> block = pool_.take(bytes, is_ours)) return *block;
    if (const std::optional<Block> block = pool_.take_if_several(bytes)) return *block;
    if (const std::optional<Block> block = pool_.take_larger_if_full(bytes, meter_)) return *block;
  }
  return_borrowed();
  const Context::Scope scope(context_);
  make_room(bytes);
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

void Allocator::release(Block block, bool was_lent_elsewhere) noexcept {
  if (is_forked_child()) return;
  if (HeldLaunches* const held = HeldLaunches::active)
    return held->free_later(block.bytes, [=, this] { release(block, was_lent_elsewhere); });
  meter_.add(-block.bytes);
  if (!pools_) return if_driver_works(context_, [&] { free_blocks({&block, 1}); });
  if (was_lent_elsewhere) {
    // The borrower may still have work on the block. This thread's stream waits for that, and the
    // block's next writer waits for this stream.
    if_driver_works(context_, [&] {
      driver().stream_wait(context_.stream(), context_.record_all_streams().get(), 0);
      block.usage.add(context_.stream_id(), true);
    });
  }
  const std::lock_guard lock(mutex_);
  pool_.keep(block);
}

void Allocator::make_room(int64_t bytes) {
  std::vector<Block> evicted;
  {
    const std::lock_guard lock(mutex_);
    pool_.make_room(bytes, meter_, [&](const Block& block) { evicted.push_back(block); });
  }
  if (!evicted.empty()) free_blocks(evicted);
}

void Allocator::free_cached_blocks() {
  check(driver().synchronize_context(), "waiting for the device");
  // A lender may itself have borrowed a block of ours.
  return_borrowed();
  std::vector<Block> cached;
  {
    const std::lock_guard lock(mutex_);
    pool_.drain([&](const Block& block) { cached.push_back(block); });
  }
  free_blocks(cached);
}

void Allocator::free_blocks(std::span<const Block> blocks) {
  check(driver().synchronize_context(), "waiting for the device");
  for (const Block& block : blocks) driver().free(block.address);
}

MemoryStats Allocator::stats() {
  driver();
  return_borrowed();
  const std::lock_guard lock(mutex_);
  return meter_.stats(pool_.cached_bytes());
}

void Allocator::empty_cache() {
  const Context::Scope scope(context_);
  free_cached_blocks();
  meter_.reset_peak();
}

}  // namespace numweft::cuda
