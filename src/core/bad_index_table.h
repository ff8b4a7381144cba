#pragma once

#include <vector>

#include "base/function_ref.h"
#include "core/index_check.h"

namespace numweft {

/// Holds the bad indices that the index checks of a captured graph report. Unlike a workspace, a
/// slot here is never reused by a later launch. The slots are adjacent, so that one copy reads a
/// whole page of them.
class BadIndexTable {
 public:
  /// Starts the capture of a step. A step that is captured again reuses the slots that it had.
  void begin_step(size_t step);
  Tensor next_slot(Backend& backend);
  /// Registers a check. If its bad index is not already in one of the step's slots, a copy into one
  /// is launched.
  void add(const IndexCheck& check);

  void list_storages(std::vector<Storage*>& storages) const;
  /// The pages, cut to the slots that are in use.
  Tensors used_slots() const;
  /// Checks on a copy of the table. `move` makes that copy of a page, and clears the page for the
  /// next replay.
  IndexChecks snapshot(FunctionRef<void(const Tensor& page, const Tensor& copy)> move) const;

  /// Whether a later replay leaves a bad index in its slot. Checks of other things clear their own.
  bool keeps_reports() const;

  /// Whether a step would wait for one of these checks, outside a graph.
  bool spares_a_wait = false;

 private:
  struct Page {
    Tensor bad_indices;
    /// One rule for each slot in use. Snapshots share the list, so it is copied on write.
    std::shared_ptr<IndexCheck::Rules> rules;
  };

  Tensor slot_at(int64_t slot) const;

  std::vector<Page> pages_;
  std::vector<std::vector<int64_t>> slots_of_steps_;
  size_t step_ = 0;
  /// How many of its slots the step has taken so far.
  size_t taken_ = 0;
  int64_t slots_ = 0;
};

}  // namespace numweft
