#include "linalg/faults.h"

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/dry_run.h"
#include "core/index_check.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"
#include "ops/checks.h"
#include "primitives/reduce.h"

namespace numweft::linalg {
namespace {

using ir::Value;
using ir::Values;

/// A reduction that finds the first faulty matrix, as its distance from the end of the stack, or 0
/// if there is none. Its inputs are the `signs`, each one's matrix number, and the size of the
/// stack.
const ir::Reduction& farthest_faulty(DType dtype, Fault fault) {
  static MemoTable<ir::Reduction> reductions;
  return reductions.get(MemoKey(dtype, fault), [&] {
    const auto start = [&](const Values& x) {
      const Value is_faulty = dtype == bool_              ? x[0]
                              : fault == Fault::kSingular ? x[0] == 0
                                                          : ir::isnan(x[0]);
      return Values{ir::select(is_faulty, x[2] - x[1], 0)};
    };
    return ir::Reduction{
        ir::make_formula("check_pivots", {dtype, int64, int64}, start),
        ir::make_formula("combine", {int64, int64},
                         [](const Values& x) { return Values{ir::maximum(x[0], x[1])}; }),
        {0},
        ir::make_formula("finish", {int64, int32}, [](const Values& x) { return Values{x[0]}; })};
  });
}

template <Fault kFault>
void refuse(std::string_view name, int64_t from_end, int64_t count) {
  const std::string item = describe_item(count - from_end, count);
  if (kFault == Fault::kBadPivot)
    fail<ValueError>("{}: a pivot of {} is not one of its rows", name, item);
  fail<LinAlgError>("{}: {} is {}", name, item,
                    kFault == Fault::kSingular ? "singular" : "not positive definite");
}

template <Fault kFault>
void inspect(std::string_view name, const Tensor& /*copy*/, const Tensor& signs,
             std::string_view /*rule*/) {
  refuse_faulty(name, signs, kFault);
}

}  // namespace

void refuse_faulty(std::string_view name, const Tensor& signs, Fault fault) {
  constexpr std::array<IndexCheck::Refusal, 3> kRefusals{
      refuse<Fault::kSingular>, refuse<Fault::kIndefinite>, refuse<Fault::kBadPivot>};
  if (signs.size() == 0 || DryRun::is_active()) return;
  const Dims& shape = signs.shape();
  const Dims batch = shape.slice(0, shape.size() - 2);
  const int64_t count = element_count(batch);
  Access item = Access::position_in(batch, int64);
  item.strides = joined(item.strides, {0, 0});
  Tensor bad_index = allocate_bad_index(name, backend_of(signs));
  ReduceTask task{&farthest_faulty(signs.dtype(), fault),
                  shape,
                  0,
                  {Access::of(signs, shape), item, Access::of(ElementBits::of(count), int64, shape),
                   Access::of(bad_index, shape)}};
  run_reduce(backend_of(signs), task);
  wait_for_check(std::make_shared<IndexCheck>(name, std::move(bad_index), count,
                                              kRefusals[static_cast<size_t>(fault)]));
}

Tensor unless_faulty(std::string_view name, const Tensor& x, const Tensor& signs, Fault fault) {
  constexpr std::array<Inspection, 3> kInspections{
      inspect<Fault::kSingular>, inspect<Fault::kIndefinite>, inspect<Fault::kBadPivot>};
  return inspected_copy(name, x, signs, kInspections[static_cast<size_t>(fault)]);
}

std::string describe_item(int64_t item, int64_t count) {
  return count == 1 ? "the matrix" : fmt::format("matrix {} of the stack of {}", item, count);
}

}  // namespace numweft::linalg
