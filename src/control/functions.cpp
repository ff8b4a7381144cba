// `scan`, `fori_loop`, `while_loop` and `cond`.

#include <algorithm>

#include "base/errors.h"
#include "control/control.h"
#include "core/backend.h"
#include "numweft/control.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/runtime.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using namespace control;

int64_t length_of(const Tensors& xs, std::optional<int64_t> length) {
  if (length && *length < 0) fail<ValueError>("scan: length is {}, but must be 0 or more", *length);
  for (size_t i = 0; i < xs.size(); ++i) {
    if (xs[i].ndim() == 0) fail<ValueError>("scan: array {} of xs has no axis to go along", i);
    if (length && xs[i].shape()[0] != *length) {
      fail<ValueError>("scan: array {} of xs has {} items, but the length is {}", i,
                       xs[i].shape()[0], *length);
    }
    length = xs[i].shape()[0];
  }
  if (!length) fail<ValueError>("scan: needs xs or a length");
  return *length;
}

/// One bool without axes, in memory of its own.
Tensor truth_of(std::string_view name, const Tensor& x) {
  if (x.size() != 1) {
    fail<TypeError>("{}: the condition must be one element, not shape {}; use any, all or where",
                    name, x.shape());
  }
  return x.reshape({}).astype(bool_);
}

Tensors repeat_while(std::string_view name, const Predicate& condition, const ArrayFunction& body,
                     const Tensors& init) {
  const auto predicate = [&](const Tensors& carry) {
    return Tensors{truth_of(name, condition(carry))};
  };
  const TracedBody test = trace_body(name, predicate, specs_of(init), 0);
  if (!test.draws.empty() || !test.written.empty())
    fail<ValueError>("{}: the condition cannot draw random numbers or write in place", name);
  // Whether to go on is the first carry.
  const auto with_verdict = [&](const Tensors& carry) {
    Tensors arguments = carry;
    append(arguments, test.read);
    Tensors all = test.body.call(arguments);
    append(all, carry);
    return all;
  };
  const auto turn = [&](const Tensors& all) {
    const Tensors next = body(part_of(all, 1));
    check_next_carries(name, part_of(all, 1), next);
    return with_verdict(next);
  };
  return part_of(run_loop(name, turn, with_verdict(init), {}, {}, Sharing::kAllowed), 1);
}

Tensor bound_on(Device device, const Operand& bound) {
  const Tensor* const array = bound.tensor();
  if (array != nullptr ? !is_integer(array->dtype()) || array->size() != 1
                       : bound.scalar().kind() != Scalar::Kind::kInteger) {
    fail<TypeError>("fori_loop: a bound is an integer, or an array of one integer");
  }
  return array != nullptr ? array->reshape({}).astype(int64).to_device(device)
                          : full({}, bound.scalar(), {int64, device});
}

int64_t number_of(const Operand& bound) {
  return std::bit_cast<int64_t>(encode("fori_loop", bound.scalar(), int64).words[0]);
}

}  // namespace

ScanResult scan(const ScanFunction& f, const Tensors& init, const Tensors& xs,
                const ScanOptions& options) {
  const auto turn = [&](const Tensors& arguments) {
    const Tensors carry = part_of(arguments, 0, init.size());
    ScanResult next = f(carry, part_of(arguments, init.size()));
    check_next_carries("scan", carry, next.carry);
    append(next.carry, next.ys);
    return next.carry;
  };
  const Turns turns{length_of(xs, options.length), options.reverse};
  const Tensors results = run_loop("scan", turn, init, xs, turns, Sharing::kAllowed);
  return {part_of(results, 0, init.size()), part_of(results, init.size())};
}

Tensors fori_loop(const Operand& lower, const Operand& upper, const CountedFunction& body,
                  const Tensors& init, const ForiOptions& options) {
  const Device device = options.device.value_or(init.empty() ? default_device() : init[0].device());
  Tensors all{bound_on(device, lower)};
  const Tensor end = bound_on(device, upper);
  append(all, init);
  const auto turn = [&](const Tensors& now) {
    // The body gets a counter of its own, to which it may add as Python's `i += 1` does.
    Tensors next = body(now[0].copy(), part_of(now, 1));
    check_next_carries("fori_loop", part_of(now, 1), next);
    next.insert(next.begin(), now[0] + 1);
    return next;
  };
  if (lower.tensor() != nullptr || upper.tensor() != nullptr) {
    const auto goes_on = [&](const Tensors& now) { return now[0] < end; };
    return part_of(repeat_while("fori_loop", goes_on, turn, all), 1);
  }
  int64_t length = 0;
  if (number_of(upper) > number_of(lower) &&
      __builtin_sub_overflow(number_of(upper), number_of(lower), &length))
    fail<ValueError>("fori_loop: the number of turns does not fit in an int64");
  return part_of(run_loop("fori_loop", turn, all, {}, {length}, Sharing::kAllowed), 1);
}

Tensors while_loop(const Predicate& condition, const ArrayFunction& body, const Tensors& init) {
  return repeat_while("while_loop", condition, body, init);
}

Tensors cond(const Tensor& pred, const ArrayFunction& if_true, const ArrayFunction& if_false,
             const Tensors& operands) {
  return run_branch("cond", truth_of("cond", pred), if_true, if_false, operands, Sharing::kAllowed);
}

}  // namespace numweft
