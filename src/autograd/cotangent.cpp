#include "autograd/cotangent.h"

#include "autograd/shadow.h"
#include "numweft/elementwise.h"

namespace numweft::autograd {
namespace {

/// Whether the part is smaller than its root, and contains no element twice.
bool is_proper(const Part& part) {
  return element_count(part.view.shape) < element_count(part.root.layout.shape) &&
         !may_overlap_itself(part.view.shape, part.view.strides);
}

}  // namespace

Part::Part(const Tensor& x)
    : root{nullptr, &backend_of(x), x.dtype(), true, root_of(x).layout},
      view(x.internal().layout) {}

OptionalTensors values_of(const Cotangents& cotangents) {
  OptionalTensors values(cotangents.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (cotangents[i]) values[i] = cotangents[i]->values;
  }
  return values;
}

Cotangents shared_cotangents(OptionalTensors values) {
  Cotangents cotangents(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i]) cotangents[i] = {std::move(*values[i])};
  }
  return cotangents;
}

Tensor writable_shadow(const Cotangent& cotangent, const TensorData& root) {
  return as_shadow(cotangent.is_own ? cotangent.values : cotangent.values.copy(), root);
}

void accumulate(std::optional<Cotangent>& sum, Cotangent term) {
  if (term.part != nullptr) {
    const auto& [root, view] = *term.part;
    const Tensor values = summed_over_repeats(term.values, view);
    Part distinct = *term.part;
    distinct.view.shape = values.shape();
    if (sum && is_proper(distinct)) {
      sum = {writable_shadow(*sum, root), true};
      if (values.size() > 0) view_of_shadow(sum->values, root.layout, distinct.view) += values;
      return;
    }
    // `spread_over_root` writes a proper part into newly allocated zeros, which the pass then owns.
    term = {spread_over_root(values, root, distinct.view), is_proper(distinct)};
  }
  sum = sum ? Cotangent{sum->values + term.values, true} : std::move(term);
}

}  // namespace numweft::autograd
