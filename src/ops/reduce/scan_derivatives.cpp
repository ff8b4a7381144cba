// The derivatives of scans. The tangent t of any running total obeys the linear recurrence t[i] =
// carried[i] * t[i - 1] + own[i] * dx[i].

#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/reduce/scans.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

/// Solves h[i] = factors[i] * h[i - 1] + terms[i] by recursive doubling (a Hillis-Steele scan). It
/// never divides, so it and its own derivatives are right at zeros.
Tensor solve_recurrence(Tensor factors, Tensor terms, int axis) {
  const int64_t length = terms.shape()[axis];
  for (int64_t step = 1; step < length; step *= 2) {
    const auto done = [&](const Tensor& x) { return view_range(x, axis, 0, step); };
    const auto later = [&](const Tensor& x) { return view_range(x, axis, step, length); };
    const auto earlier = [&](const Tensor& x) { return view_range(x, axis, 0, length - step); };
    terms = concat({done(terms), later(factors) * earlier(terms) + later(terms)}, axis);
    if (2 * step < length)
      factors = concat({done(factors), later(factors) * earlier(factors)}, axis);
  }
  return terms;
}

struct Recurrence {
  Tensor carried;
  Tensor own;

  Recurrence(const Call& call, const Tensor& result) {
    const auto& scan = call.attributes.as<ScanAttributes>();
    const Tensor totals = widened(result);
    Dims line = Dims::filled(totals.ndim(), 1);
    line[scan.axis] = totals.shape()[scan.axis];
    Tensor is_first = arange(line[scan.axis], {int64, totals.device()}).reshape(line) == 0;
    if (call.inputs.size() > 1) is_first = is_first | call.inputs[1];
    const Tensor before = roll(totals, {1}, scan.axis);
    if (scan.fold == Fold::kProduct) {
      carried = where(is_first, 0, converted(call.inputs[0], totals.dtype()));
      own = where(is_first, 1, before);
    } else {
      own = converted(is_first | (totals != before), totals.dtype());
      carried = 1 - own;
    }
  }
};

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  const auto& scan = call.attributes.as<ScanAttributes>();
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  inputs[0] = *tangents[0];
  if (scan.fold == Fold::kSum) return {apply_scan(inputs, scan, call.alias)};
  const Recurrence recurrence(call, results[0]);
  const Tensor terms = recurrence.own * converted(inputs[0], recurrence.own.dtype());
  return {converted(solve_recurrence(recurrence.carried, terms, scan.axis), scan.dtype)};
}

// The cotangent obeys the same recurrence in reverse order, with each element using the `carried`
// factor of the element after it.
OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const auto& scan = call.attributes.as<ScanAttributes>();
  const auto turned = [&](const Tensor& x) { return flip(x, scan.axis - cotangents[0]->ndim()); };
  const auto next_turned = [&](const Tensor& x) {
    return turned(roll(x, {-1}, scan.axis - cotangents[0]->ndim()));
  };
  Tensors inputs{turned(*cotangents[0])};
  Tensor found;
  if (scan.fold == Fold::kSum) {
    if (call.inputs.size() > 1) inputs.push_back(next_turned(call.inputs[1]));
    found = turned(apply_scan(inputs, scan, call.alias));
  } else {
    const Recurrence recurrence(call, results[0]);
    found = conjugated(recurrence.own) *
            turned(solve_recurrence(next_turned(conjugated(recurrence.carried)), widened(inputs[0]),
                                    scan.axis));
  }
  return {converted(found, call.inputs[0].dtype())};
}

Flags reads(const Call& call, const Flags& /*wanted*/) {
  const Fold fold = call.attributes.as<ScanAttributes>().fold;
  Flags flags(call.inputs.size(), true);
  flags[0] = fold == Fold::kProduct;
  flags.push_back(fold != Fold::kSum);
  return flags;
}

}  // namespace

const Derivatives kScanDerivatives{.forward = forward, .reverse = reverse, .reads = reads};

}  // namespace numweft
