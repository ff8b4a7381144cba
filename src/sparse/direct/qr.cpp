// QR factors, for least squares.

#include "core/backend.h"
#include "sparse/direct/factors.h"
#include "sparse/direct/reflections.h"

namespace numweft::sparse::linalg {

struct QrParts {
  Dims shape;
  Triangle r;
  host::Indices host_order;
  Tensor order;
  Tensor perm_c;
  std::variant<host::Reflectors<double>, host::Reflectors<host::Complex>, Reflections> q;
};

namespace {

SparseQR factored_qr(std::string_view name, const Array& given, const host::Indices* known_order) {
  // The rows of this are the columns of the tall matrix.
  const Array a = constant(name, given.shape()[0] < given.shape()[1] ? given.conj() : given.T());
  return on_host(name, a, [&](const auto& columns) {
    const host::Indices order = known_order != nullptr ? *known_order : host::column_order(columns);
    auto [q, diagonal, upper] = host::factor_qr(name, columns, order);
    const auto with = [&](auto kept) {
      return SparseQR(std::make_shared<QrParts>(
          given.shape(), triangle_like(name, a, upper, diagonal, false), order, beside(a, order),
          beside(a, host::inverse_order(order)), std::move(kept)));
    };
    return capabilities_of(a.data()).uses_host_memory ? with(std::move(q))
                                                      : with(Reflections::of(name, a, q));
  });
}

Tensor times_q(const Reflections& q, const Tensor& b, bool is_adjoint) {
  return q.times(b, is_adjoint);
}

/// Q or its conjugate transpose times a matrix on the host.
template <class T>
Tensor times_q(const host::Reflectors<T>& q, const Tensor& b, bool is_adjoint) {
  if (is_complex(b.dtype()) && std::same_as<T, double>) {
    return times_q(q, real(b), is_adjoint) + times_q(q, imag(b), is_adjoint) * host::Complex(0, 1);
  }
  const int64_t all_rows = q.vectors.width;
  const int64_t rank = q.vectors.count();
  const std::vector<T> given = b.T().to_vector<T>();
  std::vector<T> found;
  for (int64_t c = 0; c < b.shape()[1]; ++c) {
    std::vector<T> column(all_rows);
    if (is_adjoint) {
      std::copy_n(given.begin() + c * all_rows, all_rows, column.begin());
      found.resize(found.size() + rank);
      q.apply_adjoint(column, found.data() + c * rank);
    } else {
      q.apply(given.data() + c * rank, column);
      found.insert(found.end(), column.begin(), column.end());
    }
  }
  return asarray(found, {b.dtype(), Device()})
      .reshape({b.shape()[1], is_adjoint ? rank : all_rows})
      .T();
}

}  // namespace

SparseQR qr(const Array& a) { return factored_qr("qr", a, nullptr); }

Dims SparseQR::shape() const { return parts_->shape; }
DType SparseQR::dtype() const { return parts_->r.dtype(); }
Device SparseQR::device() const { return parts_->order.device(); }
Array SparseQR::R() const { return parts_->r.matrix(); }
Tensor SparseQR::perm_c() const { return parts_->perm_c.copy(); }

SparseQR SparseQR::refactor(const Array& a) const {
  require_shape(a, shape());
  return factored_qr("refactor", a, &parts_->host_order);
}

Tensor SparseQR::solve(const Tensor& b) const {
  constexpr std::string_view kName = "solve";
  const QrParts& qr = *parts_;
  require_device(kName, qr.order.device(), b.device());
  const Tensor columns = converted(as_columns(kName, constant(kName, b), qr.shape[0]),
                                   promote(kName, compute_dtype(b.dtype()), qr.r.dtype()));
  const auto by_q = [&](const Tensor& x, bool is_adjoint) {
    return std::visit([&](const auto& q) { return times_q(q, x, is_adjoint); }, qr.q);
  };
  const Tensor x = qr.shape[0] < qr.shape[1]
                       ? by_q(qr.r.adjoint().solve(kName, gather_vector(columns, qr.order)), false)
                       : gather_vector(qr.r.solve(kName, by_q(columns, true)), qr.perm_c);
  return b.ndim() == 1 ? squeeze(x, 1) : x;
}

}  // namespace numweft::sparse::linalg
