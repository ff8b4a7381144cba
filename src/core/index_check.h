#pragma once

// Deferred bounds checks. Asking on the host whether a GPU's indices were in range would make every
// gather synchronise. So the answer stays on the device, attached to the result and to all that is
// computed from it, and is examined when one of those arrays is read.

#include <atomic>
#include <optional>
#include <string>

#include "core/storage.h"

namespace numweft {

/// Stands for the low word of a reported index, where that is 0.
inline constexpr int64_t kEmptyLowWord = 0x9E3779B9;

class IndexCheck {
 public:
  using Refusal = void (*)(std::string_view operation, int64_t bad_index, int64_t size);

  struct Rule {
    std::string operation;
    int64_t size = 0;
    Refusal refusal = nullptr;

    friend bool operator==(const Rule&, const Rule&) = default;
  };
  using Rules = std::vector<Rule>;

  /// `bad_index` is one int64: an index that is out of range for `size`, or 0 if there is none. If
  /// a `refusal` is given, it throws in place of the IndexError, and may give a nonzero value a
  /// meaning of its own.
  IndexCheck(std::string_view operation, Tensor bad_index, int64_t size, Refusal refusal = nullptr);
  /// Combines several checks: `bad_indices` has one element for each rule.
  IndexCheck(std::shared_ptr<const Rules> rules, Tensor bad_indices)
      : rules_(std::move(rules)), bad_indices_(std::move(bad_indices)) {}

  /// Waits for the device, and throws the IndexError if there is one.
  void enforce();
  /// Waits for the device, and returns whether every index was in range.
  bool passes();
  bool is_known_to_pass() const { return verdict_ == Verdict::kPasses; }

  const Rules& rules() const { return *rules_; }
  const Tensor& bad_indices() const { return bad_indices_; }

 private:
  enum class Verdict : uint8_t { kUnknown, kPasses, kFails };

  std::vector<int64_t> read_bad_indices() const;

  std::shared_ptr<const Rules> rules_;
  Tensor bad_indices_;
  std::atomic<Verdict> verdict_ = Verdict::kUnknown;
};

/// An int64 that is 0, in which a kernel reports a bad index. It is a slot of a page that has been
/// cleared beforehand, so it costs no launch. During graph capture the page is the graph's own.
Tensor allocate_bad_index(std::string_view operation, Backend& backend);
/// A vector of int64 zeros. It launches nothing, so it is real even while launches are captured.
Tensor allocate_cleared_page(Backend& backend, int64_t slots);

/// Attaches the check to `result`, to be enforced when that is read. The CPU enforces it at once,
/// and during graph capture it is added to the graph's table.
void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check);
inline void defer_checks(std::span<const Tensor> results, const IndexChecks& checks) {
  for (const std::shared_ptr<IndexCheck>& check : checks) {
    for (const Tensor& result : results) defer_check(result, check);
  }
}

/// Enforces the check at once. During graph capture no kernel has run yet, so the check is added to
/// the graph's table instead.
void wait_for_check(const std::shared_ptr<IndexCheck>& check);
/// The union of `before` and `added`, without the checks that are known to pass. Null stands for an
/// empty list.
std::shared_ptr<const IndexChecks> joined_checks(const std::shared_ptr<const IndexChecks>& before,
                                                 const IndexChecks& added);
void inherit_checks(const Tensor& result, const Tensor& input);
void enforce_checks(const Tensor& x);

}  // namespace numweft
