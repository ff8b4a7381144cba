#pragma once

// Finding out on the host whether a GPU's indices were in range would make every gather wait. So
// the answer stays on the device, and travels with the result and all that is computed from it
// until someone reads one of them.

#include <atomic>
#include <optional>
#include <string>

#include "core/storage.h"

namespace numweft {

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

  /// `bad_index` is one int64: an index that is out of range for `size`, or 0 if there is none. It
  /// may mean something else to a `refusal`, which then throws in place of the IndexError.
  IndexCheck(std::string_view operation, Tensor bad_index, int64_t size, Refusal refusal = nullptr);
  /// Several in one, with a bad index for each rule.
  IndexCheck(std::shared_ptr<const Rules> rules, Tensor bad_indices)
      : rules_(std::move(rules)), bad_indices_(std::move(bad_indices)) {}

  /// Waits for the device, and throws the IndexError if there is one.
  void enforce();
  /// Waits likewise.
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

/// For a kernel to fill. It spares a graph a copy.
Tensor allocate_bad_index(std::string_view operation, Backend& backend);

/// Enforces the check at once on the CPU, and otherwise leaves it with `result`.
void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check);

/// Enforces the check at once, unless its kernel is only being captured.
void wait_for_check(const std::shared_ptr<IndexCheck>& check);
/// `before` and `added` together, less those that are known to pass. Null is none.
std::shared_ptr<const IndexChecks> joined_checks(const std::shared_ptr<const IndexChecks>& before,
                                                 const IndexChecks& added);
void inherit_checks(const Tensor& result, const Tensor& input);
void enforce_checks(const Tensor& x);

}  // namespace numweft
