#include "define.h"

namespace numweft::python {
namespace {

void define_line(nb::module_& scope, const char* name,
                 Tensor (*transform)(const Tensor&, const fft::FftOptions&), const char* doc) {
  scope.def(
      name,
      [=](Argument<Tensor> x, Argument<MaybeInteger> n, Argument<int64_t> axis,
          Argument<MaybeText> norm) {
        const Tensor input = x.get(name);
        const fft::FftOptions options{n.get(name), axis.get(name),
                                      norm.get(name).value_or("backward")};
        return without_gil([&] { return transform(input, options); });
      },
      "x"_a, optional("n"), "axis"_a = -1, "norm"_a.none() = "backward", doc);
}

void define_grid(nb::module_& scope, const char* name,
                 Tensor (*transform)(const Tensor&, const fft::FftnOptions&), const char* doc) {
  scope.def(
      name,
      [=](Argument<Tensor> x, Argument<MaybeDims> s, Argument<MaybeDims> axes,
          Argument<MaybeText> norm) {
        const Tensor input = x.get(name);
        const fft::FftnOptions options{s.get(name), axes.get(name),
                                       norm.get(name).value_or("backward")};
        return without_gil([&] { return transform(input, options); });
      },
      "x"_a, optional("s"), optional("axes"), "norm"_a.none() = "backward", doc);
}

template <auto kTransform>
void define_cosines(nb::module_& scope, const char* name, const char* doc) {
  define(
      scope, name,
      [](const Tensor& x, int64_t type, MaybeInteger n, int64_t axis, const MaybeText& norm,
         MaybeBool orthogonalize) {
        return kTransform(x, {type, n, axis, norm.value_or("backward"), orthogonalize});
      },
      "x"_a, "type"_a = 2, optional("n"), "axis"_a = -1, optional("norm"), nb::kw_only(),
      optional("orthogonalize"), doc);
}

template <auto kTransform>
void define_cosine_grid(nb::module_& scope, const char* name, const char* doc) {
  define(
      scope, name,
      [](const Tensor& x, int64_t type, const MaybeDims& s, const MaybeDims& axes,
         const MaybeText& norm, MaybeBool orthogonalize) {
        return kTransform(x, {type, s, axes, norm.value_or("backward"), orthogonalize});
      },
      "x"_a, "type"_a = 2, optional("s"), optional("axes"), optional("norm"), nb::kw_only(),
      optional("orthogonalize"), doc);
}

template <auto kFrequencies>
void define_frequencies(nb::module_& scope, const char* name, const char* doc) {
  define(
      scope, name,
      [](int64_t n, double d, MaybeDType dtype, MaybeDevice device) {
        return kFrequencies(n, {d, dtype, device});
      },
      "n"_a, "d"_a = 1.0, nb::kw_only(), optional("dtype"), optional("device"), doc);
}

template <auto kShift>
void define_shift(nb::module_& scope, const char* name, const char* doc) {
  define(
      scope, name,
      [](const Tensor& x, const std::optional<Axes>& axes) {
        return kShift(x, axes.value_or(Axes()));
      },
      "x"_a, optional("axes"), doc);
}

}  // namespace

void bind_fft(nb::module_& module) {
  nb::module_ scope = area(module, "fft");
  define_line(scope, "fft", fft::fft, "The Fourier transform along an axis, cut or padded to n.");
  define_line(scope, "ifft", fft::ifft, "The inverse of fft.");
  define_line(scope, "rfft", fft::rfft,
              "The first n // 2 + 1 terms of the transform of a real signal.");
  define_line(scope, "irfft", fft::irfft, "The inverse of rfft. A signal of odd length needs n.");
  define_line(scope, "hfft", fft::hfft,
              "The real spectrum of a Hermitian signal, from half of it.");
  define_line(scope, "ihfft", fft::ihfft, "The inverse of hfft.");
  define_line(scope, "fwht", fft::fwht,
              "The Walsh-Hadamard transform in natural order, of a power of two of elements.");
  define_grid(scope, "fftn", fft::fftn, "The Fourier transform along several axes, or all.");
  define_grid(scope, "ifftn", fft::ifftn, "The inverse of fftn.");
  define_grid(scope, "rfftn", fft::rfftn, "fftn of a real array, with half of the last axis.");
  define_grid(scope, "irfftn", fft::irfftn, "The inverse of rfftn.");
  define_grid(scope, "fft2", fft::fft2, "fftn along the last two axes.");
  define_grid(scope, "ifft2", fft::ifft2, "The inverse of fft2.");
  define_grid(scope, "rfft2", fft::rfft2, "rfftn along the last two axes.");
  define_grid(scope, "irfft2", fft::irfft2, "The inverse of rfft2.");
  define_cosines<fft::dct>(scope, "dct", "The discrete cosine transform, of a type from 1 to 4.");
  define_cosines<fft::idct>(scope, "idct", "The inverse of dct.");
  define_cosines<fft::dst>(scope, "dst", "The discrete sine transform, of a type from 1 to 4.");
  define_cosines<fft::idst>(scope, "idst", "The inverse of dst.");
  define_cosine_grid<fft::dctn>(scope, "dctn", "dct along several axes, or all.");
  define_cosine_grid<fft::idctn>(scope, "idctn", "The inverse of dctn.");
  define_cosine_grid<fft::dstn>(scope, "dstn", "dst along several axes, or all.");
  define_cosine_grid<fft::idstn>(scope, "idstn", "The inverse of dstn.");
  define_frequencies<fft::fftfreq>(
      scope, "fftfreq", "The frequencies of fft's terms, for n samples that are d apart.");
  define_frequencies<fft::rfftfreq>(
      scope, "rfftfreq", "The frequencies of rfft's terms, for n samples that are d apart.");
  define_shift<fft::fftshift>(scope, "fftshift", "Moves the frequency 0 to the middle.");
  define_shift<fft::ifftshift>(scope, "ifftshift", "The inverse of fftshift.");
}

}  // namespace numweft::python
