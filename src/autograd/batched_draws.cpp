#include "autograd/batched_draws.h"

#include <algorithm>

#include "core/body_tracer.h"
#include "core/shapes.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"

namespace numweft::autograd {
namespace {

/// The `vmap` calls that are running on this thread, outermost first.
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
  DrawStart start = innermost_repeats != nullptr && !innermost_repeats->is_outside_body()
                        ? innermost_repeats->start(element_count(all), take)
                        : take(element_count(all));
  if (items.empty()) return start;
  const auto offsets_of_items = [&] {
    // A body is traced for one item, so the batch must reach it as an array from outside.
    std::optional<PausedTracer> paused;
    if (BodyTracer::active() != nullptr) paused.emplace();
    Tensor offsets =
        arange(element_count(items), {uint64, start.counter.device()}).reshape(items) * count;
    for (const DrawingBatch* const batch : open_batches) {
      if (birth < batch->level) offsets = batch->item_of(offsets);
    }
    return offsets;
  };
  start.counter = offsets_of_items() + start.counter;
  return start;
}

DrawingBatch::DrawingBatch(uint64_t level, int64_t size, UnaryFunction item_of)
    : level(level), size(size), item_of(std::move(item_of)) {
  open_batches.push_back(this);
}

DrawingBatch::~DrawingBatch() { open_batches.pop_back(); }

RepeatedDraws::RepeatedDraws()
    : outer_(std::exchange(innermost_repeats, this)), tracer_(Tracer::active()) {}
RepeatedDraws::~RepeatedDraws() { innermost_repeats = outer_; }

bool RepeatedDraws::is_outside_body() const {
  return BodyTracer::active() != nullptr && Tracer::active() != tracer_;
}

DrawStart RepeatedDraws::start(int64_t count, FunctionRef<DrawStart(int64_t)> take) {
  // If this draw's size differs from the recorded one, as when only the first call initialised a
  // layer, the rest of the record is dropped and new numbers are drawn from here on.
  if (next_ < starts_.size() && starts_[next_].first != count) starts_.resize(next_);
  if (next_ == starts_.size()) {
    const bool is_nested = outer_ != nullptr && !outer_->is_outside_body();
    starts_.emplace_back(count, is_nested ? outer_->start(count, take) : take(count));
  }
  return starts_[next_++].second;
}

}  // namespace numweft::autograd
