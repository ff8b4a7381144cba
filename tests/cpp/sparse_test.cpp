#include <gtest/gtest.h>

#include <complex>

#include "numweft/numweft.h"

namespace {

namespace nw = numweft;
namespace sparse = numweft::sparse;
using Complex = std::complex<double>;
using nw::Slice;
using nw::Tensor;
using sparse::linalg::LinearOperator;

/// Small whole numbers, some of them zero, so that all arithmetic with them is exact.
Tensor whole_numbers(int64_t rows, int64_t columns, int64_t step) {
  const Tensor count = nw::arange(rows * columns).reshape({rows, columns});
  return (nw::remainder(count * step, 5) - 2).astype(nw::float64);
}

Tensor complex_matrix(int64_t rows, int64_t columns, int64_t step) {
  return whole_numbers(rows, columns, step) + whole_numbers(rows, columns, 3) * Complex(0, 1);
}

void expect_same(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  EXPECT_EQ(actual.dtype(), expected.dtype());
  EXPECT_TRUE(nw::all(actual == expected).item<bool>()) << actual << " is not " << expected;
}

/// An operator that knows only its products with vectors.
LinearOperator by_products(const Tensor& m) {
  return {m.shape(),
          [m](const Tensor& x) { return nw::matmul(m, x); },
          {.rmatvec = [m](const Tensor& x) { return nw::matmul(nw::conj(m.T()), x); },
           .dtype = m.dtype()}};
}

void expect_stands_for(const LinearOperator& a, const Tensor& m) {
  ASSERT_EQ(a.shape(), m.shape());
  EXPECT_EQ(a.dtype(), m.dtype());
  const Tensor x = complex_matrix(m.shape()[1], 2, 4);
  const Tensor y = complex_matrix(m.shape()[0], 2, 1);
  expect_same(a.dot(x), nw::matmul(m, x));
  expect_same(a(x[{Slice{}, 0}]), nw::matmul(m, x[{Slice{}, 0}]));
  expect_same(a.adjoint()(y), nw::matmul(nw::conj(m.T()), y));
  expect_same(a.T()(y), nw::matmul(m.T(), y));
}

TEST(SparseOperators, TheirAlgebraIsThatOfDenseMatrices) {
  const Tensor p = complex_matrix(3, 4, 1);
  const Tensor q = complex_matrix(3, 4, 2);
  const Tensor r = whole_numbers(4, 6, 2);
  for (const LinearOperator& a :
       {by_products(p), LinearOperator(p), LinearOperator(sparse::csr_array(p))}) {
    expect_stands_for(a + by_products(q), p + q);
    expect_stands_for(sparse::csc_array(q) - a, q - p);
    expect_stands_for(-a, -p);
    expect_stands_for(Complex(2, -3) * a, Complex(2, -3) * p);
    expect_stands_for(a.dot(sparse::csr_array(r)), nw::matmul(p, r));
    expect_stands_for(a.T().dot(a * 2), nw::matmul(p.T(), p * 2));
    expect_stands_for(a.adjoint().T(), nw::conj(p));
  }
  expect_stands_for(by_products(r) * Complex(0, 1), r * Complex(0, 1));
}

TEST(SparseOperators, ASolverTakesALongSum) {
  const Tensor m = whole_numbers(6, 4, 2);
  const LinearOperator a = sparse::csr_array(m);
  const LinearOperator identity = nw::eye(4).astype(nw::float64);
  LinearOperator sum = a.T().dot(a);
  for (int i = 0; i < 40; ++i) sum = sum + identity;
  EXPECT_TRUE(sum.is_traceable());
  EXPECT_FALSE((sum + by_products(nw::eye(4))).is_traceable());
  const Tensor x = nw::asarray({1.0, -2.0, 3.0, 0.5});
  const Tensor b = nw::matmul(m.T(), nw::matmul(m, x)) + 40 * x;
  const sparse::linalg::Solution found = sparse::linalg::cg(sum, b, {.rtol = 1e-12});
  EXPECT_EQ(found.info, 0);
  EXPECT_LT(nw::abs(found.x - x).max().item<double>(), 1e-10);
}

TEST(SparseOperators, MismatchesAreRefused) {
  const LinearOperator a = whole_numbers(3, 4, 1);
  EXPECT_THROW(a + a.T(), nw::ValueError);
  EXPECT_THROW(a.dot(a), nw::ValueError);
  const LinearOperator doubling({2, 2}, [](const Tensor& x) { return 2 * x; });
  const Tensor x = nw::ones({2});
  expect_same((doubling + doubling).adjoint().adjoint()(x), 4 * x);
  EXPECT_THROW((doubling + doubling).T()(x), nw::ValueError);
}

TEST(SparseSubscripts, SlicesAreThoseOfTheDenseMatrix) {
  const Tensor dense = whole_numbers(7, 6, 2);
  const std::vector<Slice> slices{{},
                                  {2, 5},
                                  {-3},
                                  {4, 4},
                                  {{}, {}, -2},
                                  {-100, 100, 3},
                                  {5, 0, -1},
                                  {1, {}, INT64_MAX},
                                  {{}, {}, INT64_MIN}};
  for (const std::string format : {"coo", "csr", "csc"}) {
    const sparse::Array a = sparse::csr_array(dense).asformat(format);
    for (const Slice& rows : slices) {
      for (const Slice& columns : slices) {
        const sparse::Array part = a.slice(rows, columns);
        EXPECT_EQ(part.format(), format);
        expect_same(part.toarray(), dense[{rows, columns}]);
      }
    }
  }
}

TEST(SparseSubscripts, IntegersArraysAndMasksIndexAsTheyDoADenseMatrix) {
  using Subscript = std::vector<nw::Index>;
  const Tensor dense = whole_numbers(7, 6, 2);
  const sparse::Array a = sparse::csr_array(dense);
  const Tensor positions = nw::asarray({4, 4, -1});
  const Tensor mask = nw::arange(7) > 3;
  for (const Subscript& each : {Subscript{positions}, Subscript{mask, Slice{1, 4}}})
    expect_same(std::get<sparse::Array>(getitem(a, each)).toarray(), nw::getitem(dense, each));
  for (const Subscript& each : {Subscript{nw::Index(-2)}, Subscript{Slice{1}, 3},
                                Subscript{nw::Index(2), nw::Index(-1)}, Subscript{mask, positions}})
    expect_same(std::get<Tensor>(getitem(a, each)), nw::getitem(dense, each));
  for (const Subscript& each : {Subscript(), Subscript(3, Slice{}), Subscript{nw::Index(7)},
                                Subscript{Slice{}, mask}, Subscript{nw::newaxis}})
    EXPECT_THROW(getitem(a, each), nw::IndexError);
  EXPECT_THROW(a.slice({.step = 0}), nw::ValueError);
}

}  // namespace
