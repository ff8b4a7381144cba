#include "core/index_check.h"

#include <algorithm>

#include "core/backend.h"
#include "core/errors.h"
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

std::shared_ptr<IndexCheck> IndexCheck::renewed() const {
  Tensor copy = allocate_tensor(operation_, {}, int64, backend_of(offender_));
  run_copy(offender_, copy);
  return std::make_shared<IndexCheck>(operation_, std::move(copy), size_, refusal_);
}

void wait_for_check(std::shared_ptr<IndexCheck> check) {
  Rehearsal* const rehearsal = Rehearsal::active();
  rehearsal != nullptr ? rehearsal->postpone(std::move(check)) : check->enforce();
}

bool IndexCheck::passes() {
  if (found_ == kUnknown) {
    int64_t index = 0;
    backend_of(offender_).download(offender_, &index);
    found_ = index;
  }
  return found_ == 0;
}

void IndexCheck::enforce() {
  if (passes()) return;
  if (refusal_ != nullptr) refusal_(operation_, found_, size_);
  fail<IndexError>("{}: {} is out of range for an axis of size {}", operation_, found_.load(),
                   size_);
}

void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check) {
  result.device().is_cpu() || Rehearsal::active() != nullptr
      ? wait_for_check(std::move(check))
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
