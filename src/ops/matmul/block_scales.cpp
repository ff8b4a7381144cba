// There are three ways to multiply with a scale for each block. A back end may scale each block's
// partial sums inside its kernel. Otherwise a few rows are multiplied block by block, which reads
// the weights as they are, and for many rows both factors are dequantised first.

#include "ops/matmul/block_scales.h"

#include <bit>
#include <numeric>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "ir/arithmetic.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

constexpr std::string_view kName = "scaled_matmul";

/// The length of the blocks into which `count` scales cut `size` elements, or 0 for a single scale.
/// It is a power of two, so that the shapes leave no doubt even where the last block is cut short.
int64_t block_length(std::string_view role, const Tensor& scale, int64_t count, int64_t size) {
  // With shorter blocks, a count that does not divide the size is more likely a mistake.
  constexpr int64_t kShortestRagged = 16;
  if (count == 1) return 0;
  const auto length = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(ceil_div(size, std::max<int64_t>(count, 1)))));
  if (length < kShortestRagged ? length * count != size : ceil_div(size, length) != count)
    fail<ValueError>(
        "{}: {} has shape {}, but {} scales do not cut {} elements into blocks whose length is a "
        "power of two",
        kName, role, scale.shape(), count, size);
  return length;
}

/// A factor whose last axis is k, with its scales.
struct Factor {
  Tensor values;
  Tensor scales;
  /// The sides of a block, as `block_length` gives them.
  int64_t block_rows;
  int64_t block_depth;

  Factor(std::string_view role, const Tensor& x, const Operand& scale, bool is_right)
      : values(is_right ? x.mT() : x) {
    const Tensor given = scale.tensor() != nullptr
                             ? *scale.tensor()
                             : full({}, scale.scalar(), {float_for(x.dtype()), x.device()});
    if (!is_real_float(given.dtype()))
      fail<TypeError>("{}: {} must be a real float, not {}", kName, role, given.dtype());
    if (given.ndim() == 1 && given.size() > 1 && !is_right)
      fail<ValueError>("{}: {} has shape {}, but must be one number or a matrix", kName, role,
                       given.shape());
    scales = given.ndim() < 2 ? given.reshape({1, given.size()}) : given;
    if (is_right) scales = scales.mT();
    block_rows = block_length(role, given, scales.shape()[scales.ndim() - 2], rows());
    block_depth = block_length(role, given, scales.shape().back(), values.shape().back());
    if (block_depth == 1)
      fail<ValueError>("{}: {} has shape {}, which is a scale for each element along k", kName,
                       role, given.shape());
    scales = widened(scales);
  }

  int64_t rows() const { return values.shape()[values.ndim() - 2]; }

  /// The scales for blocks of `height` by `depth`, which divide its own.
  Tensor scales_for(int64_t height, int64_t depth) const {
    Tensor finer = scales;
    const auto refine = [&](int axis, int64_t own, int64_t wanted, int64_t size) {
      if (own == 0 || own == wanted) return;
      const Tensor blocks = arange(ceil_div(size, wanted), {int64, scales.device()});
      finer = take(finer, floor_divide(blocks, own / wanted), axis);
    };
    refine(-2, block_rows, height, rows());
    refine(-1, block_depth, depth, values.shape().back());
    return finer;
  }
};

/// From [..., rows, k] to [..., rows, blocks, depth].
Tensor cut_along_k(const Tensor& x, int64_t depth) {
  Dims shape = x.shape();
  shape.back() /= depth;
  shape.push_back(depth);
  return x.reshape(shape);
}

Tensor dequantized(const Factor& factor, DType dtype) {
  static MemoTable<ir::Formula> formulas;
  const int64_t k = factor.values.shape().back();
  const int64_t own = factor.block_depth;
  const int64_t depth = own > 0 ? std::gcd(own, k) : std::max<int64_t>(k, 1);
  const Tensors inputs{cut_along_k(factor.values, depth),
                       expand_dims(factor.scales_for(1, depth), -1)};
  const DType stored = inputs[0].dtype();
  const DType scale = inputs[1].dtype();
  const ir::Formula& formula = formulas.get(MemoKey(stored, scale, dtype), [&] {
    return ir::make_formula("dequantize", {stored, scale}, [&](const ir::Values& x) {
      const DType work = compute_dtype(dtype);
      return ir::Values{ir::cast(ir::cast(x[0], work) * ir::cast(x[1], work), dtype)};
    });
  });
  Dims shape = inputs[0].shape();
  if (!broadcast_into(shape, inputs[1].shape()))
    fail<ValueError>(
        "{}: the batches of a factor of shape {} and its scales could not be broadcast together",
        kName, factor.values.shape());
  const Tensor blocks =
      apply_map(kName, {&formula, shape, MapArguments::filled(2, MapArgument::tensor())}, inputs);
  shape = shape.slice(0, shape.size() - 1);
  shape.back() = k;
  return blocks.reshape(shape);
}

/// A product for each block along k, and then their sum.
Tensor sum_of_blocks(const Factor& a, const Factor& b, int64_t depth, DType work) {
  const auto values = [&](const Factor& x) {
    return moveaxis(cut_along_k(x.values, depth), -2, -3);
  };
  const auto scales = [&](const Factor& x) { return expand_dims(x.scales_for(1, depth).mT(), -1); };
  return sum(scaled_matmul(values(a), values(b).mT(), scales(a), scales(b).mT(), {work}),
             {.axis = -3});
}

/// Its inputs are a, b, and their scales as `BlockScaled` has them. No transform sees it.
constexpr Operation kBlockScaled{
    .name = kName,
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({{call.inputs[0].shape()[0], call.inputs[1].shape()[1]},
                             call.attributes.as<DType>()});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const auto matrices = [](const Tensor& x) {
            return Matrices::of(Access::of(x, {1, 1, x.shape()[0], x.shape()[1]}));
          };
          const std::span<const Tensor> x = call.inputs;
          fill_contiguously(results[0], [&](const Tensor& result) {
            Matrices c = matrices(result);
            c.column_stride = 1;
            const Formatted<BlockScaled> left{matrices(x[0]), {matrices(x[2]), matrices(x[3])}};
            backend_of(result).matmul(
                {{{1, 1}, result.shape()[0], result.shape()[1], x[0].shape()[1]},
                 left,
                 matrices(x[1]),
                 c});
          });
        },
    .work = [](const Call& call, std::span<const Tensor> results,
               Work& work) { kMatmul.work(call, results, work); }};

bool kernel_scales(const Factor& a, const Factor& b, DType out_dtype) {
  constexpr int64_t kSide = BlockScaled::kSide;
  const auto fits = [](const Factor& x) {
    return x.values.ndim() == 2 && x.scales.ndim() == 2 && x.scales.dtype() == float32 &&
           x.block_depth % kSide == 0 && x.values.size() > 0 && x.values.size() < INT32_MAX / 2;
  };
  return backend_of(a.values).supports_block_scales() && is_float8(a.values.dtype()) &&
         a.values.dtype() == b.values.dtype() && fits(a) && fits(b) && b.block_rows % kSide == 0 &&
         (is_half(out_dtype) || out_dtype == float32) &&
         !may_be_transformed({{a.values, b.values, a.scales, b.scales}});
}

}  // namespace

bool has_block_scales(const Tensor& a, const Tensor& b, const Operand& scale_a,
                      const Operand& scale_b) {
  // The axes count from the end.
  const auto is_cut = [](const Operand& scale, const Tensor& x, int depth_axis, int other_axis) {
    const Tensor* const s = scale.tensor();
    if (s == nullptr || s->ndim() < 2) return false;
    const int64_t across = s->shape()[s->ndim() + other_axis];
    return s->shape()[s->ndim() + depth_axis] != 1 ||
           (across != 1 && across != x.shape()[x.ndim() + other_axis]);
  };
  return is_cut(scale_a, a, -1, -2) || is_cut(scale_b, b, -2, -1);
}

Tensor block_scaled_matmul(const Tensor& a, const Tensor& b, const Operand& scale_a,
                           const Operand& scale_b, DType out_dtype) {
  const int64_t k = a.shape().back();
  if (b.shape()[b.ndim() - 2] != k)
    fail<ValueError>("{}: the inner sizes of {} and {} differ", kName, a.shape(), b.shape());
  const Factor left("scale_a", a, scale_a, false);
  const Factor right("scale_b", b, scale_b, true);
  const int64_t depth = std::gcd(left.block_depth, right.block_depth);
  if (depth == 0)
    return scaled_matmul(a, b, left.scales_for(1, 0), right.scales_for(1, 0).mT(), {out_dtype});
  if (kernel_scales(left, right, out_dtype)) {
    constexpr int64_t kSide = BlockScaled::kSide;
    return apply({kBlockScaled,
                  {{a, b, left.scales_for(1, kSide), right.scales_for(kSide, kSide).mT()}},
                  Attributes(out_dtype)});
  }
  // The sums of the blocks then take fewer bytes than a dequantised b would.
  if (k % depth == 0 && 2 * left.rows() <= depth)
    return converted(sum_of_blocks(left, right, depth, compute_dtype(out_dtype)), out_dtype);
  // Rounding the factors to bfloat16 costs about as much as rounding the result to it does.
  const DType work = out_dtype == bfloat16 ? bfloat16 : compute_dtype(out_dtype);
  return matmul(dequantized(left, work), dequantized(right, work).mT(), {.out_dtype = out_dtype});
}

}  // namespace numweft
