// RNN, GRU and LSTM. The inputs of all steps are one product, and the steps are a `scan`.

#include <functional>

#include "base/function_ref.h"
#include "numweft/control.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

enum Input : uint8_t {
  kX,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kStates,
  kPeepholes = 7
};

using Activation = std::function<Tensor(const Tensor&)>;

struct ActivationKind {
  std::string_view name;
  /// How many of alpha and beta it takes, and what they are if their lists have run out.
  int parameters;
  double alpha;
  double beta;
  Tensor (*function)(const Tensor& x, double alpha, double beta);
};

using X = const Tensor&;
constexpr std::array<ActivationKind, 11> kActivations{{
    {"relu", 0, 0, 0, [](X x, double, double) { return nn::relu(x); }},
    {"tanh", 0, 0, 0, [](X x, double, double) { return tanh(x); }},
    {"sigmoid", 0, 0, 0, [](X x, double, double) { return nn::sigmoid(x); }},
    {"affine", 2, 1, 0, [](X x, double a, double b) { return x * a + b; }},
    {"leakyrelu", 1, 0.01, 0, [](X x, double a, double) { return nn::leaky_relu(x, a); }},
    {"thresholdedrelu", 1, 1, 0, [](X x, double a, double) { return where(x > a, x, 0); }},
    {"scaledtanh", 2, 1, 1, [](X x, double a, double b) { return tanh(x * b) * a; }},
    {"hardsigmoid", 2, 0.2, 0.5, [](X x, double a, double b) { return clip(x * a + b, 0, 1); }},
    {"elu", 1, 1, 0, [](X x, double a, double) { return nn::elu(x, a); }},
    {"softsign", 0, 0, 0, [](X x, double, double) { return x / (abs(x) + 1); }},
    {"softplus", 0, 0, 0, [](X x, double, double) { return nn::softplus(x); }},
}};

/// The activations of all directions, in order.
std::vector<Activation> activations_of(const Context& c, const Texts& usual, size_t directions) {
  Texts names = c.texts("activations");
  for (size_t d = 0; d < directions && !c.has_attribute("activations"); ++d)
    names.insert(names.end(), usual.begin(), usual.end());
  require(names.size() >= usual.size() * directions, "there are too few activations");
  Reals alphas = c.reals("activation_alpha");
  Reals betas = c.reals("activation_beta");
  const auto next = [](Reals& list, bool is_taken, double otherwise) {
    if (!is_taken || list.empty()) return otherwise;
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const ActivationKind& kind = entry_of("activations", "an entry", lowered(name), kActivations);
    activations.emplace_back([&kind, alpha = next(alphas, kind.parameters > 0, kind.alpha),
                              beta = next(betas, kind.parameters > 1, kind.beta)](X x) {
      return kind.function(x, alpha, beta);
    });
  }
  return activations;
}

/// One direction of a layer.
struct Cell {
  /// Activation `i` of a gate's sum.
  Tensor activate(int i, const Tensor& x) const {
    const double limit = context.real("clip", 0);
    return activations[i](limit > 0 ? clip(x, -limit, limit) : x);
  }
  Tensor gate(const Tensor& x, int i, int64_t axis = -1) const {
    return sliced(x, axis, i * width, (i + 1) * width);
  }

  const Context& context;
  int64_t direction;
  int64_t width;
  Tensor weights;
  std::optional<Tensor> bias;
  std::span<const Activation> activations;
};

/// From the state and this step's part of the inputs' product to the next state.
using Step = FunctionRef<Tensors(const Cell&, const Tensors& state, const Tensor& x)>;

Results layer(const Context& c, const Texts& usual_activations, int state_count, Step step) {
  const bool is_batch_first = c.flag("layout");
  const auto time_first = [&](const Tensor& x) { return is_batch_first ? swapaxes(x, 0, 1) : x; };
  const Tensor x = time_first(c.ranked(kX, 3, 3));
  const int way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == 2 ? 2 : 1;
  const std::vector<Activation> activations = activations_of(c, usual_activations, directions);
  Tensors outputs;
  std::vector<Tensors> finals(state_count);
  for (int d = 0; d < directions; ++d) {
    const Tensor weights = c.ranked(kStateWeights, 3, 3)[d];
    const Tensors biases = c.has(kBiases) ? split(c[kBiases][d], 2) : Tensors();
    const Cell cell{c,
                    d,
                    weights.shape()[1],
                    weights,
                    biases.empty() ? std::nullopt : std::optional(biases[1]),
                    std::span(activations).subspan(d * usual_activations.size())};
    Tensors state;
    for (int i = kStates; i < kStates + state_count; ++i)
      state.push_back(c.has(i) ? time_first(c.ranked(i, 3, 3))[d]
                               : zeros({x.shape()[1], cell.width}, same_kind(x)));
    Tensors steps{nn::linear(x, c[kInputWeights][d],
                             biases.empty() ? std::nullopt : std::optional(biases[0]))};
    if (c.has(kLengths))
      steps.push_back(along(iota(c, x.shape()[0]), 0, 3) < along(c[kLengths], 1, 3));
    const auto body = [&](const Tensors& before, const Tensors& given) {
      Tensors after = step(cell, before, given[0]);
      if (given.size() == 1) return ScanResult{after, {after[0]}};
      // Past the end of a sequence, its state stays and its output is zero.
      const Tensor output = where(given[1], after[0], 0);
      for (size_t i = 0; i < after.size(); ++i) after[i] = where(given[1], after[i], before[i]);
      return ScanResult{after, {output}};
    };
    const ScanResult result = scan(body, state, steps, {.reverse = way == 1 || d == 1});
    outputs.push_back(result.ys[0]);
    for (int i = 0; i < state_count; ++i) finals[i].push_back(result.carry[i]);
  }
  const auto stacked = [](const Tensors& each, int64_t axis) {
    return each.size() == 1 ? expand_dims(each[0], axis) : stack(each, axis);
  };
  Tensors results{is_batch_first ? moveaxis(stacked(outputs, 1), 2, 0) : stacked(outputs, 1)};
  for (const Tensors& each : finals) results.push_back(time_first(stacked(each, 0)));
  return results;
}

Results rnn(const Context& c) {
  return layer(c, {"Tanh"}, 1, [](const Cell& cell, const Tensors& state, X x) {
    return Tensors{
        cell.activate(0, nn::linear(state[0], cell.weights, cell.bias, {.residual = x}))};
  });
}

Results gru(const Context& c) {
  return layer(c, {"Sigmoid", "Tanh"}, 1, [&](const Cell& cell, const Tensors& state, X x) {
    const Tensor& h = state[0];
    const bool resets_last = c.flag("linear_before_reset");
    const auto product = [&](X left, int first, int last) {
      const auto rows = [&](X whole) {
        return sliced(whole, 0, first * cell.width, last * cell.width);
      };
      return nn::linear(left, rows(cell.weights),
                        cell.bias ? std::optional(rows(*cell.bias)) : std::nullopt);
    };
    const Tensor sums = product(h, 0, resets_last ? 3 : 2);
    const Tensor update = cell.activate(0, cell.gate(x, 0) + cell.gate(sums, 0));
    const Tensor reset = cell.activate(0, cell.gate(x, 1) + cell.gate(sums, 1));
    const Tensor recalled = resets_last ? reset * cell.gate(sums, 2) : product(reset * h, 2, 3);
    return Tensors{(1 - update) * cell.activate(1, cell.gate(x, 2) + recalled) + update * h};
  });
}

Results lstm(const Context& c) {
  return layer(c, {"Sigmoid", "Tanh", "Tanh"}, 2, [&](const Cell& cell, const Tensors& state, X x) {
    const Tensor sums = nn::linear(state[0], cell.weights, cell.bias, {.residual = x});
    // The order is input, output, forget and cell.
    const auto gate = [&](int i, X memory) {
      const Tensor sum = cell.gate(sums, i);
      return cell.activate(
          0, c.has(kPeepholes) ? sum + cell.gate(c[kPeepholes][cell.direction], i) * memory : sum);
    };
    const Tensor input = gate(0, state[1]);
    const Tensor forget = c.flag("input_forget") ? 1 - input : gate(2, state[1]);
    const Tensor memory = forget * state[1] + input * cell.activate(1, cell.gate(sums, 3));
    return Tensors{gate(1, memory) * cell.activations[2](memory), memory};
  });
}

constexpr Operator kRows[] = {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}};

}  // namespace

Rows recurrent_operators() { return kRows; }

}  // namespace numweft::onnx
