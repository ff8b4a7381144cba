#include "core/index_check.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/locks.h"
#include "core/backend.h"
#include "core/bad_index_table.h"
#include "core/recording.h"

namespace numweft {
namespace {

/// A loop that never reads its arrays would accumulate pending checks without bound. Beyond this
/// many, the host waits for them and drops those that pass.
constexpr size_t kMostPendingChecks = 64;

void add_checks(Storage& storage, const IndexChecks& added) {
  storage.set_checks(joined_checks(storage.checks(), added));
}

}  // namespace

std::shared_ptr<const IndexChecks> joined_checks(const std::shared_ptr<const IndexChecks>& before,
                                                 const IndexChecks& added) {
  IndexChecks checks = before ? *before : IndexChecks();
  for (const std::shared_ptr<IndexCheck>& check : added) {
    if (std::ranges::find(checks, check) == checks.end()) checks.push_back(check);
  }
  const bool settles = checks.size() > kMostPendingChecks;
  std::erase_if(checks, [&](const auto& check) {
    return settles ? check->passes() : check->is_known_to_pass();
  });
  if (settles && !checks.empty()) checks.resize(1);
  return checks.empty() ? nullptr : std::make_shared<const IndexChecks>(std::move(checks));
}

IndexCheck::IndexCheck(std::string_view operation, Tensor bad_index, int64_t size, Refusal refusal)
    : IndexCheck(std::make_shared<const Rules>(1, Rule{std::string(operation), size, refusal}),
                 std::move(bad_index)) {}

std::vector<int64_t> IndexCheck::read_bad_indices() const {
  std::vector<int64_t> found(rules_->size());
  backend_of(bad_indices_).download(bad_indices_, found.data());
  return found;
}

bool IndexCheck::passes() {
  if (verdict_ == Verdict::kUnknown) {
    verdict_ = std::ranges::count(read_bad_indices(), 0) == std::ssize(*rules_) ? Verdict::kPasses
                                                                                : Verdict::kFails;
  }
  return is_known_to_pass();
}

void IndexCheck::enforce() {
  if (passes()) return;
  const std::vector<int64_t> found = read_bad_indices();
  const auto bad_index = std::ranges::find_if(found, [](int64_t index) { return index != 0; });
  const auto& [operation, size, refusal] = (*rules_)[bad_index - found.begin()];
  if (refusal != nullptr) refusal(operation, *bad_index, size);
  const bool is_marked = (*bad_index & 0xFFFFFFFF) == kEmptyLowWord && *bad_index != kEmptyLowWord;
  fail<IndexError>("{}: {} is out of range for an axis of size {}", operation,
                   *bad_index - (is_marked ? kEmptyLowWord : 0), size);
}

Tensor allocate_cleared_page(Backend& backend, int64_t slots) {
  Tensor page =
      make_tensor(backend.allocate(slots * itemsize(int64)), backend, int64, {{slots}, {1}});
  backend.upload(std::vector<int64_t>(slots).data(), page);
  return page;
}

Tensor allocate_bad_index(std::string_view operation, Backend& backend) {
  if (GraphCapture* const graph_capture = GraphCapture::active())
    return graph_capture->bad_indices().next_slot(backend);
  if (!backend.capabilities().queues_work) return allocate_tensor(operation, {}, int64, backend);
  constexpr int64_t kSlots = 512;
  struct Page {
    Tensor slots;
    int64_t taken = kSlots;
  };
  // Streams that shared a page would wait for each other. The pages are never destroyed, as their
  // devices may be gone by then.
  static auto* const kPages = new std::map<std::pair<Backend*, intptr_t>, Page>;
  static constinit ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  Page& page = (*kPages)[{&backend, backend.native_stream()}];
  if (page.taken == kSlots) page = {allocate_cleared_page(backend, kSlots), 0};
  return raw_view(page.slots, {{}, {}, page.taken++});
}

void wait_for_check(const std::shared_ptr<IndexCheck>& check) {
  GraphCapture* const graph_capture = GraphCapture::active();
  if (graph_capture == nullptr) return check->enforce();
  graph_capture->bad_indices().add(*check);
  graph_capture->bad_indices().spares_a_wait = true;
}

void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check) {
  if (GraphCapture* const graph_capture = GraphCapture::active())
    return graph_capture->bad_indices().add(*check);
  result.device().is_cpu() ? check->enforce()
                           : add_checks(*result.internal().storage, {std::move(check)});
}

void inherit_checks(const Tensor& result, const Tensor& input) {
  const Storage& source = *input.internal().storage;
  if (!source.has_checks()) return;
  // Host memory can be read without going through the library, so a check on a CPU result cannot be
  // deferred.
  if (result.device().is_cpu()) return enforce_checks(input);
  if (const auto checks = source.checks()) add_checks(*result.internal().storage, *checks);
}

void enforce_checks(const Tensor& x) {
  const Storage& storage = *x.internal().storage;
  if (const auto checks = storage.has_checks() ? storage.checks() : nullptr) {
    for (const std::shared_ptr<IndexCheck>& check : *checks) check->enforce();
  }
}

}  // namespace numweft
