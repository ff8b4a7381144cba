// An element that is read from an array is a copy. A write to it that is meant for the array would
// be lost, so its handle is labelled, and explicit writes refuse it.

#include "base/errors.h"
#include "numweft/core/bindings.h"

namespace numweft {
namespace {

/// The label is the type of the handle's deleter, which owns the plain handle.
struct ElementOwner {
  Tensor element;
  void operator()(TensorData* /*data*/) { element = Tensor(); }
};

}  // namespace

Tensor detail::as_element(const Tensor& copy) {
  return Tensor(std::shared_ptr<TensorData>(copy.shared_internal().get(), ElementOwner{copy}));
}

void detail::require_destination(const char* writer, const Tensor& x) {
  if (std::get_deleter<ElementOwner>(x.shared_internal()) == nullptr) return;
  fail<ValueError>(
      "{}the destination is a copy of an element, so its array would not change; write to the "
      "view x[i, ...], or to a copy() of your own",
      writer != nullptr ? std::string(writer) + ": " : "");
}

}  // namespace numweft
