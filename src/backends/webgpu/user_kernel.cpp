#include <algorithm>
#include <map>
#include <regex>

#include "backends/webgpu/backend.h"
#include "backends/webgpu/queue.h"
#include "base/errors.h"
#include "core/user_kernels.h"
#include "numweft/creation.h"
#include "numweft/kernels.h"

namespace numweft::webgpu {
namespace {

/// The largest offset alignment that an adapter may require of a binding.
constexpr int64_t kAlignment = 256;

struct Binding {
  WGPUBufferBindingType type;
  /// The element type, if the binding is a number or an array of numbers.
  std::optional<DType> dtype;
};

/// The source without comments and spaces.
std::string condensed(std::string_view source) {
  std::string text;
  int depth = 0;
  for (size_t i = 0; i < source.size(); ++i) {
    const std::string_view pair = source.substr(i, 2);
    if (pair == "/*" || (pair == "*/" && depth > 0)) {
      depth += pair == "/*" ? 1 : -1;
      ++i;
    } else if (pair == "//" && depth == 0) {
      i = std::min(source.find_first_of("\r\n", i), source.size());
    } else if (depth == 0 && static_cast<unsigned char>(source[i]) > ' ') {
      text += source[i];
    }
  }
  return text;
}

/// wgpu-native has no reflection that is safe to call. If this misreads a source, its validation of
/// the pipeline fails.
std::vector<Binding> bindings_of(std::string_view source) {
  static const std::regex kDeclaration(
      R"(@binding\((\d{1,3})[iu]?\)(?:@group\(0\))?var<(uniform|storage)(,read_write)?(?:,read)?>[^:]{1,200}:(?:array<)?(?:atomic<)?(\w{0,4}))");
  const std::map<std::string, DType> dtypes{{"f32", float32}, {"f64", float64}, {"i32", int32},
                                            {"u32", uint32},  {"i64", int64},   {"u64", uint64}};
  const std::string text = condensed(source);
  std::map<int, Binding> found;
  for (std::sregex_iterator match(text.begin(), text.end(), kDeclaration);
       match != std::sregex_iterator(); ++match) {
    const auto dtype = dtypes.find(match->str(4));
    found[std::stoi(match->str(1))] = {
        match->str(2) == "uniform" ? WGPUBufferBindingType_Uniform
        : (*match)[3].matched      ? WGPUBufferBindingType_Storage
                                   : WGPUBufferBindingType_ReadOnlyStorage,
        dtype != dtypes.end() ? std::optional(dtype->second) : std::nullopt};
  }
  std::vector<Binding> bindings;
  for (const auto& [index, binding] : found) {
    if (index != std::ssize(bindings))
      fail<ValueError>("Kernel: the source has no @binding({}); number them from 0",
                       bindings.size());
    bindings.push_back(binding);
  }
  return bindings;
}

}  // namespace

struct Kernel::State {
  std::string name;
  Backend& backend;
  std::vector<Binding> bindings;
  Pipeline pipeline{};

  Tensor array_for(size_t position, const KernelArgument& argument) const {
    const auto& [type, dtype] = bindings[position];
    if (const auto* number = std::get_if<Scalar>(&argument)) {
      if (type != WGPUBufferBindingType_Uniform || !dtype)
        fail<TypeError>("{}: argument {} must be an array", name, position);
      number_for_kernel(name, position, *number, *dtype);
      return full({}, *number, {dtype, backend.device()});
    }
    const auto& x = std::get<Tensor>(argument);
    // WGSL has no small types, so u32 may hold anything.
    if (dtype && *dtype != uint32 && *dtype != x.dtype())
      fail<TypeError>("{}: argument {} must be an array of {}, not of {}", name, position, *dtype,
                      x.dtype());
    if (x.size() == 0)
      fail<ValueError>("{}: argument {} is empty, which WebGPU cannot bind", name, position);
    check_contiguous(name, position, x);
    return x;
  }

  bool writes(size_t i) const { return bindings[i].type == WGPUBufferBindingType_Storage; }
  void launch(const std::array<unsigned, 3>& groups, std::span<const Tensor> given) const;
};

Kernel::Kernel(const std::string& source, const std::string& name, Device device) {
  check_identifier(name);
  const std::string text = source.substr(source.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  auto state =
      std::make_shared<State>(name, kernel_backend(device, DeviceKind::kWebGpu), bindings_of(text));
  std::vector<WGPUBufferBindingType> types;
  for (const Binding& binding : state->bindings) types.push_back(binding.type);
  Queue& queue = queue_of(state->backend);
  try {
    state->pipeline = queue.create_pipeline(text, name, types);
  } catch (const DeviceError& error) {
    fail<ValueError>("Kernel: {}", error.what());
  }
  state_ = std::move(state);
}

void Kernel::operator()(const std::vector<KernelArgument>& arguments, const Dims& grid) const {
  const State& kernel = *state_;
  if (arguments.size() != kernel.bindings.size())
    fail<TypeError>("{}: takes {} arguments, not {}", kernel.name, kernel.bindings.size(),
                    arguments.size());
  const std::array<unsigned, 3> groups =
      launch_sizes(kernel.name, "grid", grid, {65535, 65535, 65535});
  Tensors given;
  Flags writes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    given.push_back(kernel.array_for(i, arguments[i]));
    writes.push_back(kernel.writes(i));
  }
  call_user_kernel(
      kernel.name, kernel.backend, given, writes,
      [state = state_, groups](std::span<const Tensor> arrays) { state->launch(groups, arrays); });
}

void Kernel::State::launch(const std::array<unsigned, 3>& groups,
                           std::span<const Tensor> given) const {
  Tensors bound(given.begin(), given.end());
  std::vector<WGPUBindGroupEntry> entries;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto offset = [&] {
      return bound[i].internal().layout.offset * itemsize(bound[i].dtype());
    };
    // One buffer cannot be bound both read-only and writable, so the read-only argument is copied.
    bool clashes = false;
    for (size_t j = 0; j < given.size(); ++j) {
      clashes |=
          given[j].internal().storage == given[i].internal().storage && writes(j) && !writes(i);
    }
    if (clashes || offset() % kAlignment != 0 || given[i].nbytes() % 4 != 0)
      bound[i] = given[i].copy();
    for (size_t j = 0; j < i; ++j) {
      const bool has_copy =
          !same_elements(bound[i], given[i]) || !same_elements(bound[j], given[j]);
      if (!writes(i) || !writes(j) || !has_copy || !may_overlap(given[i], given[j])) continue;
      if (!same_elements(given[i], given[j]))
        fail<ValueError>(
            "{}: arguments {} and {} overlap and are written, so each must start on a multiple of "
            "{} bytes and be whole words",
            name, j, i, kAlignment);
      bound[i] = bound[j];
    }
    entries.push_back({.binding = static_cast<uint32_t>(i),
                       .buffer = buffer_of(bound[i]),
                       .offset = static_cast<uint64_t>(offset()),
                       .size = static_cast<uint64_t>(round_up(bound[i].nbytes(), 4))});
  }
  queue_of(backend).dispatch_alone(pipeline, groups, entries);
  for (size_t i = 0; i < given.size(); ++i) {
    if (writes(i) && !same_elements(bound[i], given[i])) run_copy(bound[i], given[i]);
  }
}

}  // namespace numweft::webgpu
