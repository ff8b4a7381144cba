// Losses and optimisers. The package's `optim` wraps the latter in classes like PyTorch's.

#include "define.h"

namespace numweft::python {

template <>
struct Converter<optim::Rate> {
  static constexpr auto kName = nb::detail::const_name("object");
  static optim::Rate convert(nb::handle object) {
    if (const Tensor* const x = as_tensor(object)) return *x;
    if (as_scalar(object)) return python::convert<double>(object);
    if (PyCallable_Check(object.ptr()) == 0)
      refuse(object, "a number, an array or a function of the step for lr");
    return optim::Schedule([object, kept = kept_alive(nb::borrow(object))](const Tensor& step) {
      const nb::gil_scoped_acquire held;
      const nb::object rate = object(step);
      if (const Tensor* const x = as_tensor(rate)) return *x;
      const Device device = step.device();
      return full({}, Argument<double>{rate}.get("lr"),
                  {holds_dtype(device, float64) ? float64 : float32, device});
    });
  }
};

/// One of PyTorch's `param_groups`.
template <>
struct Converter<optim::GroupOptions> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Mapping[str, object]");
  static optim::GroupOptions convert(nb::handle object) {
    const auto get = [&]<class T>(const char* name, T& value) {
      value = Argument<T>{nb::object(object[name])}.get(name);
    };
    const auto with_common = [&](auto options) {
      get("lr", options.lr);
      get("weight_decay", options.weight_decay);
      get("maximize", options.maximize);
      return options;
    };
    if (nb::borrow<nb::dict>(object).contains("betas")) {
      optim::AdamOptions adam;
      get("betas", adam.betas);
      get("eps", adam.eps);
      get("amsgrad", adam.amsgrad);
      get("decoupled_weight_decay", adam.decoupled_weight_decay);
      return with_common(adam);
    }
    optim::SgdOptions sgd;
    get("momentum", sgd.momentum);
    get("dampening", sgd.dampening);
    get("nesterov", sgd.nesterov);
    return with_common(sgd);
  }
};

template <>
struct Converter<TensorDict> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Mapping[str, Tensor]");
  static TensorDict convert(nb::handle object) {
    TensorDict arrays;
    for (const nb::handle item : object.attr("items")())
      arrays.emplace_back(python::convert<std::string>(item[0]), python::convert<Tensor>(item[1]));
    return arrays;
  }
};

NUMWEFT_CLASS_CONVERTER(optim::Optimizer, "Optimizer");

namespace {

void bind_losses(nb::module_ scope) {
  const auto reduction = "reduction"_a = "mean";
  define(scope, "hardtanh", nn::hardtanh, "x"_a, "min_val"_a = -1.0, "max_val"_a = 1.0,
         "x, clipped to a range.");
  define(
      scope, "mse_loss",
      [](const Tensor& x, const Tensor& target, const std::string& how) {
        return nn::mse_loss(x, target, {how});
      },
      "input"_a, "target"_a, nb::kw_only(), reduction, "The squared error.");
  define(
      scope, "l1_loss",
      [](const Tensor& x, const Tensor& target, const std::string& how) {
        return nn::l1_loss(x, target, {how});
      },
      "input"_a, "target"_a, nb::kw_only(), reduction, "The absolute error.");
  define(
      scope, "huber_loss",
      [](const Tensor& x, const Tensor& target, const std::string& how, double delta) {
        return nn::huber_loss(x, target, {how, delta});
      },
      "input"_a, "target"_a, reduction, "delta"_a = 1.0,
      "Half the squared error up to an error of delta, and a straight line from there on.");
  define(
      scope, "kl_div",
      [](const Tensor& x, const Tensor& target, const std::string& how, bool log_target) {
        return nn::kl_div(x, target, {how, log_target});
      },
      "input"_a, "target"_a, nb::kw_only(), reduction, "log_target"_a = false,
      "The Kullback-Leibler divergence, target * (log(target) - input), for an input of "
      "log-probabilities.");
  define(
      scope, "binary_cross_entropy_with_logits",
      [](const Tensor& x, const Tensor& target, const MaybeTensor& weight, const std::string& how,
         const MaybeTensor& pos_weight) {
        return nn::binary_cross_entropy_with_logits(x, target, {weight, how, pos_weight});
      },
      "input"_a, "target"_a, optional("weight"), nb::kw_only(), reduction, optional("pos_weight"),
      "The cross entropy between sigmoid(input) and a target from 0 to 1.");
}

void bind_optimizer(nb::module_& scope) {
  using optim::Optimizer;
  nb::class_<Optimizer> optimizer(scope, "Optimizer");
  optimizer.def(nb::init<>());
  optimizer.def(
      "add_param_group",
      [](Optimizer& self, Argument<Tensors> parameters, Argument<optim::GroupOptions> group) {
        const Tensors arrays = parameters.get("optim");
        optim::GroupOptions options = group.get("optim");
        // Each step brings its own rate. A function kept here would be hidden from the collector.
        std::visit(
            [](auto& each) {
              if (!std::holds_alternative<double>(each.lr)) each.lr = 0.0;
            },
            options);
        without_gil([&] { self.add_param_group(arrays, options); });
      },
      "parameters"_a, "group"_a);
  optimizer.def(
      "step",
      [](const Optimizer& self, nb::handle gradients, Argument<MaybeTensor> skip,
         Argument<std::vector<optim::GroupOptions>> groups) {
        const auto given = Argument<std::optional<OptionalTensors>>{gradients}.get("step");
        const optim::StepOptions options{skip.get("step"), groups.get("step")};
        without_gil([&] { given ? self.step(*given, options) : self.step(options); });
      },
      "gradients"_a.none(), "skip"_a.none(), "groups"_a);
  define(
      optimizer, "with_parameters",
      [](const Optimizer& self, const Tensors& x) { return self.with_parameters(x); },
      "parameters"_a);
  define(optimizer, "zero_grad", [](const Optimizer& self) { self.zero_grad(); });
  define(optimizer, "state_dict", [](const Optimizer& self) {
    return std::vector<std::pair<std::string, Tensor>>(self.state_dict());
  });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_losses(area(module, "nn"));
  nb::module_ scope = area(module, "optim");
  bind_optimizer(scope);
  define(
      scope, "warmup_cosine",
      [](double peak, int64_t warmup_steps, int64_t total_steps, double end,
         const MaybeTensor& step) -> MaybeTensor {
        const optim::Schedule schedule = optim::warmup_cosine(peak, warmup_steps, total_steps, end);
        return step ? MaybeTensor(schedule(*step)) : std::nullopt;
      },
      "peak"_a, "warmup_steps"_a, "total_steps"_a, "end"_a, optional("step"));
  define(scope, "clip_grad_norm", optim::clip_grad_norm, "parameters"_a, "max_norm"_a,
         "norm_type"_a);
  define(
      scope, "clip_by_global_norm",
      [](const Tensors& gradients, double max_norm, double norm_type) {
        const auto [clipped, norm] = optim::clip_by_global_norm(gradients, max_norm, norm_type);
        return std::pair(clipped, norm);
      },
      "gradients"_a, "max_norm"_a, "norm_type"_a);
  define(scope, "load_state", detail::load_state, "name"_a, "state"_a, "given"_a, "strict"_a);
  scope.def("is_parameter", detail::is_parameter, "x"_a);
}

}  // namespace numweft::python
