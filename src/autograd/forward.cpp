// Forward mode: each tagged root carries its tangent, which every operation brings up to date.

#include "autograd/checks.h"
#include "autograd/custom.h"
#include "autograd/shadow.h"
#include "numweft/creation.h"
#include "ops/copies.h"

namespace numweft {
namespace {

using namespace autograd;

struct TangentTag final : TransformTag {
  /// The tangent has the strides of the root, and each write to the root is mirrored in it.
  Tensor tangent;
  uint64_t version = 0;
};

class Tangents final : public FunctionTransform {
 public:
  Tensor paired(const Tensor& primal, const Tensor& tangent, bool writable = true) {
    auto tag = std::make_shared<TangentTag>();
    tag->tangent = as_shadow(tangent, primal.internal());
    tag->version = version_of(primal);
    return wrap(primal, std::move(tag), writable);
  }

  std::optional<Tensor> tangent_of(std::string_view operation, const Tensor& x) const {
    if (!owns(x)) return std::nullopt;
    check_unchanged(operation, x, tag_of(x).version);
    return view_of_shadow(tag_of(x).tangent, root_of(x).layout, x.internal().layout);
  }

  Tensors apply(const Call& call) override {
    if (std::optional<Tensors> results = composed(call)) return std::move(*results);
    const Tensors inputs = unwrap(call.inputs);
    const Call inner = call.with_inputs(inputs);
    Tensors results = apply_many(inner);
    if (!has_derivative(call, results)) return results;
    return paired(results, call.operation.derivatives->forward(
                               inner, results, tangents_of(call.name(), call.inputs)));
  }

  void write(std::string_view operation, const Tensor& destination, const Tensor& source) override {
    if (!is_floating(destination.dtype()))
      return write_in_place(operation, destination, unwrap(source));
    const std::optional<Tensor> incoming = tangent_of(operation, source);
    if (!owns(destination)) {
      check_can_follow(operation, root_of(destination));
      auto tag = std::make_shared<TangentTag>();
      tag->tangent = zero_shadow(root_of(destination));
      tag->version = version_of(destination);
      adopt(destination, std::move(tag));
    }
    const Tensor place = *tangent_of(operation, destination);
    write_in_place(operation, unwrap(destination), unwrap(source));
    tag_of(destination).version = version_of(destination);
    incoming ? write_in_place(operation, place, *incoming) : assign(operation, place, 0);
  }

  // The user gave only a VJP. That is linear in its cotangents, so the JVP is its transpose, which
  // is found by taking the VJP of the backward function itself.
  Tensors apply_custom(const Custom& custom, const Tensors& inputs) override {
    const Tensors primals = unwrap(inputs);
    CustomForward results = custom.run_forward(*this, primals);
    Tensors cotangents;
    std::vector<size_t> floating;
    Tensors start;
    for (Tensor& output : results.outputs) {
      output = exclusive(std::move(output));
      cotangents.push_back(zeros_like(output));
      if (!is_floating(output.dtype())) continue;
      floating.push_back(cotangents.size() - 1);
      start.push_back(cotangents.back());
    }
    const auto backward = [&](const Tensors& given) {
      for (size_t i = 0; i < given.size(); ++i) cotangents[floating[i]] = given[i];
      Tensors found;
      for (const std::optional<Tensor>& x :
           custom.run_backward(primals, results.residuals, cotangents)) {
        found.push_back(x ? *x : zeros_like(primals[found.size()]));
      }
      return found;
    };
    const Tensors found = vjp(backward, start).pullback(tangents_of("custom_vjp", inputs));
    OptionalTensors tangents(results.outputs.size());
    for (size_t i = 0; i < found.size(); ++i) tangents[floating[i]] = found[i];
    return paired(results.outputs, tangents);
  }

 private:
  static TangentTag& tag_of(const Tensor& x) { return static_cast<TangentTag&>(*root_of(x).tag); }

  OptionalTensors tangents_of(std::string_view operation, std::span<const Tensor> tensors) const {
    OptionalTensors tangents;
    for (const Tensor& x : tensors) tangents.push_back(tangent_of(operation, x));
    return tangents;
  }

  Tensors paired(Tensors results, const OptionalTensors& tangents) {
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (tangents[i]) results[i] = paired(results[i], *tangents[i]);
    }
    return results;
  }
};

}  // namespace

JvpResult jvp(const ArrayFunction& f, const Tensors& primals, const Tensors& tangents) {
  if (primals.size() != tangents.size())
    fail<ValueError>("jvp: {} tangents were given for {} arrays", tangents.size(), primals.size());
  const Opened<Tangents> transform;
  Tensors pairs;
  for (size_t i = 0; i < primals.size(); ++i) {
    require_floating("jvp", "an argument", primals[i]);
    pairs.push_back(transform->paired(dense(primals[i]), fitted("jvp", tangents[i], primals[i]),
                                      /*writable=*/false));
  }
  JvpResult result{f(pairs), {}};
  for (Tensor& output : result.outputs) {
    output = without_idle_tags("jvp", output);
    const std::optional<Tensor> tangent = transform->tangent_of("jvp", output);
    result.tangents.push_back(tangent ? *tangent : zeros_like(output));
    output = transform->unwrap(output);
  }
  return result;
}

}  // namespace numweft
