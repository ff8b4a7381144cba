// The C++ forms of loops and branches, and of what `compile` reports. Their numerics are tested
// from Python.

#include <gtest/gtest.h>

#include "core/index_check.h"
#include "numweft/numweft.h"

namespace nw = numweft;

namespace {

using Floats = std::vector<float>;

class Control : public testing::TestWithParam<nw::Device> {
 protected:
  nw::Tensor x = nw::asarray({1.F, 2.F, 3.F}).to_device(GetParam());
};

TEST_P(Control, ScanHasAGradient) {
  const auto products = [](const nw::Tensor& v) {
    const auto step = [](const nw::Tensors& carry, const nw::Tensors& item) {
      return nw::ScanResult{{carry[0] * item[0]}, carry};
    };
    return nw::scan(step, {nw::ones_like(v[0])}, {v}, {.reverse = true});
  };
  EXPECT_EQ(products(x).ys[0].to_vector<float>(), (Floats{6, 3, 1}));
  const nw::UnaryFunction last = [&](const nw::Tensor& v) { return products(v).carry[0]; };
  EXPECT_EQ(nw::grad(last)(x).to_vector<float>(), (Floats{6, 3, 2}));
}

TEST_P(Control, NestsUnderVmapAndCompile) {
  const nw::ArrayFunction doubled_past_five = [](const nw::Tensors& v) {
    return nw::while_loop([](const nw::Tensors& c) { return c[0] < 5; },
                          [](const nw::Tensors& c) { return nw::Tensors{c[0] * 2}; }, v);
  };
  const nw::ArrayFunction f = [&](const nw::Tensors& v) {
    const auto add_counter = [](const nw::Tensor& i, const nw::Tensors& c) {
      return nw::Tensors{c[0] + i.astype(nw::float32)};
    };
    return nw::cond(
        v[0] > 1, doubled_past_five,
        [&](const nw::Tensors& c) { return nw::fori_loop(0, 4, add_counter, c); }, v);
  };
  const nw::CompiledFunction compiled = nw::compile(nw::vmap(f), {.strict = true});
  EXPECT_EQ(compiled({x})[0].to_vector<float>(), (Floats{7, 8, 6}));
  EXPECT_EQ(compiled({x + 1})[0].to_vector<float>(), (Floats{8, 6, 8}));
  EXPECT_EQ(compiled.traces(), 1);
  EXPECT_NE(
      compiled.explain({x[nw::Slice{.stop = 2}]}).find("2, the last because array 0 has shape"),
      std::string::npos);
  EXPECT_THROW(nw::vmap(compiled)({x.reshape({1, 3})}), nw::ValueError);
}

TEST_P(Control, CountedLoopsLeaveTheirChecksUnread) {
  if (GetParam().is_cpu()) GTEST_SKIP() << "the CPU checks each index at once";
  const auto body = [&](const nw::Tensor& i, const nw::Tensors& c) {
    const nw::Tensor place = nw::remainder(i, 3);
    nw::setitem(c[0], std::vector<nw::Index>{place}, c[0][place] + x[place]);
    return c;
  };
  const nw::Tensor sums = nw::fori_loop(0, 150, body, {nw::zeros_like(x)})[0];
  const std::shared_ptr<const nw::IndexChecks> checks = sums.internal().storage->checks();
  ASSERT_NE(checks, nullptr);
  EXPECT_LE(checks->size(), 3);
  for (const auto& check : *checks) EXPECT_FALSE(check->is_known_to_pass());
  EXPECT_EQ(sums.to_vector<float>(), (Floats{50, 100, 150}));
}

TEST_P(Control, RefusesArraysThatDisagree) {
  const nw::ArrayFunction same = [](const nw::Tensors& c) { return c; };
  const nw::ArrayFunction summed = [](const nw::Tensors& c) { return nw::Tensors{c[0].sum()}; };
  const auto positive = [](const nw::Tensors& c) { return c[0].sum() > 0; };
  EXPECT_THROW(nw::while_loop(positive, summed, {x}), nw::TypeError);
  EXPECT_THROW(nw::while_loop(positive, summed, {x, x}), nw::TypeError);
  EXPECT_THROW(nw::cond(x[0], same, summed, {x}), nw::TypeError);
  EXPECT_THROW(nw::cond(x[0], same, summed, {x, x}), nw::TypeError);
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Control, testing::ValuesIn(nw::devices()));

}  // namespace
