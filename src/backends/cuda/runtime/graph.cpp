// A CUDA graph that is a chain of kernels. It is built from recorded launches, and not by capturing
// a stream, so that one kernel's arguments can be changed without building it again.

#include <algorithm>

#include "backends/cuda/backend.h"

namespace numweft::cuda {
namespace {

/// A launch in the driver's form.
class Description {
 public:
  explicit Description(Launch& launch)
      : node_{launch.function,
              {static_cast<unsigned>(launch.shape.blocks), 1, 1},
              {static_cast<unsigned>(launch.shape.threads), 1, 1},
              static_cast<unsigned>(launch.shape.shared_bytes),
              nullptr} {
    for (const size_t start : launch.starts) pointers_.push_back(&launch.words[start]);
    node_.arguments = pointers_.data();
  }

  const KernelNode* node() const { return &node_; }

 private:
  std::vector<void*> pointers_;
  KernelNode node_;
};

class Graph final : public LaunchGraph {
 public:
  explicit Graph(Context& context) : context_(context) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    if_driver_works(context_, [&] { discard(); });
  }

  void capture(size_t step, FunctionRef<void()> work) override {
    std::vector<Launch> launches;
    {
      const std::unique_ptr<std::vector<Launch>, void (*)(std::vector<Launch>*)> diversion(
          recorded_launches = &launches,
          [](std::vector<Launch>* /*launches*/) { recorded_launches = nullptr; });
      work();
    }
    const Context::Scope scope(context_);
    steps_.resize(std::max(steps_.size(), step + 1));
    Step& known = steps_[step];
    const auto is_same_kernel = [](const Launch& a, const Launch& b) {
      return a.function == b.function && a.shape == b.shape;
    };
    if (!std::ranges::equal(launches, known.launches, is_same_kernel)) discard();
    for (size_t i = 0; executable_ != nullptr && i < launches.size(); ++i) {
      if (launches[i] == known.launches[i]) continue;
      if (driver().update_kernel_node(executable_, known.nodes[i],
                                      Description(launches[i]).node()) != 0)
        discard();
    }
    known.launches = std::move(launches);
  }

  void launch(std::span<Storage* const> read, std::span<Storage* const> written) override {
    const Context::Scope scope(context_);
    if (executable_ == nullptr) build();
    for (Storage* const storage : read) context_.use(DeviceStorage::of(*storage).usage, false);
    for (Storage* const storage : written) context_.use(DeviceStorage::of(*storage).usage, true);
    check(driver().launch_graph(executable_, context_.stream()), "launching a graph");
  }

 private:
  struct Step {
    std::vector<Launch> launches;
    std::vector<GraphNodeHandle> nodes;
  };

  void build() {
    discard();
    check(driver().create_graph(&graph_, 0), "making a graph");
    GraphNodeHandle last = nullptr;
    for (Step& step : steps_) {
      step.nodes.clear();
      for (Launch& launch : step.launches) {
        GraphNodeHandle node = nullptr;
        check(driver().add_kernel_node(&node, graph_, last != nullptr ? &last : nullptr,
                                       last != nullptr ? 1 : 0, Description(launch).node()),
              "adding a kernel to a graph");
        if (launch.shape.cluster > 1) {
          const LaunchAttribute cluster{LaunchAttribute::kClusterShape,
                                        {static_cast<unsigned>(launch.shape.cluster), 1, 1}};
          check(driver().set_node_attribute(node, cluster.id, &cluster.value),
                "setting the cluster of a kernel");
        }
        step.nodes.push_back(last = node);
      }
    }
    check(driver().instantiate_graph(&executable_, graph_, 0), "preparing a graph");
  }

  /// This is safe while the graph runs, since the driver lets a launch in flight finish.
  void discard() {
    if (executable_ != nullptr) driver().destroy_executable(std::exchange(executable_, nullptr));
    if (graph_ != nullptr) driver().destroy_graph(std::exchange(graph_, nullptr));
  }

  Context& context_;
  std::vector<Step> steps_;
  GraphHandle graph_ = nullptr;
  ExecutableHandle executable_ = nullptr;
};

}  // namespace

std::unique_ptr<LaunchGraph> CudaBackend::make_graph() { return std::make_unique<Graph>(context_); }

}  // namespace numweft::cuda
