// An optimiser's parameters and state, and the order of a step's work.

#include <map>
#include <numeric>

#include "autograd/tape.h"
#include "base/errors.h"
#include "core/recording.h"
#include "core/shapes.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "optim/update_rule.h"

namespace numweft::optim {
namespace {

struct Parameter {
  /// What the update writes: the parameter, its master copy if it has one, and its moments.
  Tensors arrays;
  /// Views of its own coefficients among the group's.
  Tensors coefficients;

  const Tensor& value() const { return arrays[0]; }
};

struct Group {
  GroupOptions options;
  std::vector<Parameter> parameters;
  /// The steps that each parameter has taken. One that has no gradient falls behind.
  Tensor steps;
  /// Vectors with an element for each parameter, which each step fills before it reads them.
  Tensors coefficients;
};

/// Zeros whose axes lie in memory in the order of those of `x`, so that one pass reads both well.
Tensor zeros_laid_like(const Tensor& x, DType dtype) {
  Dims order = Dims::filled(x.ndim(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return std::abs(x.strides()[axis]); });
  Dims inverse = order;
  for (int i = 0; i < x.ndim(); ++i) inverse[order[i]] = i;
  return permute_dims(zeros(permuted(x.shape(), order), {dtype, x.device()}), inverse);
}

Parameter with_state(const Tensor& x, const UpdateRule& rule) {
  const DType work = compute_dtype(x.dtype());
  Parameter parameter{{x}, {}};
  if (work != x.dtype()) copyto(parameter.arrays.emplace_back(zeros_laid_like(x, work)), x);
  for (size_t i = 0; i < rule.moments().size(); ++i)
    parameter.arrays.push_back(zeros_laid_like(x, work));
  return parameter;
}

/// A step is not recorded, so a `grad` around it would silently find zeros.
void refuse_differentiated(std::string_view name, const Tensor& x) {
  for (const TransformTag* tag = root_of(x).tag.get(); tag != nullptr;
       tag = root_of(tag->inner).tag.get()) {
    const auto* const tape = dynamic_cast<const autograd::Tape*>(tag->transform.get());
    if (tape != nullptr && tape->is_open() && tape != &autograd::Tape::outermost())
      fail<ValueError>("{}: a step has no derivative; take it outside grad, or use stop_gradient",
                       name);
  }
}

/// The one element of `x`, on `device`.
Tensor single(std::string_view name, std::string_view role, const Tensor& x, Device device) {
  if (x.size() != 1)
    fail<ValueError>("{}: {} has shape {}, but must be one element", name, role, x.shape());
  return x.reshape({}).to_device(device);
}

/// A group's rule and rate for one step.
struct GroupStep {
  UpdateRule rule;
  std::optional<double> fixed_rate{};
  std::optional<Tensor> rate{};

  GroupStep(const Group& group, const GroupOptions& options, const Tensor& step) : rule(options) {
    if (rule.moments() != UpdateRule(group.options).moments())
      fail<ValueError>(
          "{}: these options need other state than the group was made with; momentum and amsgrad "
          "cannot be turned on or off later",
          rule.name());
    const Rate& lr = std::visit([](const auto& each) -> const Rate& { return each.lr; }, options);
    if (const auto* const number = std::get_if<double>(&lr)) {
      fixed_rate = *number;
      return;
    }
    if (const auto* const array = std::get_if<Tensor>(&lr))
      refuse_differentiated(rule.name(), *array);
    const auto* const schedule = std::get_if<Schedule>(&lr);
    const Tensor given = schedule != nullptr
                             ? (*schedule)(raw_view(step, step.internal().layout, false))
                             : std::get<Tensor>(lr);
    if (is_complex(given.dtype()))
      fail<TypeError>("{}: lr is {}, but must be real", rule.name(), given.dtype());
    rate =
        single(rule.name(), "lr", converted(given, group.coefficients[0].dtype()), step.device());
  }

  /// Counts a step for the parameters from `begin` up to `end`, and fills in their coefficients.
  void advance(const Group& group, int64_t begin, int64_t end,
               const std::optional<Tensor>& skip) const {
    Tensors inputs{view_range(group.steps, 0, begin, end)};
    Tensors results = inputs;
    if (rate) inputs.push_back(*rate);
    if (skip) inputs.push_back(*skip);
    for (const Tensor& x : group.coefficients) results.push_back(view_range(x, 0, begin, end));
    rule.advance(results[1].dtype(), fixed_rate, skip.has_value()).run(inputs, results);
  }
};

}  // namespace

struct Optimizer::State {
  std::vector<Group> groups;
  /// The steps that have not been skipped, which schedules take.
  Tensor step;
  /// The positions in `parameters`, by the memory that holds them.
  std::multimap<const Storage*, size_t> positions;
  Tensors parameters;

  std::string_view name() const {
    return groups.empty() ? "Optimizer" : UpdateRule(groups[0].options).name();
  }

  /// The position of a parameter that shares elements with `x`.
  std::optional<size_t> overlapping(const Tensor& x) const {
    const auto [first, last] = positions.equal_range(x.internal().storage.get());
    for (auto entry = first; entry != last; ++entry) {
      if (may_overlap(x, parameters[entry->second])) return entry->second;
    }
    return std::nullopt;
  }

  void add(std::string_view name, const Tensor& x) {
    const size_t position = parameters.size();
    if (!is_real_float(x.dtype()) || is_float8(x.dtype()))
      fail<TypeError>("{}: parameter {} is {}, but must be a real float of 16 bits or more", name,
                      position, x.dtype());
    if (!x.is_writable() || may_overlap_itself(x.shape(), x.strides()))
      fail<ValueError>("{}: parameter {} is read-only or a broadcast view", name, position);
    if (x.requires_grad() && !detail::is_parameter(x))
      fail<ValueError>(
          "{}: parameter {} was computed from another array that requires a gradient, so it would "
          "never get one; set requires_grad after moving or converting it",
          name, position);
    if (position > 0) require_device(name, parameters[0].device(), x.device());
    if (const std::optional<size_t> other = overlapping(x))
      fail<ValueError>("{}: parameters {} and {} share their elements", name, *other, position);
    positions.emplace(x.internal().storage.get(), position);
    parameters.push_back(x);
  }

  /// Checks the gradients, and copies any that the step would overwrite.
  OptionalTensors fitted(OptionalTensors gradients) const {
    const std::string_view name = this->name();
    if (gradients.size() != parameters.size())
      fail<ValueError>("{}: {} gradients were given for {} parameters", name, gradients.size(),
                       parameters.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      std::optional<Tensor>& gradient = gradients[i];
      if (!gradient) continue;
      const Tensor& x = parameters[i];
      if (gradient->shape() != x.shape() || gradient->device() != x.device())
        fail<ValueError>("{}: gradient {} has shape {} on {}, but its parameter has shape {} on {}",
                         name, i, gradient->shape(), gradient->device(), x.shape(), x.device());
      if (!is_real_float(gradient->dtype()))
        fail<TypeError>("{}: gradient {} is {}, but must be a real float", name, i,
                        gradient->dtype());
      if (Tracer::active() == nullptr) require_memory("step", *gradient);
      for (const Tensor& each : {x, *gradient}) refuse_differentiated(name, each);
      if (overlapping(*gradient)) gradient = gradient->copy();
    }
    return gradients;
  }
};

Optimizer::Optimizer() : state_(std::make_shared<State>()) {}

void Optimizer::add_param_group(const Tensors& parameters, const GroupOptions& options) {
  const UpdateRule rule(options);
  if (parameters.empty()) fail<ValueError>("{}: there are no parameters", rule.name());
  State grown = *state_;
  for (const Tensor& x : parameters) grown.add(rule.name(), x);

  const NoGrad paused;
  const Device device = parameters[0].device();
  const auto count = std::ssize(parameters);
  const bool has_doubles = std::ranges::count(parameters, float64, &Tensor::dtype) > 0;
  Group group{options, {}, zeros({count}, {int64, device}), {}};
  for (int i = 0; i < UpdateRule::kCoefficients; ++i)
    group.coefficients.push_back(zeros({count}, {has_doubles ? float64 : float32, device}));
  for (int64_t i = 0; i < count; ++i) {
    Parameter& parameter = group.parameters.emplace_back(with_state(parameters[i], rule));
    for (const Tensor& x : group.coefficients) parameter.coefficients.push_back(x[i]);
  }
  if (grown.groups.empty()) grown.step = zeros({}, {int64, device});
  grown.groups.push_back(std::move(group));
  *state_ = std::move(grown);
}

Tensors Optimizer::parameters() const { return state_->parameters; }

Optimizer Optimizer::with_parameters(const Tensors& parameters) const {
  const std::string_view name = state_->name();
  const auto are_alike = [](const Tensor& a, const Tensor& b) {
    return a.shape() == b.shape() && a.dtype() == b.dtype() && a.device() == b.device();
  };
  if (!std::ranges::equal(parameters, state_->parameters, are_alike))
    fail<ValueError>(
        "{}: the parameters differ in number, shape, dtype or device from those that it was made "
        "with",
        name);
  Optimizer other;
  other.state_->groups = state_->groups;
  other.state_->step = state_->step;
  auto next = parameters.begin();
  for (Group& group : other.state_->groups) {
    for (Parameter& parameter : group.parameters) {
      parameter.arrays[0] = *next++;
      other.state_->add(name, parameter.value());
    }
  }
  return other;
}

void Optimizer::step(const StepOptions& options) const {
  if (std::ranges::none_of(state_->parameters, detail::is_parameter))
    fail<ValueError>(
        "{}: none of the parameters has requires_grad; set it, or pass the gradients. A module's "
        "astype and to_device make new parameters, so they must come before the optimiser",
        state_->name());
  OptionalTensors gradients;
  for (const Tensor& x : state_->parameters)
    gradients.push_back(detail::is_parameter(x) ? x.grad() : std::nullopt);
  step(gradients, options);
}

void Optimizer::step(const OptionalTensors& gradients, const StepOptions& options) const {
  const State& state = *state_;
  const std::vector<Group>& groups = state.groups;
  if (groups.empty()) fail<ValueError>("Optimizer: there are no parameters");
  if (!options.groups.empty() && options.groups.size() != groups.size())
    fail<ValueError>("{}: options were given for {} groups, but there are {}", state.name(),
                     options.groups.size(), groups.size());
  if (Tracer* const tracer = Tracer::active()) {
    tracer->depend_on([kept = std::weak_ptr(state_), count = groups.size()] {
      const std::shared_ptr<State> alive = kept.lock();
      return alive && alive->groups.size() != count;
    });
  }

  // All that may be refused comes before the first write.
  const NoGrad paused;
  const OptionalTensors given = state.fitted(gradients);
  std::optional<Tensor> skip = options.skip;
  if (skip && skip->dtype() != bool_)
    fail<TypeError>("{}: skip is {}, but must be a bool", state.name(), skip->dtype());
  if (skip) skip = single(state.name(), "skip", *skip, state.step.device());
  std::vector<GroupStep> steps;
  for (size_t i = 0; i < groups.size(); ++i)
    steps.emplace_back(groups[i], options.groups.empty() ? groups[i].options : options.groups[i],
                       state.step);

  struct Update {
    Kernel kernel;
    Tensors inputs;
    const Tensors* results;
  };
  std::vector<Update> updates;
  auto next = given.begin();
  for (size_t g = 0; g < groups.size(); ++g) {
    const Group& group = groups[g];
    const auto count = std::ssize(group.parameters);
    // Each run of parameters that have gradients is advanced by one kernel.
    for (int64_t i = 0, run_begin = 0; i < count; ++i) {
      const std::optional<Tensor>& gradient = next[i];
      if (!gradient) {
        run_begin = i + 1;
        continue;
      }
      if (i + 1 == count || !next[i + 1]) steps[g].advance(group, run_begin, i + 1, skip);
      const Parameter& parameter = group.parameters[i];
      Tensors inputs = parameter.arrays;
      inputs.push_back(*gradient);
      inputs.insert(inputs.end(), parameter.coefficients.begin(), parameter.coefficients.end());
      if (skip) inputs.push_back(*skip);
      updates.push_back({steps[g].rule.update(parameter.value().dtype(), gradient->dtype(),
                                              group.coefficients[0].dtype(), skip.has_value()),
                         std::move(inputs), &parameter.arrays});
    }
    next += count;
  }
  for_independent_items(backend_of(state.step), updates.size(), [&](int64_t i) {
    updates[i].kernel.run(updates[i].inputs, *updates[i].results);
  });
  if (skip) {
    add(state.step, logical_not(*skip), {.out = state.step});
  } else {
    add(state.step, 1, {.out = state.step});
  }
}

void Optimizer::zero_grad() const {
  for (const Tensor& x : state_->parameters) x.set_grad(std::nullopt);
}

TensorDict Optimizer::state_dict() const {
  TensorDict arrays;
  if (!state_->groups.empty()) arrays.emplace_back("step", state_->step);
  size_t position = 0;
  for (const Group& group : state_->groups) {
    const std::vector<std::string_view> moments = UpdateRule(group.options).moments();
    for (int64_t i = 0; i < std::ssize(group.parameters); ++i, ++position) {
      const auto add_entry = [&](std::string_view name, const Tensor& x) {
        arrays.emplace_back(fmt::format("state.{}.{}", position, name), x);
      };
      const Tensors& own = group.parameters[i].arrays;
      const size_t first_moment = own.size() - moments.size();
      add_entry("step", group.steps[i]);
      if (first_moment > 1) add_entry("master", own[1]);
      for (size_t m = 0; m < moments.size(); ++m) add_entry(moments[m], own[first_moment + m]);
    }
  }
  return arrays;
}

void Optimizer::load_state_dict(const TensorDict& arrays) const {
  detail::load_state("load_state_dict", state_dict(), arrays);
}

}  // namespace numweft::optim
