// The C++ forms of the transforms. Their numerics are tested from Python.

#include <gtest/gtest.h>

#include "numweft/numweft.h"

namespace nw = numweft;

namespace {

using Floats = std::vector<float>;

class Transforms : public testing::TestWithParam<nw::Device> {
 protected:
  static nw::Tensor cubes(const nw::Tensor& v) { return nw::sum(v * v * v); }
  nw::Tensor x = nw::asarray({1.F, 2.F}).to_device(GetParam());
};

TEST_P(Transforms, Nest) {
  EXPECT_EQ(nw::grad(cubes)(x).to_vector<float>(), (Floats{3, 12}));
  EXPECT_EQ(nw::grad(nw::checkpoint(cubes))(x).to_vector<float>(), (Floats{3, 12}));
  EXPECT_EQ(nw::vmap(nw::grad(nw::grad(cubes)))(x).to_vector<float>(), (Floats{6, 12}));
  EXPECT_EQ(nw::hessian(cubes)(x).to_vector<float>(), (Floats{6, 0, 0, 12}));
  EXPECT_EQ(nw::hvp(cubes, x, x).to_vector<float>(), (Floats{6, 24}));
}

TEST_P(Transforms, TakeLists) {
  const auto product = [](const nw::Tensors& v) { return nw::sum(v[0] * v[1]); };
  const nw::ValueAndGrad both = nw::value_and_grad(product)({x, x + 2});
  EXPECT_EQ(both.value.item<float>(), 11);
  EXPECT_EQ(both.gradients[0].to_vector<float>(), (Floats{3, 4}));
  EXPECT_EQ(both.gradients[1].to_vector<float>(), (Floats{1, 2}));
}

TEST_P(Transforms, RecordForBackward) {
  x.set_requires_grad(true);
  cubes(x).backward();
  EXPECT_EQ(x.grad().value_or(x).to_vector<float>(), (Floats{3, 12}));
  const nw::NoGrad paused;
  EXPECT_FALSE(cubes(x).requires_grad());
}

TEST_P(Transforms, TraceOnceAndReplay) {
  int traces = 0;
  const nw::ArrayFunction f = [&](const nw::Tensors& v) {
    ++traces;
    return nw::Tensors{nw::grad(cubes)(v[0])};
  };
  const nw::ArrayFunction compiled = nw::compile(f);
  const nw::Graph graph = nw::capture(f, {x});
  EXPECT_EQ(compiled({x})[0].to_vector<float>(), (Floats{3, 12}));
  nw::copyto(x, x * 2);
  EXPECT_EQ(compiled({x})[0].to_vector<float>(), (Floats{12, 48}));
  EXPECT_EQ(graph.replay()[0].to_vector<float>(), (Floats{12, 48}));
  EXPECT_EQ(traces, 2);
}

TEST_P(Transforms, AGeneratorThatOutlivesItsTraceGoesOn) {
  std::optional<nw::random::Generator> kept;
  const nw::ArrayFunction compiled = nw::compile([&](const nw::Tensors& /*none*/) {
    if (!kept) kept = nw::random::default_rng(3, GetParam());
    return nw::Tensors{kept->random({2})};
  });
  nw::random::Generator plain = nw::random::default_rng(3, GetParam());
  for (int call = 0; call < 3; ++call)
    EXPECT_EQ(compiled({})[0].to_vector<float>(), plain.random({2}).to_vector<float>());
}

TEST_P(Transforms, ATraceKeepsItsOwnCopyOfHostValues) {
  Floats values{5, 7};
  const nw::ArrayFunction compiled = nw::compile([&](const nw::Tensors& v) {
    return nw::Tensors{v[0] * nw::asarray(values, {.device = x.device()})};
  });
  compiled({x});
  std::ranges::fill(values, 0);
  EXPECT_EQ(compiled({x})[0].to_vector<float>(), (Floats{5, 14}));
}

TEST_P(Transforms, ReachThroughLinearAlgebra) {
  const auto volume = [](const nw::Tensor& v) { return nw::linalg::det(nw::diag(v)); };
  EXPECT_EQ(nw::grad(volume)(x).to_vector<float>(), (Floats{2, 1}));
  EXPECT_EQ(nw::real(nw::fft::rfft(x)).to_vector<float>(), (Floats{3, -1}));
  EXPECT_THROW(nw::linalg::inv(nw::linalg::outer(x, x)), nw::linalg::LinAlgError);
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Transforms, testing::ValuesIn(nw::devices()));

}  // namespace
