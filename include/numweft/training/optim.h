#pragma once

// Optimisers, with PyTorch's arguments and arithmetic. All their state is arrays on the
// parameters' device, step counts included, so a compiled step is traced once and reads nothing
// back. A parameter of 16-bit floats is updated through a float32 master copy.

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/io.h"
#include "numweft/tensor.h"

namespace numweft::optim {

/// A learning rate as a function of the steps taken so far, which is an int64 without dimensions.
using Schedule = std::function<Tensor(const Tensor& step)>;
/// An array is read at each step, so it may be changed in place without a new trace.
using Rate = std::variant<double, Tensor, Schedule>;

/// Rises linearly from 0 to `peak` over `warmup_steps`, and then falls along half a cosine to
/// `end`, which it reaches at `total_steps` and keeps.
NUMWEFT_API Schedule warmup_cosine(double peak, int64_t warmup_steps, int64_t total_steps,
                                   double end = 0);

struct SgdOptions {
  Rate lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct AdamOptions {
  Rate lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  /// Unset, it is 0 for Adam and 0.01 for AdamW.
  std::optional<double> weight_decay{};
  bool amsgrad = false;
  bool maximize = false;
  /// Whether the decay shrinks the parameter, as in AdamW, and is not added to its gradient.
  bool decoupled_weight_decay = false;
};

using GroupOptions = std::variant<SgdOptions, AdamOptions>;

struct StepOptions {
  /// One bool on the device. If it is true, the step changes nothing, and is not counted.
  std::optional<Tensor> skip{};
  /// Options for each group, which this step uses in place of the group's own.
  std::vector<GroupOptions> groups{};
};

/// Updates parameters in place. They are real floats on one device. Copies share their state.
class NUMWEFT_API Optimizer {
 public:
  /// Has no parameters yet.
  Optimizer();

  /// Adds parameters that have options of their own, and allocates their state.
  void add_param_group(const Tensors& parameters, const GroupOptions& options);
  /// Those of all groups, in order.
  Tensors parameters() const;
  /// An optimiser that shares this one's state, but updates these arrays. A compiled function that
  /// takes the parameters as its arguments steps with this.
  Optimizer with_parameters(const Tensors& parameters) const;

  /// Updates each parameter that has a `grad`.
  void step(const StepOptions& options = {}) const;
  /// Takes a gradient for each parameter. One that has none is left as it is.
  void step(const OptionalTensors& gradients, const StepOptions& options = {}) const;
  void step(const Tensors& gradients, const StepOptions& options = {}) const {
    step(OptionalTensors(gradients.begin(), gradients.end()), options);
  }
  /// Drops each parameter's `grad`.
  void zero_grad() const;

  /// The arrays of the state, which are not copied: "step", and for parameter i "state.i.step",
  /// "state.i.exp_avg" and so on. The options are not among them.
  TensorDict state_dict() const;
  /// Copies the arrays into the state. If any are missing, extra or misshapen, a ValueError names
  /// them all, and nothing changes.
  void load_state_dict(const TensorDict& arrays) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// NOLINTNEXTLINE(readability-identifier-naming): PyTorch's name
struct SGD : Optimizer {
  explicit SGD(const Tensors& parameters, const SgdOptions& options = {}) {
    add_param_group(parameters, options);
  }
};

struct Adam : Optimizer {
  explicit Adam(const Tensors& parameters, const AdamOptions& options = {}) {
    add_param_group(parameters, options);
  }
};

struct AdamW : Optimizer {
  explicit AdamW(const Tensors& parameters, AdamOptions options = {}) {
    options.decoupled_weight_decay = true;
    add_param_group(parameters, options);
  }
};

/// Scales the parameters' `grad`s in place, so that their joint norm is at most `max_norm`. Gives
/// that norm as it was before, without reading it back. `norm_type` may be infinity.
NUMWEFT_API Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type = 2);

struct ClipResult {
  Tensors gradients;
  Tensor norm;
};

/// Like `clip_grad_norm`, but takes the gradients themselves, and gives scaled copies.
NUMWEFT_API ClipResult clip_by_global_norm(const Tensors& gradients, double max_norm,
                                           double norm_type = 2);

}  // namespace numweft::optim

namespace numweft::detail {

/// Copies each of `given` into the array of `state` that has its name, casting one real float to
/// another. It first throws a ValueError, which opens with `name`, if any are misshapen, or if
/// `strict` and any are missing or extra.
NUMWEFT_API void load_state(const std::string& name, const TensorDict& state,
                            const TensorDict& given, bool strict = true);

}  // namespace numweft::detail
