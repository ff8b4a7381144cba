#include "sparse/iterative/ritz.h"

#include <numeric>

namespace numweft::sparse::linalg {
namespace {

using Complex = std::complex<double>;

/// Exchanges the eigenvalues at `k` and `k + 1` of a triangular `t`, by a rotation that `z` takes
/// too.
void exchange(std::vector<Complex>& t, std::vector<Complex>& z, int64_t side, int64_t k) {
  // (top, bottom) is the 2 by 2 block's eigenvector for the second eigenvalue, which must come
  // first.
  Complex top = t[k * side + k + 1];
  Complex bottom = t[(k + 1) * side + k + 1] - t[k * side + k];
  const double length = std::hypot(std::abs(top), std::abs(bottom));
  if (length == 0) return;
  top /= length;
  bottom /= length;
  const auto rotate = [](Complex& x, Complex& y, Complex c, Complex s) {
    std::tie(x, y) = std::pair(c * x + s * y, std::conj(c) * y - std::conj(s) * x);
  };
  for (int64_t i = k; i < side; ++i)
    rotate(t[k * side + i], t[(k + 1) * side + i], std::conj(top), std::conj(bottom));
  for (int64_t i = 0; i <= k + 1; ++i) rotate(t[i * side + k], t[i * side + k + 1], top, bottom);
  for (int64_t i = 0; i < side; ++i) rotate(z[i * side + k], z[i * side + k + 1], top, bottom);
  t[(k + 1) * side + k] = 0;
}

}  // namespace

Preference::Preference(std::string_view name, std::string_view which, bool is_hermitian)
    : which_(which) {
  if (is_hermitian) {
    choice_of(name, "which", which, {"LM", "SM", "LA", "SA", "BE"});
  } else {
    choice_of(name, "which", which, {"LM", "SM", "LR", "SR", "LI", "SI"});
  }
}

double Preference::merit(Complex value, bool is_real) const {
  // For a real matrix, conjugate pairs rank equally, as in ARPACK.
  const double imaginary = is_real ? std::abs(value.imag()) : value.imag();
  const double size = which_[1] == 'M'   ? std::abs(value)
                      : which_[1] == 'I' ? imaginary
                                         : value.real();
  return which_[0] == 'S' ? -size : size;
}

std::vector<int64_t> Preference::order(const std::vector<Complex>& values, bool is_real) const {
  std::vector<int64_t> sorted(values.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](int64_t i) { return merit(values[i], is_real); });
  if (!wants_both_ends()) return sorted;
  std::vector<int64_t> alternating;
  for (size_t i = 0; i < sorted.size(); ++i)
    alternating.push_back(sorted[i % 2 == 0 ? i / 2 : sorted.size() - 1 - i / 2]);
  return alternating;
}

RitzValues::RitzValues(const Tensor& square, bool is_hermitian, const Preference& preference)
    : is_real_(!is_complex(square.dtype())) {
  const int64_t side = square.shape()[0];
  const CreationOptions on_host{.device = Device()};
  if (is_hermitian) {
    const auto [values, vectors] = dense::eigh(square);
    const Tensor order = asarray(preference.order(values.to_vector<Complex>(), is_real_), on_host);
    values_ = gather_vector(values, order).to_vector<Complex>();
    vectors_ = take(vectors, order, 1);
  } else {
    dense::SchurResult schur = dense::schur(square);
    if (is_real_) schur = dense::rsf2csf(schur.t, schur.z);
    const std::vector<Complex> diagonal = dense::diagonal(schur.t).to_vector<Complex>();
    std::vector<Complex> t = schur.t.to_vector<Complex>();
    std::vector<Complex> z = schur.z.to_vector<Complex>();
    const std::vector<int64_t> order = preference.order(diagonal, is_real_);
    for (int64_t place = 0; place < side; ++place) {
      // The eigenvalue's current position: each one that was moved ahead of it has pushed it back
      // by one.
      const auto is_later = [&](int64_t other) { return other > order[place]; };
      const int64_t now =
          order[place] + std::count_if(order.begin(), order.begin() + place, is_later);
      for (int64_t k = now; k > place; --k) exchange(t, z, side, k - 1);
      values_.push_back(diagonal[order[place]]);
    }
    vectors_ = asarray(z, on_host).reshape({side, side});
  }
  tails_ = abs(vectors_[-1]).to_vector<double>();
}

Tensor RitzValues::span_of(int64_t count) const {
  const Tensor first = view_range(vectors_, 1, 0, count);
  if (!is_real_ || !is_complex(first.dtype())) return first;
  const auto [u, s, unused] = dense::svd(concat({real(first), imag(first)}, 1), {false});
  return view_range(u, 1, 0, count_nonzero(s > 1e-8).item<int64_t>());
}

}  // namespace numweft::sparse::linalg
