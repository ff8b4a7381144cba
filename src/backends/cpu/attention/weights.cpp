#include "backends/cpu/attention/weights.h"

#include <algorithm>

#include "backends/cpu/attention/softmax_kernels.h"
#include "backends/cpu/kernels.h"
#include "base/memo_table.h"
#include "ir/formula.h"

namespace numweft::cpu {
namespace {

using ir::Value;
using ir::Values;

/// Which of the optional inputs a formula has.
struct Form {
  bool hides_later;
  bool hides_earlier;
  bool has_softcap;
  bool has_mask;
  bool has_dropout;
  bool is_backward;
};

/// It reads its inputs in the order in which `weights_task` adds them.
Values weights_formula(const Form& form, const Values& x) {
  auto input = x.begin();
  const auto next_if = [&](bool exists) { return exists ? *input++ : Value(); };
  const Value product = *input++;
  const Value scale = *input++;
  const Value softcap = next_if(form.has_softcap);
  const Value mask = next_if(form.has_mask);
  const Value past_own = next_if(form.hides_later || form.hides_earlier);
  Value is_visible = form.hides_later ? past_own <= 0 : Value();
  if (form.hides_earlier) {
    const Value is_recent = past_own > -*input++;
    is_visible = form.hides_later ? is_visible & is_recent : is_recent;
  }
  attention::Dropout dropout;
  if (form.has_dropout) {
    dropout = {attention::is_kept(input[0], input[1], input[2], input[3]), input[4]};
    input += 5;
  }
  const Value score = attention::score(product, {scale, softcap}, mask, is_visible);
  if (form.is_backward) {
    const Value weight = attention::shifted_exp(score, input[0]) * input[1];
    return {dropout(weight), attention::product_cotangent(product, {scale, softcap}, weight,
                                                          dropout(input[2]), input[3])};
  }
  const Value row_max = ir::row_max(score);
  const Value power = attention::shifted_exp(score, row_max);
  const Value inverse = attention::inverse(ir::row_sum(power));
  return {row_max, inverse, dropout(power * inverse)};
}

/// `of_backward` are the row maxima, the inverse sums, the weights' cotangents and the deltas.
MapTask weights_task(const AttentionTask& task, const AttentionBlock& block,
                     const Matrices& products, std::initializer_list<Matrices> of_backward) {
  const DType work = products.dtype;
  const Form form{
      .hides_later = task.causal && block.own_key < block.key + block.keys - 1,
      .hides_earlier = task.window > 0 && block.own_key + block.rows - task.window > block.key,
      .has_softcap = task.softcap > 0,
      .has_mask = task.mask.has_value(),
      .has_dropout = task.seeds.has_value(),
      .is_backward = of_backward.size() > 0};
  MapTask map{nullptr, {1, block.heads, block.rows, block.keys}, {products.access()}};
  const auto add_number = [&](const Scalar& value, DType dtype) {
    map.operands.push_back(Access::of(encode("attention", value, dtype), dtype, map.shape));
  };
  const auto add_index = [&](int64_t first, int64_t down, int64_t across) {
    map.operands.push_back({Access::Kind::kIndex, int64, nullptr, first, {0, 0, down, across}});
  };
  add_number(task.scale, work);
  if (form.has_softcap) add_number(task.softcap, work);
  if (form.has_mask)
    map.operands.push_back(
        matrix_of(*task.mask, block.item, block.head, block.row, block.key).access());
  if (form.hides_later || form.hides_earlier) add_index(block.key - block.own_key, -1, 1);
  if (form.hides_earlier) add_number(task.window, int64);
  if (form.has_dropout) {
    map.operands.push_back(matrix_of(*task.seeds, block.item, block.head).access());
    add_index(block.row, 1, 0);
    add_index(block.key, 0, 1);
    add_number(task.least_kept(), uint32);
    add_number(task.kept_factor(), work);
  }
  for (const Matrices& operand : of_backward) map.operands.push_back(operand.access());

  static MemoTable<ir::Formula> formulas;
  const MemoKey key(work, task.mask ? task.mask->dtype() : bool_, form.hides_later,
                    form.hides_earlier, form.has_softcap, form.has_mask, form.has_dropout,
                    form.is_backward);
  map.formula = &formulas.get(key, [&] {
    std::vector<DType> inputs;
    for (const Access& operand : map.operands) inputs.push_back(operand.dtype);
    return ir::make_plain_formula("attention", inputs,
                                  [&](const Values& x) { return weights_formula(form, x); });
  });
  return map;
}

bool is_common_case(const AttentionTask& task) {
  return task.row_maxima.dtype() == float32 && !task.mask && task.softcap == 0 && !task.seeds;
}

/// Calls `visit` with each row of the block, and a function that finds that row in an array.
void for_each_row(const AttentionTask& task, const AttentionBlock& block, const auto& visit) {
  for (int64_t head = 0; head < block.heads; ++head) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t after_own = block.own_key + row + 1 - block.key;
      const auto inside = [&](int64_t key) { return std::clamp<int64_t>(key, 0, block.keys); };
      visit(ScoreRow{block.keys, task.window > 0 ? inside(after_own - task.window) : 0,
                     task.causal ? inside(after_own) : block.keys, static_cast<float>(task.scale)},
            [&](const Matrices& x) {
              return reinterpret_cast<float*>(x.storage->data()) + x.offset +
                     head * x.batch_strides[1] + row * x.row_stride;
            });
    }
  }
}

}  // namespace

int64_t length_of(const std::optional<Tensor>& lengths, int64_t item, int64_t most) {
  if (!lengths) return most;
  const auto* const given = reinterpret_cast<const int64_t*>(matrix_of(*lengths, item).address());
  return std::clamp<int64_t>(*given, 0, most);
}

AttentionBlock::AttentionBlock(const AttentionTask& task, int64_t item, int64_t head, int64_t heads,
                               int64_t row, int64_t most_rows)
    : item(item), head(head), heads(heads), row(row) {
  const int64_t key_length = length_of(task.key_lengths, item, task.keys());
  const int64_t query_length = length_of(task.query_lengths, item, task.queries());
  rows = std::clamp<int64_t>(query_length - row, 0, most_rows);
  own_key = row + key_length - query_length;
  key = task.window > 0 ? std::max<int64_t>(own_key + 1 - task.window, 0) : 0;
  const int64_t end = task.causal ? own_key + rows : key_length;
  keys = rows > 0 ? std::max<int64_t>(end - key, 0) : 0;
}

AttentionBlock AttentionBlock::span(int64_t number, int64_t length) const {
  AttentionBlock part = *this;
  part.key += number * length;
  part.keys = std::clamp<int64_t>(keys - number * length, 0, length);
  return part;
}

void compute_weights(const AttentionTask& task, const AttentionBlock& block,
                     const Matrices& products, const Matrices& row_maxima,
                     const Matrices& inverse_sums, const Matrices& weights) {
  if (is_common_case(task)) {
    const SoftmaxKernels kernels = softmax_kernels();
    return for_each_row(task, block, [&](const ScoreRow& row, const auto& in) {
      const RowStatistics statistics = kernels.forward(row, in(products), in(weights));
      *in(row_maxima) = statistics.row_max;
      *in(inverse_sums) = statistics.inverse_sum;
    });
  }
  RowsTask softmax{weights_task(task, block, products, {}), 1, 0b11};
  for (const Matrices& output : {row_maxima, inverse_sums, weights})
    softmax.operands.push_back(output.access());
  run_rows(backend(), softmax);
}

void recompute_weights(const AttentionTask& task, const AttentionBlock& block, const Tensor& deltas,
                       const Matrices& products, const Matrices& cotangents) {
  const auto of_queries = [&](const Tensor& x) {
    return matrix_of(x, block.item, block.head, block.row);
  };
  const Matrices row_maxima = of_queries(task.row_maxima);
  const Matrices inverse_sums = of_queries(task.inverse_sums);
  const Matrices of_deltas = of_queries(deltas);
  if (is_common_case(task)) {
    const SoftmaxKernels kernels = softmax_kernels();
    return for_each_row(task, block, [&](const ScoreRow& row, const auto& in) {
      kernels.backward(row, {*in(row_maxima), *in(inverse_sums)}, *in(of_deltas), in(products),
                       in(cotangents));
    });
  }
  MapTask map =
      weights_task(task, block, products, {row_maxima, inverse_sums, cotangents, of_deltas});
  for (const Matrices& output : {products, cotangents}) map.operands.push_back(output.access());
  run_map(backend(), map);
}

}  // namespace numweft::cpu
