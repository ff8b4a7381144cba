#include "base/memo_table.h"
#include "nn/attention/attention_operation.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "numweft/reductions.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using numweft::attention::kHidden;

/// Where dropout keeps the weights, which have this shape.
Tensor kept_weights(const AttentionTask& task, const Dims& shape) {
  static MemoTable<ir::Formula> formulas;
  const ir::Formula& formula = formulas.get(MemoKey(), [] {
    return ir::make_formula("attention", {uint32, int64, int64, uint32}, [](const ir::Values& x) {
      return ir::Values{numweft::attention::is_kept(x[0], x[1], x[2], x[3])};
    });
  });
  const MapArguments arguments{MapArgument::tensor(), MapArgument::index(2), MapArgument::index(3),
                               MapArgument::value(encode("attention", task.least_kept(), uint32))};
  return apply_map("attention", {&formula, shape, arguments}, {&*task.seeds, 1});
}

}  // namespace

Tensor composed_attention(const AttentionTask& task) {
  const DType work = compute_dtype(task.q.dtype());
  const CreationOptions positions{int64, task.q.device()};
  const Tensor key = arange(task.keys(), positions);
  const Tensor query = expand_dims(arange(task.queries(), positions), 1);
  const Tensor key_length = task.key_lengths.value_or(full({1, 1, 1, 1}, task.keys(), positions));
  const Tensor query_length =
      task.query_lengths.value_or(full({1, 1, 1, 1}, task.queries(), positions));
  const Tensor is_real_key = key < key_length;
  const Tensor is_real_query = query < query_length;
  const auto for_each_query_head = [&](const Tensor& x) {
    return repeat(where(is_real_key.mT(), converted(x, work), 0),
                  task.heads() / std::max<int64_t>(x.shape()[1], 1), 1);
  };

  Tensor scores =
      matmul(where(is_real_query, widened(task.q), 0), for_each_query_head(task.k).mT()) *
      task.scale;
  if (task.softcap > 0) scores = tanh(scores / task.softcap) * task.softcap;
  if (const std::optional<Tensor>& mask = task.mask) {
    scores =
        mask->dtype() == bool_ ? where(*mask, scores, kHidden) : scores + converted(*mask, work);
  }
  Tensor is_visible = is_real_key & is_real_query;
  const Tensor own_key = query + (key_length - query_length);
  if (task.causal) is_visible = is_visible & (key <= own_key);
  if (task.window > 0) is_visible = is_visible & (key > own_key - task.window);
  scores = where(is_visible, scores, kHidden);
  if (task.keys() > 0) {
    const Tensor row_maxima = stop_gradient(scores).max(-1, true);
    const Tensor exponentials = exp(scores - where(row_maxima == kHidden, 0, row_maxima));
    const Tensor totals = exponentials.sum(-1, true);
    scores = exponentials / where(totals == 0, 1, totals);
  }
  if (task.seeds)
    scores = where(kept_weights(task, scores.shape()), scores * task.kept_factor(), 0);
  return converted(where(is_real_query, matmul(scores, for_each_query_head(task.v)), 0),
                   task.q.dtype());
}

}  // namespace numweft::nn
