#include "core/index_check.h"

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "core/offender_table.h"
#include "core/recording.h"

namespace numweft {
namespace {

/// A loop that never reads its arrays would gather checks without end. At this many they are
/// settled.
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

IndexCheck::IndexCheck(std::string_view operation, Tensor offender, int64_t size, Refusal refusal)
    : IndexCheck(std::make_shared<const Rules>(1, Rule{std::string(operation), size, refusal}),
                 std::move(offender)) {}

std::vector<int64_t> IndexCheck::read_offenders() const {
  std::vector<int64_t> found(rules_->size());
  backend_of(offenders_).download(offenders_, found.data());
  return found;
}

bool IndexCheck::passes() {
  if (verdict_ == Verdict::kUnknown) {
    verdict_ = std::ranges::count(read_offenders(), 0) == std::ssize(*rules_) ? Verdict::kPasses
                                                                              : Verdict::kFails;
  }
  return is_known_to_pass();
}

void IndexCheck::enforce() {
  if (passes()) return;
  const std::vector<int64_t> found = read_offenders();
  const auto offender = std::ranges::find_if(found, [](int64_t index) { return index != 0; });
  const auto& [operation, size, refusal] = (*rules_)[offender - found.begin()];
  if (refusal != nullptr) refusal(operation, *offender, size);
  fail<IndexError>("{}: {} is out of range for an axis of size {}", operation, *offender, size);
}

Tensor allocate_offender(std::string_view operation, Backend& backend) {
  Rehearsal* const rehearsal = Rehearsal::active();
  return rehearsal != nullptr ? rehearsal->offenders().next_place(backend)
                              : allocate_tensor(operation, {}, int64, backend);
}

void wait_for_check(const std::shared_ptr<IndexCheck>& check) {
  Rehearsal* const rehearsal = Rehearsal::active();
  rehearsal != nullptr ? rehearsal->offenders().add(*check) : check->enforce();
}

void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check) {
  result.device().is_cpu() || Rehearsal::active() != nullptr
      ? wait_for_check(check)
      : add_checks(*result.internal().storage, {std::move(check)});
}

void inherit_checks(const Tensor& result, const Tensor& input) {
  const Storage& source = *input.internal().storage;
  if (!source.has_checks()) return;
  // The host's memory can be read without the library's knowledge.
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
