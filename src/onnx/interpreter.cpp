#include "onnx/interpreter.h"

#include "base/function_ref.h"
#include "base/locks.h"
#include "core/recording.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// Work on more elements than this is left to the device, even if it could be folded.
constexpr int64_t kLargestFolded = 1 << 20;
/// A larger known value enters a segment as an ordinary argument, and not as part of its key.
constexpr int64_t kLargestInKey = 64;
constexpr size_t kMostVariants = 64;

/// Ends the trace of a segment at a node that must read values.
struct Split {
  const Node* node;
};

bool is_in_key(const Value& value) {
  return value.is_known() && value.array->size() <= kLargestInKey;
}

/// `value`, with each array that `is_kept` does not select replaced by what `f` gives for it.
Value map_arrays(const Value& value, FunctionRef<bool(const Value&)> is_kept,
                 FunctionRef<Tensor(const Value&)> f) {
  if (value.array) return is_kept(value) ? value : Value(f(value));
  if (!value.sequence) return value;
  Values items;
  for (const Value& item : *value.sequence) items.push_back(map_arrays(item, is_kept, f));
  return Value::of_items(std::move(items));
}

/// Adds a value to the key of a segment, or to its arguments.
void describe_input(const Session& session, const Value& value, std::string& key,
                    Tensors& arguments) {
  if (value.sequence) {
    key += '[';
    for (const Value& item : *value.sequence) describe_input(session, item, key, arguments);
    key += ']';
  } else if (is_in_key(value)) {
    const Tensor x = ascontiguousarray(*value.array);
    key += {'k', static_cast<char>(x.dtype()), static_cast<char>(x.ndim())};
    key.append(reinterpret_cast<const char*>(x.shape().data()), x.ndim() * sizeof(int64_t));
    if (x.size() > 0) key.append(static_cast<const char*>(x.data()), x.nbytes());
  } else {
    key += value.array ? 'a' : '-';
    if (value.array) arguments.push_back(session.on_device(value));
  }
}

detail::PlanCache plans_for(Segment& segment, std::string key) {
  // Destroying a plan frees arrays, so that is left until after the lock.
  std::list<Segment::Variant> dropped;
  const auto lock = brief_lock(&segment);
  std::list<Segment::Variant>& variants = segment.variants;
  const auto found = std::ranges::find(variants, key, &Segment::Variant::key);
  if (found != variants.end()) {
    variants.splice(variants.begin(), variants, found);
  } else {
    variants.push_front({std::move(key), {}});
    if (variants.size() > kMostVariants)
      dropped.splice(dropped.end(), variants, std::prev(variants.end()));
  }
  return variants.front().plans;
}

template <class Exception>
[[noreturn]] void rethrow_in(const Node& node, const Error& error) {
  std::string_view cause = error.what();
  if (cause.starts_with("onnx: ")) cause.remove_prefix(6);
  fail<Exception>("onnx: in {}: {}", describe(node), cause);
}

}  // namespace

Session::Session(std::shared_ptr<const Program> given, Device where, DType floats)
    : program(std::move(given)), device(where), float_dtype(floats) {
  for (const auto& [id, x] : program->constants) fixed[id] = Value::known(x);
  for (const auto& [id, x] : program->tables) fixed[id] = broadcast_to(narrowed(x), x.shape());
}

Tensor Session::narrowed(const Tensor& x) const {
  if (x.dtype() != float32 || float_dtype == float32) return x;
  // Exporters mask with the lowest float32, and multiply it by zeros, so it must stay finite.
  const double largest = finfo(float_dtype).max;
  return converted(where(isfinite(x), clip(x, -largest, largest), x), float_dtype);
}

Tensor Session::on_device(const Value& value) const {
  if (!value.is_known()) return *value.array;
  std::optional<Tensor>& copy = *value.device_copy;
  if (const auto lock = brief_lock(&copy); copy) return *copy;
  const PausedTracer paused;
  // A broadcast constant crosses the bus in its small form.
  Tensor x = *value.array;
  for (int d = 0; d < x.ndim(); ++d) {
    if (x.strides()[d] == 0) x = sliced(x, d, 0, 1);
  }
  // The result is read-only, so an output that is a view of it gets copied.
  x = broadcast_to(narrowed(x).to_device(device), value.array->shape());
  const auto lock = brief_lock(&copy);
  if (!copy) copy = x;
  return *copy;
}

std::shared_ptr<Segment> Session::segment_at(const Graph& graph, size_t start) {
  const std::vector<Node>& nodes = graph.nodes;
  const auto lock = brief_lock(this);
  std::shared_ptr<Segment>& segment = segments_[&nodes[start]];
  if (segment) return segment;
  const bool is_compiled = !splits_.contains(&nodes[start]);
  size_t end = start + 1;
  while (is_compiled && end < nodes.size() && !splits_.contains(&nodes[end])) ++end;
  segment = std::make_shared<Segment>(end, is_compiled);
  std::set<ValueId> inputs;
  std::set<ValueId> alive;
  for (size_t i = start; i < end; ++i) {
    for (const ValueId id : nodes[i].reads) {
      if (!alive.contains(id) && !fixed.contains(id)) inputs.insert(id);
    }
    for (const ValueId id : nodes[i].last_uses) {
      if (alive.erase(id) == 0) segment->last_uses.push_back(id);
    }
    alive.insert(nodes[i].outputs.begin(), nodes[i].outputs.end());
  }
  alive.erase(kAbsent);
  segment->inputs.assign(inputs.begin(), inputs.end());
  segment->outputs.assign(alive.begin(), alive.end());
  return segment;
}

void Session::split_at(const Node& node) {
  std::vector<std::shared_ptr<Segment>> dropped;
  const auto lock = brief_lock(this);
  splits_.insert(&node);
  // A graph's nodes are in one vector, so the segment that holds this one is the nearest before it.
  auto after = segments_.upper_bound(&node);
  if (after != segments_.begin()) dropped.push_back(segments_.extract(--after).mapped());
}

random::Generator Session::generator_for(const Node& node, std::optional<uint64_t> seed) {
  const PausedTracer paused;
  const random::Generator fresh = random::default_rng(seed, device);
  const auto lock = brief_lock(this);
  return generators_.emplace(&node, fresh).first->second;
}

void Session::keep_on_host(const Node& loop) {
  const auto lock = brief_lock(this);
  host_loops_.insert(&loop);
}

bool Session::stays_on_host(const Node& loop) const {
  const auto lock = brief_lock(this);
  return host_loops_.contains(&loop);
}

const Value& Interpreter::at(ValueId id) const {
  static const Value kNothing;
  if (const auto found = values_.find(id); found != values_.end()) return found->second;
  const auto found = session_.fixed.find(id);
  return found != session_.fixed.end() ? found->second : kNothing;
}

void Interpreter::set(ValueId id, Value value) {
  if (id != kAbsent) values_.insert_or_assign(id, std::move(value));
}

Values Interpreter::run(const Graph& graph, const Values& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail<ValueError>("the body takes {} inputs, not {}", graph.inputs.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) set(graph.inputs[i], arguments[i]);
  for (size_t next = 0; next < graph.nodes.size();) {
    if (Tracer::active() != nullptr) {
      run_node(graph.nodes[next++]);
      continue;
    }
    const std::shared_ptr<Segment> segment = session_.segment_at(graph, next);
    if (run_segment(std::span(graph.nodes).subspan(next, segment->end - next), *segment))
      next = segment->end;
  }
  Values results;
  for (const ValueId id : graph.outputs) results.push_back(at(id));
  return results;
}

bool Interpreter::run_segment(std::span<const Node> nodes, Segment& segment) {
  const auto is_known = [](const Value& value) { return value.is_known(); };
  const auto trace = [&](const Tensors& symbols) {
    Interpreter tracing(session_);
    auto symbol = symbols.begin();
    for (const ValueId id : segment.inputs) {
      tracing.set(id, map_arrays(
                          at(id), [](const Value& value) { return is_in_key(value); },
                          [&](const Value& /*argument*/) { return *symbol++; }));
    }
    for (const Node& node : nodes) {
      try {
        tracing.run_node(node);
      } catch (const NeedsValues&) {
        throw Split{&node};
      }
    }
    // The plan keeps the known outputs, and gaps for the others.
    Tensors arrays;
    Values outlines;
    for (const ValueId id : segment.outputs) {
      outlines.push_back(map_arrays(tracing.at(id), is_known, [&](const Value& output) {
        arrays.push_back(*output.array);
        return Tensor();
      }));
    }
    return detail::PlanCache::Results{arrays, std::make_shared<const Values>(std::move(outlines))};
  };

  std::optional<detail::PlanCache::Results> results;
  if (segment.is_compiled) {
    std::string key;
    Tensors arguments;
    for (const ValueId id : segment.inputs) describe_input(session_, at(id), key, arguments);
    try {
      std::string obstacle;
      results = plans_for(segment, std::move(key)).replay(trace, arguments, obstacle);
    } catch (const Split& split) {
      session_.split_at(*split.node);
      return false;
    }
  }
  // A transform such as `grad` has to see each operation, so under it there is no plan either.
  if (!results) {
    for (const Node& node : nodes) run_node(node);
    return true;
  }
  const auto& outlines = *static_cast<const Values*>(results->rest.get());
  auto array = results->arrays.begin();
  for (size_t i = 0; i < outlines.size(); ++i) {
    set(segment.outputs[i],
        map_arrays(outlines[i], is_known, [&](const Value& /*gap*/) { return *array++; }));
  }
  for (const ValueId id : segment.last_uses) values_.erase(id);
  return true;
}

bool Interpreter::can_fold(const Node& node) const {
  const int count = node.op->folded_inputs;
  if (count == Operator::kNeverFolds) return false;
  const std::span<const ValueId> ids =
      count == Operator::kAll
          ? node.reads
          : std::span(node.inputs).first(std::min<size_t>(count, node.inputs.size()));
  return std::ranges::all_of(
      ids, [&](ValueId id) { return at(id).is_known() && at(id).array->size() <= kLargestFolded; });
}

void Interpreter::evaluate(const Node& node) {
  const bool folds = can_fold(node);
  std::optional<PausedTracer> paused;
  if (folds) paused.emplace();
  Results results = node.op->run(Context(*this, node, folds));
  paused.reset();
  if (results.empty() && !node.spelled_out.empty()) {
    for (const Node& part : node.spelled_out) run_node(part);
    return;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    if (i >= results.size()) fail<ValueError>("it has no output {}", i);
    set(node.outputs[i],
        folds && results[i].array ? Value::known(*results[i].array) : std::move(results[i]));
  }
}

void Interpreter::run_node(const Node& node) {
  try {
    evaluate(node);
  } catch (const NeedsValues&) {
    throw;
  } catch (const ValueError& error) {
    rethrow_in<ValueError>(node, error);
  } catch (const TypeError& error) {
    rethrow_in<TypeError>(node, error);
  } catch (const IndexError& error) {
    rethrow_in<IndexError>(node, error);
  }
  for (const ValueId id : node.last_uses) values_.erase(id);
}

}  // namespace numweft::onnx
