#pragma once

// A compiled function whose results `backward` may later start from. Its backward pass is traced
// with it. Each call replays the forward plan, and leaves one node in the autograd graph, which
// replays the other.

#include <map>

#include "autograd/node.h"
#include "compile/plan.h"

namespace numweft::tracing {

class CompiledPass : public std::enable_shared_from_this<CompiledPass> {
 public:
  /// Traces `f`, with gradients for the arguments that are `recorded`, and gives the program to
  /// replay. It sets `pass` unless the results need no backward pass, or the program has an
  /// obstacle.
  static Program trace(const ArrayFunction& f, const Tensors& arguments, const Flags& recorded,
                       const std::shared_ptr<Scratch>& scratch,
                       std::shared_ptr<CompiledPass>& pass);

  /// The function's results, given its `arguments` with their tags and all the forward `outputs`.
  Tensors record(const Tensors& arguments, Tensors outputs);

  /// The gradients of the sources.
  OptionalTensors run(Tensors saved, const OptionalTensors& cotangents);

 private:
  /// What a gradient goes to: a parameter that the function captured, or else an argument.
  struct Source {
    std::shared_ptr<autograd::Node> parameter;
    size_t argument;
  };
  struct Variant {
    std::unique_ptr<Plan> plan;
    Flags gives_gradient;
  };
  class Tracing;

  Program backward_;
  std::shared_ptr<Scratch> scratch_;
  std::vector<Source> sources_;
  size_t result_count_ = 0;
  /// The results that are differentiated: their positions, and the forms of their cotangents.
  std::vector<std::pair<size_t, ResultSpec>> differentiated_;
  ForkSafeMutex mutex_;
  /// For each set of cotangents that has arrived.
  std::map<Flags, Variant> variants_;
};

}  // namespace numweft::tracing
