// Decoding reads each key and value once, so it is bound by memory, and needs no tiles.

#include "backends/gpu/attention/attention_skeleton.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {

ir::Kernel build_single_query_attention(const AttentionForm& form) {
  using enum AttentionForm::Role;
  // A team's keys in one round, whose loads are in flight together.
  constexpr int kKeys = 4;
  AttentionSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  const Team team(builder, kSide, skeleton.hardware.subgroup);
  const int bands = form.launch.bands();
  const auto load_row = [&](const AttentionSkeleton::Rows& rows, Value row, int count) {
    Values values;
    for (int band = 0; band < count; ++band) {
      for (const Value value :
           skeleton.load_run(rows, row, skeleton.index(team.member() * kRun + band * kBand)))
        values.push_back(value);
    }
    return values;
  };
  const int key_bands = static_cast<int>(ceil_div(form.launch.task.q.shape()[3], kBand));
  const Value query = skeleton.row_tile;
  const Values q = load_row(skeleton.of_queries(kQ, skeleton.head), query, key_bands);
  const Value key_head = skeleton.head / skeleton.gqa_group_size;
  const auto [begin, end] = skeleton.key_range(query);

  const Value zero = builder.constant(skeleton.work, 0);
  const ir::Variable row_max(ir::like(zero, attention::kHidden));
  const ir::Variable total(zero);
  const ir::Variables sums = ir::make_variables(Values(static_cast<size_t>(kRun) * bands, zero));
  builder.loop(begin, end, kSide * kKeys, [&, end = end](Value first) {
    const auto key = [&](int n) { return first + skeleton.index(team.index() + n * kSide); };
    Values scores(kKeys, zero);
    std::vector<Values> values;
    for (int n = 0; n < kKeys; ++n) {
      const Values k = load_row(skeleton.of_keys(kK, key_head, end), key(n), key_bands);
      values.push_back(load_row(skeleton.of_keys(kV, key_head, end), key(n), bands));
      for (size_t i = 0; i < k.size(); ++i) scores[n] = ir::fma(q[i], k[i], scores[n]);
    }
    if (skeleton.hardware.subgroup < kSide) builder.barrier();
    scores = team.total(scores, &add_each);
    Value highest = row_max.get();
    for (int n = 0; n < kKeys; ++n) {
      scores[n] = skeleton.score(scores[n], skeleton.head, query, key(n), end);
      highest = ir::maximum(highest, scores[n]);
    }
    const Values exponentials = add_scores(scores, highest, row_max, total, sums);
    for (int n = 0; n < kKeys; ++n) {
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i].set(ir::fma(exponentials[n], values[n][i], sums[i].get()));
    }
  });

  const int pitch = bands * kBand;
  const ir::Memory results = builder.shared(skeleton.work, kSide * pitch);
  const ir::Memory statistics = builder.shared(skeleton.work, 2 * kSide);
  const Value inverse = attention::inverse(total.get());
  for (int i = 0; i < kRun * bands; ++i)
    results.store(team.index() * pitch + team.member() * kRun + (i / kRun * kBand + i % kRun),
                  sums[i].get() * inverse);
  builder.when(team.member() == 0,
               [&] { statistics.store(team.index() * 2, {row_max.get(), inverse}); });
  builder.barrier();
  const Value column = builder.thread();
  builder.when(column < pitch, [&] {
    const AttentionPiece whole = joined(builder, builder.constant(int32, kSide), [&](Value i) {
      const Values pair = statistics.load(i * 2, 2);
      return AttentionPiece{pair[0], pair[1], results.load(i * pitch + column)};
    });
    skeleton.store(query, skeleton.index(column), whole.value);
    builder.when(column == 0,
                 [&] { skeleton.store_statistics(query, whole.row_max, whole.inverse); });
  });
  return builder.finish("attention_single_query");
}

}  // namespace numweft::gpu
