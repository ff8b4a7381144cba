#pragma once

// How threads share the filters' gradient. A job sums a block of the filters over one split of the
// boxes of pixels. The splits follow from the shape alone, and are added in order.

#include <algorithm>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {

/// A kernel derives from this what its threads share, and sets `block` and `box`.
struct FilterJobs {
  /// The part of a job that one box is.
  struct Step {
    Dims pixels;
    /// The box, with the block's groups, and its filters or its channels.
    Box outputs;
    Box images;
    int64_t split;
    /// Whether an earlier box of the split has left sums to add to.
    bool accumulates;
  };

  explicit FilterJobs(const ConvTask& given)
      : task(given),
        filters{task.groups, task.filter_count, task.channels},
        pixels(given.shape_of(ConvRole::kOutputs)) {
    pixels[kGroupDim] = pixels[kChannelDim] = 1;
    box = pixels;
  }

  int64_t splits() const {
    constexpr int64_t kEnoughJobs = 16;
    return std::min(Box::count(pixels, box), ceil_div(kEnoughJobs, Box::count(filters, block)));
  }

  /// Each thread makes a `Summer` from `shared`, and calls its `add` with the steps of its jobs.
  /// `grain` is the number of products that are worth a thread.
  template <class Summer>
  void run(const auto& shared, int64_t grain) const {
    const int64_t count = splits();
    const int64_t boxes = Box::count(pixels, box);
    const int64_t products = element_count(block) * task.taps() * task.output_pixels() / count;
    parallel_ranges(count * Box::count(filters, block), ceil_div(grain, products),
                    [&](int64_t begin, int64_t end) {
                      Summer summer(shared);
                      for (int64_t job = begin; job < end; ++job) {
                        const Box own = Box::numbered(job / count, filters, block);
                        const int64_t split = job % count;
                        const int64_t first = boxes * split / count;
                        for (int64_t i = first; i < boxes * (split + 1) / count; ++i) {
                          allow_stop();
                          const Box part = Box::numbered(i, pixels, box);
                          summer.add(own, {part.shape, within(own, 1, part), within(own, 2, part),
                                           split, i > first});
                        }
                      }
                    });
  }

  const ConvTask& task;
  /// Groups, filters and channels: all of them, and those of a block.
  Dims filters;
  Dims block;
  /// The outputs' pixels, and those of a box.
  Dims pixels;
  Dims box;

 private:
  static Box within(const Box& own, int channels, Box part) {
    part.first[kGroupDim] = own.first[0];
    part.shape[kGroupDim] = own.shape[0];
    part.first[kChannelDim] = own.first[channels];
    part.shape[kChannelDim] = own.shape[channels];
    return part;
  }
};

}  // namespace numweft::cpu
