// The memory of graphs, with a stand-in for a GPU's graph that runs each step as it is captured.

#include <gtest/gtest.h>

#include "compile/plan.h"
#include "numweft/numweft.h"

namespace nw = numweft;
namespace tracing = numweft::tracing;

namespace {

class EagerGraph final : public nw::LaunchGraph {
 public:
  explicit EagerGraph(int& captures) : captures_(captures) {}

  void capture(size_t /*step*/, nw::FunctionRef<void()> work) override {
    ++captures_;
    work();
  }
  void launch(std::span<nw::Storage* const> /*read*/,
              std::span<nw::Storage* const> /*written*/) override {}

 private:
  int& captures_;
};

/// Sets the elements of an array of twos to 9, by way of two locals.
struct Replay {
  Replay(int64_t size, const std::shared_ptr<tracing::Scratch>& scratch)
      : x(nw::full({size}, 2.0)),
        program(tracing::trace(
            [](const nw::Tensors& v) {
              nw::add(v[0] * 2 * 2, 1, {v[0]});
              return nw::Tensors();
            },
            {x})),
        graph(program, lifetimes, std::make_unique<EagerGraph>(captures), scratch) {}

  /// Gives the number of steps that had to be captured.
  int run() {
    tracing::Bindings bindings(program.buffers.size());
    bindings[0] = {x.internal().storage};
    nw::copyto(x, 2);
    graph.run(bindings);
    return std::exchange(captures, 0);
  }

  int captures = 0;
  nw::Tensor x;
  tracing::Program program;
  tracing::Lifetimes lifetimes{program};
  tracing::GraphReplay graph;
};

TEST(GraphReplay, PlansShareScratchMemoryAndFollowItWhenItGrows) {
  const auto scratch = std::make_shared<tracing::Scratch>();
  Replay small(10, scratch);
  Replay large(1000, scratch);
  EXPECT_EQ(small.run(), 3);
  EXPECT_EQ(small.run(), 0);
  const std::weak_ptr<nw::Storage> outgrown = scratch->blocks.begin()->second[0].storage;
  EXPECT_EQ(large.run(), 3);
  EXPECT_EQ(large.x.to_vector<float>(), std::vector<float>(1000, 9));
  EXPECT_TRUE(outgrown.expired());
  EXPECT_EQ(small.run(), 3);
  EXPECT_EQ(small.x.to_vector<float>(), std::vector<float>(10, 9));
  EXPECT_EQ(large.run() + small.run(), 0);
  EXPECT_EQ(scratch->blocks.begin()->second.size(), 2);
}

}  // namespace
