#include "onnx/context.h"

#include "base/locks.h"
#include "core/recording.h"
#include "onnx/interpreter.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// No shape or list of sizes is nearly this long.
constexpr int64_t kMostRead = 1 << 24;

}  // namespace

Value Value::known(const Tensor& host) {
  Value value(host);
  value.device_copy = std::make_shared<std::optional<Tensor>>();
  return value;
}

Value Value::of_items(Values items) {
  Value value;
  value.sequence = std::make_shared<const Values>(std::move(items));
  return value;
}

std::string describe(const Node& node) {
  return node.name.empty() ? fmt::format("a node {}", node.op->type)
                           : fmt::format("the {} {}", node.op->type, quote(node.name));
}

const Node* Context::part(std::string_view type, int skipped) const {
  for (const Node& each : node_.spelled_out) {
    if (each.op->type == type && skipped-- == 0) return &each;
  }
  return nullptr;
}

bool Context::has(size_t i) const { return i < size() && node_.inputs[i] != kAbsent; }

const Value& Context::value(size_t i) const {
  if (!has(i)) fail<ValueError>("input {} is missing", i);
  return interpreter_.at(node_.inputs[i]);
}

const Tensor& Context::outline(size_t i) const {
  const Value& given = value(i);
  if (!given.array) fail<TypeError>("input {} is not an array", i);
  return *given.array;
}

Tensor Context::array_of(const Value& value) const {
  if (!value.array) fail<TypeError>("it needs an array, not a sequence or an empty optional");
  return folds_ ? *value.array : interpreter_.session().on_device(value);
}

std::optional<Tensor> Context::optional(size_t i) const {
  return has(i) ? std::optional((*this)[i]) : std::nullopt;
}

Tensor Context::ranked(size_t i, int least, int most) const {
  Tensor x = (*this)[i];
  if (x.ndim() < least || x.ndim() > most) {
    fail<ValueError>("input {} has shape {}, but must have {} {} axes", i, x.shape(),
                     least == most      ? "exactly"
                     : x.ndim() < least ? "at least"
                                        : "at most",
                     x.ndim() < least ? least : most);
  }
  return x;
}

Tensors Context::arrays(size_t first) const {
  Tensors found;
  for (size_t i = first; i < size(); ++i) found.push_back((*this)[i]);
  return found;
}

std::optional<double> Context::constant(size_t i, int rank) const {
  if (!has(i) || !value(i).is_known()) return std::nullopt;
  const Tensor& x = outline(i);
  if (x.size() != 1 || x.ndim() > rank || !is_real_float(x.dtype())) return std::nullopt;
  const double number = read_real(i);
  // A mask's lowest float32 must stay finite in a narrowed model, as it is multiplied by zeros.
  const double largest = finfo(narrowed(x.dtype())).max;
  return std::isfinite(number) ? std::clamp(number, -largest, largest) : number;
}

void Context::require_values() const {
  if (Tracer::active() == nullptr) return;
  fail<NeedsValues>(
      "onnx: what {} does depends on values, which a traced function cannot read; run the model "
      "outside it, where it is compiled in parts",
      describe(node_));
}

const Tensor& Context::readable(size_t i) const {
  const Tensor& x = outline(i);
  if (!value(i).is_known()) require_values();
  if (x.size() > kMostRead)
    fail<ValueError>("input {} has shape {}, but must be a short list", i, x.shape());
  return x;
}

Integers Context::read_integers(size_t i) const {
  const Tensor& x = readable(i);
  const PausedTracer paused;
  return x.to_vector<int64_t>();
}

Reals Context::read_reals(size_t i) const {
  const Tensor& x = readable(i);
  const PausedTracer paused;
  return x.to_vector<double>();
}

int64_t Context::read_integer(size_t i) const {
  const Tensor& x = readable(i);
  const PausedTracer paused;
  return x.item<int64_t>();
}

double Context::read_real(size_t i) const {
  const Tensor& x = readable(i);
  const PausedTracer paused;
  return x.item<double>();
}

Scalar Context::read_scalar(size_t i) const {
  const DType dtype = outline(i).dtype();
  if (is_floating(dtype)) return read_real(i);
  if (dtype == bool_) return read_integer(i) != 0;
  return dtype == uint64 ? Scalar(static_cast<uint64_t>(read_integer(i))) : Scalar(read_integer(i));
}

template <class T>
const T* Context::find(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  const T* const value = std::get_if<T>(&found->second);
  if (value == nullptr) fail<TypeError>("the attribute {} is of the wrong kind", name);
  return value;
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const auto* const found = find<int64_t>(name);
  if (found == nullptr && !fallback) fail<ValueError>("the attribute {} is missing", name);
  return found != nullptr ? *found : *fallback;
}

bool Context::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Context::real(std::string_view name, double fallback) const {
  const auto* const found = find<double>(name);
  return found != nullptr ? *found : fallback;
}

std::string Context::text(std::string_view name, std::string_view fallback) const {
  const auto* const found = find<std::string>(name);
  return found != nullptr ? *found : std::string(fallback);
}

int Context::choice(std::string_view name, std::initializer_list<std::string_view> words) const {
  return choice_of(node_.op->type, name, text(name, *words.begin()), words);
}

Integers Context::integers(std::string_view name) const {
  const auto* const found = find<Integers>(name);
  return found != nullptr ? *found : Integers();
}

Reals Context::reals(std::string_view name) const {
  const auto* const found = find<Reals>(name);
  return found != nullptr ? *found : Reals();
}

Texts Context::texts(std::string_view name) const {
  const auto* const found = find<Texts>(name);
  return found != nullptr ? *found : Texts();
}

std::optional<Tensor> Context::tensor(std::string_view name) const {
  const auto* const found = find<Tensor>(name);
  return found != nullptr ? std::optional(array_of(Value::known(*found))) : std::nullopt;
}

const Graph& Context::body(std::string_view name) const {
  const auto found = node_.bodies.find(name);
  if (found == node_.bodies.end()) fail<ValueError>("the attribute {} is missing", name);
  return found->second;
}

DType Context::dtype(std::string_view name, std::optional<DType> fallback) const {
  const int64_t code = integer(name, fallback ? std::optional<int64_t>(0) : std::nullopt);
  return narrowed(code == 0 && fallback ? *fallback : dtype_from_code(code));
}

Integers Context::integers_or_input(std::string_view name, size_t i) const {
  return has(i) ? read_integers(i) : integers(name);
}

Device Context::device() const { return folds_ ? Device() : interpreter_.session().device; }

DType Context::narrowed(DType dtype) const {
  return dtype == float32 && !folds_ ? interpreter_.session().float_dtype : dtype;
}

random::Generator Context::generator() const {
  const auto seed = static_cast<uint64_t>(!has_attribute("seed") ? 0
                                          : node_.op->type == "Dropout"
                                              ? integer("seed")
                                              : std::bit_cast<int64_t>(real("seed", 0)));
  return interpreter_.session().generator_for(
      node_, has_attribute("seed") ? std::optional(seed) : std::nullopt);
}

}  // namespace numweft::onnx
