#include "define.h"

namespace numweft::python {

void bind_attention(nb::module_& module) {
  nb::module_ scope = area(module, "nn");
  define(
      scope, "attention",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const MaybeTensor& mask, bool causal,
         std::optional<double> scale, const MaybeTensor& key_lengths,
         const MaybeTensor& query_lengths, MaybeInteger window, std::optional<double> softcap,
         double dropout, const std::optional<random::Generator>& generator,
         const std::string& precision) {
        return nn::attention(q, k, v,
                             {mask, causal, scale, key_lengths, query_lengths, window, softcap,
                              dropout, generator, precision});
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), optional("mask"), "causal"_a = false, optional("scale"),
      optional("key_lengths"), optional("query_lengths"), optional("window"), optional("softcap"),
      "dropout"_a = 0.0, optional("generator"), "precision"_a = "full",
      "softmax(q @ k.mT * scale) @ v on [batch, heads, length, width], without the scores in "
      "memory.");
  define(
      scope, "rope",
      [](const Tensor& x, const Tensor& positions, double base, bool interleaved) {
        return nn::rope(x, positions, {base, interleaved});
      },
      "x"_a, "positions"_a, nb::kw_only(), "base"_a = 10000.0, "interleaved"_a = false,
      "Rotary position embedding: turns each pair of x by its position times its frequency.");
}

}  // namespace numweft::python
