#pragma once

// Running loops and branches. Each body becomes a plan, which is replayed for each turn. A loop on
// the host over a few elements at a time becomes a program for the scalar machine instead.

#include "control/control.h"

namespace numweft::control {

// Both ways trace these two functions.

/// One turn of a loop, which may write to its carries. Each next carry is contiguous, and is either
/// the carry that came in or has memory of its own.
Tensors take_turn(const Control& loop, const Tensors& arguments);
/// One body of a branch, which leaves its outputs in `results`. Those that overwrite an input have
/// that input's values, and are among the `arguments` in its place.
void take_branch(const Body& body, const Tensors& arguments, std::span<const Tensor> results);

/// The item of a turn.
Tensor item_at(const Tensor& x, int64_t turn);

/// Runs the loop on the scalar machine, if its body is small enough. The carries start in
/// `results`.
bool run_on_scalar_machine(const Call& call, std::span<const Tensor> results);

}  // namespace numweft::control
