#include "ops/checks.h"

#include "base/errors.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "numweft/autograd.h"
#include "numweft/elementwise.h"
#include "numweft/reductions.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

struct Check {
  Inspection inspection;
  std::string_view rule;

  friend bool operator==(const Check&, const Check&) = default;
};

void require_all(std::string_view name, const Tensor& copy, const Tensor& is_valid,
                 std::string_view rule) {
  const auto refusal = [](std::string_view message, int64_t /*faults*/, int64_t /*size*/) {
    fail<ValueError>("{}", message);
  };
  defer_check(copy, std::make_shared<IndexCheck>(fmt::format("{}: {}", name, rule),
                                                 1 - converted(all(is_valid), int64), 0, refusal));
}

void evaluate_check(const Call& call, std::span<const Tensor> results) {
  run_copy(call.inputs[0], results[0]);
  const auto& [inspection, rule] = call.attributes.as<Check>();
  inspection(call.name(), results[0], call.inputs[1], rule);
}

constexpr Derivatives kCheckDerivatives{
    .forward = [](const Call& /*call*/, std::span<const Tensor> /*results*/,
                  const OptionalTensors& tangents) { return OptionalTensors{tangents[0]->copy()}; },
    .reverse = [](const Call& /*call*/, std::span<const Tensor> /*results*/,
                  const OptionalTensors& cotangents,
                  const Flags& /*wanted*/) { return cotangents; }};

constexpr Operation kCheck{
    .name = "check",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({call.inputs[0].shape(), call.inputs[0].dtype()});
        },
    .evaluate = evaluate_check,
    .derivatives = &kCheckDerivatives,
    .batching_rule =
        [](const Call& call, const Flags& batched, int64_t size) {
          return apply_many(
              call.with_inputs({{as_batch(call.inputs[0], batched[0], size), call.inputs[1]}}));
        }};

}  // namespace

Tensor checked_copy(std::string_view name, const Tensor& x, const Tensor& is_valid,
                    std::string_view rule) {
  return inspected_copy(name, x, is_valid, require_all, rule);
}

Tensor inspected_copy(std::string_view name, const Tensor& x, const Tensor& evidence,
                      Inspection inspection, std::string_view rule) {
  const Check check{inspection, rule};
  return apply({kCheck, {{x, stop_gradient(evidence)}}, Attributes(check), name});
}

}  // namespace numweft
