#pragma once

#include <cstdint>

namespace numweft {

/// What code above the primitives may ask of a back end, in place of asking which one it is. The
/// defaults describe a GPU.
struct Capabilities {
  /// The host can read and write its arrays directly.
  bool uses_host_memory = false;
  /// Primitives are launched into a queue. Each launch has a fixed cost, and reading a value drains
  /// the queue, so algorithms should make few calls and read seldom.
  bool queues_work = true;
  /// A scatter can add its values in order. See `IndexTask::adds`.
  bool scatter_adds = false;
  /// Adding a matrix product to an existing result, or subtracting it, costs nothing more than the
  /// product alone.
  bool product_updates_are_free = false;
  /// The panel steps read a column-major panel where it lies, and a row-major one slowly.
  bool prefers_column_major_panels = true;
  /// Arithmetic on float64 is at most a few times as slow as on float32. On most cards for desktops
  /// it is 16 to 64 times as slow.
  bool has_fast_float64 = false;
  /// How many elements an algorithm that works in pieces should take at once: as many as fit a
  /// CPU's cache, or as keep a GPU busy.
  int64_t elements_per_piece = 1 << 24;
  /// A map is cut at the seams of a padded or joined array, so that it computes each part only
  /// where that is chosen. Otherwise it computes every part everywhere, and selects.
  bool splits_at_seams = false;
  /// About how many simple operations on float32 take as long as moving a byte to or from memory.
  double operations_per_byte = 5;
  /// About how many bytes could be moved in the time that it takes to start a kernel.
  int64_t bytes_per_launch = 1 << 20;
};

}  // namespace numweft
