// A CUDA graph that is a chain of kernels. It is built from recorded launches, and not by capturing
// a stream, so that one kernel's arguments can be changed without building it again. Where the
// card can, each kernel starts while the one before it ends, as on a stream.

#include <algorithm>
#include <bit>

#include "backends/cuda/backend.h"
#include "core/index_check.h"

namespace numweft::cuda {
namespace {

constexpr const char* kNextTurnSource = "#include \"next_turn.cuh\"\n";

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
  explicit Graph(CudaBackend& backend) : backend_(backend), context_(backend.context()) {}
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

  void repeat_while(const Tensor& flag, std::span<const Tensor> bad_indices) override {
    if (driver().add_node == nullptr || driver().create_condition == nullptr ||
        bad_indices.size() > 1)
      return;
    if (!next_turn_) {
      next_turn_.emplace(context_, backend_.build(kNextTurnSource, "numweft_next_turn", 0));
      turns_ = allocate_cleared_page(backend_, 1);
    }
    const auto address = [](const Tensor& x) { return std::bit_cast<uint64_t>(address_of(x)); };
    const std::vector<uint64_t> words{
        address(flag), bad_indices.empty() ? 0 : address(bad_indices[0]),
        bad_indices.empty() ? 0 : static_cast<uint64_t>(bad_indices[0].size()), address(turns_)};
    const Context::Scope scope(context_);
    context_.use(DeviceStorage::of(*turns_.internal().storage).usage, true);
    if (std::exchange(loop_words_, words) != words) discard();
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
    WhileNode loop{.context = context_.handle()};
    const bool repeats = !loop_words_.empty();
    if (repeats) {
      GraphNodeHandle node = nullptr;
      check(driver().create_condition(&loop.condition, graph_, loop.context, 1,
                                      WhileNode::kResetsCondition),
            "making a loop's condition");
      check(driver().add_node(&node, graph_, nullptr, nullptr, 0, &loop),
            "adding a loop to a graph");
    }
    GraphHandle body = repeats ? loop.bodies[0] : graph_;
    const bool overlaps = context_.overlaps_kernels() && driver().add_edges != nullptr && !repeats;
    GraphNodeHandle last = nullptr;
    for (Step& step : steps_) {
      step.nodes.clear();
      for (Launch& launch : step.launches)
        step.nodes.push_back(last = add_kernel(body, launch, last, overlaps));
    }
    if (repeats) {
      Launch launch{next_turn_->get()->loaded(), {1, 1}, {loop.condition}, {0, 1, 2, 3, 4}};
      std::ranges::copy(loop_words_, std::back_inserter(launch.words));
      add_kernel(body, launch, last, false);
    }
    check(driver().instantiate_graph(&executable_, graph_, 0), "preparing a graph");
  }

  static GraphNodeHandle add_kernel(GraphHandle graph, Launch& launch, GraphNodeHandle before,
                                    bool overlaps) {
    overlaps = overlaps && !launch.shape.is_cooperative;
    GraphNodeHandle node = nullptr;
    const size_t waits_for = before != nullptr && !overlaps ? 1 : 0;
    check(driver().add_kernel_node(&node, graph, waits_for > 0 ? &before : nullptr, waits_for,
                                   Description(launch).node()),
          "adding a kernel to a graph");
    if (launch.shape.cluster > 1) {
      const LaunchAttribute cluster{LaunchAttribute::kClusterShape,
                                    {static_cast<unsigned>(launch.shape.cluster), 1, 1}};
      check(driver().set_node_attribute(node, cluster.id, &cluster.value),
            "setting the cluster of a kernel");
    }
    if (launch.shape.is_cooperative) {
      const LaunchAttribute cooperative{LaunchAttribute::kCooperative, {1}};
      check(driver().set_node_attribute(node, cooperative.id, &cooperative.value),
            "making a kernel cooperative");
    }
    if (const ProgrammaticEdge edge; before != nullptr && overlaps)
      check(driver().add_edges(graph, &before, &node, &edge, 1), "ordering a graph's kernels");
    return node;
  }

  /// This is safe while the graph runs, since the driver lets a launch in flight finish.
  void discard() {
    if (executable_ != nullptr) driver().destroy_executable(std::exchange(executable_, nullptr));
    if (graph_ != nullptr) driver().destroy_graph(std::exchange(graph_, nullptr));
  }

  CudaBackend& backend_;
  Context& context_;
  /// For a loop: its last kernel, that kernel's count of turns, and its arguments but the first.
  std::optional<OwnedFunction> next_turn_;
  Tensor turns_;
  std::vector<uint64_t> loop_words_;
  std::vector<Step> steps_;
  GraphHandle graph_ = nullptr;
  ExecutableHandle executable_ = nullptr;
};

}  // namespace

std::unique_ptr<LaunchGraph> CudaBackend::make_graph() { return std::make_unique<Graph>(*this); }

}  // namespace numweft::cuda
