#include <bit>
#include <cstring>

#include "backends/cuda/backend.h"
#include "backends/cuda/user_kernel.h"
#include "base/errors.h"
#include "core/user_kernels.h"
#include "numweft/kernels.h"

namespace numweft::cuda {
namespace {

constexpr int kMostParameters = 256;

/// A kernel parameter's description, as parameters.cuh writes it.
struct Parameter {
  int use;
  int kind;
  int bytes;

  bool is_pointer() const { return use != 'v'; }

  std::optional<DType> dtype() const {
    for (const DType each :
         {bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64}) {
      const char letter = each == bool_             ? 'b'
                          : is_signed_integer(each) ? 'i'
                          : is_integer(each)        ? 'u'
                                                    : 'f';
      if (letter == kind && itemsize(each) == bytes) return each;
    }
    return std::nullopt;
  }

  /// A pointer to an unsigned integer accepts any dtype of its size. Pointers to types that are no
  /// dtype are not checked.
  bool can_point_to(DType elements) const {
    return !dtype() || dtype() == elements || (kind == 'u' && bytes == itemsize(elements));
  }
};

/// Whether a source may write through a TensorMap, with our wrapper or with PTX of its own.
bool may_store_boxes(const std::string& source) {
  return source.find("store_box") != std::string::npos ||
         source.find(".tensor") != std::string::npos;
}

}  // namespace

std::string with_description(const std::string& source, const std::string& name) {
  check_identifier(name);
  if (source.find('\0') != std::string::npos)
    fail<ValueError>("Kernel: the source holds a zero byte");
  return fmt::format(
      "{}\n\n#include \"parameters.cuh\"\nextern \"C\" __global__ void numweft_describe(int* "
      "numweft_words) "
      "{{ numweft::parameters::Of<decltype({})>::write(numweft_words); }}\n",
      source.substr(source.starts_with("\xEF\xBB\xBF") ? 3 : 0), name);
}

struct Kernel::State {
  std::string name;
  CudaBackend& backend;
  LoadedFunction function = nullptr;
  std::vector<Parameter> parameters{};
  int most_shared_bytes = 0;
  bool may_store_boxes = false;

  /// Checks an argument and, unless it is an array, writes it to `bits`. Returns the array that it
  /// refers to, if any.
  const Tensor* encode(size_t position, const KernelArgument& argument, RawTensorMap& bits) const {
    const Parameter& parameter = parameters[position];
    const Tensor* const array = std::get_if<Tensor>(&argument);
    const auto* const number = std::get_if<Scalar>(&argument);
    const auto* const map = std::get_if<TensorMap>(&argument);
    if (array != nullptr && parameter.is_pointer()) {
      if (!parameter.can_point_to(array->dtype()))
        fail<TypeError>("{}: argument {} must be an array of {}, not of {}", name, position,
                        *parameter.dtype(), array->dtype());
      check_contiguous(name, position, *array);
      return array;
    }
    if (number != nullptr && !parameter.is_pointer() && parameter.dtype()) {
      const ElementBits value = number_for_kernel(name, position, *number, *parameter.dtype());
      std::memcpy(bits.opaque.data(), &value, sizeof value);
      return nullptr;
    }
    const bool takes_map = !parameter.is_pointer() && parameter.bytes == sizeof bits;
    if (map != nullptr && takes_map) {
      // A map holds an address, which a replay could not change.
      check_plain(name, map->array());
      bits.opaque = map->bits();
      return &map->array();
    }
    fail<TypeError>("{}: argument {} must be {}", name, position,
                    parameter.is_pointer() ? "an array"
                    : parameter.dtype()    ? "a number"
                    : takes_map ? "a TensorMap"
                                : "of a type that cannot be passed; use pointers and numbers");
  }
};

Kernel::Kernel(const std::string& source, const std::string& name, Device device) {
  const std::string whole = with_description(source, name);
  auto state = std::make_shared<State>(
      name, static_cast<CudaBackend&>(kernel_backend(device, DeviceKind::kCuda)));
  state->may_store_boxes = may_store_boxes(source);
  CudaBackend& backend = state->backend;
  Context& context = backend.context();
  std::string binary;
  try {
    binary = backend.compile_source(whole);
  } catch (const DeviceError& error) {
    fail<ValueError>("Kernel: {}", error.what());
  }

  const Context::Scope scope(context);
  ModuleHandle module = nullptr;
  LoadedFunction describe = nullptr;
  check(driver().load_module(&module, binary.c_str()), "loading a kernel");
  if (driver().find_function(&state->function, module, name.c_str()) != 0)
    fail<ValueError>("Kernel: {} must be declared extern \"C\" __global__", name);
  check(driver().find_function(&describe, module, "numweft_describe"), "finding a kernel");
  int static_bytes = 0;
  check(driver().function_attribute(&static_bytes, kStaticSharedBytes, state->function),
        "describing a kernel");
  state->most_shared_bytes = backend.hardware().shared_bytes - static_bytes;
  check(driver().set_function_attribute(state->function, kMostDynamicSharedBytes,
                                        state->most_shared_bytes),
        "reserving shared memory");

  struct {
    int count;
    std::array<Parameter, kMostParameters> parameters;
  } found{};
  const Tensor words = allocate_tensor("Kernel", {sizeof found}, uint8, backend);
  void* address = address_of(words);
  void* argument = &address;
  context.use(DeviceStorage::of(*words.internal().storage).usage, true);
  context.launch_without_pdl(describe, {{1, 1, 1}, {1, 1, 1}}, 1, &argument);
  backend.download(words, &found);
  state->parameters.assign(found.parameters.begin(), found.parameters.begin() + found.count);
  state_ = std::move(state);
}

void Kernel::operator()(const std::vector<KernelArgument>& arguments,
                        const LaunchOptions& options) const {
  const State& kernel = *state_;
  if (arguments.size() != kernel.parameters.size())
    fail<TypeError>("{}: takes {} arguments, not {}", kernel.name, kernel.parameters.size(),
                    arguments.size());
  const LaunchConfig config{
      launch_sizes(kernel.name, "grid", options.grid, {INT32_MAX, 65535, 65535}),
      launch_sizes(kernel.name, "block", options.block, {1024, 1024, 64}),
      static_cast<unsigned>(options.shared_bytes)};
  if (element_count(options.block) > 1024)
    fail<ValueError>("{}: a block has at most 1024 threads, not {}", kernel.name, options.block);
  if (options.shared_bytes < 0 || options.shared_bytes > kernel.most_shared_bytes)
    fail<ValueError>("{}: shared_bytes is {}, but must be from 0 to {}", kernel.name,
                     options.shared_bytes, kernel.most_shared_bytes);
  const int largest_cluster = kernel.backend.hardware().capability >= 90 ? 8 : 1;
  if (options.cluster < 1 || options.cluster > largest_cluster ||
      config.grid[0] % options.cluster != 0)
    fail<ValueError>("{}: cluster is {}, but must divide the grid and on this card be at most {}",
                     kernel.name, options.cluster, largest_cluster);

  std::vector<RawTensorMap> values(arguments.size());
  // The arrays, and the parameter that each is given for.
  Tensors arrays;
  std::vector<size_t> positions;
  Flags writes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor* const array = kernel.encode(i, arguments[i], values[i]);
    if (array == nullptr) continue;
    const Parameter& parameter = kernel.parameters[i];
    arrays.push_back(*array);
    positions.push_back(i);
    writes.push_back(parameter.is_pointer() ? parameter.use == 'w'
                                            : kernel.may_store_boxes && array->is_writable());
  }
  const auto launch = [state = state_, config, cluster = static_cast<unsigned>(options.cluster),
                       values, positions](std::span<const Tensor> given) {
    Context& context = state->backend.context();
    const Context::Scope scope(context);
    std::vector<RawTensorMap> bits = values;
    for (size_t i = 0; i < given.size(); ++i) {
      const Parameter& parameter = state->parameters[positions[i]];
      if (parameter.is_pointer())
        bits[positions[i]].opaque[0] = std::bit_cast<uint64_t>(address_of(given[i]));
      context.use(DeviceStorage::of(*given[i].internal().storage).usage, parameter.use != 'r');
    }
    std::vector<void*> pointers;
    for (RawTensorMap& value : bits) pointers.push_back(&value);
    context.launch_without_pdl(state->function, config, cluster, pointers.data());
  };
  call_user_kernel(kernel.name, kernel.backend, arrays, writes, launch);
}

}  // namespace numweft::cuda
