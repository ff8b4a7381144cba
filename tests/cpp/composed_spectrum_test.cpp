// The GPUs' eigh and svd, on the CPU, which takes them only for large matrices. A machine without a
// CUDA card would otherwise not run them in double precision.

#include <gtest/gtest.h>

#include "linalg/spectral/spectral.h"
#include "numweft/numweft.h"

namespace numweft::linalg {
namespace {

class ComposedSpectrum : public testing::TestWithParam<DType> {
 protected:
  /// Of full rank, and of rank 2.
  static Tensor matrices(int64_t side) {
    const Tensor draws = random::default_rng(0, Device())
                             .standard_normal({2, 1, side, side}, {real_dtype(GetParam())});
    const Tensor full =
        is_complex(GetParam()) ? draws[0] + draws[1] * std::complex<double>(0, 1) : draws[0];
    return concat({full, matmul(columns(full, 0, 2), rows(full, 0, 2))}, 0) / 8;
  }

  static void expect_close(const Tensor& found, const Tensor& a) {
    const Tensor unit = matrix_norm(a, {.ord = 1.0}) * (epsilon_of(a) * double(rows_of(a)));
    EXPECT_LT((matrix_norm(found - a, {.ord = 1.0}) / unit).max().item<double>(), 30);
  }

  static void expect_factors(const Spectrum& found, const Tensor& right, const Tensor& a) {
    expect_close(matmul(found.left * found.values, adjoint(right)), a);
    for (const Tensor& q : {found.left, right})
      expect_close(matmul(adjoint(q), q), identity(a, rows_of(a)));
  }

  static void expect_values(const Tensor& found, const Tensor& expected) {
    const Tensor eye = identity(found, columns_of(found));
    expect_close(eye * found, eye * expand_dims(expected, 1));
  }
};

TEST_P(ComposedSpectrum, Eigh) {
  for (const int64_t side : {3, 16, 17, 70}) {
    const Tensor a = hermitian_part(matrices(side));
    const Spectrum found = spectral::composed_eigh(a, true);
    expect_factors(found, found.left, a);
    expect_values(spectral::composed_eigh(a, false).values, eigvalsh(a));
  }
}

TEST_P(ComposedSpectrum, Svd) {
  for (const int64_t side : {3, 16, 17, 70}) {
    const Tensor a = matrices(side);
    const Spectrum found = spectral::composed_svd(a, true);
    expect_factors(found, found.right, a);
    expect_values(spectral::composed_svd(a, false).values, svdvals(a));
  }
}

INSTANTIATE_TEST_SUITE_P(, ComposedSpectrum,
                         testing::Values(float32, float64, complex64, complex128));

}  // namespace
}  // namespace numweft::linalg
