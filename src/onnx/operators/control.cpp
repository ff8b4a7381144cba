// Branches and loops, and the sequences and optionals that they pass around.

#include "numweft/control.h"

#include "base/interrupts.h"
#include "core/recording.h"
#include "onnx/interpreter.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// Only the branch that is taken is traced, so a condition that is not known splits the plan.
Results branch(const Context& c) {
  return c.interpreter().run(c.body(c.read_real(0) != 0 ? "then_branch" : "else_branch"), {});
}

Tensors arrays_of(const Context& c, std::span<const Value> values) {
  Tensors arrays;
  for (const Value& value : values) arrays.push_back(c.array_of(value));
  return arrays;
}

bool is_known_to_hold(const Value& condition) {
  const PausedTracer paused;
  return condition.is_known() && condition.array->item<bool>();
}

/// A loop of a known count, whose body is traced once. Its counter is the last carried array.
Results counted_loop(const Context& c, const Graph& body) {
  const size_t carried = c.size() - 2;
  const Value yes = c.interpreter().session().yes;
  const auto step = [&](const Tensors& carry, const Tensors& /*none*/) {
    Values arguments{carry.back(), yes};
    arguments.insert(arguments.end(), carry.begin(), carry.end() - 1);
    const Values results = c.interpreter().run(body, arguments);
    require(!c.has(1) || is_known_to_hold(results[0]), "the loop may end early");
    ScanResult next{arrays_of(c, std::span(results).subspan(1, carried)),
                    arrays_of(c, std::span(results).subspan(1 + carried))};
    next.carry.push_back(carry.back() + 1);
    return next;
  };
  Tensors initial = c.arrays(2);
  initial.push_back(zeros({}, c.of(int64)));
  const bool starts = !c.has(1) || c.read_real(1) != 0;
  auto [last, stacked] =
      scan(step, initial, {}, {.length = starts ? std::max<int64_t>(c.read_integer(0), 0) : 0});
  last.pop_back();
  last.insert(last.end(), stacked.begin(), stacked.end());
  return last;
}

/// What a loop that never ran gives for a stacked output.
Tensor empty_stack(const Context& c, const std::optional<ValueInfo>& item) {
  require(item.has_value(), "the loop never ran, and its body does not declare what it stacks");
  Dims shape{0};
  for (const Dimension& size : item->shape.value_or(std::vector<Dimension>()))
    shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
  return empty(shape, c.of(c.narrowed(item->dtype)));
}

/// The host decides after each iteration, so shapes may change and sequences may grow. The body is
/// still compiled.
Results host_loop(const Context& c, const Graph& body) {
  c.require_values();
  const size_t carried = c.size() - 2;
  // Known values would each need a plan of their own.
  const auto unknown = [&](const Value& value) {
    return value.array ? Value(c.array_of(value)) : value;
  };
  Values state{zeros({}, c.of(int64)), c.interpreter().session().yes};
  for (size_t i = 2; i < c.size(); ++i) state.push_back(unknown(c.value(i)));
  std::vector<Tensors> collected(body.outputs.size() - 1 - carried);
  bool goes_on = !c.has(1) || c.read_real(1) != 0;
  for (int64_t left = c.has(0) ? c.read_integer(0) : INT64_MAX; goes_on && left > 0; --left) {
    allow_interruption();
    const Values results = c.interpreter().run(body, state);
    require(results[0].array.has_value(), "the body's condition must be an array");
    goes_on = !c.has(1) || results[0].array->item<bool>();
    state[0] = *state[0].array + 1;
    for (size_t i = 0; i < carried; ++i) state[2 + i] = unknown(results[1 + i]);
    for (size_t i = 0; i < collected.size(); ++i)
      collected[i].push_back(c.array_of(results[1 + carried + i]));
  }
  Values results(state.begin() + 2, state.end());
  for (size_t i = 0; i < collected.size(); ++i) {
    results.emplace_back(collected[i].empty() ? empty_stack(c, body.declared[1 + carried + i])
                                              : stack(collected[i]));
  }
  return results;
}

Results loop(const Context& c) {
  const Graph& body = c.body("body");
  require(c.size() >= 2 && body.outputs.size() >= c.size() - 1,
          "the body must give a condition and each carried value");
  Session& session = c.interpreter().session();
  if (c.has(0) && !session.stays_on_host(c.node())) {
    // If these reads split the plan, that is no fault of the body.
    c.read_integer(0);
    if (c.has(1)) c.read_real(1);
    try {
      return counted_loop(c, body);
    } catch (const ValueError&) {
      session.keep_on_host(c.node());
    } catch (const TypeError&) {
      session.keep_on_host(c.node());
    }
  }
  return host_loop(c, body);
}

/// `scan`, with the host between the iterations, for a body that must read values.
ScanResult scan_on_host(const ScanFunction& step, Tensors carry, const Tensors& xs) {
  const int64_t length = extent(xs[0], 0);
  require(length > 0, "the shapes of the outputs depend on values, but there is nothing to scan");
  std::vector<Tensors> collected;
  for (int64_t i = 0; i < length; ++i) {
    allow_interruption();
    Tensors items;
    for (const Tensor& x : xs) items.push_back(x[i]);
    const ScanResult next = step(carry, items);
    carry = next.carry;
    collected.resize(next.ys.size());
    for (size_t k = 0; k < collected.size(); ++k) collected[k].push_back(next.ys[k]);
  }
  ScanResult result{carry};
  for (const Tensors& items : collected) result.ys.push_back(stack(items));
  return result;
}

Results scan_inputs(const Context& c) {
  const Graph& body = c.body("body");
  const int64_t count = c.integer("num_scan_inputs");
  require(
      count >= 1 && std::cmp_less_equal(count, c.size()) && body.outputs.size() >= c.size() - count,
      "num_scan_inputs does not fit the inputs and the body");
  const size_t carried = c.size() - count;
  const auto setting = [&](std::string_view name, size_t i) {
    const Integers given = c.integers(name);
    return i < given.size() ? given[i] : 0;
  };
  Tensors initial = c.arrays();
  Tensors xs(initial.begin() + carried, initial.end());
  initial.resize(carried);
  for (size_t i = 0; i < xs.size(); ++i) {
    xs[i] = moveaxis(xs[i], setting("scan_input_axes", i), 0);
    if (setting("scan_input_directions", i) != 0) xs[i] = flip(xs[i], 0);
  }
  const auto step = [&](const Tensors& carry, const Tensors& x) {
    Values arguments(carry.begin(), carry.end());
    arguments.insert(arguments.end(), x.begin(), x.end());
    const Values results = c.interpreter().run(body, arguments);
    return ScanResult{arrays_of(c, std::span(results).first(carried)),
                      arrays_of(c, std::span(results).subspan(carried))};
  };
  Session& session = c.interpreter().session();
  std::optional<ScanResult> result;
  try {
    if (!session.stays_on_host(c.node())) result = scan(step, initial, xs);
  } catch (const NeedsValues&) {
    session.keep_on_host(c.node());
  }
  if (!result) {
    c.require_values();
    result = scan_on_host(step, initial, xs);
  }
  for (size_t i = 0; i < result->ys.size(); ++i) {
    const Tensor y =
        setting("scan_output_directions", i) != 0 ? flip(result->ys[i], 0) : result->ys[i];
    result->carry.push_back(moveaxis(y, 0, setting("scan_output_axes", i)));
  }
  return result->carry;
}

const Values& items_of(const Context& c) {
  if (!c.value(0).sequence) fail<TypeError>("input 0 is not a sequence");
  return *c.value(0).sequence;
}

/// The position that input `i` gives, which must be below `end`. Without it, the last such one.
int64_t position_in(const Context& c, size_t i, int64_t end) {
  const int64_t count = std::ssize(items_of(c));
  const int64_t given = c.has(i) ? c.read_integer(i) : end - 1;
  if (given < -count || given >= end)
    fail<IndexError>("position {} is out of range for a sequence of {}", given, count);
  return given < 0 ? given + count : given;
}

Results construct(const Context& c) {
  Values items;
  for (size_t i = 0; i < c.size(); ++i) items.push_back(c.value(i));
  return Value::of_items(items);
}

Results insert(const Context& c) {
  Values items = items_of(c);
  items.insert(items.begin() + position_in(c, 2, std::ssize(items) + 1), c.value(1));
  return Value::of_items(items);
}

Results erase(const Context& c) {
  Values items = items_of(c);
  items.erase(items.begin() + position_in(c, 1, std::ssize(items)));
  return Value::of_items(items);
}

Results split_to_sequence(const Context& c) {
  const Tensor x = c[0];
  const int64_t axis = c.integer("axis", 0);
  const bool is_listed = c.has(1) && c.outline(1).ndim() > 0;
  const Integers lengths = c.has(1) ? c.read_integers(1) : Integers{1};
  Values items;
  for (int64_t start = 0; is_listed ? items.size() < lengths.size() : start < extent(x, axis);) {
    const int64_t length =
        bounded("split", lengths[is_listed ? items.size() : 0], is_listed ? 0 : 1);
    const Tensor part = sliced(x, axis, start, start + length);
    items.emplace_back(c.has(1) || c.flag("keepdims", true) ? part : squeeze(part, axis));
    start += length;
  }
  return Value::of_items(items);
}

Results concat_sequence(const Context& c) {
  const Tensors arrays = arrays_of(c, items_of(c));
  return c.flag("new_axis") ? stack(arrays, c.integer("axis")) : concat(arrays, c.integer("axis"));
}

Results map_sequence(const Context& c) {
  const Graph& body = c.body("body");
  std::vector<Values> collected(body.outputs.size());
  for (size_t item = 0; item < items_of(c).size(); ++item) {
    Values arguments;
    for (size_t i = 0; i < c.size(); ++i) {
      const std::shared_ptr<const Values>& sequence = c.value(i).sequence;
      require(!sequence || sequence->size() == items_of(c).size(),
              "the sequences must be equally long");
      arguments.push_back(sequence ? (*sequence)[item] : c.value(i));
    }
    const Values results = c.interpreter().run(body, arguments);
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[i]);
  }
  Values results;
  for (const Values& items : collected) results.push_back(Value::of_items(items));
  return results;
}

bool holds_something(const Context& c) {
  return c.has(0) && (c.value(0).array || c.value(0).sequence);
}

Results element_of(const Context& c) {
  require(holds_something(c), "the optional holds nothing");
  return c.value(0);
}

using C = const Context&;
constexpr int kNever = Operator::kNeverFolds;
constexpr Operator kRows[] = {
    {"ConcatFromSequence", concat_sequence, kNever},
    {"Identity", [](C c) -> Results { return c.value(0); }, kNever},
    {"If", branch, kNever},
    {"Loop", loop, kNever},
    {"Optional", [](C c) -> Results { return c.has(0) ? c.value(0) : Value(); }, kNever},
    {"OptionalGetElement", element_of, kNever},
    {"OptionalHasElement", [](C c) -> Results { return full({}, holds_something(c), c.of(bool_)); },
     0},
    {"Scan", scan_inputs, kNever},
    {"SequenceAt",
     [](C c) -> Results { return items_of(c)[position_in(c, 1, std::ssize(items_of(c)))]; },
     kNever},
    {"SequenceConstruct", construct, kNever},
    {"SequenceEmpty", construct, kNever},
    {"SequenceErase", erase, kNever},
    {"SequenceInsert", insert, kNever},
    {"SequenceLength",
     [](C c) -> Results { return full({}, std::ssize(items_of(c)), c.of(int64)); }, 0},
    {"SequenceMap", map_sequence, kNever},
    {"SplitToSequence", split_to_sequence, kNever},
};

}  // namespace

Rows control_operators() { return kRows; }

}  // namespace numweft::onnx
