#include "autograd/batched_draws.h"

#include <algorithm>

#include "core/shapes.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"

namespace numweft::autograd {
namespace {

/// The outermost comes first.
thread_local std::vector<const DrawingBatch*> open_batches;
thread_local RepeatedDraws* innermost_repeats = nullptr;

}  // namespace

bool is_inside_vmap() { return !open_batches.empty(); }

bool items_draw_separately() {
  return std::ranges::any_of(open_batches,
                             [](const DrawingBatch* batch) { return batch->level > 0; });
}

DrawStart start_of_draw(uint64_t birth, int64_t count, FunctionRef<DrawStart(int64_t)> take) {
  Dims items;
  for (const DrawingBatch* const batch : open_batches) {
    if (birth < batch->level) items.push_back(batch->size);
  }
  Dims all = items;
  all.push_back(count);
  check_shape("vmap", all, uint8);
  DrawStart start = innermost_repeats != nullptr
                        ? innermost_repeats->start(element_count(all), take)
                        : take(element_count(all));
  if (items.empty()) return start;
  start.counter =
      arange(element_count(items), {uint64, start.counter.device()}).reshape(items) * count +
      start.counter;
  for (const DrawingBatch* const batch : open_batches) {
    if (birth < batch->level) start.counter = batch->item_of(start.counter);
  }
  return start;
}

DrawingBatch::DrawingBatch(uint64_t level, int64_t size, UnaryFunction item_of)
    : level(level), size(size), item_of(std::move(item_of)) {
  open_batches.push_back(this);
}

DrawingBatch::~DrawingBatch() { open_batches.pop_back(); }

RepeatedDraws::RepeatedDraws() : outer_(std::exchange(innermost_repeats, this)) {}
RepeatedDraws::~RepeatedDraws() { innermost_repeats = outer_; }

DrawStart RepeatedDraws::start(int64_t count, FunctionRef<DrawStart(int64_t)> take) {
  // A function that draws differently this time, as when it sets up a layer at first, gets new
  // numbers from here on.
  if (next_ < starts_.size() && starts_[next_].first != count) starts_.resize(next_);
  if (next_ == starts_.size())
    starts_.emplace_back(count, outer_ != nullptr ? outer_->start(count, take) : take(count));
  return starts_[next_++].second;
}

}  // namespace numweft::autograd
