#pragma once

// Random numbers inside `vmap`. A generator behaves as it would in a loop over the items: one from
// outside gives each item numbers of its own, and one that the function seeds gives all the same.
// The batch of a Jacobian is no such loop, and all its items see one draw.

#include <functional>
#include <vector>

#include "base/function_ref.h"
#include "numweft/autograd.h"

namespace numweft::autograd {

/// Where the numbers of one draw come from.
struct DrawStart {
  /// The first of its counters, as a uint64 array without dimensions.
  Tensor counter;
  uint64_t seed;
};

/// Whether this thread is running a function for `vmap`, or for a transform that is made of it.
bool is_inside_vmap();
/// Whether that function stands for a loop, whose items would draw different numbers.
bool items_draw_separately();

/// For a draw that needs `count` counters for each item, from a generator that was seeded at the
/// transform level `birth`. `take` reserves a number of counters.
DrawStart start_of_draw(uint64_t birth, int64_t count, FunctionRef<DrawStart(int64_t)> take);

/// `vmap`, in which only the generators that were seeded below `level` draw for each item.
ArrayFunction vmap_drawing_below(uint64_t level, ArrayFunction f, const VmapOptions& options = {});

/// While it lives, the draws on this thread know of a batch.
class DrawingBatch {
 public:
  DrawingBatch(uint64_t level, int64_t size, UnaryFunction item_of);
  DrawingBatch(const DrawingBatch&) = delete;
  DrawingBatch& operator=(const DrawingBatch&) = delete;
  ~DrawingBatch();

  /// Generators that were seeded below it draw for each item.
  uint64_t level;
  const int64_t size;
  /// From an array with the batch in front.
  const UnaryFunction item_of;
};

/// While it lives, a function that is called several times on this thread can be given the same
/// random numbers each time.
class RepeatedDraws {
 public:
  RepeatedDraws();
  RepeatedDraws(const RepeatedDraws&) = delete;
  RepeatedDraws& operator=(const RepeatedDraws&) = delete;
  ~RepeatedDraws();

  /// Comes before each call.
  void rewind() { next_ = 0; }
  /// Whether the body of a loop is being traced inside it. The loop then draws for all its turns.
  bool is_outside_body() const;
  /// What the first call got at this point, or else what `take` gives.
  DrawStart start(int64_t count, FunctionRef<DrawStart(int64_t)> take);

 private:
  RepeatedDraws* outer_;
  /// The tracer that was active when it began.
  const void* tracer_;
  /// Each with its count of counters.
  std::vector<std::pair<int64_t, DrawStart>> starts_;
  size_t next_ = 0;
};

}  // namespace numweft::autograd
