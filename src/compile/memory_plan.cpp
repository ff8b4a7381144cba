#include "compile/memory_plan.h"

#include <algorithm>
#include <map>

#include "compile/plan.h"

namespace numweft::tracing {
namespace {

/// Locals of at least this size may lie side by side in a block. Smaller ones are too many to
/// search.
constexpr int64_t kLeastPackedBytes = 4 << 20;
/// What a fresh allocation has, since the choice of a kernel may depend on it.
constexpr int64_t kAlignment = 1024;

struct Stay {
  size_t first;
  size_t last;
  int64_t bytes;
  int64_t offset = 0;
};

class Block {
 public:
  explicit Block(int64_t bytes) : bytes_(bytes) {}

  /// Gives the stay a place here, if there is one. With `may_share` it need not be at the start.
  bool take(Stay& stay, bool may_share) {
    const auto next = busy_.lower_bound(stay.first);
    const bool is_free = next == busy_.end() || next->second > stay.last;
    stay.offset = is_free || !may_share ? 0 : first_gap(stay);
    if (!is_free && (!may_share || stay.offset + stay.bytes > bytes_)) return false;
    if (stay.bytes >= kLeastPackedBytes)
      packed_.insert(std::ranges::upper_bound(packed_, stay.offset, {}, &Stay::offset), stay);
    size_t first = stay.first;
    size_t last = stay.last;
    for (auto met = next; met != busy_.end() && met->second <= stay.last; met = busy_.erase(met)) {
      first = std::min(first, met->second);
      last = std::max(last, met->first);
    }
    busy_.emplace(last, first);
    return true;
  }

 private:
  int64_t first_gap(const Stay& stay) const {
    int64_t offset = 0;
    for (const Stay& other : packed_) {
      if (other.last < stay.first || other.first > stay.last) continue;
      if (offset + stay.bytes <= other.offset) break;
      offset = std::max(offset, round_up(other.offset + other.bytes, kAlignment));
    }
    return offset;
  }

  int64_t bytes_;
  /// The times when any of it is in use, from the last step of each to the first.
  std::map<size_t, size_t> busy_;
  /// The large stays, by offset. They all come before any small one.
  std::vector<Stay> packed_;
};

/// For each buffer the size of its elements, or -1 if it is used with several.
std::vector<int> item_sizes(const Program& program) {
  std::vector<int> sizes(program.buffers.size());
  for (const Step& step : program.steps) {
    for (const std::vector<Place>* places : {&step.inputs, &step.results}) {
      for (const Place& place : *places) {
        int& size = sizes[place.buffer];
        size = size == 0 || size == itemsize(place.dtype) ? itemsize(place.dtype) : -1;
      }
    }
  }
  return sizes;
}

}  // namespace

// The largest choose first. In the order of the steps, a small local that lives long would keep a
// large block from the next that needs it.
MemoryPlan::MemoryPlan(const Program& program, const Lifetimes& lifetimes) {
  std::vector<int> locals;
  std::vector<Stay> stays(program.buffers.size());
  for (size_t step = 0; step < lifetimes.batches.size(); ++step) {
    for (const int buffer : lifetimes.born[step]) {
      locals.push_back(buffer);
      stays[buffer] = {step, step, program.buffers[buffer].bytes};
    }
    for (const int buffer : lifetimes.dead[step]) stays[buffer].last = step;
  }
  std::ranges::stable_sort(locals, std::greater(), [&](int x) { return stays[x].bytes; });
  const std::vector<int> sizes = item_sizes(program);
  std::vector<Block> blocks;
  for (const int buffer : locals) {
    Stay& stay = stays[buffer];
    const bool may_share = stay.bytes >= kLeastPackedBytes && sizes[buffer] > 0;
    size_t block = 0;
    for (;; ++block) {
      if (block == blocks.size()) {
        blocks.emplace_back(stay.bytes);
        largest_locals.push_back(buffer);
      }
      if (blocks[block].take(stay, may_share)) break;
    }
    homes.push_back({buffer, block, may_share ? stay.offset / sizes[buffer] : 0});
  }
}

}  // namespace numweft::tracing
