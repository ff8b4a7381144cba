#include "core/block_pool.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace numweft {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;

/// An allocator whose driver only counts.
class CachedMemory : public testing::Test {
 protected:
  struct Block {
    int64_t bytes;
  };

  Block allocate(int64_t used) {
    const int64_t bytes = size_class(used);
    std::optional<Block> block = pool.take(bytes);
    if (!block) block = pool.take_larger_if_full(bytes, meter);
    if (!block) {
      pool.make_room(bytes, meter, [&](const Block& evicted) { held -= evicted.bytes; });
      block = Block{bytes};
      held += bytes;
      ++driver_calls;
    }
    EXPECT_GE(block->bytes, used);
    meter.add(block->bytes);
    EXPECT_EQ(held, meter.allocated_bytes() + pool.cached_bytes());
    return *block;
  }

  void release(const Block& block) {
    meter.add(-block.bytes);
    pool.keep(block);
  }

  /// Holds `count` arrays at once, and frees them.
  void phase(int count, int64_t bytes) {
    std::vector<Block> blocks(count);
    for (Block& block : blocks) block = allocate(bytes);
    for (const Block& block : blocks) release(block);
  }

  void grow_to(int64_t bytes) {
    Block array = allocate(1);
    for (int64_t size = kMiB / 4; size <= bytes; size += kMiB / 4)
      release(std::exchange(array, allocate(size)));
    release(array);
  }

  BlockPool<Block> pool;
  MemoryMeter meter;
  int64_t held = 0;
  int driver_calls = 0;
};

TEST_F(CachedMemory, AGrowingArrayLeavesLittleBehind) {
  grow_to(50 * kMiB);
  EXPECT_LE(held, 272 * kMiB);
  for (int round = 0; round < 10; ++round) grow_to(50 * kMiB);
  EXPECT_LE(held, 480 * kMiB);
}

TEST_F(CachedMemory, ATrainingLoopCallsTheDriverInItsFirstStepOnly) {
  allocate(kGiB);
  for (int step = 0; step < 5; ++step) {
    driver_calls = 0;
    phase(100, 96 * kMiB);
    phase(3, 3 * kGiB);
    EXPECT_EQ(driver_calls, step == 0 ? 103 : 0);
  }
}

TEST_F(CachedMemory, ALoopOfFourPhasesWithNoSizeInCommonSettles) {
  for (int step = 0; step < 5; ++step) {
    driver_calls = 0;
    for (const int count : {1, 4, 16, 64}) phase(count, 8 * kGiB / count);
    EXPECT_TRUE(step < 2 || driver_calls == 0) << step;
  }
}

TEST_F(CachedMemory, BatchesOfManyLengthsShareTheirBlocks) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  for (int step = 0; step < 400; ++step) {
    if (step == 200) driver_calls = 0;
    const auto length = static_cast<int64_t>(64 + random() % 961);
    phase(50, length * kMiB / 8);
  }
  // That is 1 in 100 of the requests. A rare length may still find no block.
  EXPECT_LT(driver_calls, 100);
  EXPECT_LE(held, 4 * 50 * (128 * kMiB) + 64 * kMiB);
}

TEST_F(CachedMemory, TheLongestUnusedBlocksGoFirst) {
  for (const int64_t bytes : {2 * kMiB, 3 * kMiB, kMiB, 2 * kMiB}) phase(1, bytes);
  std::vector<int64_t> evicted;
  pool.shrink_to(2 * kMiB, [&](const Block& block) { evicted.push_back(block.bytes); });
  EXPECT_EQ(evicted, (std::vector{3 * kMiB, kMiB}));
}

TEST_F(CachedMemory, AnAbsurdRequestEvictsNothing) {
  phase(1, kGiB);
  pool.make_room(INT64_MAX, meter, [](const Block&) {});
  EXPECT_EQ(pool.cached_bytes(), kGiB);
}

}  // namespace
}  // namespace numweft
