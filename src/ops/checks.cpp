#include "ops/checks.h"

#include "core/errors.h"
#include "core/index_check.h"
#include "numweft/elementwise.h"
#include "numweft/reductions.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

void evaluate_check(const Call& call, std::span<const Tensor> results) {
  run_copy(call.inputs[0], results[0]);
  const auto refusal = [](std::string_view message, int64_t /*faults*/, int64_t /*size*/) {
    fail<ValueError>("{}", message);
  };
  const std::string message =
      fmt::format("{}: {}", call.name(), call.attributes.as<std::string_view>());
  defer_check(results[0], std::make_shared<IndexCheck>(
                              message, 1 - converted(all(call.inputs[1]), int64), 0, refusal));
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
  return apply({kCheck, {{x, is_valid}}, Attributes(rule), name});
}

}  // namespace numweft
