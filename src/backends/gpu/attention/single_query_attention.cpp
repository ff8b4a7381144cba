// Decoding reads each key and value once, so it is bound by memory, and needs no tiles. A group
// uses what it has read for several of the heads that share it.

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
  const Value key_head = skeleton.head / skeleton.gqa_group_size;
  const auto [begin, end] = skeleton.key_range(query, 1);

  struct Head {
    Value number;
    Values q;
    ir::Variable row_max;
    ir::Variable total;
    ir::Variables sums;
  };
  const Value zero = builder.constant(skeleton.work, 0);
  std::vector<Head> heads;
  for (int i = 0; i < form.launch.heads_together; ++i) {
    const Value number = skeleton.head + i;
    heads.push_back({number, load_row(skeleton.of_queries(kQ, number), query, key_bands),
                     ir::Variable(ir::like(zero, attention::kHidden)), ir::Variable(zero),
                     ir::make_variables(Values(static_cast<size_t>(kRun) * bands, zero))});
  }
  builder.loop(begin, end, kSide * kKeys, [&, end = end](Value first) {
    const auto key = [&](int n) { return first + skeleton.index(team.index() + n * kSide); };
    std::vector<Values> keys;
    std::vector<Values> values;
    for (int n = 0; n < kKeys; ++n) {
      keys.push_back(load_row(skeleton.of_keys(kK, key_head, end), key(n), key_bands));
      values.push_back(load_row(skeleton.of_keys(kV, key_head, end), key(n), bands));
    }
    for (const Head& head : heads) {
      Values scores(kKeys, zero);
      for (int n = 0; n < kKeys; ++n) {
        for (size_t i = 0; i < head.q.size(); ++i)
          scores[n] = ir::fma(head.q[i], keys[n][i], scores[n]);
      }
      if (skeleton.hardware.subgroup < kSide) builder.barrier();
      scores = team.total(scores, &add_each);
      Value highest = head.row_max.get();
      for (int n = 0; n < kKeys; ++n) {
        scores[n] = skeleton.score(scores[n], head.number, query, key(n), end);
        highest = ir::maximum(highest, scores[n]);
      }
      const Values exponentials = add_scores(scores, highest, head.row_max, head.total, head.sums);
      for (int n = 0; n < kKeys; ++n) {
        const Value weight = skeleton.dropout(head.number, query, key(n))(exponentials[n]);
        for (size_t i = 0; i < head.sums.size(); ++i)
          head.sums[i].set(ir::fma(weight, values[n][i], head.sums[i].get()));
      }
    }
  });

  // The teams' pieces are joined with a thread for each column, of as many heads as that allows.
  const int pitch = bands * kBand;
  const int at_once = std::min(ir::kGroupSize / pitch, form.launch.heads_together);
  const ir::Memory results = builder.shared(skeleton.work, at_once * kSide * pitch);
  const ir::Memory statistics = builder.shared(skeleton.work, at_once * 2 * kSide);
  for (int first = 0; first < form.launch.heads_together; first += at_once) {
    const int count = std::min(at_once, form.launch.heads_together - first);
    if (first > 0) builder.barrier();
    for (int n = 0; n < count; ++n) {
      const Head& head = heads[first + n];
      const Value piece = team.index() + n * kSide;
      const Value inverse = attention::inverse(head.total.get());
      for (int i = 0; i < kRun * bands; ++i)
        results.store(piece * pitch + team.member() * kRun + (i / kRun * kBand + i % kRun),
                      head.sums[i].get() * inverse);
      builder.when(team.member() == 0,
                   [&] { statistics.store(piece * 2, {head.row_max.get(), inverse}); });
    }
    builder.barrier();
    builder.when(builder.thread() < count * pitch, [&] {
      const Value n = builder.thread() / pitch;
      const Value column = builder.thread() % pitch;
      const Value head = skeleton.head + skeleton.index(n + first);
      const AttentionPiece whole = joined(builder, builder.constant(int32, kSide), [&](Value i) {
        const Value piece = n * kSide + i;
        const Values pair = statistics.load(piece * 2, 2);
        return AttentionPiece{pair[0], pair[1], results.load(piece * pitch + column)};
      });
      skeleton.store(head, query, skeleton.index(column), whole.value);
      builder.when(column == 0,
                   [&] { skeleton.store_statistics(head, query, whole.row_max, whole.inverse); });
    });
  }
  return builder.finish("attention_single_query");
}

}  // namespace numweft::gpu
