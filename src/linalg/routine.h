#pragma once

// A routine is a basic operation that is computed from other operations, by an algorithm that is
// not fit to be differentiated. It states its tangents, and its reverse rule is their transpose.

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
  /// Fills results that are not all empty.
  void (*run)(const RoutineCall& call);
  /// Linear in `given`, which has an entry for each input. Null if the results have no derivatives.
  OptionalTensors (*tangents)(const RoutineCall& call, const OptionalTensors& given) = nullptr;
  /// For a routine whose tangents call the routine itself.
  OptionalTensors (*cotangents)(const RoutineCall& call, const Tensor& given,
                                const Flags& wanted) = nullptr;
  /// Whether each column of its one result comes from that column of the second input alone.
  bool has_right_sides = false;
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
