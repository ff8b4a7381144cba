// What only C++ offers. The numerics are tested from Python, against NumPy.

#include <dlpack/dlpack.h>
#include <gtest/gtest.h>

#include <array>

#include "numweft/numweft.h"

namespace nw = numweft;

TEST(Api, MultipliesOnEveryDevice) {
  for (const nw::Device device : nw::devices()) {
    const nw::Tensor a =
        nw::asarray({1.F, 2.F, 3.F, 4.F}).reshape({2, 2}).to_device(device).astype(nw::float16);
    const nw::Tensor c = nw::matmul(a, a.mT()) + 1;
    EXPECT_EQ(c.to_vector<float>(), (std::vector<float>{6, 12, 12, 26}));
    EXPECT_EQ((c[{-1, nw::Slice{.step = -1}}].to_vector<int>()), (std::vector{26, 12}));
  }
}

TEST(Api, AxesTellAllFromNone) {
  const nw::Tensor x = nw::ones({2, 3});
  EXPECT_EQ(nw::sum(x).item<int>(), 6);
  EXPECT_EQ(nw::sum(x, {.axis = nw::Axes::none()}).shape(), (nw::Dims{2, 3}));
  EXPECT_EQ(nw::sum(x, {.axis = 0, .keepdims = true}).shape(), (nw::Dims{1, 3}));
}

TEST(Api, ErrorsShareOneBase) {
  EXPECT_THROW(nw::Tensor().shape(), nw::ValueError);
  EXPECT_THROW(nw::ones({2})[2], nw::IndexError);
  EXPECT_THROW(nw::ones({2}, {.device = "cuda:99"}), nw::Error);
}

TEST(Api, WrappedMemoryIsSharedAndReleasedWithTheLastView) {
  auto memory = std::make_shared<std::array<int, 4>>();
  nw::Tensor view =
      nw::wrap_memory(memory->data(), nw::int32, {4}, {.owner = memory})[nw::Slice{1, 3}];
  view += 5;
  EXPECT_EQ(*memory, (std::array{0, 5, 5, 0}));
  EXPECT_EQ(memory.use_count(), 2);
  view = {};
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(Api, ARefusedDlpackTensorIsStillDeleted) {
  const nw::Tensor x = nw::ones({2});
  DLManagedTensorVersioned* managed = nw::to_dlpack(x);
  static bool deleted = false;
  static auto* const kDeleter = managed->deleter;
  managed->deleter = [](DLManagedTensorVersioned* self) {
    deleted = true;
    kDeleter(self);
  };
  managed->version.major = 2;
  EXPECT_THROW(nw::from_dlpack(managed), nw::ValueError);
  EXPECT_TRUE(deleted);
}

TEST(Api, SparseMatricesHaveOperatorsAndSolvers) {
  namespace sparse = numweft::sparse;
  const sparse::Array a =
      sparse::coo_array(numweft::asarray({2.0, 1.0, 1.0, 3.0}), numweft::asarray({0, 0, 1, 1}),
                        numweft::asarray({0, 1, 0, 1}));
  const sparse::Array same = (2 * a - a.T() * 3 + a) / 4 - -a;
  const numweft::Tensor b = matmul(same, numweft::asarray({1.0, 2.0}));
  EXPECT_EQ(b.to_vector<double>(), (std::vector{4.0, 7.0}));
  const sparse::linalg::Solution found =
      sparse::linalg::cg(a, b, {.rtol = 1e-12, .M = sparse::linalg::ichol(a)});
  EXPECT_EQ(found.info, 0);
  EXPECT_EQ(found.iterations, 1);
  EXPECT_NEAR(found.x[1].item<double>(), 2, 1e-12);
}

TEST(Api, WhatReadsAsNumpyDoesNotMeanSomethingElse) {
  static_assert(!std::is_assignable_v<nw::Tensor&&, nw::Tensor>, "x[0] = y would write nothing");
  EXPECT_EQ(nw::split(nw::arange(6), {2})[0].size(), 2);
  EXPECT_EQ(nw::stats::mode(nw::ones({3, 2}), {.keepdims = true}).mode.shape(), (nw::Dims{1, 2}));
}
