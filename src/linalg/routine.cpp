#include "linalg/routine.h"

#include <bit>

#include "base/host_threads.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/dry_run.h"
#include "numweft/autograd.h"

namespace numweft::linalg {
namespace {

struct RoutineAttributes {
  const Routine* routine;
  std::vector<MatrixSpec> results;
  uint32_t flags;

  friend bool operator==(const RoutineAttributes&, const RoutineAttributes&) = default;
};

const RoutineAttributes& attributes_of(const Call& call) {
  return call.attributes.as<RoutineAttributes>();
}

RoutineCall unpacked(const Call& call, Span results) {
  return {call.name(), call.inputs, results, attributes_of(call).flags};
}

OptionalTensors forward(const Call& call, Span results, const OptionalTensors& tangents) {
  const Routine& routine = *attributes_of(call).routine;
  if (routine.tangents == nullptr)
    fail<TypeError>("{}: has no derivative; stop_gradient makes its argument a constant",
                    call.name());
  return routine.tangents(unpacked(call, results), tangents);
}

OptionalTensors reverse(const Call& call, Span results, const OptionalTensors& cotangents,
                        const Flags& wanted) {
  if (const auto custom = attributes_of(call).routine->cotangents)
    return custom(unpacked(call, results), *cotangents[0], wanted);
  // The reverse rule is found by transposing the tangent rule. Routines that rely on this are
  // differentiable only in their first input.
  OptionalTensors used;
  const auto linear = [&](const Tensors& x) {
    OptionalTensors given(call.inputs.size());
    given[0] = x[0];
    const OptionalTensors tangents = forward(call, results, given);
    Tensors kept;
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!tangents[i] || !cotangents[i]) continue;
      kept.push_back(*tangents[i]);
      used.push_back(cotangents[i]);
    }
    return kept;
  };
  const VjpResult transposed =
      vjp(linear, {zeros(call.inputs[0].shape(), same_kind(call.inputs[0]))});
  return {transposed.pullback(used)[0]};
}

/// When vmap batches only the right sides, they become extra columns of a single solve.
Tensor solve_side_by_side(const Call& call, int64_t size) {
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  const Tensor sides = moveaxis(inputs[1], 0, 2);
  inputs[1] = sides.reshape({count_of(sides), sides.shape()[1], size * columns_of(sides)});
  const RoutineAttributes& attributes = attributes_of(call);
  const Tensor x = apply_routine(*attributes.routine, call.name(), inputs,
                                 {MatrixSpec::of(inputs[1])}, attributes.flags)[0];
  return ascontiguousarray(moveaxis(x.reshape(sides.shape()), 2, 0));
}

/// The batching rule merges vmap's axis into the routine's own batch axis.
Tensors batch_routine(const Call& call, const Flags& batched, int64_t size) {
  if (attributes_of(call).routine->has_right_sides && batched[1] &&
      std::count(batched.begin(), batched.end(), true) == 1)
    return {solve_side_by_side(call, size)};
  Tensors inputs;
  for (const Tensor& input : call.inputs) {
    const Tensor x = as_batch(input, batched[inputs.size()], size);
    inputs.push_back(x.reshape({size * x.shape()[1], rows_of(x), columns_of(x)}));
  }
  Tensors results = apply_many(call.with_inputs(inputs));
  for (Tensor& x : results)
    x = x.reshape({size, call.inputs[0].shape()[batched[0] ? 1 : 0], rows_of(x), columns_of(x)});
  return results;
}

/// A routine has dozens of kernels. Before the first call of about its size, they are compiled on
/// all cores at once.
void compile_ahead(const Routine& routine, const RoutineCall& call) {
  static MemoTable<bool> surveyed;
  MemoKey key(&routine, call.flags, call.out.size(), &backend_of(call.in[0]), call.in[0].dtype());
  for (const Tensor* x : {&call.in[0], &call.out[0]}) {
    for (const int64_t size : x->shape()) key.add(std::bit_width(static_cast<uint64_t>(size)));
  }
  surveyed.get(key, [&] {
    const auto compilations = [&] {
      KernelSurvey survey;
      routine.run(call);
      return std::move(survey.compilations);
    }();
    // Their times differ widely, so each thread takes the next that is left.
    std::atomic<size_t> next = 0;
    run_on_host_threads(std::ssize(compilations), 1, [&](int64_t /*first*/, int64_t /*last*/) {
      for (size_t i = next++; i < compilations.size(); i = next++) compilations[i]();
    });
    return true;
  });
}

void evaluate(const Call& call, Span results) {
  const Routine& routine = *attributes_of(call).routine;
  if (routine.is_surveyed && capabilities_of(call.inputs[0]).queues_work && !DryRun::is_active())
    compile_ahead(routine, unpacked(call, results));
  routine.run(unpacked(call, results));
}

constexpr Derivatives kDerivatives{
    .forward = forward, .reverse = reverse, .reads = [](const Call& call, const Flags& /*wanted*/) {
      return Flags(call.inputs.size() + attributes_of(call).results.size(), true);
    }};

constexpr Operation kRoutine{
    .name = "linalg",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          for (const MatrixSpec& spec : attributes_of(call).results)
            results.push_back({{count_of(call.inputs[0]), spec.rows, spec.columns}, spec.dtype});
        },
    .evaluate = evaluate,
    .derivatives = &kDerivatives,
    .batching_rule = batch_routine};

}  // namespace

Tensors apply_routine(const Routine& routine, std::string_view name, const Tensors& inputs,
                      const std::vector<MatrixSpec>& results, uint32_t flags) {
  const RoutineAttributes attributes{&routine, results, flags};
  return apply_many({kRoutine, inputs, Attributes(attributes), name});
}

}  // namespace numweft::linalg
