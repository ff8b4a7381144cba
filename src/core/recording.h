#pragma once

// Two ways for a thread to go through work without doing it.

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

/// While it lives, it stands in for every device on this thread, below all transforms.
class Tracer {
 public:
  Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer();

  static Tracer* active() { return active_; }
  uint64_t level() const { return level_; }

  /// A tensor whose storage is symbolic.
  virtual Tensor allocate(std::string_view operation, const ResultSpec& spec) = 0;
  /// In place of `evaluate`.
  virtual void record(const Call& call, std::span<const Tensor> results) = 0;
  /// A tensor that `source` makes anew for each replay.
  virtual Tensor feed(const ResultSpec& spec, std::function<Tensor()> source) = 0;
  /// The work that follows repeats earlier work on purpose, so that less is kept in memory.
  virtual void expect_repeats() = 0;
  /// The function is about to use a slot. Each replay will leave in it what the function does.
  virtual void touch(std::shared_ptr<Slot> slot, bool reads) = 0;
  /// The function depends on something that a replay would not see. `reason` follows "the
  /// function".
  virtual void give_up(std::string_view reason) = 0;
  /// The trace holds only until `has_changed` is true. It is asked before each replay.
  virtual void depend_on(std::function<bool()> has_changed) = 0;
  /// The function is about to change something outside it. When the trace ends, `undo` puts that
  /// back, and gives a reason to give up, or null if a replay may leave the change out.
  virtual void undo_at_end(std::function<const char*()> undo) = 0;
  /// The function has brought in memory of the host's, which its owner may change at any time.
  virtual void borrow(const Tensor& x) = 0;

 private:
  friend class PausedTracer;
  static inline thread_local Tracer* active_ = nullptr;
  uint64_t level_ = ++latest_level;
};

/// While it lives, this thread's work is done and not traced.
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

/// While it lives, this thread's launches are only written down, to be run later and often. So
/// their workspaces must last, and their checks cannot be waited for.
class GraphCapture {
 public:
  struct Workspace {
    std::shared_ptr<Storage> storage;
    int64_t bytes;
  };

  /// It takes from `workspaces` and adds to them, and its checks go to `bad_indices`.
  GraphCapture(std::vector<Workspace>& workspaces, BadIndexTable& bad_indices);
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
};

}  // namespace numweft
