#pragma once

// Two ways for a thread to record work in place of running it: tracing, which records operations,
// and graph capture, which records kernel launches.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/apply.h"

namespace numweft {

class BadIndexTable;

/// A place outside a function that holds a tensor or none, such as the `grad` of a parameter.
class Slot {
 public:
  Slot() = default;
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  virtual ~Slot() = default;

  virtual std::optional<Tensor> get() = 0;
  virtual void set(std::optional<Tensor> value) = 0;
};

/// While a tracer exists, it receives this thread's allocations and operations in place of the
/// devices. It sees a call only after all transforms have handled it.
class Tracer {
 public:
  Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer();

  static Tracer* active() { return active_; }
  uint64_t level() const { return level_; }

  /// Returns a tensor with symbolic storage, in place of allocating memory.
  virtual Tensor allocate(std::string_view operation, const ResultSpec& spec) = 0;
  /// Records a call, in place of `evaluate`.
  virtual void record(const Call& call, std::span<const Tensor> results) = 0;
  /// Returns a symbolic tensor whose value comes from calling `source` at each replay.
  virtual Tensor feed(const ResultSpec& spec, std::function<Tensor()> source) = 0;
  /// Announces rematerialisation: the calls that follow repeat earlier ones on purpose, to save
  /// memory, and should not be merged with them.
  virtual void begin_rematerialization() = 0;
  /// Announces that the function is about to use a slot. Each replay will leave in the slot what
  /// the function would have left there.
  virtual void touch(std::shared_ptr<Slot> slot, bool reads) = 0;
  /// Abandons the trace, because the function depends on something that a replay would not see.
  /// `reason` completes a sentence that begins "the function".
  virtual void give_up(std::string_view reason) = 0;
  /// Adds a guard that is called before each replay. The trace is stale once `has_changed` returns
  /// true.
  virtual void depend_on(std::function<bool()> has_changed) = 0;
  /// Announces a side effect on something outside the function. When the trace ends, `undo` reverts
  /// it, and returns a reason to give up, or null if replays may omit the effect.
  virtual void undo_at_end(std::function<const char*()> undo) = 0;
  /// Whether two arrays are known to hold the same values, since they were computed alike.
  virtual bool have_same_values(const Tensor& /*a*/, const Tensor& /*b*/) { return false; }
  /// Announces that `x` wraps host memory whose owner may change it at any time.
  virtual void borrow(const Tensor& x) = 0;

 private:
  friend class PausedTracer;
  static inline thread_local Tracer* active_ = nullptr;
  uint64_t level_ = ++latest_level;
};

/// Suspends tracing on this thread for its lifetime, so that operations really run.
class PausedTracer {
 public:
  PausedTracer() = default;
  PausedTracer(const PausedTracer&) = delete;
  PausedTracer& operator=(const PausedTracer&) = delete;
  ~PausedTracer() { Tracer::active_ = paused_; }

 private:
  Tracer* paused_ = std::exchange(Tracer::active_, nullptr);
};

[[noreturn]] void throw_escaped(std::string_view operation);

/// Refuses a symbolic tensor that has outlived its trace.
inline void require_memory(std::string_view operation, const Tensor& x) {
  if (x.internal().storage->is_symbolic()) throw_escaped(operation);
}

/// While this exists, the thread's kernel launches are captured into a graph for later replay, and
/// do not run. Their workspaces must therefore outlive the capture, and their index checks cannot
/// be waited for.
class GraphCapture {
 public:
  struct Workspace {
    std::shared_ptr<Storage> storage;
    int64_t bytes;
  };

  /// Allocations reuse `workspaces` or add to them, and index checks go to `bad_indices`. Launches
  /// that run side by side cannot share a workspace.
  GraphCapture(std::vector<Workspace>& workspaces, BadIndexTable& bad_indices,
               bool runs_side_by_side);
  GraphCapture(const GraphCapture&) = delete;
  GraphCapture& operator=(const GraphCapture&) = delete;
  ~GraphCapture() { active_ = nullptr; }

  static GraphCapture* active() { return active_; }

  std::shared_ptr<Storage> allocate(Backend& backend, int64_t bytes);
  BadIndexTable& bad_indices() const { return bad_indices_; }

 private:
  static inline thread_local GraphCapture* active_ = nullptr;
  std::vector<Workspace>& workspaces_;
  BadIndexTable& bad_indices_;
  bool runs_side_by_side_;
  std::vector<std::shared_ptr<Storage>> taken_;
};

}  // namespace numweft
