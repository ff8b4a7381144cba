// `vjp` and `grad`.

#include <algorithm>

#include "autograd/checks.h"
#include "autograd/shadow.h"
#include "autograd/tape.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/memory_order.h"

namespace numweft {
namespace {

/// Like `exclusive`, but the gradient of a channels-last image is channels-last.
Tensor exclusive_like(Tensor&& gradient, const Tensor& primal) {
  if (primal.ndim() < 4 || !is_channels_last(primal))
    return autograd::exclusive(std::move(gradient));
  const Dims order = channels_last_order(primal.ndim());
  Tensor moved = permute_dims(gradient, order);
  gradient = Tensor();
  return permute_dims(autograd::exclusive(std::move(moved)), inverse_of(order));
}

using autograd::Leaf;

/// A function that has run on a tape of its own.
class Recording {
 public:
  /// It leaves the function's results in `outputs`.
  Recording(std::string_view name, const ArrayFunction& f, const Tensors& primals, Tensors& outputs)
      : name_(name) {
    const Opened<autograd::Tape> tape;
    Tensors watched;
    for (const Tensor& primal : primals) {
      autograd::require_floating(name, "an argument", primal);
      leaves_.push_back(std::make_shared<Leaf>());
      watched.push_back(tape->watch(primal, leaves_.back()));
      primals_.push_back(stand_in_for(primal));
    }
    outputs = f(watched);
    for (Tensor& output : outputs) {
      output = without_idle_tags(name, output);
      edges_.push_back(tape->edge_of(name, output));
      outputs_.push_back(stand_in_for(output));
      output = tape->unwrap(output);
    }
  }

  Tensors pull_back(const OptionalTensors& cotangents, bool releases) const {
    if (cotangents.size() != outputs_.size()) {
      fail<ValueError>("{}: {} cotangents were given for {} results", name_, cotangents.size(),
                       outputs_.size());
    }
    std::vector<autograd::Seed> seeds;
    for (size_t i = 0; i < cotangents.size(); ++i) {
      if (cotangents[i] && is_floating(outputs_[i].dtype()))
        seeds.push_back({edges_[i], autograd::fitted(name_, *cotangents[i], outputs_[i])});
    }
    std::map<const Leaf*, Tensor> found;
    autograd::run_backward(seeds, releases, [&](Leaf& leaf, Tensor&& gradient) {
      found[&leaf] = std::move(gradient);
    });
    Tensors gradients;
    for (size_t i = 0; i < leaves_.size(); ++i) {
      const auto entry = found.find(leaves_[i].get());
      gradients.push_back(entry != found.end()
                              ? exclusive_like(std::move(entry->second), primals_[i])
                              : zeros_like(primals_[i]));
    }
    return gradients;
  }

 private:
  std::string_view name_;
  std::vector<std::shared_ptr<Leaf>> leaves_;
  std::vector<autograd::Edge> edges_;
  // These are stand-ins, which keep shapes and dtypes but no memory.
  Tensors primals_;
  Tensors outputs_;
};

}  // namespace

VjpResult vjp(const ArrayFunction& f, const Tensors& primals) {
  VjpResult result;
  const auto recording = std::make_shared<const Recording>("vjp", f, primals, result.outputs);
  result.pullback = [recording](const OptionalTensors& cotangents) {
    return recording->pull_back(cotangents, false);
  };
  return result;
}

std::function<ValueAndGrad(const Tensors&)> value_and_grad(ArrayFunction f) {
  return [f = std::move(f)](const Tensors& primals) {
    Tensors outputs;
    const Recording recording("grad", f, primals, outputs);
    if (outputs.empty()) fail<ValueError>("grad: the function gave no array");
    const Tensor& value = outputs[0];
    autograd::require_floating("grad", "the function's result", value);
    if (value.size() != 1 || is_complex(value.dtype())) {
      fail<TypeError>(
          "grad: the function must give one real number, not shape {} and dtype {}; use vjp or "
          "jacrev",
          value.shape(), value.dtype());
    }
    OptionalTensors seeds(outputs.size());
    seeds[0] = ones_like(value);
    return ValueAndGrad{
        value, recording.pull_back(seeds, true), {outputs.begin() + 1, outputs.end()}};
  };
}

}  // namespace numweft
