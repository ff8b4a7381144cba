// `full`, `linspace` and `arange` with arrays in place of their scalar arguments.

#include <algorithm>

#include "base/errors.h"
#include "core/dtypes.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/core/bindings.h"
#include "numweft/manipulation.h"
#include "numweft/runtime.h"

namespace numweft {
namespace {

/// The device of the first array, and the dtype that the floating ones promote to.
CreationOptions options_of(std::initializer_list<Operand> operands) {
  CreationOptions found;
  for (const Operand& operand : operands) {
    const Tensor* const x = operand.tensor();
    if (x == nullptr) continue;
    if (!found.device) found.device = x->device();
    if (is_floating(x->dtype()))
      found.dtype = result_type(found.dtype.value_or(x->dtype()), x->dtype());
  }
  return found;
}

/// The most precise dtype of the device, so that each element is rounded once.
CreationOptions working_options(DType dtype, Device device) {
  const DType real = holds_dtype(device, float64) ? float64 : float32;
  return {is_complex(dtype) ? complex_dtype(real) : real, device};
}

Tensor as_array(const Operand& operand, const CreationOptions& options) {
  return operand.tensor() != nullptr ? asarray(*operand.tensor(), {options.dtype, options.device})
                                     : full({}, operand.scalar(), options);
}

Scalar value_of(const Operand& operand) {
  if (operand.tensor() == nullptr) return operand.scalar();
  const Tensor x = stop_gradient(*operand.tensor());
  if (x.ndim() != 0) fail<TypeError>("arange: takes numbers, not an array of shape {}", x.shape());
  require_readable("arange", x, "start + step * arange(count) has a fixed shape");
  if (x.dtype() == uint64) return x.item<uint64_t>();
  return is_floating(x.dtype()) ? Scalar(x.item<double>()) : Scalar(x.item<int64_t>());
}

}  // namespace

Tensor detail::full_of(const Dims& shape, const Tensor& value, const CreationOptions& options) {
  return broadcast_to(asarray(value, {options.dtype, options.device}), shape).copy();
}

Tensor detail::linspace_between(const Operand& start, const Operand& stop, int64_t num,
                                const LinspaceOptions& options) {
  const CreationOptions found = options_of({start, stop});
  if (!found.device) return linspace(start.scalar(), stop.scalar(), num, options);
  if (num < 0) fail<ValueError>("linspace: num is {}", num);
  DType natural = found.dtype.value_or(default_dtype());
  for (const Operand& end : {start, stop}) {
    if (end.tensor() == nullptr) natural = result_type(natural, end.scalar());
  }
  const CreationOptions work = working_options(natural, options.device.value_or(*found.device));
  const Tensor first = as_array(start, work);
  const Tensor last = as_array(stop, work);
  const int64_t intervals = std::max<int64_t>(options.endpoint ? num - 1 : num, 1);
  const Tensor step = (last / 2 - first / 2) / (0.5 * static_cast<double>(intervals));
  const Tensor index =
      arange(num, {int64, work.device}).reshape(joined({num}, Dims::filled(step.ndim(), 1)));
  // The second half is counted back from the end, so both ends are exact.
  const Tensor is_early = less_equal(index, intervals / 2);
  const Tensor end = where(is_early, first, last);
  const Tensor steps = where(is_early, index, index - intervals);
  const Tensor values = where(equal(steps, 0), end, end + steps.astype(*work.dtype) * step);
  const DType dtype = options.dtype.value_or(natural);
  return astype(is_integer(dtype) ? floor(values) : values, dtype, {.copy = false});
}

Tensor detail::arange_between(const Operand& start, const Operand& stop, const Operand& step,
                              const CreationOptions& options) {
  const CreationOptions found = options_of({start, stop, step});
  Tensor values = arange(value_of(start), value_of(stop), value_of(step),
                         {options.dtype ? options.dtype : found.dtype,
                          options.device ? options.device : found.device});
  if (!options_of({start, step}).dtype || !is_floating(values.dtype())) return values;
  const CreationOptions work = working_options(values.dtype(), values.device());
  return astype(as_array(start, work) + arange(values.size(), work) * as_array(step, work),
                values.dtype(), {.copy = false});
}

}  // namespace numweft
