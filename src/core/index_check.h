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
  using Refusal = void (*)(std::string_view operation, int64_t offender, int64_t size);

  struct Rule {
    std::string operation;
    int64_t size = 0;
    Refusal refusal = nullptr;

    friend bool operator==(const Rule&, const Rule&) = default;
  };
  using Rules = std::vector<Rule>;

  /// `offender` is one int64: an index that is out of range for `size`, or 0 if there is none. It
  /// may mean something else to a `refusal`, which then throws in place of the IndexError.
  IndexCheck(std::string_view operation, Tensor offender, int64_t size, Refusal refusal = nullptr);
  /// Several in one, with an offender for each rule.
  IndexCheck(std::shared_ptr<const Rules> rules, Tensor offenders)
      : rules_(std::move(rules)), offenders_(std::move(offenders)) {}

  /// Waits for the device, and throws the IndexError if there is one.
  void enforce();
  /// Waits likewise.
  bool passes();
  bool is_known_to_pass() const { return verdict_ == Verdict::kPasses; }

  const Rules& rules() const { return *rules_; }
  const Tensor& offenders() const { return offenders_; }

 private:
  enum class Verdict : uint8_t { kUnknown, kPasses, kFails };

  std::vector<int64_t> read_offenders() const;

  std::shared_ptr<const Rules> rules_;
  Tensor offenders_;
  std::atomic<Verdict> verdict_ = Verdict::kUnknown;
};

/// For a kernel to fill. It spares a graph a copy.
Tensor allocate_offender(std::string_view operation, Backend& backend);

/// Enforces the check at once on the CPU, and otherwise leaves it with `result`.
void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check);

/// Enforces the check at once, unless its kernel is only being rehearsed.
void wait_for_check(const std::shared_ptr<IndexCheck>& check);
/// `before` and `added` together, less those that are known to pass. Null is none.
std::shared_ptr<const IndexChecks> joined_checks(const std::shared_ptr<const IndexChecks>& before,
                                                 const IndexChecks& added);
void inherit_checks(const Tensor& result, const Tensor& input);
void enforce_checks(const Tensor& x);

}  // namespace numweft
