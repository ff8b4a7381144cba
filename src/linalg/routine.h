#pragma once

// A routine is a basic operation that is computed from other operations, by an algorithm that is
// not fit to be differentiated. It has a custom forward derivative, and its reverse rule is the
// transpose of that.

#include "linalg/faults.h"
#include "linalg/matrices.h"

namespace numweft::linalg {

using Span = std::span<const Tensor>;

struct RoutineCall {
  std::string_view name;
  Span in;
  Span out;
  /// Bits whose meaning is the routine's own.
  uint32_t flags;

  bool has(uint32_t flag) const { return (flags & flag) != 0; }
};

struct Routine {
  /// Computes the results. It is not called if they are all empty.
  void (*run)(const RoutineCall& call);
  /// The forward derivative, which must be linear in `given`, the inputs' tangents. Null if the
  /// results have no derivatives.
  OptionalTensors (*tangents)(const RoutineCall& call, const OptionalTensors& given) = nullptr;
  /// An explicit reverse rule. It is needed if `tangents` applies the routine to the tangents,
  /// since transposing that would recurse for ever.
  OptionalTensors (*cotangents)(const RoutineCall& call, const Tensor& given,
                                const Flags& wanted) = nullptr;
  /// Whether each column of its one result comes from that column of the second input alone.
  bool has_right_sides = false;
  /// Whether `run` may be tried in a `KernelSurvey`. It must read nothing back.
  bool is_surveyed = false;
};

struct MatrixSpec {
  int64_t rows;
  int64_t columns;
  DType dtype;

  static MatrixSpec of(const Tensor& x) { return {rows_of(x), columns_of(x), x.dtype()}; }
  friend bool operator==(const MatrixSpec&, const MatrixSpec&) = default;
};

/// Each result has the batch of the first input. `name` is a literal, for errors.
Tensors apply_routine(const Routine& routine, std::string_view name, const Tensors& inputs,
                      const std::vector<MatrixSpec>& results, uint32_t flags = 0);

}  // namespace numweft::linalg
