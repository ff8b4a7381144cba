// The discrete cosine and sine transforms, as Fourier transforms with twiddle factors.

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "fft/lines.h"
#include "fft/tables.h"
#include "numweft/elementwise.h"
#include "numweft/fft.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/rule_helpers.h"

namespace numweft::fft {
namespace {

using ir::Value;
using std::numbers::sqrt2;

/// (along - i across), times the conjugate of the twiddle factor.
constexpr Elementwise kTurned{.name = "dct",
                              .doc = "",
                              .dtypes = Dtypes::kFloating,
                              .value = [](Value along, Value across, Value twiddle) {
                                return ir::complex(ir::real(along), -ir::real(across)) *
                                       ir::complex(ir::real(twiddle), -ir::imag(twiddle));
                              }};

Tensor part(const Tensor& x, const Slice& slice) { return x[{ellipsis, slice}]; }
Tensor reversed(const Tensor& x) { return flip(x, -1); }

/// The first `count` powers of exp(-πi / 2n).
Tensor twiddles(const char* kind, int64_t n, int64_t count, const Tensor& like) {
  return cached_table(kind, n, like, [&] {
    return tabulate(count, [&](int64_t k) { return root_of_unity(k, 4 * n); });
  });
}

/// A copy in which the elements of a slice are multiplied by `factor`.
Tensor scaled_at(const Tensor& x, const Slice& slice, double factor) {
  Tensor copy = x.copy();
  copyto(part(copy, slice), part(x, slice) * factor);
  return copy;
}

Tensor alternated(const Tensor& x) { return scaled_at(x, {1, {}, 2}, -1); }

/// An array like `x`, from its even elements, and from its odd ones backwards.
Tensor interleaved(const Tensor& x, const Tensor& even, const Tensor& odd) {
  Tensor result = zeros_like(x);
  copyto(part(result, {0, {}, 2}), even);
  copyto(part(result, {1, {}, 2}), reversed(odd));
  return result;
}

/// Makhoul's method: the even elements, and then the odd ones backwards, make one real transform.
Tensor second_cosines(const Tensor& x, int64_t n, double scale) {
  const Tensor folded = concat({part(x, {0, {}, 2}), reversed(part(x, {1, {}, 2}))}, -1);
  const Tensor terms = transform_from_real(folded, 2 * scale) * twiddles("dct", n, n / 2 + 1, x);
  return concat({real(terms), -reversed(imag(part(terms, {1, (n + 1) / 2})))}, -1);
}

/// The steps of the second type, backwards.
Tensor third_cosines(const Tensor& x, int64_t n, double scale) {
  const int64_t half = n / 2 + 1;
  const Tensor mirrored =
      concat({zeros_like(part(x, {0, 1})), reversed(part(x, {n - half + 1}))}, -1);
  const Tensor folded = transform_to_real(
      apply_elementwise(kTurned, {{part(x, {0, half}), mirrored, twiddles("dct", n, half, x)}}), n,
      scale);
  return interleaved(x, part(folded, {0, (n + 1) / 2}), part(folded, {(n + 1) / 2}));
}

/// For an even length, the elements pair up as complex numbers, in a transform of half the length.
Tensor paired_fourth_cosines(const Tensor& x, int64_t n, double scale) {
  const Tensor before = cached_table("dct4_before", n, x, [&] {
    return tabulate(n / 2, [&](int64_t j) { return root_of_unity(4 * j + 1, 8 * n); });
  });
  const Tensor after = cached_table("dct4_after", n, x, [&] {
    return tabulate(n / 2, [&](int64_t k) { return std::conj(root_of_unity(k, 2 * n)); });
  });
  const Tensor pairs =
      apply_elementwise(kTurned, {{part(x, {0, {}, 2}), reversed(part(x, {1, {}, 2})), before}});
  const Tensor terms = transform_complex(pairs, true, 2 * scale) * after;
  return interleaved(x, real(terms), imag(terms));
}

Tensor fourth_cosines(const Tensor& x, int64_t n, double scale) {
  if (n % 2 == 0) return paired_fourth_cosines(x, n, scale);
  const Tensor turns = twiddles("dct4", n, n, x);
  const Tensor terms = part(transform_complex(resized(x * turns, 2 * n), false), {0, n});
  return real(terms * turns * (root_of_unity(1, 8 * n) * (2 * scale)));
}

/// Along the last axis of real floats.
Tensor cosines(const Tensor& x, int64_t type, double scale, bool orthogonalize) {
  const int64_t n = x.shape().back();
  if (type == 4) return fourth_cosines(x, n, scale);
  // To be orthogonal, the terms on an axis of symmetry need a weight of their own.
  const Slice ends{0, {}, type == 1 ? n - 1 : n};
  const Tensor input = orthogonalize && type != 2 ? scaled_at(x, ends, sqrt2) : x;
  const Tensor result =
      type == 2 ? second_cosines(input, n, scale)
      : type == 3
          ? third_cosines(input, n, scale)
          : real(transform_from_real(concat({input, reversed(part(input, {1, -1}))}, -1), scale));
  return orthogonalize && type != 3 ? scaled_at(result, ends, 1 / sqrt2) : result;
}

Tensor sines(const Tensor& x, int64_t type, double scale, bool orthogonalize) {
  if (type == 2) return reversed(cosines(alternated(x), type, scale, orthogonalize));
  if (type != 1) return alternated(cosines(reversed(x), type, scale, orthogonalize));
  const Tensor zero = zeros_like(part(x, {0, 1}));
  const Tensor odd = concat({zero, -x, zero, reversed(x)}, -1);
  return imag(part(transform_from_real(odd, scale), {1, -1}));
}

struct Kind {
  std::string_view name;
  bool is_sine;
  bool is_inverse;
};

Tensor along(const Kind& kind, const Tensor& x, const DctOptions& options) {
  if (is_complex(x.dtype())) {
    return along(kind, real(x), options) +
           along(kind, imag(x), options) * std::complex<double>(0, 1);
  }
  if (options.type < 1 || options.type > 4)
    fail<ValueError>("{}: type is {}, but must be from 1 to 4", kind.name, options.type);
  choice_of(kind.name, "norm", options.norm, {"backward", "forward", "ortho"});
  const int axis = normalize_axis(kind.name, options.axis, x.ndim());
  const int64_t n = options.n.value_or(x.shape()[axis]);
  const int least = options.type == 1 && !kind.is_sine ? 2 : 1;
  if (n < least)
    fail<ValueError>("{}: the signal's length is {}, but must be {} or more", kind.name, n, least);
  // The period of the symmetric signal that the elements stand for.
  const double period = 2 * (static_cast<double>(n) + (options.type > 1 ? 0
                                                       : kind.is_sine   ? 1
                                                                        : -1));
  const bool is_ortho = options.norm == "ortho";
  const double scale = is_ortho                                          ? 1 / std::sqrt(period)
                       : (options.norm == "backward") == kind.is_inverse ? 1 / period
                                                                         : 1;
  // The second and the third type undo each other, and the other two undo themselves.
  const bool swaps = kind.is_inverse && (options.type == 2 || options.type == 3);
  const Tensor lines = resized(as_floats(moveaxis(x, axis, -1)), n);
  return moveaxis((kind.is_sine ? sines : cosines)(lines, swaps ? 5 - options.type : options.type,
                                                   scale, options.orthogonalize.value_or(is_ortho)),
                  -1, axis);
}

Tensor over(const Kind& kind, Tensor x, const DctnOptions& options) {
  Dims axes = options.axes.value_or(Dims());
  for (int d = options.s ? -options.s->size() : -x.ndim(); !options.axes && d < 0; ++d)
    axes.push_back(d);
  if (options.s && options.s->size() != axes.size())
    fail<ValueError>("{}: the lengths {} do not fit the axes {}", kind.name, *options.s, axes);
  axis_mask(kind.name, axes, x.ndim());
  if (axes.empty()) return x.copy();
  for (int i = 0; i < axes.size(); ++i) {
    DctOptions one{options.type, {}, axes[i], options.norm, options.orthogonalize};
    if (options.s && (*options.s)[i] != -1) one.n = (*options.s)[i];
    x = along(kind, x, one);
  }
  return x;
}

}  // namespace

Tensor dct(const Tensor& x, const DctOptions& options) {
  return along({"dct", false, false}, x, options);
}
Tensor idct(const Tensor& x, const DctOptions& options) {
  return along({"idct", false, true}, x, options);
}
Tensor dst(const Tensor& x, const DctOptions& options) {
  return along({"dst", true, false}, x, options);
}
Tensor idst(const Tensor& x, const DctOptions& options) {
  return along({"idst", true, true}, x, options);
}
Tensor dctn(const Tensor& x, const DctnOptions& options) {
  return over({"dctn", false, false}, x, options);
}
Tensor idctn(const Tensor& x, const DctnOptions& options) {
  return over({"idctn", false, true}, x, options);
}
Tensor dstn(const Tensor& x, const DctnOptions& options) {
  return over({"dstn", true, false}, x, options);
}
Tensor idstn(const Tensor& x, const DctnOptions& options) {
  return over({"idstn", true, true}, x, options);
}

}  // namespace numweft::fft
