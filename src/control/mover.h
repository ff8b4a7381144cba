#pragma once

#include <cstddef>
#include <vector>

#include "core/shapes.h"

namespace numweft::control {

/// A copy between two layouts in the host's memory, planned once and then run on any addresses.
class Mover {
 public:
  /// The side of the copy whose elements are each displaced by an int64.
  enum class Displaced : uint8_t { kNeither, kSource, kDestination };

  Mover(const Dims& shape, const Dims& to, const Dims& from, int itemsize,
        Displaced side = Displaced::kNeither, const Dims& displacements = {});

  /// It writes in row-major order, so the last of repeated writes wins.
  void operator()(std::byte* to, const std::byte* from,
                  const int64_t* displacements = nullptr) const {
    move_(*this, 0, to, from, displacements);
  }

 private:
  struct Axis {
    int64_t length;
    int64_t to;
    int64_t from;
    int64_t displacements;
  };

  template <int kSize>
  static void move(const Mover& self, size_t axis, std::byte* to, const std::byte* from,
                   const int64_t* displacements);

  std::vector<Axis> axes_;
  Displaced side_;
  void (*move_)(const Mover&, size_t, std::byte*, const std::byte*, const int64_t*);
};

}  // namespace numweft::control
