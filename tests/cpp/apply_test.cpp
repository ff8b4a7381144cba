#include "core/apply.h"

#include <gtest/gtest.h>

#include <thread>

#include "numweft/numweft.h"

namespace numweft {
namespace {

using Names = std::vector<std::string_view>;

class Recorder final : public Interceptor {
 public:
  Names names;

  Tensors intercept(const Call& call) override {
    names.push_back(call.name());
    return apply_many(call);
  }
  void intercept_write(const Tensor& destination, const Tensor& source) override {
    names.emplace_back("write");
    Interceptor::intercept_write(destination, source);
  }
};

TEST(Apply, EveryInterceptorSeesViewsProductsAndWritesInOrder) {
  const Tensor x = arange(4).reshape({2, 2});
  const Recorder outer;
  const Recorder inner;
  x += sum(matmul(x, x.mT()));
  EXPECT_EQ(inner.names, (Names{"permute_dims", "matmul", "sum", "add", "write"}));
  EXPECT_EQ(outer.names, inner.names);
  EXPECT_EQ(x.to_vector<int>(), (std::vector{20, 21, 22, 23}));
}

TEST(Apply, InterceptorsBelongToTheirThread) {
  const Recorder recorder;
  std::thread([] { ones({3}); }).join();
  EXPECT_TRUE(recorder.names.empty());
}

TEST(Apply, WritesThroughAnyViewRaiseTheVersion) {
  const Tensor x = zeros({4});
  const uint64_t before = x.internal().storage->version();
  x + 1;
  EXPECT_EQ(x.internal().storage->version(), before);
  x[Slice{2}] += 1;
  EXPECT_GT(x.internal().storage->version(), before);
}

}  // namespace
}  // namespace numweft
