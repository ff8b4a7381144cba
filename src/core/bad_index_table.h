#pragma once

#include <vector>

#include "core/index_check.h"

namespace numweft {

/// Where the checks of a graph leave their bad indices. No later launch reuses these places, as it
/// may a workspace, and they lie side by side, so that one copy reads them all.
class BadIndexTable {
 public:
  /// A step that is captured again gets the places that it had.
  void begin_step(size_t step);
  Tensor next_place(Backend& backend);
  /// If its bad index has no place here, a launch copies it to one.
  void add(const IndexCheck& check);

  void list_storages(std::vector<Storage*>& storages) const;
  /// Checks of what the table holds now, which the next replay will overwrite.
  IndexChecks snapshot() const;

 private:
  struct Page {
    Tensor bad_indices;
    /// One for each place in use. Snapshots share them.
    std::shared_ptr<IndexCheck::Rules> rules;
  };

  Tensor place_at(int64_t slot) const;

  std::vector<Page> pages_;
  std::vector<std::vector<int64_t>> slots_of_steps_;
  size_t step_ = 0;
  /// How many of its slots the step has taken so far.
  size_t taken_ = 0;
  int64_t slots_ = 0;
};

}  // namespace numweft
