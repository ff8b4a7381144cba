// Random numbers. They are the library's own, so a seed gives other ones than in other runtimes.

#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

// The operators whose names end in "Like" have an input in place of the attribute `shape`.
Dims shape_of(const Context& c) {
  return c.has(0) ? c.outline(0).shape() : Dims(c.integers("shape"));
}
DType dtype_of_draw(const Context& c) {
  return c.dtype("dtype", c.has(0) ? c.outline(0).dtype() : float32);
}

Results normal(const Context& c) {
  return c.generator().normal(c.real("mean", 0), c.real("scale", 1), shape_of(c),
                              {dtype_of_draw(c)});
}

Results uniform(const Context& c) {
  return c.generator().uniform(c.real("low", 0), c.real("high", 1), shape_of(c),
                               {dtype_of_draw(c)});
}

Results bernoulli(const Context& c) {
  const Tensor chances = as_floats(c[0]);
  return converted(c.generator().random(chances.shape(), {chances.dtype()}) < chances,
                   dtype_of_draw(c));
}

/// The Gumbel-max trick.
Results multinomial(const Context& c) {
  const Tensor logits = expand_dims(as_floats(c.ranked(0, 2, 2)), 1);
  const Dims shape{logits.shape()[0], c.integer("sample_size", 1), logits.shape()[2]};
  const Tensor noise = -log(-log(c.generator().random(shape, {logits.dtype()})));
  return converted(argmax(logits + noise, {-1}), c.dtype("dtype", int32));
}

Results dropout(const Context& c) {
  const Tensor x = c[0];
  const bool is_training = c.has(2) && c.read_integer(2) != 0;
  const double ratio = !is_training ? 0 : c.has(1) ? c.read_real(1) : 0.5;
  if (ratio == 0) return Tensors{x, broadcast_to(ones({}, c.of(bool_)), x.shape())};
  const Tensor kept = c.generator().random(x.shape(), {float32}) >= ratio;
  return Tensors{where(kept, x / (1 - ratio), 0), kept};
}

constexpr int kNever = Operator::kNeverFolds;
constexpr Operator kRows[] = {
    {"Bernoulli", bernoulli, kNever},       {"Dropout", dropout, kNever},
    {"Multinomial", multinomial, kNever},   {"RandomNormal", normal, kNever},
    {"RandomNormalLike", normal, kNever},   {"RandomUniform", uniform, kNever},
    {"RandomUniformLike", uniform, kNever},
};

}  // namespace

Rows random_operators() { return kRows; }

}  // namespace numweft::onnx
