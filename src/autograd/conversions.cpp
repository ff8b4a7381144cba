// Refuses to convert an array that is being differentiated to a Python number or to another
// library's array, which would silently lose its gradient.

#include "autograd/tape.h"
#include "base/errors.h"
#include "numweft/core/bindings.h"

namespace numweft {
namespace {

void refuse_if_differentiated(const char* reader, const Tensor& x, const Transform* excepted) {
  require_readable(reader, x);
  // `require_readable` has ruled out batching, so any transform that still takes part is
  // differentiating `x`.
  const Tensor live = without_idle_tags(reader, x);
  const Transform* const transform = innermost_transform({&live, 1});
  if (transform == nullptr || transform == excepted) return;
  fail<TypeError>(
      "{}: this array is being differentiated, and no gradient would come back through another "
      "library or a Python number; use numweft's functions on it, or make it a constant with "
      "stop_gradient",
      reader);
}

}  // namespace

void detail::require_values(const char* reader, const Tensor& x, const char* remedy) {
  require_readable(reader, x, remedy);
}

void detail::require_constant(const char* reader, const Tensor& x) {
  refuse_if_differentiated(reader, x, nullptr);
}

void detail::require_constant_inside_grad(const char* reader, const Tensor& x) {
  refuse_if_differentiated(reader, x, &autograd::Tape::outermost());
}

}  // namespace numweft
