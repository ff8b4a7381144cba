#pragma once

// The two operations that hold bodies. Their inputs are their bodies' arguments, in order.
//
// A loop's inputs are its carries, then the arrays that it takes an item of at each turn, and then
// constants. Its body's outputs, and its results, are the carries and then what is stacked. Without
// a length, it goes on while its first carry is true.
//
// A branch's first input is its predicate, which picks the first body or else the second.

#include <atomic>

#include "control/body.h"
#include "core/body_tracer.h"

namespace numweft::tracing {
class Plan;
}

namespace numweft::control {

struct Turns {
  std::optional<int64_t> length{};
  bool reverse = false;
};

/// What running a loop or a branch has found out, for the next time.
struct RunCache {
  /// The plan of one body, for arrays of these strides.
  struct Entry {
    const Body* body;
    std::vector<Dims> strides;
    std::shared_ptr<tracing::Plan> plan;
  };
  std::vector<Entry> plans;
  std::atomic<bool> is_too_large_for_scalars = false;
};

struct Control : HeldBodies {
  std::vector<Body> bodies{};
  /// For each result, the input that the user's function wrote to in place to get it, if any.
  std::vector<std::optional<size_t>> overwrites{};

  // The rest is a loop's.
  size_t carry_count = 0;
  size_t item_count = 0;
  Turns turns{};
  /// The level of the tape whose backward pass it keeps a history for.
  std::optional<uint64_t> tape_level{};
  /// For each carry, the result that has its values at the start of each turn, if there is one.
  std::vector<std::optional<size_t>> histories{};

  std::shared_ptr<RunCache> cache = std::make_shared<RunCache>();

  static const Control& of(const Call& call) {
    return static_cast<const Control&>(*call.attributes.as<std::shared_ptr<const HeldBodies>>());
  }
};

extern const Operation kLoop;
extern const Operation kBranch;
extern const Derivatives kLoopDerivatives;
extern const Derivatives kBranchDerivatives;

void evaluate_loop(const Call& call, std::span<const Tensor> results);
void evaluate_branch(const Call& call, std::span<const Tensor> results);
Tensors batch_loop(const Call& call, const Flags& batched, int64_t size);
Tensors batch_branch(const Call& call, const Flags& batched, int64_t size);

/// Like `apply_many`, but the results that overwrite inputs are written to those.
Tensors apply_in_place(const Call& call);

/// Refuses a body that changes the number of its carries, or the shape, dtype or device of one.
void check_next_carries(std::string_view name, const Tensors& before, const Tensors& after);

/// Whether a result that a body only passes on may be the very array that came in. That is what a
/// plain loop gives, but a transform's rule must give new arrays.
enum class Sharing : uint8_t { kAllowed, kNone };

/// Traces `f`, from the carries and an item of each of `xs` to the next carries and what is to be
/// stacked, and runs it as a loop. `name` is a literal.
Tensors run_loop(std::string_view name, const ArrayFunction& f, const Tensors& init,
                 const Tensors& xs, const Turns& turns, Sharing sharing = Sharing::kNone);
/// `pred` is one bool.
Tensors run_branch(std::string_view name, const Tensor& pred, const ArrayFunction& if_true,
                   const ArrayFunction& if_false, const Tensors& operands = {},
                   Sharing sharing = Sharing::kNone);

/// Flags the carries that flagged inputs may flow to, in any number of turns. Gives the results
/// that they may flow to.
Flags spread_over_turns(const Control& loop, Flags& inputs, Flow flow);

Tensor zeros_of(const ResultSpec& spec);

}  // namespace numweft::control
