#include "backends/gpu/attention/attention_skeleton.h"

#include <algorithm>

namespace numweft::gpu {

AttentionForm::AttentionForm(const AttentionLaunch& given, const Hardware& card)
    : launch(given), hardware(card) {
  const AttentionTask& task = launch.task;
  const auto add = [&](Role role, const Tensor& x, bool in_runs) {
    const Access& access = accesses[role].emplace(Access::of(x, x.shape()));
    forms[role] = OperandForm::of(access, 3, in_runs && x.shape()[3] % kRun == 0 ? kRun : 1);
    index_type = std::max(index_type, index_type_for(x.shape(), {access}));
  };
  add(kQ, task.q, true);
  add(kK, task.k, true);
  add(kV, task.v, true);
  if (task.mask) add(kMask, *task.mask, false);
  if (task.key_lengths) add(kKeyLengths, *task.key_lengths, false);
  if (task.query_lengths) add(kQueryLengths, *task.query_lengths, false);
  if (task.seeds) add(kSeeds, *task.seeds, false);
  if (!launch.is_forward()) {
    add(kCotangent, launch.gradients->cotangent, true);
    add(kDeltas, launch.gradients->deltas, false);
  }
  add(kRowMaxima, task.row_maxima, false);
  add(kInverseSums, task.inverse_sums, false);
  add(kOutput, launch.output, false);
}

MemoKey AttentionForm::key(const char* kernel) const {
  MemoKey key(kernel, launch.target, launch.task.causal, launch.task.window > 0,
              launch.task.softcap > 0, launch.bands(), launch.heads_together, index_type,
              launch.condition != nullptr);
  for (int role = 0; role < kRoles; ++role) key.add(accesses[role] ? forms[role].code() : -1);
  return key;
}

AttentionSkeleton::AttentionSkeleton(const AttentionForm& form)
    : launch(form.launch), hardware(form.hardware), work(form.launch.task.row_maxima.dtype()) {
  for (Value* number :
       {&queries, &keys_, &width, &value_width, &gqa_group_size, &splits_, &window_})
    *number = builder.scalar(form.index_type);
  scaling.scale = builder.scalar(work);
  if (launch.task.softcap > 0) scaling.softcap = builder.scalar(work);
  if (launch.task.seeds) {
    kept_factor_ = builder.scalar(work);
    least_kept_ = builder.scalar(uint32);
  }
  for (int role = 0; role < AttentionForm::kRoles; ++role) {
    if (!form.accesses[role]) continue;
    const bool is_written = role >= (launch.is_forward() ? kRowMaxima : kOutput);
    operands_[role].emplace(builder, form.forms[role],
                            is_written ? Operand::Role::kOutput : Operand::Role::kInput, 4, 3,
                            form.index_type);
  }
  const Values place = Unravel(builder, 5, form.index_type)(index(builder.group()));
  item_ = place[0];
  head = place[1] * launch.heads_together;
  row_tile = place[2];
  column_tile = place[3];
  split_ = place[4];
  const auto length = [&](AttentionForm::Role role, Value most) {
    if (!operands_[role]) return most;
    const Value given = operand(role).load(operand(role).offset({item_}));
    return index(ir::minimum(ir::maximum(given, 0), ir::cast(most, int64)));
  };
  key_length = length(kKeyLengths, keys_);
  query_length = length(kQueryLengths, queries);
}

void AttentionSkeleton::pass(Arguments& arguments, const AttentionForm& form, const Dims& grid) {
  const AttentionTask& task = form.launch.task;
  for (const int64_t number : {task.queries(), task.keys(), task.q.shape()[3], task.v.shape()[3],
                               task.gqa_group_size(), form.launch.splits, task.window})
    arguments.integer(number);
  const DType work = task.row_maxima.dtype();
  arguments.scalar(encode("attention", task.scale, work), work);
  if (task.softcap > 0) arguments.scalar(encode("attention", task.softcap, work), work);
  if (task.seeds) {
    arguments.scalar(encode("attention", task.kept_factor(), work), work);
    arguments.integer(task.least_kept());
  }
  for (const std::optional<Access>& access : form.accesses) {
    if (access) Operand::pass(arguments, *access);
  }
  Unravel::pass(arguments, grid, form.index_type);
}

Values AttentionSkeleton::load_run(const Rows& rows, Value row, Value column) {
  const Operand& from = operand(rows.role);
  const int count = from.form().step == OperandForm::Step::kAligned ? kRun : 1;
  // Nothing waits for a load under its guard, so that several are in flight together.
  const Value zero = ir::cast(builder.constant(work, 0), from.form().dtype);
  Values run;
  for (int first = 0; first < kRun; first += count) {
    const auto load = [&] {
      return from.load_chunk(offset(rows.role, rows.head, row, column + first), count);
    };
    for (const Value value : builder.guarded((row < rows.end) & (column + first < rows.width), load,
                                             Values(count, zero)))
      run.push_back(ir::cast(value, work));
  }
  return run;
}

Value AttentionSkeleton::load_statistic(AttentionForm::Role role, Value of_head,
                                        Value query) const {
  const Value value =
      operand(role).load(operand(role).offset({item_, of_head, ir::minimum(query, queries - 1)}));
  return ir::select(query < query_length, value, 0);
}

Value AttentionSkeleton::score(Value product, Value of_head, Value query, Value key,
                               Value key_end) const {
  const Value own_key = query + (key_length - query_length);
  Value is_visible = (key < key_end) & (query < query_length);
  if (launch.task.causal) is_visible = is_visible & (key <= own_key);
  if (launch.task.window > 0) is_visible = is_visible & (key > own_key - window_);
  const Value mask =
      operands_[kMask] ? operand(kMask).load(offset(kMask, of_head, ir::minimum(query, queries - 1),
                                                    ir::minimum(key, keys_ - 1)))
                       : Value();
  return attention::score(product, scaling, mask, is_visible);
}

attention::Dropout AttentionSkeleton::dropout(Value of_head, Value query, Value key) const {
  if (!operands_[kSeeds]) return {};
  const Value seed = operand(kSeeds).load(operand(kSeeds).offset({item_, of_head}));
  return {attention::is_kept(seed, query, key, least_kept_), kept_factor_};
}

std::pair<Value, Value> AttentionSkeleton::key_range(Value first, int count) const {
  const Value own_key = first + (key_length - query_length);
  const Value begin =
      launch.task.window > 0 ? ir::maximum(own_key + 1 - window_, 0) : ir::like(first, 0);
  const Value seen = launch.task.causal ? ir::minimum(own_key + count, key_length) : key_length;
  const Value end = ir::select(first < query_length, ir::maximum(seen, begin), begin);
  const Value share = (end - begin + splits_ * kBand - 1) / (splits_ * kBand) * kBand;
  return {begin + split_ * share, ir::minimum(begin + (split_ + 1) * share, end)};
}

std::pair<Value, Value> AttentionSkeleton::query_range(Value first, int count) const {
  const Value own_query = first - (key_length - query_length);
  const Value end = launch.task.window > 0
                        ? ir::minimum(own_query + (count - 1) + window_, query_length)
                        : query_length;
  return {launch.task.causal ? ir::maximum(own_query, 0) : ir::like(first, 0),
          ir::select(first < key_length, end, 0)};
}

void AttentionSkeleton::store(Value of_head, Value row, Value column, Value value) {
  value = ir::select(row < (launch.has_rows_of_keys() ? key_length : query_length), value, 0);
  const bool is_of_values = launch.is_forward() || launch.target == AttentionTarget::kValueGradient;
  builder.when((row < (launch.has_rows_of_keys() ? keys_ : queries)) &
                   (column < (is_of_values ? value_width : width)),
               [&] {
                 operand(kOutput).store(offset(kOutput, of_head * splits_ + split_, row, column),
                                        ir::cast(value, operand(kOutput).form().dtype));
               });
}

void AttentionSkeleton::store_statistics(Value of_head, Value query, Value row_max, Value inverse) {
  builder.when((query < queries) & (column_tile == 0), [&] {
    const Values place{item_, of_head * splits_ + split_, query};
    operand(kRowMaxima).store(operand(kRowMaxima).offset(place), row_max);
    operand(kInverseSums).store(operand(kInverseSums).offset(place), inverse);
  });
}

Values add_scores(Values scores, Value highest, const ir::Variable& row_max,
                  const ir::Variable& total, const ir::Variables& sums) {
  const Value decay = attention::shifted_exp(row_max.get(), highest);
  row_max.set(highest);
  for (const ir::Variable& sum : sums) sum.set(sum.get() * decay);
  Value added = total.get() * decay;
  for (Value& score : scores) {
    score = attention::shifted_exp(score, highest);
    added = added + score;
  }
  total.set(added);
  return scores;
}

AttentionPiece joined(KernelBuilder& builder, Value count,
                      FunctionRef<AttentionPiece(Value)> piece) {
  const Value zero = ir::like(count, 0);
  const ir::Variable highest(piece(zero).row_max);
  builder.loop(1, count, 1,
               [&](Value i) { highest.set(ir::maximum(highest.get(), piece(i).row_max)); });
  const Value row_max = highest.get();
  const ir::Variable total(ir::like(row_max, 0));
  const ir::Variable sum(ir::like(row_max, 0));
  builder.loop(0, count, 1, [&](Value i) {
    const AttentionPiece next = piece(i);
    const Value share =
        attention::shifted_exp(next.row_max, row_max) * attention::inverse(next.inverse);
    total.set(total.get() + share);
    sum.set(ir::fma(share, next.value, sum.get()));
  });
  const Value inverse = attention::inverse(total.get());
  return {row_max, inverse, sum.get() * inverse};
}

}  // namespace numweft::gpu
