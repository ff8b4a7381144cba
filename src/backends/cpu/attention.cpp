// A thread takes a block of queries, and holds their whole rows of scores. That is linear in the
// keys, needs no rescaling as an online softmax does, and leaves the work to the matrix product.

#include "core/attention.h"

#include <algorithm>

#include "backends/cpu/gemm_kernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "core/memo_table.h"
#include "ir/formula.h"

namespace numweft::cpu {
namespace {

using ir::Value;
using ir::Values;

/// The keys are packed anew for each block, which in a small one costs more than scores that
/// overflow the caches. So only memory limits them.
constexpr int64_t kScoreBytes = 16 << 20;
constexpr int64_t kFewestRows = 4 * kTileRows;
constexpr int64_t kMostRows = 16 * kTileRows;

/// Some queries of one head, and the keys that the last of them sees.
struct Block {
  int64_t item;
  int64_t head;
  int64_t row;
  int64_t rows;
  int64_t keys;
};

Matrices matrix_of(const Tensor& x, int64_t item = 0, int64_t head = 0, int64_t row = 0) {
  Matrices matrices = Matrices::of(Access::of(x, x.shape()));
  matrices.offset += item * matrices.batch_strides[0] + head * matrices.batch_strides[1] +
                     row * matrices.row_stride;
  return matrices;
}

Tensor as_dtype(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result = allocate_tensor("attention", x.shape(), dtype, backend());
  run_copy(x, result);
  return result;
}

/// From the products, the scale, the positions of the key and of the last one seen, perhaps the
/// mask, and in the backward pass the peak, the inverse, the weight's cotangent and the agreement.
const ir::Formula& weights_formula(const AttentionTask& task, bool is_causal, bool is_backward) {
  static MemoTable<ir::Formula> formulas;
  const DType work = task.peaks.dtype();
  const DType mask = task.mask ? task.mask->dtype() : bool_;
  return formulas.get(MemoKey(work, task.mask.has_value(), mask, is_causal, is_backward), [&] {
    std::vector<DType> inputs{work, work, int64, int64};
    inputs.resize(is_causal ? 4 : 2);
    if (task.mask) inputs.push_back(mask);
    const size_t rest = inputs.size();
    if (is_backward) inputs.insert(inputs.end(), 4, work);
    return ir::make_plain_formula("attention", inputs, [&](const Values& x) {
      const Value score = attention::score(x[0], x[1], task.mask ? x[rest - 1] : Value(),
                                           is_causal ? x[2] <= x[3] : Value());
      if (is_backward) {
        const Value weight = attention::power(score, x[rest]) * x[rest + 1];
        return Values{weight, attention::product_cotangent(weight, x[rest + 2], x[rest + 3], x[1])};
      }
      const Value peak = ir::row_max(score);
      const Value power = attention::power(score, peak);
      const Value inverse = attention::inverse(ir::row_sum(power));
      return Values{peak, inverse, power * inverse};
    });
  });
}

class Attention {
 public:
  explicit Attention(const AttentionTask& task)
      : task_(task),
        work_(task.peaks.dtype()),
        q_(as_dtype(task.q, work_)),
        k_(as_dtype(task.k, work_)),
        v_(as_dtype(task.v, work_)),
        rows_(std::min(task.queries(), std::clamp(kScoreBytes / (task.keys() * itemsize(work_)) /
                                                      kTileRows * kTileRows,
                                                  kFewestRows, kMostRows))) {}

  int64_t blocks_per_head() const { return ceil_div(task_.queries(), rows_); }
  Tensor new_scores() const {
    return allocate_tensor("attention", {1, 1, rows_, task_.keys()}, work_, backend());
  }

  Block block(int64_t item, int64_t head, int64_t number) const {
    const int64_t row = number * rows_;
    const int64_t rows = std::min(rows_, task_.queries() - row);
    const int64_t length =
        task_.key_lengths
            ? *reinterpret_cast<const int64_t*>(matrix_of(*task_.key_lengths, item).address())
            : task_.keys();
    const int64_t unseen = task_.causal ? task_.queries() - row - rows : 0;
    return {item, head, row, rows,
            std::max<int64_t>(std::clamp<int64_t>(length, 0, task_.keys()) - unseen, 0)};
  }

  void forward(const Block& block, const Tensor& result, const Tensor& products,
               const Tensor& weights) const {
    if (block.keys == 0) {
      for (const Tensor& x : {result, task_.peaks, task_.inverses}) clear(x, block);
      return;
    }
    multiply(of_queries(q_, block), of_keys(k_, block).transposed(), matrix_of(products),
             block.rows, block.keys, q_.shape()[3]);
    RowsTask softmax{weights_task(block, products, false), 1, 0b11};
    for (const Matrices& output :
         {of_queries(task_.peaks, block), of_queries(task_.inverses, block), matrix_of(weights)})
      softmax.operands.push_back(output.access());
    run_rows(backend(), softmax);
    multiply(matrix_of(weights), of_keys(v_, block), of_queries(result, block), block.rows,
             v_.shape()[3], block.keys);
  }

  /// Adds to the gradients of the keys and the values, which have the dtype of arithmetic, as the
  /// cotangent has.
  void backward(const Block& block, const AttentionGradients& found, const Tensor& weights,
                const Tensor& slopes) const {
    if (block.keys == 0) return clear(found.q, block);
    const Matrices q = of_queries(q_, block);
    const Matrices cotangent = of_queries(found.cotangent, block);
    const int64_t width = q_.shape()[3];
    multiply(q, of_keys(k_, block).transposed(), matrix_of(weights), block.rows, block.keys, width);
    multiply(cotangent, of_keys(v_, block).transposed(), matrix_of(slopes), block.rows, block.keys,
             v_.shape()[3]);
    MapTask map = weights_task(block, weights, true);
    for (const Matrices& operand :
         {of_queries(task_.peaks, block), of_queries(task_.inverses, block), matrix_of(slopes),
          of_queries(found.agreements, block), matrix_of(weights), matrix_of(slopes)})
      map.operands.push_back(operand.access());
    run_map(backend(), map);
    multiply(matrix_of(slopes), of_keys(k_, block), of_queries(found.q, block), block.rows, width,
             block.keys);
    multiply(matrix_of(slopes).transposed(), q, of_keys(found.k, block), block.keys, width,
             block.rows, Update::kAdd);
    multiply(matrix_of(weights).transposed(), cotangent, of_keys(found.v, block), block.keys,
             v_.shape()[3], block.rows, Update::kAdd);
  }

 private:
  static Matrices of_queries(const Tensor& x, const Block& block) {
    return matrix_of(x, block.item, block.head, block.row);
  }
  Matrices of_keys(const Tensor& x, const Block& block) const {
    return matrix_of(x, block.item, block.head / task_.sharing());
  }

  static void clear(const Tensor& x, const Block& block) {
    const Dims shape{1, 1, block.rows, x.shape()[3]};
    run_copy(backend(), shape, Access::of(ElementBits(), x.dtype(), shape),
             of_queries(x, block).access());
  }

  static void multiply(const Matrices& a, const Matrices& b, Matrices c, int64_t m, int64_t n,
                       int64_t k, Update update = Update::kSet) {
    if (n == 1) c.column_stride = 1;
    matmul({.batch = {1, 1}, .m = m, .n = n, .k = k, .a = a, .b = b, .c = c, .update = update});
  }

  /// With the operands up to the mask.
  MapTask weights_task(const Block& block, const Tensor& products, bool is_backward) const {
    const bool is_causal = task_.causal && block.rows > 1;
    const Dims shape{1, 1, block.rows, block.keys};
    MapTask map{&weights_formula(task_, is_causal, is_backward),
                shape,
                {matrix_of(products).access(),
                 Access::of(encode("attention", task_.scale, work_), work_, shape)}};
    if (is_causal) {
      map.operands.push_back({Access::Kind::kIndex, int64, nullptr, 0, {0, 0, 0, 1}});
      map.operands.push_back(
          {Access::Kind::kIndex, int64, nullptr, block.keys - block.rows, {0, 0, 1, 0}});
    }
    if (task_.mask) map.operands.push_back(of_queries(*task_.mask, block).access());
    return map;
  }

  const AttentionTask& task_;
  DType work_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  int64_t rows_;
};

}  // namespace

void attend(const AttentionTask& task, const Tensor& result) {
  const Attention attention(task);
  const int64_t blocks = attention.blocks_per_head();
  parallel_ranges(task.batch() * task.heads() * blocks, 1, [&](int64_t begin, int64_t end) {
    const Tensor products = attention.new_scores();
    const Tensor weights = attention.new_scores();
    for (int64_t i = begin; i < end; ++i) {
      const int64_t head = i / blocks;
      attention.forward(attention.block(head / task.heads(), head % task.heads(), i % blocks),
                        result, products, weights);
    }
  });
}

// One thread has all that adds to a head of keys, so the order of the sums is fixed.
void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) {
  const Attention attention(task);
  const DType work = task.peaks.dtype();
  AttentionGradients found = gradients;
  found.cotangent = as_dtype(gradients.cotangent, work);
  for (Tensor* sums : {&found.k, &found.v}) {
    const Dims shape = sums->shape();
    if (sums->dtype() != work) *sums = allocate_tensor("attention", shape, work, backend());
    run_copy(backend(), shape, Access::of(ElementBits(), work, shape), Access::of(*sums, shape));
  }
  parallel_ranges(task.batch() * task.k.shape()[1], 1, [&](int64_t begin, int64_t end) {
    const Tensor weights = attention.new_scores();
    const Tensor slopes = attention.new_scores();
    for (int64_t head = begin * task.sharing(); head < end * task.sharing(); ++head) {
      for (int64_t number = 0; number < attention.blocks_per_head(); ++number)
        attention.backward(attention.block(head / task.heads(), head % task.heads(), number), found,
                           weights, slopes);
    }
  });
  if (gradients.k.dtype() == work) return;
  run_copy(found.k, gradients.k);
  run_copy(found.v, gradients.v);
}

}  // namespace numweft::cpu
