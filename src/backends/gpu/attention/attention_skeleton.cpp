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
  if (task.key_lengths) add(kLengths, *task.key_lengths, false);
  if (!launch.is_forward()) {
    add(kCotangent, launch.gradients->cotangent, true);
    add(kDeltas, launch.gradients->deltas, false);
  }
  add(kRowMaxima, task.row_maxima, false);
  add(kInverseSums, task.inverse_sums, false);
  add(kOutput, launch.output, false);
}

MemoKey AttentionForm::key(const char* kernel) const {
  MemoKey key(kernel, launch.target, launch.task.causal, launch.bands(), index_type);
  for (int role = 0; role < kRoles; ++role) key.add(accesses[role] ? forms[role].code() : -1);
  return key;
}

AttentionSkeleton::AttentionSkeleton(const AttentionForm& form)
    : launch(form.launch), hardware(form.hardware), work(form.launch.task.row_maxima.dtype()) {
  for (Value* number : {&queries, &keys_, &width, &value_width, &gqa_group_size, &splits_})
    *number = builder.scalar(form.index_type);
  scale = builder.scalar(work);
  for (int role = 0; role < AttentionForm::kRoles; ++role) {
    if (!form.accesses[role]) continue;
    const bool is_written = role >= (launch.is_forward() ? kRowMaxima : kOutput);
    operands_[role].emplace(builder, form.forms[role],
                            is_written ? Operand::Role::kOutput : Operand::Role::kInput, 4, 3,
                            form.index_type);
  }
  const Values place = Unravel(builder, 5, form.index_type)(index(builder.group()));
  item_ = place[0];
  head = place[1];
  row_tile = place[2];
  column_tile = place[3];
  split_ = place[4];
  length = keys_;
  if (operands_[kLengths]) {
    const Value given = operand(kLengths).load(operand(kLengths).offset({item_}));
    length = index(ir::minimum(ir::maximum(given, 0), ir::cast(keys_, int64)));
  }
}

void AttentionSkeleton::pass(Arguments& arguments, const AttentionForm& form, const Dims& grid) {
  const AttentionTask& task = form.launch.task;
  for (const int64_t number : {task.queries(), task.keys(), task.q.shape()[3], task.v.shape()[3],
                               task.gqa_group_size(), form.launch.splits})
    arguments.integer(number);
  arguments.scalar(encode("attention", task.scale, task.row_maxima.dtype()),
                   task.row_maxima.dtype());
  for (const std::optional<Access>& access : form.accesses) {
    if (access) Operand::pass(arguments, *access);
  }
  Unravel::pass(arguments, grid, form.index_type);
}

Values AttentionSkeleton::load_run(const Rows& rows, Value row, Value column) {
  const Operand& from = operand(rows.role);
  const int count = from.form().step == OperandForm::Step::kAligned ? kRun : 1;
  Values run;
  for (int first = 0; first < kRun; first += count) {
    const auto load = [&] {
      Values values = from.load_chunk(offset(rows.role, rows.head, row, column + first), count);
      for (Value& value : values) value = ir::cast(value, work);
      return values;
    };
    for (const Value value : builder.guarded((row < rows.end) & (column + first < rows.width), load,
                                             Values(count, builder.constant(work, 0))))
      run.push_back(value);
  }
  return run;
}

Value AttentionSkeleton::load_statistic(AttentionForm::Role role, Value of_head,
                                        Value query) const {
  return operand(role).load(
      operand(role).offset({item_, of_head, ir::minimum(query, queries - 1)}));
}

Value AttentionSkeleton::score(Value product, Value of_head, Value query, Value key,
                               Value key_end) const {
  Value is_visible = (key < key_end) & (query < queries);
  if (launch.task.causal) is_visible = is_visible & (key <= query + (length - queries));
  const Value mask =
      operands_[kMask] ? operand(kMask).load(offset(kMask, of_head, ir::minimum(query, queries - 1),
                                                    ir::minimum(key, keys_ - 1)))
                       : Value();
  return attention::score(product, scale, mask, is_visible);
}

std::pair<Value, Value> AttentionSkeleton::key_range(Value query) const {
  const Value share = (length + splits_ * kBand - 1) / (splits_ * kBand) * kBand;
  const Value end = ir::minimum((split_ + 1) * share, length);
  return {split_ * share,
          launch.task.causal ? ir::minimum(end, query + 1 + (length - queries)) : end};
}

void AttentionSkeleton::store(Value row, Value column, Value value) {
  const bool is_of_values = launch.is_forward() || launch.target == AttentionTarget::kValueGradient;
  builder.when((row < (launch.has_rows_of_keys() ? keys_ : queries)) &
                   (column < (is_of_values ? value_width : width)),
               [&] {
                 operand(kOutput).store(offset(kOutput, head * splits_ + split_, row, column),
                                        ir::cast(value, operand(kOutput).form().dtype));
               });
}

void AttentionSkeleton::store_statistics(Value query, Value row_max, Value inverse) {
  builder.when((query < queries) & (column_tile == 0), [&] {
    const Values place{item_, head * splits_ + split_, query};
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
