#pragma once

// The arithmetic of the optimisers. A step has two kernels. The first advances the step counts,
// and works out from them and from the rate a few coefficients for each parameter. The second
// updates a parameter, its moments and its master copy in one pass over memory.

#include <string_view>
#include <vector>

#include "numweft/training/optim.h"
#include "ops/elementwise/map_operation.h"

namespace numweft::optim {

/// A formula, and the numbers that are its last inputs.
struct Kernel {
  const ir::Formula* formula;
  std::vector<double> numbers;

  /// Evaluates the formula into `results`. Each of those is either the same elements as an input,
  /// or overlaps none.
  void run(const Tensors& inputs, const Tensors& results) const;
};

/// Calls `work` for each item, of which none may write what another uses. A device may then run
/// their kernels as one launch.
void for_independent_items(Backend& backend, size_t count, FunctionRef<void(int64_t)> work);

class UpdateRule {
 public:
  static constexpr int kCoefficients = 3;

  /// Refuses options that are out of range.
  explicit UpdateRule(const GroupOptions& options);

  std::string_view name() const { return name_; }
  /// The names of the running averages that it keeps for each parameter.
  std::vector<std::string_view> moments() const;

  /// Takes the step count, the rate if that is an array, and the skip flag if there is one. Gives
  /// the new step count, and the coefficients.
  Kernel advance(DType coefficients, std::optional<double> fixed_rate, bool may_skip) const;
  /// Takes the parameter, its master copy if it is a narrow float, its moments, its gradient, the
  /// coefficients, and the skip flag if there is one. Gives new values for all before the gradient.
  Kernel update(DType parameter, DType gradient, DType coefficients, bool may_skip) const;

 private:
  void require(std::string_view option, double value, bool is_valid, std::string_view rule) const;
  /// The bits that select the formula of the update.
  int variant() const;

  std::string_view name_;
  bool is_adam_;
  bool has_momentum_ = true;
  bool nesterov_ = false;
  bool amsgrad_ = false;
  bool maximize_;
  bool is_decoupled_ = false;
  /// Adam's betas, or the momentum and the dampening of SGD.
  double first_;
  double second_;
  double eps_ = 0;
  double weight_decay_;
};

}  // namespace numweft::optim
