#include "ops/matmul/weight_operations.h"

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"
#include "primitives/map.h"

namespace numweft {
namespace {

/// A long prompt is multiplied by a converted copy of at most this many weights at a time.
constexpr int64_t kMostCopiedWeights = int64_t{1} << 26;

bool is_kernel_dtype(DType dtype) { return dtype == float32 || is_half(dtype); }

/// An array of two or three axes, as a stack of matrices.
Matrices matrices_of(const Tensor& x, const Dims& shape) {
  Dims whole = shape;
  while (whole.size() < 4) whole.insert(0, 1);
  return Matrices::of(Access::of(x, whole));
}
Matrices matrices_of(const Tensor& x) { return matrices_of(x, x.shape()); }

Tensor fresh_like(const Tensor& x) {
  return allocate_tensor("matmul", x.shape(), x.dtype(), backend_of(x));
}

Tensor fresh_copy(const Tensor& x) {
  Tensor copy = fresh_like(x);
  run_copy(x, copy);
  return copy;
}

Tensor contiguous(const Tensor& x) { return x.is_contiguous() ? x : fresh_copy(x); }

Tensor with_aligned_rows(const Tensor& x) {
  const bool is_aligned = (x.ndim() == 2 || x.is_contiguous()) &&
                          has_aligned_rows(matrices_of(x), x.shape()[x.ndim() - 2]);
  return is_aligned ? x : fresh_copy(x);
}

/// Has `fill` write `result`, through a buffer if that is not as a new array would be.
void fill_contiguously(const Tensor& result, FunctionRef<void(const Tensor&)> fill) {
  const bool is_direct = result.is_contiguous() &&
                         result.internal().layout.offset * itemsize(result.dtype()) % 16 == 0;
  const Tensor buffer = is_direct ? result : fresh_like(result);
  fill(buffer);
  if (!is_direct) run_copy(buffer, result);
}

/// A batching rule that calls the operation for each item.
Tensors item_by_item(const Call& call, const Flags& batched, int64_t size) {
  if (size == 0) fail<ValueError>("{}: cannot map over an empty stack of weights", call.name());
  Tensors results;
  for (int64_t item = 0; item < size; ++item) {
    Tensors inputs;
    for (size_t i = 0; i < call.inputs.size(); ++i)
      inputs.push_back(batched[i] ? call.inputs[i][item] : call.inputs[i]);
    results.push_back(apply(call.with_inputs(inputs)));
  }
  return {stack(results)};
}

void run_dequantize(Backend& backend, const DequantizeTask& task) {
  if (!backend.dequantize(task))
    fail<DeviceError>("dequantize: {} has no kernel for quantised weights", backend.device());
}

// Dequantisation. Its inputs are the words, and perhaps the rows to take.

struct DequantizeAttributes {
  BlockFormat format;
  int64_t n;
  DType dtype;

  friend bool operator==(const DequantizeAttributes&, const DequantizeAttributes&) = default;
};

void dequantize_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& [format, n, dtype] = call.attributes.as<DequantizeAttributes>();
  const bool takes_rows = call.inputs.size() > 1;
  Dims shape = call.inputs.back().shape();
  if (takes_rows) shape.push_back(0);
  if (!takes_rows) shape[shape.size() - 2] = n;
  shape.back() = Tiles{call.inputs[0], format, n}.k();
  results.push_back({shape, dtype});
}

void evaluate_dequantize(const Call& call, std::span<const Tensor> results) {
  const auto& attributes = call.attributes.as<DequantizeAttributes>();
  const Tensor words = contiguous(call.inputs[0]);
  const int64_t tile_words = words.shape().back();
  const Matrices weights{words.internal().storage.get(),
                         uint32,
                         words.internal().layout.offset,
                         {0, words.shape()[words.ndim() - 2] * tile_words},
                         tile_words,
                         1};
  const bool takes_rows = call.inputs.size() > 1;
  const Tensor rows = takes_rows ? contiguous(call.inputs[1]) : Tensor();
  fill_contiguously(results[0], [&](const Tensor& result) {
    run_dequantize(backend_of(words), {attributes.format, weights, attributes.n,
                                       takes_rows ? &rows : nullptr, result});
  });
}

constexpr Operation kDequantize{
    .name = "dequantize",
    .shape_rule = dequantize_shape_rule,
    .evaluate = evaluate_dequantize,
    .batching_rule =
        [](const Call& call, const Flags& batched, int64_t size) {
          return batched[0] && call.inputs.size() > 1 ? item_by_item(call, batched, size)
                                                      : Tensors{apply(call)};
        },
    .work =
        [](const Call& call, std::span<const Tensor> results, Work& work) {
          const BlockLayout layout = layout_of(call.attributes.as<DequantizeAttributes>().format);
          const int64_t blocks = results[0].size() / layout.weights();
          work.bytes = static_cast<double>(results[0].nbytes() + blocks * layout.bytes());
        }};

// The products. Their inputs are the matrix x, the weights, and then the epilogue's operands or the
// ends of the groups.

const MatmulAttributes& attributes_of(const Call& call) {
  return call.attributes.as<MatmulAttributes>();
}

/// The weights of a product as an ordinary array, of [..., n, k].
Tensor dense_weights(const Call& call, DType dtype) {
  const MatmulAttributes& attributes = attributes_of(call);
  if (!attributes.weight_format) return converted(call.inputs[1], dtype);
  return dequantized({call.inputs[1], *attributes.weight_format, attributes.shape[1]}, dtype);
}

void multiply_by_copies(Backend& backend, const WeightProductTask& task) {
  const int64_t pieces = ceil_div(task.n * task.k, kMostCopiedWeights);
  const int64_t width = round_up(ceil_div(task.n, pieces), 256);
  for (int64_t first = 0; first < task.n; first += width) {
    const WeightProductTask part = task.columns(first, std::min(width, task.n - first));
    const Tensor dense = allocate_tensor("matmul", {part.n, task.k}, task.x.dtype, backend);
    if (task.format) {
      run_dequantize(backend, {*task.format, part.weights, part.n, nullptr, dense});
    } else {
      run_copy(backend, {1, 1, part.n, task.k}, part.weights.access(), matrices_of(dense).access());
    }
    backend.matmul(part.with_dense(matrices_of(dense).transposed()));
  }
}

void evaluate_product(const Call& call, const Tensor& result, const Tensor* group_ends) {
  const MatmulAttributes& attributes = attributes_of(call);
  const Tensor x = with_aligned_rows(call.inputs[0]);
  const Tensor weights = with_aligned_rows(call.inputs[1]);
  MatmulEpilogue epilogue{.formula = attributes.epilogue, .scalars = attributes.epilogue_scalars};
  for (const Tensor& operand : call.inputs.subspan(group_ends != nullptr ? 3 : 2))
    epilogue.operands.push_back(matrices_of(operand, attributes.shape));
  fill_contiguously(result, [&](const Tensor& c) {
    WeightProductTask task{c.shape()[0],
                           c.shape()[1],
                           x.shape()[1],
                           matrices_of(x),
                           matrices_of(weights),
                           attributes.weight_format,
                           matrices_of(c),
                           epilogue,
                           group_ends};
    task.c.column_stride = 1;
    if (!backend_of(x).weight_product(task)) multiply_by_copies(backend_of(x), task);
  });
}

void product_shape_rule(const Call& call, ResultSpecs& results) {
  kMatmul.shape_rule(call, results);
}

void count_flops(const Call& call, std::span<const Tensor> results, Work& work) {
  kMatmul.work(call, results, work);
}

/// Leaves a bare product with quantised weights, so that no dequantised copy is saved for the
/// backward pass. Other weights may want a gradient themselves, which `kMatmul` gives.
std::optional<Tensors> composition(const Call& call) {
  MatmulAttributes attributes = attributes_of(call);
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  if (!attributes.weight_format) {
    inputs[1] = dense_weights(call, inputs[0].dtype()).mT();
    return Tensors{apply_matmul(call.name(), inputs, attributes)};
  }
  if (attributes.epilogue == nullptr) return std::nullopt;
  const MapAttributes finish{
      &epilogue_or_cast(attributes.epilogue, float32, attributes.out_dtype), attributes.shape,
      MapArguments::filled(static_cast<int>(inputs.size()) - 1, MapArgument::tensor())};
  attributes.epilogue = nullptr;
  attributes.is_narrowed_later = attributes.out_dtype == inputs[0].dtype();
  attributes.out_dtype = float32;
  inputs[1] = apply({kWeightProduct, call.inputs.first(2), Attributes(attributes), call.alias});
  return Tensors{apply_map(call.name(), finish, std::span(inputs).subspan(1))};
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  inputs[0] = *tangents[0];
  return {apply(call.with_inputs(inputs))};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const DType dtype = call.inputs[0].dtype();
  // float16 may lack the range for the cotangent of a wider result.
  const bool is_wider = results[0].dtype() != dtype && !attributes_of(call).is_narrowed_later;
  const DType work = dtype == float16 && is_wider ? float32 : dtype;
  const Tensor cotangent = converted(*cotangents[0], work);
  const Tensor weights = dense_weights(call, work);
  return {converted(call.inputs.size() > 2 ? grouped_matmul(cotangent, weights, call.inputs[2])
                                           : matmul(cotangent, weights),
                    dtype)};
}

Flags reads(const Call& call, const Flags& /*wanted*/) {
  return {false, true, call.inputs.size() > 2};
}

Tensors batch_product(const Call& call, const Flags& batched, int64_t size) {
  if (batched[1]) return item_by_item(call, batched, size);
  Tensors inputs = aligned_batches(call.inputs, batched, 2);
  inputs[0] = as_batch(call.inputs[0], batched[0], size);
  MatmulAttributes attributes = attributes_of(call);
  attributes.shape.insert(0, size);
  return {apply_weight_product(call.name(), inputs, attributes)};
}

constexpr Derivatives kProductDerivatives{composition, forward, reverse, reads};

constexpr Operation kGroupedWeightProduct{
    .name = "grouped_matmul",
    .shape_rule = product_shape_rule,
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const Tensor ends = contiguous(call.inputs[2]);
          evaluate_product(call, results[0], &ends);
        },
    .derivatives = &kProductDerivatives,
    .batching_rule = item_by_item,
    .work = count_flops};

}  // namespace

const Operation kWeightProduct{.name = "weight_product",
                               .shape_rule = product_shape_rule,
                               .evaluate =
                                   [](const Call& call, std::span<const Tensor> results) {
                                     evaluate_product(call, results[0], nullptr);
                                   },
                               .derivatives = &kProductDerivatives,
                               .batching_rule = batch_product,
                               .work = count_flops};

BlockFormat parse_block_format(std::string_view caller, std::string_view name) {
  std::array<std::string_view, kBlockFormats> names;
  for (int i = 0; i < kBlockFormats; ++i) names[i] = layout_of(static_cast<BlockFormat>(i)).name;
  return static_cast<BlockFormat>(choice_of(caller, "format", name, names));
}

Tensor dequantized(const Tiles& tiles, DType dtype, const std::optional<Tensor>& rows) {
  const DequantizeAttributes attributes{tiles.format, tiles.n,
                                        is_kernel_dtype(dtype) ? dtype : float32};
  Tensors inputs{tiles.words};
  if (rows) inputs.push_back(*rows);
  return converted(apply({kDequantize, inputs, Attributes(attributes)}), dtype);
}

DType product_dtype(std::string_view name, DType a, DType b) {
  if (is_real_float(a) && is_real_float(b) && is_float8(a) != is_float8(b))
    return is_float8(a) ? b : a;
  return promote(name, a, b);
}

bool converts_as_it_loads(const Tensor& x, const Tensor& weights, DType dtype, DType out_dtype) {
  const DType stored = weights.dtype();
  if (stored == dtype || !is_kernel_dtype(dtype) || !is_kernel_dtype(out_dtype) ||
      weights.ndim() != 2)
    return false;
  const bool is_narrow = stored == int8 || stored == uint8 || is_narrow_float(stored);
  const int64_t k = weights.shape()[1];
  return is_narrow && weights.strides()[1] == 1 && k > 0 && k % kPlainWeightRun == 0 &&
         weights.shape()[0] <= INT32_MAX && x.size() <= kMostDecodingRows * k;
}

Tensor apply_weight_product(std::string_view name, Tensors inputs, MatmulAttributes attributes) {
  const Dims shape = attributes.shape;
  const int64_t rows = element_count(shape.slice(0, shape.size() - 1));
  if (rows > INT32_MAX) fail<ValueError>("{}: x has {} rows, which is too many", name, rows);
  attributes.shape = {rows, shape.back()};
  inputs[0] = inputs[0].reshape({rows, inputs[0].shape().back()});
  for (Tensor& operand : std::span(inputs).subspan(2)) {
    if (operand.ndim() > 1) operand = broadcast_to(operand, shape).reshape(attributes.shape);
  }
  return apply({kWeightProduct, inputs, Attributes(attributes), name}).reshape(shape);
}

Tensor apply_grouped_weight_product(const Tensor& x, const Tiles& tiles, const Tensor& ends) {
  MatmulAttributes attributes{{x.shape()[0], tiles.n}, x.dtype()};
  attributes.weight_format = tiles.format;
  return apply({kGroupedWeightProduct, {{x, tiles.words, ends}}, Attributes(attributes)});
}

}  // namespace numweft
