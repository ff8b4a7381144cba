#pragma once

#include <functional>

#include "backends/webgpu/queue.h"
#include "core/storage.h"

namespace numweft::webgpu {

struct Block {
  Buffer* buffer;
  int64_t bytes;
  /// Buffers have no addresses. A made-up one serves the checks of overlap and of alignment, and
  /// tells a graph whether an array has moved. So no two buffers ever get the same.
  std::byte* address;
};

class BufferStorage final : public Storage {
 public:
  using Release = std::function<void(const Block&)>;

  BufferStorage(const Block& block, int64_t used_bytes, Release release)
      : Storage(block.address),
        block(block),
        used_bytes(used_bytes),
        release_(std::move(release)) {}
  BufferStorage(const BufferStorage&) = delete;
  BufferStorage& operator=(const BufferStorage&) = delete;
  ~BufferStorage() override {
    if (release_ && !is_forked_child()) release_(block);
  }

  static const BufferStorage& of(const Storage& storage) {
    return static_cast<const BufferStorage&>(storage);
  }

  Block block;
  int64_t used_bytes;

 private:
  Release release_;
};

}  // namespace numweft::webgpu
