// The functions that create arrays: from host data, filled with a constant, or as ranges.

#include "numweft/creation.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/recording.h"
#include "ir/arithmetic.h"
#include "numweft/exchange.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/create/fixed_point_range.h"
#include "ops/elementwise/map_operation.h"

namespace numweft {
namespace {

using ir::Values;

Backend& backend_for(const std::optional<Device>& device) {
  return backend_of(device ? *device : default_device());
}

CreationOptions like(const Tensor& x, const CreationOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device())};
}

/// The formula start + index * step, computed in `work` and cast to `dtype`.
const ir::Formula& progression(DType work, DType dtype) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(work, dtype), [&] {
    return ir::make_formula("arange", {int64, work, work}, [&](const Values& x) {
      return Values{ir::cast(ir::fma(ir::cast(x[0], work), x[2], x[1]), dtype)};
    });
  });
}

/// Wide enough for any int64 or uint64, and for their differences.
__extension__ using Wide = __int128;

Wide widen(const Scalar& value) {
  if (value.is_huge()) fail<ValueError>("arange: {} has more than 64 bits", value.real());
  return value.exceeds_int64() ? Wide{static_cast<uint64_t>(value.integer())} : value.integer();
}

Tensor integer_range(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype,
                     Backend& backend) {
  const Wide stride = widen(step);
  const Wide count =
      std::max<Wide>((widen(stop) - widen(start) + stride - (stride > 0 ? 1 : -1)) / stride, 0);
  if (count > INT64_MAX) fail<ValueError>("arange: the range is too long");
  const Wide last = widen(start) + (count - 1) * stride;
  if (count > 0 && is_integer(dtype)) {
    encode("arange", start, dtype);
    encode("arange", last < 0 ? Scalar(static_cast<int64_t>(last)) : static_cast<uint64_t>(last),
           dtype);
  }
  const bool is_large = std::max(widen(start), last) > INT64_MAX;
  const DType work = is_integer(dtype) && itemsize(dtype) <= 4 ? uint32 : is_large ? uint64 : int64;
  const uint64_t mask = ~uint64_t{0} >> (64 - bit_width(work));
  return apply_map("arange", {&progression(work, dtype),
                              {static_cast<int64_t>(count)},
                              {MapArgument::index(0),
                               MapArgument::value(ElementBits::of(start.integer() & mask)),
                               MapArgument::value(ElementBits::of(step.integer() & mask))},
                              &backend});
}

Tensor real_range(double start, double stop, double step, DType dtype, Backend& backend) {
  const double count = std::ceil((stop - start) / step);
  if (!(count < 0x1p63)) {
    fail<ValueError>("arange: the range from {} to {} by {} is too long", start, stop, step);
  }
  // An infinite step still gives the start.
  const bool has_start = step > 0 ? start < stop : start > stop;
  const auto length = has_start ? std::max<int64_t>(static_cast<int64_t>(count), 1) : 0;
  if (length > 0 && is_integer(dtype)) {
    encode("arange", start, dtype);
    if (length > 1) encode("arange", start + static_cast<double>(length - 1) * step, dtype);
  }
  const DType work = backend.holds(float64) ? float64 : float32;
  if (work != float64) {
    const double last = std::fma(static_cast<double>(length - 1), step, start);
    if (const auto range =
            fixed_point_range("arange", {start, step, last, length, false}, dtype, backend))
      return *range;
  }
  return apply_map("arange",
                   {&progression(work, dtype),
                    {length},
                    {MapArgument::index(0), MapArgument::value(encode("arange", start, work)),
                     MapArgument::value(encode("arange", length > 1 ? step : 0.0, work))},
                    &backend});
}

}  // namespace

Tensor asarray(const Tensor& x, const AsArrayOptions& options) {
  const DType dtype = options.dtype.value_or(x.dtype());
  const Device device = options.device.value_or(x.device());
  if (options.copy == false && (dtype != x.dtype() || device != x.device())) {
    fail<ValueError>("asarray: going from {} on {} to {} on {} needs a copy, but copy is false",
                     x.dtype(), x.device(), dtype, device);
  }
  return astype(x, dtype, {.copy = options.copy == true, .device = device});
}

Tensor asarray(const void* data, DType dtype, const Dims& shape, const CreationOptions& options) {
  // The wrapper is read-only, so nothing writes through the pointer.
  const Tensor host = wrap_memory(const_cast<void*>(data), dtype, shape, {.writable = false});
  return astype(host, options.dtype.value_or(dtype),
                {.device = backend_for(options.device).device()});
}

Tensor asarray(const std::vector<Scalar>& values, const CreationOptions& options) {
  Scalar::Kind kind = values.empty() ? Scalar::Kind::kReal : Scalar::Kind::kBool;
  for (const Scalar& value : values) kind = std::max(kind, value.kind());
  const DType dtype = options.dtype.value_or(default_dtype_of(kind));
  const Tensor host = allocate_tensor("asarray", {std::ssize(values)}, dtype, backend_of(Device()));
  auto* next = static_cast<std::byte*>(host.data());
  for (const Scalar& value : values) {
    std::memcpy(next, encode("asarray", value, dtype).words.data(), itemsize(dtype));
    next += itemsize(dtype);
  }
  // Each replay of a trace needs an array of its own, which it may write to.
  return astype(
      host, dtype,
      {.copy = Tracer::active() != nullptr, .device = backend_for(options.device).device()});
}

Tensor empty(const Dims& shape, const CreationOptions& options) {
  static constexpr Operation kEmpty{
      .name = "empty",
      .shape_rule =
          [](const Call& call, ResultSpecs& results) {
            results.push_back(call.attributes.as<ResultSpec>());
          },
      .evaluate = [](const Call& /*call*/, std::span<const Tensor> /*results*/) {}};
  const ResultSpec spec{shape, options.dtype.value_or(default_dtype()),
                        &backend_for(options.device)};
  return apply({kEmpty, {}, Attributes(spec)});
}

Tensor zeros(const Dims& shape, const CreationOptions& options) {
  return filled("zeros", shape, 0, options.dtype.value_or(default_dtype()),
                backend_for(options.device));
}

Tensor ones(const Dims& shape, const CreationOptions& options) {
  return filled("ones", shape, 1, options.dtype.value_or(default_dtype()),
                backend_for(options.device));
}

Tensor full(const Dims& shape, Scalar fill_value, const CreationOptions& options) {
  return filled("full", shape, fill_value,
                options.dtype.value_or(default_dtype_of(fill_value.kind())),
                backend_for(options.device));
}

Tensor empty_like(const Tensor& x, const CreationOptions& options) {
  return empty(x.shape(), like(x, options));
}

Tensor zeros_like(const Tensor& x, const CreationOptions& options) {
  return zeros(x.shape(), like(x, options));
}

Tensor ones_like(const Tensor& x, const CreationOptions& options) {
  return ones(x.shape(), like(x, options));
}

Tensor full_like(const Tensor& x, Scalar fill_value, const CreationOptions& options) {
  return full(x.shape(), fill_value, like(x, options));
}

Tensor arange(Scalar start, Scalar stop, Scalar step, const CreationOptions& options) {
  const Scalar::Kind kind =
      std::max({start.kind(), stop.kind(), step.kind(), Scalar::Kind::kInteger});
  const DType dtype = options.dtype.value_or(default_dtype_of(kind));
  if (kind == Scalar::Kind::kComplex || dtype == bool_) {
    fail<TypeError>("arange: takes real numbers, and gives no bools");
  }
  if (step.real() == 0) fail<ValueError>("arange: the step is 0");
  Backend& backend = backend_for(options.device);
  return kind == Scalar::Kind::kInteger
             ? integer_range(start, stop, step, dtype, backend)
             : real_range(start.real(), stop.real(), step.real(), dtype, backend);
}

Tensor arange(Scalar stop, const CreationOptions& options) { return arange(0, stop, 1, options); }

Tensor linspace(Scalar start, Scalar stop, int64_t num, const LinspaceOptions& options) {
  static MemoTable<ir::Formula> formulas;
  const Scalar::Kind kind = std::max({start.kind(), stop.kind(), Scalar::Kind::kReal});
  const DType dtype = options.dtype.value_or(default_dtype_of(kind));
  if (kind == Scalar::Kind::kComplex) check_same_kind("linspace", complex64, dtype);
  Backend& backend = backend_for(options.device);
  const DType real = backend.holds(float64) ? float64 : float32;
  const DType work = kind == Scalar::Kind::kComplex ? complex_dtype(real) : real;
  // The second half is counted back from the end, so both ends are exact.
  const ir::Formula& formula = formulas.get(MemoKey(work, dtype), [&] {
    return ir::make_formula("linspace", {int64, int64, work, work, work}, [&](const Values& x) {
      const ir::Value is_early = 2 * x[0] <= x[1];
      const ir::Value end = ir::select(is_early, x[2], x[3]);
      const ir::Value steps = ir::select(is_early, x[0], x[0] - x[1]);
      const ir::Value value =
          ir::select(steps == 0, end, ir::fma(ir::cast(steps, work), x[4], end));
      return Values{ir::cast(is_integer(dtype) ? ir::floor(value) : value, dtype)};
    });
  });
  const int64_t intervals = std::max<int64_t>(options.endpoint ? num - 1 : num, 1);
  const std::complex<double> step =
      (stop.complex() / 2.0 - start.complex() / 2.0) / (0.5 * static_cast<double>(intervals));
  const Scalar last = options.endpoint ? stop : stop.real() - step.real();
  if (num > 0 && is_integer(dtype)) {
    encode("linspace", start.kind() == Scalar::Kind::kReal ? std::floor(start.real()) : start,
           dtype);
    if (num > 1)
      encode("linspace", last.kind() == Scalar::Kind::kReal ? std::floor(last.real()) : last,
             dtype);
  }
  if (real != float64) {
    const RealRange ends{start.real(), step.real(), last.real(), num, true};
    if (const auto range = fixed_point_range("linspace", ends, dtype, backend)) return *range;
  }
  const auto value = [&](const Scalar& number) {
    return MapArgument::value(encode("linspace", number, work));
  };
  return apply_map("linspace", {&formula,
                                {num},
                                {MapArgument::index(0),
                                 MapArgument::value(ElementBits::of(intervals)), value(start),
                                 value(stop), value(is_complex(work) ? Scalar(step) : step.real())},
                                &backend});
}

Tensor eye(int64_t n_rows, std::optional<int64_t> n_cols, const EyeOptions& options) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = options.dtype.value_or(default_dtype());
  // Filling is quicker than comparing indices, but only a formula fuses with what reads it.
  if (Tracer::active() == nullptr && backend_for(options.device).capabilities().uses_host_memory) {
    const int64_t columns = n_cols.value_or(n_rows);
    const Tensor result = filled("eye", {n_rows, columns}, 0, dtype, backend_for(options.device));
    if (options.k <= -n_rows || options.k >= columns) return result;
    const int64_t length = options.k < 0 ? std::min(n_rows + options.k, columns)
                                         : std::min(n_rows, columns - options.k);
    copyto(raw_view(result,
                    {{length}, {columns + 1}, options.k < 0 ? -options.k * columns : options.k}),
           true);
    return result;
  }
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("eye", {int64, int64, int64}, [&](const Values& x) {
      return Values{ir::cast(x[1] - x[0] == x[2], dtype)};
    });
  });
  return apply_map("eye", {&formula,
                           {n_rows, n_cols.value_or(n_rows)},
                           {MapArgument::index(0), MapArgument::index(1),
                            MapArgument::value(ElementBits::of(options.k))},
                           &backend_for(options.device)});
}

}  // namespace numweft
