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

  /// `offender` is one int64: an index that is out of range for `size`, or 0 if there is none. It
  /// may mean something else to a `refusal`, which then throws in place of the IndexError.
  IndexCheck(std::string_view operation, Tensor offender, int64_t size, Refusal refusal = nullptr)
      : operation_(operation), offender_(std::move(offender)), size_(size), refusal_(refusal) {}

  /// Waits for the device, and throws the IndexError if there is one.
  void enforce();
  /// Waits likewise.
  bool passes();
  bool is_known_to_pass() const { return found_ == 0; }
  /// A check of what the offender holds now, for one that a replay will overwrite.
  std::shared_ptr<IndexCheck> renewed() const;

 private:
  static constexpr int64_t kUnknown = INT64_MIN;

  std::string operation_;
  Tensor offender_;
  int64_t size_;
  Refusal refusal_;
  std::atomic<int64_t> found_ = kUnknown;
};

/// Enforces the check at once on the CPU, and otherwise leaves it with `result`.
void defer_check(const Tensor& result, std::shared_ptr<IndexCheck> check);

/// Enforces the check at once, unless its kernel is only being rehearsed.
void wait_for_check(std::shared_ptr<IndexCheck> check);
/// `before` and `added` together, less those that are known to pass. Null is none.
std::shared_ptr<const IndexChecks> joined_checks(const std::shared_ptr<const IndexChecks>& before,
                                                 const IndexChecks& added);
void inherit_checks(const Tensor& result, const Tensor& input);
void enforce_checks(const Tensor& x);

}  // namespace numweft
