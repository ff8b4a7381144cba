#pragma once

// What the distributions share. A sampler gives each element its own Philox counter, and draws as
// many blocks of random words for it as rejection sampling needs.

#include <atomic>

#include "autograd/batched_draws.h"
#include "base/errors.h"
#include "core/storage.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/random.h"
#include "random/philox.h"
#include "special/formulas.h"

namespace numweft::random {

using ir::Value;
using ir::Values;

/// One element's random words.
struct Stream {
  Value counter;
  Value seed;

  /// `purpose` tells apart the draws that make up one result.
  Words block(Value attempt, uint32_t purpose) const;
  Words block(uint32_t purpose) const { return block(first_attempt(), purpose); }
  Value first_attempt() const { return counter.builder->constant(uint32, 0); }
};

/// A uniform number in the open interval (0, 1), from the first pair of words or the second.
Value open_uniform(const Words& words, int pair, DType dtype);
Value one_normal(const Words& words, DType dtype);

using Sampler = Value (*)(const Stream& stream, const Values& parameters);

struct Generator::State {
  uint64_t seed;
  Device device;
  std::shared_ptr<std::atomic<uint64_t>> next_counter = std::make_shared<std::atomic<uint64_t>>(0);
  std::atomic<uint64_t> children = 0;
  /// The latest transform level when it was seeded. It is 0 for a seed from the system, as a
  /// function that asks for one gets other numbers at each call.
  uint64_t birth = latest_level;

  static State& of(const Generator& generator) { return *generator.state_; }

  /// Reserves `count` counters, and returns the first. Tracing reserves none, and each replay
  /// reserves its own. If the traced function seeded the generator, they are constants.
  Tensor take_counters(int64_t count) const;
  /// The same, together with the seed. Inside vmap, `count` counters are reserved for each item.
  autograd::DrawStart start_draw(int64_t count) const;
  /// The parameters broadcast to `shape`. `name` is a literal.
  Tensor sample(std::string_view name, Sampler sampler, const Dims& shape,
                const Tensors& parameters) const;
};

enum class Range : uint8_t { kAny, kNotNegative, kPositive, kProbability };

struct Parameter {
  const Operand& value;
  Range range = Range::kAny;
  /// The error's text, as a literal.
  std::string_view rule{};
};

/// A draw's parameters as checked arrays, of the dtype that it is computed in.
struct Draw {
  Draw(std::string_view name, Device device, std::initializer_list<Parameter> given,
       const Size& size, const DrawOptions& options, bool needs_arrays = true);

  Tensor finished(const Tensor& x) const;

  DType dtype;
  DType work;
  Dims shape;
  /// Empty unless `needs_arrays` was true.
  Tensors parameters;
};

DType drawn_dtype(std::string_view name, DType dtype);
/// `size`, or else `together`, which must broadcast to it.
Dims drawn_shape(std::string_view name, const Dims& together, const Size& size);
void require_device(std::string_view name, const Tensor& x, Device device);
/// Counts and probabilities need all the digits that the device has.
DType widest_float(Device device);

/// A seed from the system's entropy, for a generator that is given none.
uint64_t system_seed();

}  // namespace numweft::random
