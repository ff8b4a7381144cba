#pragma once

// Random numbers inside `vmap`. A generator behaves as it would in a loop over the items: one that
// was seeded outside gives each item different numbers, and one that the function seeds gives all
// items the same. The batch of a Jacobian does not stand for a loop, so all its items share one
// draw.

#include <functional>
#include <vector>

#include "base/function_ref.h"
#include "numweft/autograd.h"

namespace numweft::autograd {

/// Where the numbers of one draw come from.
struct DrawStart {
  /// The draw's first counter, as a 0-d uint64 array.
  Tensor counter;
  uint64_t seed;
};

/// Whether this thread is running a function for `vmap`, or for a transform that is made of it.
bool is_inside_vmap();
/// Whether one of the running `vmap` calls stands for a loop, whose items draw different numbers.
bool items_draw_separately();

/// Reserves counters for a draw that needs `count` of them for each item, and returns where each
/// item starts. The generator was seeded at the transform level `birth`, and `take(n)` reserves n
/// of its counters.
DrawStart start_of_draw(uint64_t birth, int64_t count, FunctionRef<DrawStart(int64_t)> take);

/// Like `vmap`, but only generators that were seeded below `level` give each item different
/// numbers.
ArrayFunction vmap_drawing_below(uint64_t level, ArrayFunction f, const VmapOptions& options = {});

/// Registers a running `vmap` with this thread's random draws, for as long as it lives.
class DrawingBatch {
 public:
  DrawingBatch(uint64_t level, int64_t size, UnaryFunction item_of);
  DrawingBatch(const DrawingBatch&) = delete;
  DrawingBatch& operator=(const DrawingBatch&) = delete;
  ~DrawingBatch();

  /// Generators that were seeded below this level give each item different numbers.
  uint64_t level;
  const int64_t size;
  /// Turns an array with a leading batch axis into a batched tensor of this `vmap`.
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

  /// Call this before each call of the function, to replay the draws from the first.
  void rewind() { next_ = 0; }
  /// Whether the tracing of a loop's body began after this object was made. The loop then draws for
  /// all its iterations.
  bool is_outside_body() const;
  /// Returns the start that the first call got for this draw, or else a new one from `take`.
  DrawStart start(int64_t count, FunctionRef<DrawStart(int64_t)> take);

 private:
  RepeatedDraws* outer_;
  /// The tracer that was active when this object was made.
  const void* tracer_;
  /// The recorded draws in order, each with its number of counters.
  std::vector<std::pair<int64_t, DrawStart>> starts_;
  size_t next_ = 0;
};

}  // namespace numweft::autograd
