#pragma once

// Loops and branches whose bodies are traced once, whatever the count. They may nest, and work
// under `compile`, `vmap`, `jvp` and, but for `while_loop`, `grad`.
//
// A body may use arrays from outside. It may write in place to those, and to a carried array that
// it returns in the same position. Whatever else it does, besides its work on arrays, happens once.

#include <cstdint>
#include <functional>
#include <optional>

#include "numweft/tensor.h"

namespace numweft {

struct ScanResult {
  Tensors carry;
  /// As the body returns them, the outputs of one iteration. As `scan` returns them, those of all
  /// iterations, stacked along a new first axis.
  Tensors ys{};
};
using ScanFunction = std::function<ScanResult(const Tensors& carry, const Tensors& x)>;

struct ScanOptions {
  /// The number of iterations. It is needed only without `xs`.
  std::optional<int64_t> length{};
  /// Goes from the last item of `xs` to the first. Each of the `ys` stays in its item's position.
  bool reverse = false;
};

/// Calls `f` on the carry and on each item along the first axis of `xs`.
NUMWEFT_API ScanResult scan(const ScanFunction& f, const Tensors& init, const Tensors& xs = {},
                            const ScanOptions& options = {});

using CountedFunction = std::function<Tensors(const Tensor& i, const Tensors& carry)>;

struct ForiOptions {
  /// The device of the int64 counter. Unset, it is that of the first carried array.
  std::optional<Device> device{};
};

/// `carry = body(i, carry)` for each `i` from `lower` up to, but without, `upper`. If a bound is an
/// array, this is a `while_loop`.
NUMWEFT_API Tensors fori_loop(const Operand& lower, const Operand& upper,
                              const CountedFunction& body, const Tensors& init,
                              const ForiOptions& options = {});

/// A loop's condition, which returns one bool.
using Predicate = std::function<Tensor(const Tensors& carry)>;

/// `carry = body(carry)` for as long as `condition(carry)` holds.
NUMWEFT_API Tensors while_loop(const Predicate& condition, const ArrayFunction& body,
                               const Tensors& init);

/// `if_true(operands)` if the one element of `pred` is not zero, and otherwise
/// `if_false(operands)`. Both are traced, and must give arrays of the same shapes and dtypes.
NUMWEFT_API Tensors cond(const Tensor& pred, const ArrayFunction& if_true,
                         const ArrayFunction& if_false, const Tensors& operands = {});

}  // namespace numweft
