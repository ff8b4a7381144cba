// The scan operation, the cumulative sums and products that use it, and `diff`.

#include "ops/reduce/scans.h"

#include "base/errors.h"
#include "core/apply.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "primitives/scan.h"

namespace numweft {
namespace {

void scan_shape_rule(const Call& call, ResultSpecs& results) {
  results.push_back({call.inputs[0].shape(), call.attributes.as<ScanAttributes>().dtype});
}

void evaluate_scan(const Call& call, std::span<const Tensor> results) {
  const auto& scan = call.attributes.as<ScanAttributes>();
  const Dims& shape = results[0].shape();
  const Dims order = axes_last(shape.size(), 1U << scan.axis);
  ScanTask task{scan.fold,
                permuted(shape, order),
                {Access::of(call.inputs[0], shape), Access::of(results[0], shape)}};
  if (call.inputs.size() > 1) task.operands.push_back(Access::of(call.inputs[1], shape));
  for (Access& operand : task.operands) operand.strides = permuted(operand.strides, order);
  run_scan(backend_of(results[0]), task);
}

Tensors batch_scan(const Call& call, const Flags& batched, int64_t size) {
  ScanAttributes scan = call.attributes.as<ScanAttributes>();
  Tensors inputs =
      aligned_batches(call.inputs, batched, call.inputs[0].ndim() - (batched[0] ? 1 : 0));
  inputs[0] = as_batch(inputs[0], batched[0], size);
  ++scan.axis;
  return {apply_scan(inputs, scan, call.alias)};
}

constexpr Operation kScan{.name = "scan",
                          .shape_rule = scan_shape_rule,
                          .evaluate = evaluate_scan,
                          .derivatives = &kScanDerivatives,
                          .batching_rule = batch_scan};

Tensor cumulative(std::string_view name, Fold fold, const Tensor& given,
                  const CumulativeOptions& options) {
  if (!options.axis && given.ndim() > 1)
    fail<ValueError>("{}: an array of shape {} needs an axis", name, given.shape());
  const Tensor x = given.ndim() == 0 ? given.reshape({1}) : given;
  const ScanAttributes scan{fold, normalize_axis(name, options.axis.value_or(0), x.ndim()),
                            options.dtype.value_or(total_dtype(x.dtype()))};
  if (scan.dtype == bool_ || (is_complex(x.dtype()) && !is_complex(scan.dtype))) {
    fail<TypeError>("{}: cannot give {} from {}", name, scan.dtype, x.dtype());
  }
  const Tensor totals = apply_scan({&x, 1}, scan, name);
  if (!options.include_initial) return totals;
  Dims shape = x.shape();
  shape[scan.axis] = 1;
  return concat({full(shape, fold == Fold::kSum ? 0 : 1, {scan.dtype, x.device()}), totals},
                scan.axis);
}

}  // namespace

Tensor apply_scan(std::span<const Tensor> inputs, const ScanAttributes& attributes,
                  std::string_view name) {
  return apply({kScan, inputs, Attributes(attributes), name});
}

Tensor segmented_scan(Fold fold, const Tensor& values, const Tensor& heads) {
  return apply_scan({{values, heads}}, {fold, 0, values.dtype()});
}

Tensor starts_of_runs(const Tensor& sorted) {
  Tensor starts = ones(sorted.shape(), {bool_, sorted.device()});
  not_equal(sorted[Slice{1}], sorted[Slice{.stop = -1}], {starts[Slice{1}]});
  return starts;
}

Tensor cumulative_sum(const Tensor& x, const CumulativeOptions& options) {
  return cumulative("cumulative_sum", Fold::kSum, x, options);
}
Tensor cumulative_prod(const Tensor& x, const CumulativeOptions& options) {
  return cumulative("cumulative_prod", Fold::kProduct, x, options);
}

Tensor diff(const Tensor& x, const DiffOptions& options) {
  const int axis = normalize_axis("diff", options.axis, x.ndim());
  if (options.n < 0) fail<ValueError>("diff: n is {}, but must be 0 or more", options.n);
  Tensors parts{x};
  if (options.prepend) parts.insert(parts.begin(), *options.prepend);
  if (options.append) parts.push_back(*options.append);
  Tensor result = parts.size() > 1 || options.n == 0 ? concat(parts, axis) : x;
  for (int64_t i = 0; i < options.n && result.shape()[axis] > 0; ++i) {
    const Tensor later = view_range(result, axis, 1, result.shape()[axis]);
    const Tensor earlier = view_range(result, axis, 0, result.shape()[axis] - 1);
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace numweft
