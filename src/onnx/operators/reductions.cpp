// Reductions, running totals, and softmax.

#include "base/function_ref.h"
#include "numweft/sorting.h"
#include "numweft/special.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {

Axes reduced_axes(const Context& c) {
  const Integers axes = c.integers_or_input("axes", 1);
  return axes.empty() && !c.flag("noop_with_empty_axes") ? Axes::all() : Axes(Dims(axes));
}

namespace {

using Fold = Tensor (*)(const Tensor&, const ReduceOptions&);

template <Fold kFold>
Results reduction(const Context& c) {
  const Tensor x = c[0];
  return converted(kFold(x, {reduced_axes(c), c.flag("keepdims", true)}), x.dtype());
}

using Options = const ReduceOptions&;
Tensor total(const Tensor& x, Options o) { return x.sum(o.axis, o.keepdims); }
Tensor product(const Tensor& x, Options o) { return x.prod(o.axis, o.keepdims); }
Tensor l1(const Tensor& x, Options o) { return total(abs(x), o); }
Tensor sum_square(const Tensor& x, Options o) { return total(square(widened(x)), o); }
Tensor l2(const Tensor& x, Options o) { return sqrt(sum_square(x, o)); }
Tensor log_sum(const Tensor& x, Options o) { return log(total(widened(x), o)); }

Tensor average(const Tensor& x, Options o) {
  if (is_floating(x.dtype())) return mean(x, o);
  const Tensor sums = total(x, o);
  const int64_t count = std::max<int64_t>(x.size() / std::max<int64_t>(sums.size(), 1), 1);
  return sign(sums) * floor_divide(abs(sums), count);
}

// The extremum of no elements is the end of the dtype's range.
Tensor largest(const Tensor& x, Options o) {
  return x.size() > 0 ? max(x, o) : full(total(x, o).shape(), lowest_of(x.dtype()), same_kind(x));
}
Tensor smallest(const Tensor& x, Options o) {
  return x.size() > 0 ? min(x, o) : full(total(x, o).shape(), highest_of(x.dtype()), same_kind(x));
}

template <Tensor (*kFind)(const Tensor&, const ArgOptions&)>
Results position(const Context& c) {
  const Tensor x = c[0];
  const int64_t axis = c.integer("axis", 0);
  const ArgOptions options{axis, c.flag("keepdims", true)};
  if (!c.flag("select_last_index")) return kFind(x, options);
  return extent(x, axis) - 1 - kFind(flip(x, axis), options);
}

template <Tensor (*kScan)(const Tensor&, const CumulativeOptions&)>
Results running(const Context& c) {
  const int64_t axis = c.read_integer(1);
  const bool is_exclusive = c.flag("exclusive");
  const auto directed = [&](const Tensor& x) { return c.flag("reverse") ? flip(x, axis) : x; };
  const Tensor totals = kScan(directed(c[0]), {axis, c[0].dtype(), is_exclusive});
  return directed(is_exclusive ? sliced(totals, axis, 0, -1) : totals);
}

Results log_cumulative_sum(const Context& c) {
  const int64_t axis = c.integer("axis", 0);
  Tensor x = widened(c[0]);
  for (int64_t step = 1; step < extent(x, axis); step *= 2) {
    x = concat(
        {sliced(x, axis, 0, step), logaddexp(sliced(x, axis, step, {}), sliced(x, axis, 0, -step))},
        axis);
  }
  return converted(x, c[0].dtype());
}

/// Before opset 13, these functions took all axes from `axis` on as one.
Tensor over_rows(const Context& c, FunctionRef<Tensor(const Tensor&, int64_t)> f) {
  const Tensor x = c[0];
  const int axis = axis_of(x, c.integer("axis", c.opset() < 13 ? 1 : -1));
  if (c.opset() >= 13 || axis == x.ndim() - 1) return f(x, axis);
  return f(x.reshape({extents(x, 0, axis), extents(x, axis, x.ndim())}), 1).reshape(x.shape());
}

Results softmax(const Context& c) {
  return over_rows(c, [](const Tensor& x, int64_t axis) { return nn::softmax(x, axis); });
}
Results log_softmax(const Context& c) {
  return over_rows(c, [](const Tensor& x, int64_t axis) { return nn::log_softmax(x, axis); });
}
Results hardmax(const Context& c) {
  return over_rows(c, [&](const Tensor& x, int64_t axis) {
    const Tensor places = along(iota(c, extent(x, axis)), axis, x.ndim());
    return x.size() == 0 ? x : converted(places == argmax(x, {axis, true}), x.dtype());
  });
}

Results top_k(const Context& c) {
  const TopKResult top =
      topk(c[0], c.read_integer(1), {c.integer("axis", -1), c.flag("largest", true)});
  return Tensors{top.values, top.indices};
}

constexpr Operator kRows[] = {
    {"ArgMax", position<argmax>},
    {"ArgMin", position<argmin>},
    {"CumProd", running<cumulative_prod>},
    {"CumSum", running<cumulative_sum>},
    {"Hardmax", hardmax},
    {"LogCumSumExp", log_cumulative_sum},
    {"LogSoftmax", log_softmax},
    {"ReduceL1", reduction<l1>},
    {"ReduceL2", reduction<l2>},
    {"ReduceLogSum", reduction<log_sum>},
    {"ReduceLogSumExp", reduction<special::logsumexp>},
    {"ReduceMax", reduction<largest>},
    {"ReduceMean", reduction<average>},
    {"ReduceMin", reduction<smallest>},
    {"ReduceProd", reduction<product>},
    {"ReduceSum", reduction<total>},
    {"ReduceSumSquare", reduction<sum_square>},
    {"Softmax", softmax},
    {"TopK", top_k},
};

}  // namespace

Rows reduction_operators() { return kRows; }

}  // namespace numweft::onnx
