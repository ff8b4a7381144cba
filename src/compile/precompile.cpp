// A GPU's compiler takes a tenth of a second or so over each new kernel, on one core. A plan knows
// its kernels beforehand, so it compiles them on all cores at once.

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/host_threads.h"
#include "compile/plan.h"
#include "compile/symbolic_storage.h"
#include "core/dry_run.h"
#include "nn/norms/conv_moments.h"
#include "nn/norms/moments.h"
#include "nn/resample/resample_operation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

/// What a step's kernels depend on, besides the layouts of its operands.
const void* formula_of(const Step& step) {
  if (step.operation == &kMap || step.operation == &kRows)
    return step.attributes.as<MapAttributes>().formula;
  return step.operation == &kReduce ? step.attributes.as<ReduceAttributes>().reduction
                                    : static_cast<const void*>(step.name.data());
}

/// The steps on a GPU that may each need other kernels. Their operations heed a dry run.
std::vector<const Step*> distinct_steps(const Program& program) {
  // One formula on many shapes needs few kernels.
  constexpr size_t kMostOfAFormula = 32;
  const std::array operations{&kMap,           &kRows,        &kReduce,
                              &kStoringReduce, &nn::kConv,    &nn::kConvMoments,
                              &nn::kMoments,   &nn::kResample};
  const auto is_empty = [](const Place& x) { return element_count(x.layout.shape) == 0; };
  const auto lie_alike = [](const Place& x, const Place& y) {
    return x.dtype == y.dtype && x.layout.shape == y.layout.shape &&
           x.layout.strides == y.layout.strides;
  };
  std::map<const void*, std::vector<const Step*>> seen;
  std::vector<const Step*> steps;
  for (const Step& step : program.steps) {
    if (std::ranges::count(operations, step.operation) == 0 || step.results.empty() ||
        std::ranges::any_of(step.results, is_empty) ||
        !program.buffers[step.results[0].buffer].backend->capabilities().queues_work)
      continue;
    const bool convolves = step.operation == &nn::kConv || step.operation == &nn::kConvMoments;
    std::vector<const Step*>& others = seen[formula_of(step)];
    const auto is_same = [&](const Step* other) {
      return std::ranges::equal(step.inputs, other->inputs, lie_alike) &&
             (!convolves || step.attributes.equals(other->attributes));
    };
    if ((!convolves && others.size() == kMostOfAFormula) || std::ranges::any_of(others, is_same))
      continue;
    others.push_back(&step);
    steps.push_back(&step);
  }
  return steps;
}

/// Bindings without memory, which are aligned as these are, since that may pick the kernel.
Bindings stand_ins_for(Bindings bindings) {
  constexpr uintptr_t kAlignment = 256;
  for (size_t i = 0; i < bindings.size(); ++i) {
    std::shared_ptr<Storage>& storage = bindings[i].storage;
    const uintptr_t low = storage ? reinterpret_cast<uintptr_t>(storage->data()) % kAlignment : 0;
    storage = std::make_shared<SymbolicStorage>(((i + 1) << 40) + low, 0, static_cast<int>(i));
  }
  return bindings;
}

}  // namespace

void precompile(const Program& program, const Bindings& bindings) {
  const std::vector<const Step*> steps = distinct_steps(program);
  if (steps.size() < 2) return;
  const Bindings stand_ins = stand_ins_for(bindings);
  run_on_host_threads(std::ssize(steps), 1, [&](int64_t first, int64_t last) {
    const DryRun dry_run;
    for (int64_t i = first; i < last; ++i) {
      const Step& step = *steps[i];
      const Tensors inputs = tensors_at(program, step.inputs, stand_ins);
      try {
        step.operation->evaluate({*step.operation, inputs, step.attributes, step.name},
                                 tensors_at(program, step.results, stand_ins));
      } catch (const MemoryError&) {
        // The workspaces of many steps may not fit at once. The rest are compiled when they run.
        return;
      }
    }
  });
}

}  // namespace numweft::tracing
