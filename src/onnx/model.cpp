// The public interface: loading, and checking what `run` is given.

#include "onnx/interpreter.h"
#include "onnx/operators/operators.h"
#include "ops/elementwise/memory_order.h"

namespace numweft::onnx {
namespace {

std::string listed(const std::vector<ValueInfo>& infos) {
  std::string text;
  for (const ValueInfo& info : infos) text += (text.empty() ? "" : "; ") + to_string(info);
  return text.empty() ? "nothing" : text;
}

bool fits(const Dims& shape, const std::vector<Dimension>& declared) {
  return std::ranges::equal(shape, declared, [](int64_t size, const Dimension& wanted) {
    return !std::holds_alternative<int64_t>(wanted) || std::get<int64_t>(wanted) == size;
  });
}

/// The array of this name, which is usually in position `guess`.
const Tensor* find(const TensorDict& arrays, const std::string& name, size_t guess) {
  if (guess < arrays.size() && arrays[guess].first == name) return &arrays[guess].second;
  const auto found = std::ranges::find(arrays, name, &TensorDict::value_type::first);
  return found == arrays.end() ? nullptr : &found->second;
}

}  // namespace

struct Model::State {
  State(std::shared_ptr<const Program> program, Device device, DType float_dtype)
      : session(std::move(program), device, float_dtype),
        inputs(session.program->inputs),
        outputs(session.program->outputs) {
    for (std::vector<ValueInfo>* infos : {&inputs, &outputs}) {
      for (ValueInfo& info : *infos) info.dtype = info.dtype == float32 ? float_dtype : info.dtype;
    }
  }

  Values checked_inputs(const TensorDict& given) const {
    for (const auto& [name, x] : given) {
      if (std::ranges::count(inputs, name, &ValueInfo::name) == 0)
        fail<ValueError>("run: there is no input {}; the model takes {}", quote(name),
                         listed(inputs));
    }
    Values arguments;
    for (const ValueInfo& info : inputs) {
      const Tensor* const x = find(given, info.name, arguments.size());
      if (x == nullptr)
        fail<ValueError>("run: the input {} is missing; the model takes {}", quote(info.name),
                         listed(inputs));
      if (x->dtype() != info.dtype && x->dtype() != session.program->inputs[arguments.size()].dtype)
        fail<TypeError>("run: the input {} is {}, but the model takes {}", quote(info.name),
                        x->dtype(), to_string(info));
      if (info.shape && !fits(x->shape(), *info.shape))
        fail<ValueError>("run: the input {} has shape {}, but the model takes {}", quote(info.name),
                         x->shape(), to_string(info));
      arguments.emplace_back(session.narrowed(x->to_device(session.device)));
    }
    return arguments;
  }

  void bind_weights(const TensorDict& given, Interpreter& interpreter) const {
    const std::vector<Program::Weight>& weights = session.program->weights;
    for (size_t i = 0; i < weights.size(); ++i) {
      const auto& [name, id, shape] = weights[i];
      const Tensor* const x = find(given, name, i);
      if (x == nullptr) fail<ValueError>("run: the weight {} is missing", quote(name));
      if (x->shape() != shape || x->device() != session.device)
        fail<ValueError>(
            "run: the weight {} has shape {} on {}, but the model takes shape {} on {}",
            quote(name), x->shape(), x->device(), shape, session.device);
      interpreter.set(id, *x);
    }
    for (size_t i = 0; given.size() > weights.size() && i < given.size(); ++i) {
      if (std::ranges::count(weights, given[i].first, &Program::Weight::name) == 0)
        fail<ValueError>("run: the model has no weight {}", quote(given[i].first));
    }
  }

  Session session;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

std::string to_string(const ValueInfo& info) {
  std::string text = fmt::format("{}: {}", info.name, info.dtype);
  if (!info.shape) return text;
  std::string sizes;
  for (const Dimension& size : *info.shape) {
    const auto* const name = std::get_if<std::string>(&size);
    sizes += sizes.empty() ? "" : ", ";
    sizes += name == nullptr ? std::to_string(std::get<int64_t>(size))
             : name->empty() ? "?"
                             : *name;
  }
  return fmt::format("{} [{}]", text, sizes);
}

const std::vector<ValueInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Model::outputs() const { return state_->outputs; }
Device Model::device() const { return state_->session.device; }

TensorDict Model::run(const TensorDict& inputs, const TensorDict& other_weights) const {
  Session& session = state_->session;
  const Values arguments = state_->checked_inputs(inputs);
  Interpreter interpreter(session);
  state_->bind_weights(other_weights, interpreter);
  TensorDict results;
  for (const Value& value : interpreter.run(session.program->graph, arguments)) {
    // The caller may write to an output, which must change nothing else.
    const Tensor& x = *value.array;
    const auto shares = [&](const auto& entry) {
      return entry.second.internal().storage == x.internal().storage;
    };
    const bool is_shared = std::ranges::any_of(inputs, shares) ||
                           std::ranges::any_of(other_weights, shares) ||
                           std::ranges::any_of(results, shares);
    results.emplace_back(state_->outputs[results.size()].name,
                         is_shared || !x.is_writable() ? x.copy() : x);
  }
  return results;
}

Model Model::astype(DType dtype) const {
  if (!is_half(dtype) && dtype != float32)
    fail<TypeError>("astype: a model can be float16, bfloat16 or float32, not {}", dtype);
  const Session& session = state_->session;
  TensorDict cast = weights;
  for (auto& [name, x] : cast) {
    if (x.dtype() != session.float_dtype) continue;
    // The copy keeps the order in memory that the reader chose.
    const Dims order = memory_order(x.internal().layout);
    x = permute_dims(permute_dims(x, order).astype(dtype), inverse_of(order));
  }
  return {std::make_shared<State>(session.program, session.device, dtype), std::move(cast)};
}

Model load(const std::string& path, std::optional<Device> device) {
  const Device where = describe_device(device ? *device : default_device()).device;
  TensorDict weights;
  try {
    auto program = std::make_shared<const Program>(read_program(path, where, weights));
    return {std::make_shared<Model::State>(std::move(program), where, float32), std::move(weights)};
  } catch (const ValueError& error) {
    fail<ValueError>("onnx.load: {}: {}", quote(path), error.what());
  } catch (const TypeError& error) {
    fail<TypeError>("onnx.load: {}: {}", quote(path), error.what());
  }
}

}  // namespace numweft::onnx
