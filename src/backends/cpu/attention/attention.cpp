// Flash attention on the CPU. A thread takes a block of queries, and a span of as many keys as
// keeps the scores in its L2 cache. Each span has a softmax of its own, and the spans' results are
// weighted at the end. So nothing is rescaled on the way, and the work is left to the matrix
// product.

#include <algorithm>

#include "backends/cpu/attention/weights.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "base/memo_table.h"
#include "ir/formula.h"
#include "primitives/attention/group_parts.h"

namespace numweft::cpu {
namespace {

using ir::Value;
using ir::Values;

/// The keys are packed anew for each block of queries, so blocks are not small.
constexpr int64_t kMostRows = 16 * kTileRows;
/// The bytes of one query's scores in a span.
constexpr int64_t kSpanBytes = 4096;
/// Spans are whole panels of the product. Rounding one up must not make it longer than its buffer.
constexpr int64_t kSpanMultiple = 64;
static_assert(kSpanBytes / sizeof(double) % kSpanMultiple == 0);
/// Few queries take longer spans, up to this many times.
constexpr int64_t kMostStretch = 16;

using Block = AttentionBlock;

/// One thread's arrays.
struct Workspace {
  Tensor weights;
  /// In the backward pass, the cotangents of the products.
  Tensor products;
  /// The arrays below exist only if there are several spans. Each query has a row, with a place in
  /// it for each span. The backward pass has only `results`, in which it sums the queries'
  /// gradient.
  Tensor results;
  Tensor row_maxima;
  Tensor inverse_sums;
  Tensor shares;
};

/// One element of each row, which stands for the whole row.
Matrices column_of(const Tensor& x, int64_t column) {
  Matrices matrices = matrix_of(x, 0, 0, 0, column);
  matrices.column_stride = 0;
  return matrices;
}

/// A batch, with a matrix of this width for each row.
Matrices rows_as_matrices(const Matrices& x, int64_t width) {
  return {x.storage,      x.dtype, x.offset, {0, x.row_stride}, width * x.column_stride,
          x.column_stride};
}

/// Rows past their item's length are left unset, so the empty part of a cache costs nothing.
Tensor as_dtype(const Tensor& x, DType dtype, const std::optional<Tensor>& lengths = {}) {
  if (x.dtype() == dtype) return x;
  Tensor result = allocate_tensor("attention", x.shape(), dtype, backend());
  if (!lengths) run_copy(x, result);
  for (int64_t item = 0; lengths && item < x.shape()[0]; ++item) {
    const Dims shape{1, x.shape()[1], length_of(lengths, item, x.shape()[2]), x.shape()[3]};
    if (shape[2] > 0)
      run_copy(backend(), shape, matrix_of(x, item).access(), matrix_of(result, item).access());
  }
  return result;
}

/// From the spans' row maxima and inverse sums, gives those of the whole row, and each span's share
/// of the row's weight.
const ir::Formula& shares_formula(DType work) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(work), [&] {
    return ir::make_plain_formula("attention", {work, work}, [](const Values& x) {
      const Value row_max = ir::row_max(x[0]);
      const Value total = attention::shifted_exp(x[0], row_max) * attention::inverse(x[1]);
      const Value inverse = attention::inverse(ir::row_sum(total));
      return Values{row_max, inverse, total * inverse};
    });
  });
}

class Attention {
 public:
  explicit Attention(const AttentionTask& task)
      : task_(task),
        work_(task.row_maxima.dtype()),
        q_(as_dtype(task.q, work_)),
        k_(as_dtype(task.k, work_, task.key_lengths)),
        v_(as_dtype(task.v, work_, task.key_lengths)),
        rows_(std::min(task.queries(), kMostRows)),
        span_(kSpanBytes / itemsize(work_) * std::min(kMostRows / rows_, kMostStretch)) {}

  int64_t blocks_per_head() const { return ceil_div(task_.queries(), rows_); }

  Workspace new_workspace(bool is_backward) const {
    const auto rows_of = [&](int64_t length) {
      return allocate_tensor("attention", {1, 1, rows_, length}, work_, backend());
    };
    const int64_t keys = std::min(task_.keys(), span_);
    Workspace space{rows_of(keys), rows_of(keys)};
    const int64_t spans = ceil_div(task_.keys(), span_);
    if (spans == 1) return space;
    space.results = rows_of(is_backward ? q_.shape()[3] : spans * v_.shape()[3]);
    if (is_backward) return space;
    for (Tensor* x : {&space.row_maxima, &space.inverse_sums, &space.shares}) *x = rows_of(spans);
    return space;
  }

  /// Block `number` of the queries of a head, with all the keys that it sees.
  Block block(int64_t item, int64_t head, int64_t number) const {
    return {task_, item, head, 1, number * rows_, rows_};
  }

  void forward(const Block& block, const Tensor& result, const Workspace& space) const {
    for (const Tensor* x : {&result, &task_.row_maxima, &task_.inverse_sums}) clear_idle(*x, block);
    if (block.keys == 0) return;
    const Matrices row_maxima = of_queries(task_.row_maxima, block);
    const Matrices inverse_sums = of_queries(task_.inverse_sums, block);
    const int64_t spans = ceil_div(block.keys, span_);
    if (spans == 1)
      return forward_span(block, space, of_queries(result, block), row_maxima, inverse_sums);

    const int64_t width = v_.shape()[3];
    for (int64_t i = 0; i < spans; ++i) {
      allow_stop();
      forward_span(span_of(block, i), space, matrix_of(space.results, 0, 0, 0, i * width),
                   column_of(space.row_maxima, i), column_of(space.inverse_sums, i));
    }
    RowsTask shares{{&shares_formula(work_), {1, 1, block.rows, spans}, {}}, 1, 0b11};
    for (const Matrices& operand : {matrix_of(space.row_maxima), matrix_of(space.inverse_sums),
                                    row_maxima, inverse_sums, matrix_of(space.shares)})
      shares.operands.push_back(operand.access());
    run_rows(backend(), shares);
    matmul({{.batch = {1, block.rows}, .m = 1, .n = width, .k = spans},
            rows_as_matrices(matrix_of(space.shares), spans),
            rows_as_matrices(matrix_of(space.results), width),
            rows_as_matrices(of_queries(result, block), width)});
  }

  /// Adds to the gradients of the keys and the values, which have the dtype of arithmetic, as the
  /// cotangent has.
  void backward(const Block& block, const AttentionGradients& found, const Workspace& space) const {
    clear_idle(found.q, block);
    if (block.keys == 0) return;
    const int64_t spans = ceil_div(block.keys, span_);
    if (spans == 1)
      return backward_span(block, space, found, of_queries(found.q, block), Update::kSet);
    for (int64_t i = 0; i < spans; ++i)
      backward_span(span_of(block, i), space, found, matrix_of(space.results),
                    i == 0 ? Update::kSet : Update::kAdd);
    run_copy(backend(), {1, 1, block.rows, q_.shape()[3]}, matrix_of(space.results).access(),
             of_queries(found.q, block).access());
  }

 private:
  /// The spans are about equal, so that the last is no sliver.
  Block span_of(const Block& block, int64_t number) const {
    return block.span(number,
                      round_up(ceil_div(block.keys, ceil_div(block.keys, span_)), kSpanMultiple));
  }

  void forward_span(const Block& block, const Workspace& space, const Matrices& result,
                    const Matrices& row_maxima, const Matrices& inverse_sums) const {
    const Matrices weights = matrix_of(space.weights);
    multiply(of_queries(q_, block), of_keys(k_, block).transposed(), matrix_of(space.products),
             block.rows, block.keys, q_.shape()[3]);
    compute_weights(task_, block, matrix_of(space.products), row_maxima, inverse_sums, weights);
    multiply(weights, of_keys(v_, block), result, block.rows, v_.shape()[3], block.keys);
  }

  void backward_span(const Block& block, const Workspace& space, const AttentionGradients& found,
                     const Matrices& q_gradient, Update q_update) const {
    allow_stop();
    const Matrices q = of_queries(q_, block);
    const Matrices cotangent = of_queries(found.cotangent, block);
    const Matrices weights = matrix_of(space.weights);
    const Matrices product_cotangents = matrix_of(space.products);
    const int64_t width = q_.shape()[3];
    multiply(q, of_keys(k_, block).transposed(), weights, block.rows, block.keys, width);
    multiply(cotangent, of_keys(v_, block).transposed(), product_cotangents, block.rows, block.keys,
             v_.shape()[3]);
    recompute_weights(task_, block, found.deltas, weights, product_cotangents);
    multiply(product_cotangents, of_keys(k_, block), q_gradient, block.rows, width, block.keys,
             q_update);
    multiply(product_cotangents.transposed(), q, of_keys(found.k, block), block.keys, width,
             block.rows, Update::kAdd);
    multiply(weights.transposed(), cotangent, of_keys(found.v, block), block.keys, v_.shape()[3],
             block.rows, Update::kAdd);
  }

  static Matrices of_queries(const Tensor& x, const Block& block) {
    return matrix_of(x, block.item, block.head, block.row);
  }
  Matrices of_keys(const Tensor& x, const Block& block) const {
    return matrix_of(x, block.item, block.head / (task_.heads() / x.shape()[1]), block.key);
  }

  /// Zeros the rows of a block's queries that are padding, or all if they see no key.
  void clear_idle(const Tensor& x, const Block& block) const {
    const int64_t first = block.row + (block.keys > 0 ? block.rows : 0);
    const Dims shape{1, 1, std::min(block.row + rows_, task_.queries()) - first, x.shape()[3]};
    if (shape[2] == 0) return;
    run_copy(backend(), shape, Access::of(ElementBits(), x.dtype(), shape),
             matrix_of(x, block.item, block.head, first).access());
  }

  static void multiply(const Matrices& a, const Matrices& b, Matrices c, int64_t m, int64_t n,
                       int64_t k, Update update = Update::kSet) {
    if (n == 1) c.column_stride = 1;
    matmul({{{1, 1}, m, n, k}, a, b, c, update});
  }

  const AttentionTask& task_;
  DType work_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  int64_t rows_;
  int64_t span_;
};

}  // namespace

void attend(const AttentionTask& task, const Tensor& result) {
  if (decode(task, result)) return;
  const Attention attention(task);
  const int64_t blocks = attention.blocks_per_head();
  parallel_ranges(task.batch() * task.heads() * blocks, 1, [&](int64_t begin, int64_t end) {
    const Workspace space = attention.new_workspace(false);
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) allow_stop();
      const int64_t head = i / blocks;
      attention.forward(attention.block(head / task.heads(), head % task.heads(), i % blocks),
                        result, space);
    }
  });
}

// One thread takes a part of a GQA group, so the gradients of its keys and values are summed in a
// fixed order.
void attend_backward(const AttentionTask& task, const AttentionGradients& gradients) {
  constexpr int64_t kWantedParts = 8;
  const int64_t parts = attention::group_parts(
      task.gqa_group_size(), ceil_div(kWantedParts, task.batch() * task.k.shape()[1]));
  const int64_t together = task.gqa_group_size() / parts;
  const Attention attention(task);
  const DType work = task.row_maxima.dtype();
  const bool sums_in_place = gradients.k.dtype() == work && parts == 1;
  AttentionGradients found = gradients;
  found.cotangent = as_dtype(gradients.cotangent, work);
  for (Tensor* sums : {&found.k, &found.v}) {
    Dims shape = sums->shape();
    shape[1] = task.heads() / together;
    if (!sums_in_place) *sums = allocate_tensor("attention", shape, work, backend());
    run_copy(backend(), shape, Access::of(ElementBits(), work, shape), Access::of(*sums, shape));
  }
  parallel_ranges(task.batch() * task.heads() / together, 1, [&](int64_t begin, int64_t end) {
    const Workspace space = attention.new_workspace(true);
    for (int64_t head = begin * together; head < end * together; ++head) {
      for (int64_t number = 0; number < attention.blocks_per_head(); ++number)
        attention.backward(attention.block(head / task.heads(), head % task.heads(), number), found,
                           space);
    }
  });
  if (sums_in_place) return;
  attention::sum_group_parts(found.k, gradients.k);
  attention::sum_group_parts(found.v, gradients.v);
}

}  // namespace numweft::cpu
