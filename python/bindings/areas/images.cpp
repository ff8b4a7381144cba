#include "define.h"

namespace numweft::python {
namespace {

struct Padding {
  Dims zeros{0};
  bool is_same = false;
};

struct Factors {
  std::vector<double> values;
};

}  // namespace

template <>
struct Converter<Padding> {
  static constexpr auto kName = nb::detail::const_name("int | collections.abc.Sequence[int] | str");
  static Padding convert(nb::handle object) {
    if (!nb::isinstance<nb::str>(object)) return {python::convert<Dims>(object)};
    const auto name = python::convert<std::string>(object);
    if (name != "same" && name != "valid")
      throw ValueError(R"(padding is numbers, "same" or "valid")");
    return {.is_same = name == "same"};
  }
};

template <>
struct Converter<Factors> {
  static constexpr auto kName = nb::detail::const_name("float | collections.abc.Sequence[float]");
  static Factors convert(nb::handle object) {
    if (as_scalar(object)) return {{python::convert<double>(object)}};
    return {python::convert<std::vector<double>>(object)};
  }
};

namespace {

template <auto kConvolve>
void define_conv(nb::module_& scope, const char* name) {
  define(
      scope, name,
      [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias, const Dims& stride,
         const Padding& padding, const Dims& dilation, int64_t groups, const MaybeText& activation,
         const std::string& precision) {
        return kConvolve(x, weight, bias,
                         {stride, padding.zeros, dilation, groups, activation.value_or(""),
                          padding.is_same, precision});
      },
      "x"_a, "weight"_a, optional("bias"), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, nb::kw_only(), optional("activation"), "precision"_a = "full",
      "Slides a weight of [out, in / groups, taps...] over x. The bias and the activation run in "
      "the same kernel.");
}

template <auto kConvolve>
void define_transposed(nb::module_& scope, const char* name) {
  define(
      scope, name,
      [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias, const Dims& stride,
         const Dims& padding, const Dims& output_padding, int64_t groups, const Dims& dilation,
         const MaybeText& activation, const std::string& precision) {
        return kConvolve(x, weight, bias,
                         {stride, padding, output_padding, groups, dilation,
                          activation.value_or(""), precision});
      },
      "x"_a, "weight"_a, optional("bias"), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1, nb::kw_only(), optional("activation"),
      "precision"_a = "full",
      "The transpose of a convolution, with a weight of [in, out / groups, taps...].");
}

}  // namespace

void bind_images(nb::module_& module) {
  nb::module_ scope = area(module, "nn");
  define_conv<nn::conv1d>(scope, "conv1d");
  define_conv<nn::conv2d>(scope, "conv2d");
  define_conv<nn::conv3d>(scope, "conv3d");
  define_transposed<nn::conv_transpose1d>(scope, "conv_transpose1d");
  define_transposed<nn::conv_transpose2d>(scope, "conv_transpose2d");
  define_transposed<nn::conv_transpose3d>(scope, "conv_transpose3d");
  define(
      scope, "interpolate",
      [](const Tensor& x, const MaybeDims& size, const std::optional<Factors>& factors,
         const std::string& mode, MaybeBool align_corners) {
        return nn::interpolate(
            x, {size, factors.value_or(Factors()).values, mode, align_corners.value_or(false)});
      },
      "x"_a, optional("size"), optional("scale_factor"), "mode"_a = "nearest",
      optional("align_corners"),
      "Resamples every axis after the second: nearest, nearest-exact, linear, bilinear, trilinear "
      "or bicubic.");
  define(scope, "pixel_shuffle", nn::pixel_shuffle, "x"_a, "upscale_factor"_a,
         "Moves squares of channels into the height and the width.");
}

}  // namespace numweft::python
