#pragma once

// A program that is ready to be replayed.

#include "base/locks.h"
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

  /// For each step, the locals that it is the first to use, and the last. Outputs are in neither.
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

/// Replays a program as one launch. Its locals have memory of their own, which they share by turns.
/// The steps that touch the caller's arrays are captured again when those have moved.
class GraphReplay {
 public:
  GraphReplay(const Program& program, const Lifetimes& lifetimes,
              std::unique_ptr<LaunchGraph> graph);
  /// `bindings` has all but the inner locals.
  void run(Bindings& bindings);

 private:
  void plan_memory();
  void recapture_moved_steps(Bindings& bindings);
  void pass_checks_on(const Bindings& bindings) const;

  const Program& program_;
  const Lifetimes& lifetimes_;
  ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<Storage>> blocks_;
  std::vector<std::pair<int, Binding>> locals_;
  std::vector<GraphCapture::Workspace> workspaces_;
  BadIndexTable bad_indices_;
  /// For each buffer, where the graph expects it. Empty if the graph is not whole.
  std::vector<std::pair<const std::byte*, int64_t>> addresses_;
  std::unique_ptr<LaunchGraph> graph_;
};

class Plan {
 public:
  /// With `fixes_outputs`, every replay gives the same arrays.
  Plan(Program program, bool fixes_outputs);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  /// Whether, since the trace, a transform has taken up a captured array or a hook has changed.
  bool is_outdated() const;
  /// Why a replay on these arguments would not do what the function does. Null if it would.
  const char* obstacle_for(const Tensors& arguments) const;
  /// A line for each step, with its name and its results.
  std::vector<std::string> kernels() const;
  Tensors run(const Tensors& arguments);
  /// For a plan without arguments that fixes its outputs.
  Tensors fixed_outputs() const;

 private:
  Bindings bind(const Tensors& arguments) const;
  Tensors outputs_at(const Bindings& bindings) const;
  void run_steps(Bindings& bindings) const;

  Program program_;
  Lifetimes lifetimes_;
  /// For each buffer, the bytes that the program touches, counted from its binding.
  std::vector<std::optional<Extent>> extents_;
  Bindings fixed_;
  std::optional<GraphReplay> graph_;
};

}  // namespace numweft::tracing
