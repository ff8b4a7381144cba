#include "core/recording.h"

#include "base/errors.h"
#include "core/backend.h"

namespace numweft {

Tracer::Tracer() {
  if (active_ != nullptr)
    fail<ValueError>("capture: cannot begin while a function is being traced");
  active_ = this;
}

Tracer::~Tracer() { active_ = nullptr; }

void throw_escaped(std::string_view operation) {
  fail<ValueError>(
      "{}: this array was made while compile, capture or a loop traced a function, and has no "
      "elements; return it from that function, or write it into an array that existed before",
      operation);
}

GraphCapture::GraphCapture(std::vector<Workspace>& workspaces, BadIndexTable& bad_indices,
                           bool runs_side_by_side)
    : workspaces_(workspaces), bad_indices_(bad_indices), runs_side_by_side_(runs_side_by_side) {
  active_ = this;
}

// The launches run one after another, so one that has finished with a workspace can pass it on.
std::shared_ptr<Storage> GraphCapture::allocate(Backend& backend, int64_t bytes) {
  const Workspace* best = nullptr;
  for (const Workspace& workspace : workspaces_) {
    const bool fits = workspace.storage.use_count() == 1 && workspace.bytes >= bytes;
    if (fits && (best == nullptr || workspace.bytes < best->bytes)) best = &workspace;
  }
  if (best == nullptr) best = &workspaces_.emplace_back(backend.allocate(bytes), bytes);
  if (runs_side_by_side_) taken_.push_back(best->storage);
  return best->storage;
}

}  // namespace numweft
