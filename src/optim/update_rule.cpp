#include "optim/update_rule.h"

#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "ir/arithmetic.h"

namespace numweft::optim {
namespace {

using ir::Value;
using ir::Values;

/// log(beta), from which a kernel gets 1 - beta^step without cancellation. It stays finite for 0.
double log_of(double beta) { return std::max(std::log(beta), -1e3); }

}  // namespace

void Kernel::run(const Tensors& inputs, const Tensors& results) const {
  const std::string_view name = formula->name;
  MapAttributes map{formula, results[0].shape(),
                    MapArguments::filled(static_cast<int>(inputs.size()), MapArgument::tensor())};
  for (const double number : numbers) {
    const DType dtype = formula->inputs[map.arguments.size()];
    map.arguments.push_back(MapArgument::value(encode(name, number, dtype)));
  }
  Tensors plain;
  for (const Tensor& x : inputs) plain.push_back(without_idle_tags(name, x));
  for (const Tensor& x : results) plain.push_back(without_idle_tags(name, x));
  if (may_be_transformed(plain)) {
    // Transforms and loops follow one write at a time.
    const Tensors values = apply_formula(name, map, inputs);
    for (size_t i = 0; i < results.size(); ++i) write_in_place(name, results[i], values[i]);
    return;
  }
  const Call call{kMap, std::span(plain).first(inputs.size()), Attributes(map), name};
  const auto written = std::span(plain).last(results.size());
  for (const Tensor& x : written) x.internal().storage->note_write();
  if (Tracer* const tracer = Tracer::active()) return tracer->record(call, written);
  for (const Tensor& x : plain) require_memory(name, x);
  evaluate(call, written);
}

void for_independent_items(Backend& backend, size_t count, FunctionRef<void(int64_t)> work) {
  const auto items = static_cast<int64_t>(count);
  if (Tracer::active() == nullptr) return backend.side_by_side(items, work);
  for (int64_t item = 0; item < items; ++item) work(item);
}

UpdateRule::UpdateRule(const GroupOptions& options)
    : is_adam_(std::holds_alternative<AdamOptions>(options)) {
  constexpr std::string_view kNotNegative = "0 or more";
  if (const auto* const adam = std::get_if<AdamOptions>(&options)) {
    is_decoupled_ = adam->decoupled_weight_decay;
    name_ = is_decoupled_ ? "AdamW" : "Adam";
    amsgrad_ = adam->amsgrad;
    maximize_ = adam->maximize;
    std::tie(first_, second_) = adam->betas;
    eps_ = adam->eps;
    weight_decay_ = adam->weight_decay.value_or(is_decoupled_ ? 1e-2 : 0);
    for (const double beta : {first_, second_})
      require("a beta", beta, beta >= 0 && beta < 1, "at least 0 and below 1");
    require("eps", eps_, eps_ >= 0, kNotNegative);
  } else {
    const auto& sgd = std::get<SgdOptions>(options);
    name_ = "SGD";
    has_momentum_ = sgd.momentum != 0;
    nesterov_ = sgd.nesterov;
    maximize_ = sgd.maximize;
    first_ = sgd.momentum;
    second_ = sgd.dampening;
    weight_decay_ = sgd.weight_decay;
    require("momentum", first_, first_ >= 0, kNotNegative);
    require("momentum", first_, !nesterov_ || first_ > 0, "above 0 with nesterov");
    require("dampening", second_, !nesterov_ || second_ == 0, "0 with nesterov");
  }
  require("weight_decay", weight_decay_, weight_decay_ >= 0, kNotNegative);
  const Rate& rate = std::visit([](const auto& each) -> const Rate& { return each.lr; }, options);
  if (const auto* const lr = std::get_if<double>(&rate)) require("lr", *lr, *lr >= 0, kNotNegative);
}

void UpdateRule::require(std::string_view option, double value, bool is_valid,
                         std::string_view rule) const {
  if (!is_valid || !std::isfinite(value))
    fail<ValueError>("{}: {} is {}, but must be {}", name_, option, value,
                     is_valid ? "finite" : rule);
}

std::vector<std::string_view> UpdateRule::moments() const {
  if (amsgrad_) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  if (is_adam_) return {"exp_avg", "exp_avg_sq"};
  if (has_momentum_) return {"momentum_buffer"};
  return {};
}

int UpdateRule::variant() const {
  int bits = 0;
  for (const bool flag :
       {is_adam_, has_momentum_, nesterov_, amsgrad_, maximize_, is_decoupled_, weight_decay_ != 0})
    bits = 2 * bits + (flag ? 1 : 0);
  return bits;
}

// The coefficients are the rate itself, and two more. For Adam they are the rate over the first
// moment's bias correction, and the inverse root of the second moment's. For SGD, the second is the
// gradient's share of the momentum, and the third is not used.
Kernel UpdateRule::advance(DType coefficients, std::optional<double> fixed_rate,
                           bool may_skip) const {
  static MemoTable<ir::Formula> formulas;
  const bool is_fixed = fixed_rate.has_value();
  const ir::Formula& formula =
      formulas.get(MemoKey(is_adam_, coefficients, is_fixed, may_skip), [&] {
        std::vector<DType> types{int64};
        if (!is_fixed) types.push_back(coefficients);
        if (may_skip) types.push_back(bool_);
        types.insert(types.end(), is_fixed ? 3 : 2, coefficients);
        return ir::make_formula("count_steps", types, [&](const Values& x) {
          const Value first = x[x.size() - 2];
          const Value second = x.back();
          const Value rate = is_fixed ? x[x.size() - 3] : x[1];
          const Value step = ir::cast(x[0] + 1, coefficients);
          const Value count = may_skip ? ir::select(x[is_fixed ? 1 : 2], x[0], x[0] + 1) : x[0] + 1;
          if (!is_adam_) return Values{count, rate, ir::select(x[0] == 0, 1, second), first};
          return Values{count, rate, rate / -ir::expm1(step * first),
                        1 / ir::sqrt(-ir::expm1(step * second))};
        });
      });
  Kernel kernel{&formula,
                {is_adam_ ? log_of(first_) : 0, is_adam_ ? log_of(second_) : 1 - second_}};
  if (fixed_rate) kernel.numbers.insert(kernel.numbers.begin(), *fixed_rate);
  return kernel;
}

Kernel UpdateRule::update(DType parameter, DType gradient, DType coefficients,
                          bool may_skip) const {
  static MemoTable<ir::Formula> formulas;
  const DType work = compute_dtype(parameter);
  const bool has_master = work != parameter;
  const std::vector<double> numbers{weight_decay_, first_, 1 - first_, second_, 1 - second_, eps_};
  const auto body = [&](const Values& x) {
    const size_t first_moment = has_master ? 2 : 1;
    const size_t updated = first_moment + moments().size();
    const auto coefficient = [&](int i) { return ir::cast(x[updated + 1 + i], work); };
    const auto number = [&](int i) { return x[x.size() - numbers.size() + i]; };
    Values next(x.begin(), x.begin() + static_cast<ptrdiff_t>(updated));
    Value* const moment = next.data() + first_moment;

    Value weight = ir::cast(x[0], work);
    // A parameter that no longer is its master's rounding has been written by someone else, as
    // when a checkpoint is loaded. That write must not be lost.
    if (has_master)
      weight = ir::select(ir::cast(ir::cast(x[1], parameter), work) == weight, x[1], weight);
    Value slope = ir::cast(x[updated], work);
    if (maximize_) slope = -slope;
    if (weight_decay_ != 0 && is_decoupled_) {
      weight = ir::fma(weight, -(coefficient(0) * number(0)), weight);
    } else if (weight_decay_ != 0) {
      slope = ir::fma(weight, number(0), slope);
    }
    if (is_adam_) {
      moment[0] = ir::fma(moment[0], number(1), slope * number(2));
      Value square = moment[1] = ir::fma(moment[1], number(3), slope * number(4) * slope);
      if (amsgrad_) square = moment[2] = ir::maximum(moment[2], square);
      const Value scale = ir::fma(ir::sqrt(square), coefficient(2), number(5));
      weight = ir::fma(moment[0] / scale, -coefficient(1), weight);
    } else {
      if (has_momentum_) {
        moment[0] = ir::fma(moment[0], number(1), slope * coefficient(1));
        slope = nesterov_ ? ir::fma(moment[0], number(1), slope) : moment[0];
      }
      weight = ir::fma(slope, -coefficient(0), weight);
    }
    next[0] = ir::cast(weight, parameter);
    if (has_master) next[1] = weight;
    for (size_t i = 0; may_skip && i < updated; ++i)
      next[i] = ir::select(x[updated + 1 + kCoefficients], x[i], next[i]);
    return next;
  };
  const ir::Formula& formula =
      formulas.get(MemoKey(variant(), parameter, gradient, coefficients, may_skip), [&] {
        std::vector<DType> types{parameter};
        types.insert(types.end(), moments().size() + (has_master ? 1 : 0), work);
        types.push_back(gradient);
        types.insert(types.end(), kCoefficients, coefficients);
        if (may_skip) types.push_back(bool_);
        types.insert(types.end(), numbers.size(), work);
        return ir::make_formula(name_, types, body);
      });
  return {&formula, numbers};
}

}  // namespace numweft::optim
