#pragma once

// A program that is ready to be replayed.

#include <map>

#include "base/locks.h"
#include "compile/memory_plan.h"
#include "compile/program.h"
#include "core/backend.h"
#include "core/bad_index_table.h"

namespace numweft::tracing {

/// Where a buffer is, for one replay.
struct Binding {
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;
};
using Bindings = std::vector<Binding>;

/// What a replay needs to know of each buffer.
struct Lifetimes {
  explicit Lifetimes(const Program& program);

  /// The steps, in batches. Most are alone in theirs.
  std::vector<std::span<const Step>> batches;
  /// For each batch, the locals that it is the first to use, and the last. Outputs are in neither.
  std::vector<std::vector<int>> born;
  std::vector<std::vector<int>> dead;
  std::vector<int> local_outputs;
  // Of the buffers that a replay is given or gives: those that it only reads, and the others.
  std::vector<int> read;
  std::vector<int> written;
};

Tensors tensors_at(const Program& program, const std::vector<Place>& places,
                   const Bindings& bindings);
std::shared_ptr<Storage> allocate(const Buffer& local);
/// Compiles the program's fused kernels on all cores, and runs none. `bindings` may lack locals.
void precompile(const Program& program, const Bindings& bindings);

/// Memory for the inner locals and the workspaces of graphs. The plans of one function use it by
/// turns, so together they keep only as much as the largest needs.
struct Scratch {
  struct Block {
    std::shared_ptr<Storage> storage;
    int64_t bytes = 0;
  };

  /// Is held while a graph that uses it is captured and launched.
  ForkSafeMutex mutex;
  /// For each device, the largest first.
  std::map<const Backend*, std::vector<Block>> blocks;
  std::map<const Backend*, std::vector<GraphCapture::Workspace>> workspaces;
  /// Counts the times that memory has given way to larger, which outdates every capture.
  uint64_t replacements = 0;
};

/// Lets one replay take many turns of a loop, whose carries are arguments that it updates in place.
struct Repetition {
  /// A bool among the arguments, without which the loop ends. Null for a counted loop.
  const Tensor* goes_on = nullptr;
  /// For a counted loop: the turns that are left. A replay takes off those that it adds to its own.
  int64_t turns = 0;
};

/// Replays a program as one launch. Its locals share blocks of scratch memory by turns.
/// The steps that touch the caller's arrays are captured again when those have moved.
class GraphReplay {
 public:
  GraphReplay(const Program& program, const Lifetimes& lifetimes,
              std::unique_ptr<LaunchGraph> graph, std::shared_ptr<Scratch> scratch);
  /// `bindings` has all but the inner locals.
  /// It is false, and has done nothing, if launching the steps one by one would be quicker.
  bool run(Bindings& bindings, Repetition* repetition = nullptr);

 private:
  using Addresses = std::vector<std::pair<const std::byte*, int64_t>>;

  bool is_worth_updating(const Addresses& now);
  void capture_batch(size_t batch, const Bindings& bindings);
  /// The graph's blocks, which it makes large enough.
  std::vector<std::shared_ptr<Storage>> claim_blocks();
  void recapture_moved_steps(const Bindings& bindings, const Addresses& now,
                             const std::vector<std::shared_ptr<Storage>>& blocks);
  std::vector<GraphCapture::Workspace>& workspaces() const;
  void pass_checks_on(const Bindings& bindings) const;

  const Program& program_;
  const Lifetimes& lifetimes_;
  std::shared_ptr<Scratch> scratch_;
  /// The scratch memory's count, when the graph last claimed its blocks.
  uint64_t replacements_ = 0;
  MemoryPlan memory_;
  bool has_been_captured_ = false;
  BadIndexTable bad_indices_;
  /// For each buffer, where the graph expects it. Empty if the graph is not whole.
  Addresses addresses_;
  /// Where they were in the last replay.
  Addresses previous_;
  std::unique_ptr<LaunchGraph> graph_;
};

class Plan {
 public:
  /// With `fixes_outputs`, every replay gives the same arrays.
  Plan(Program program, bool fixes_outputs,
       std::shared_ptr<Scratch> scratch = std::make_shared<Scratch>());
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  /// Whether, since the trace, a transform has taken up a captured array or a hook has changed.
  bool is_outdated() const;
  /// Whether a transform that has taken up a captured array since the trace still follows it.
  bool bypasses_a_transform() const;
  /// Whether each replay takes new random numbers.
  bool draws() const;
  /// Why a replay on these arguments would not do what the function does. Null if it would.
  const char* obstacle_for(const Tensors& arguments) const;
  /// A line for each step, with its name and its results.
  std::vector<std::string> kernels() const;
  Tensors run(const Tensors& arguments, Repetition* repetition = nullptr);
  /// For a plan without arguments that fixes its outputs.
  Tensors fixed_outputs() const;

 private:
  Bindings bind(const Tensors& arguments) const;
  Tensors outputs_at(const Bindings& bindings) const;
  void run_steps(Bindings& bindings) const;
  void run_batch(std::span<const Step> batch, const Bindings& bindings) const;

  Program program_;
  Lifetimes lifetimes_;
  /// For each buffer, the bytes that the program touches, counted from its binding.
  std::vector<std::optional<Extent>> extents_;
  Bindings fixed_;
  std::optional<GraphReplay> graph_;
  std::atomic<bool> has_run_ = false;
};

}  // namespace numweft::tracing
