#include "backends/gpu/team.h"

#include <algorithm>

namespace numweft::gpu {

Values add_each(const Values& a, const Values& b) {
  Values sums;
  for (size_t i = 0; i < a.size(); ++i) sums.push_back(a[i] + b[i]);
  return sums;
}

Values maximum_each(const Values& a, const Values& b) {
  Values larger;
  for (size_t i = 0; i < a.size(); ++i) larger.push_back(ir::maximum(a[i], b[i]));
  return larger;
}

Values select_each(Value condition, const Values& if_true, const Values& if_false) {
  Values chosen;
  for (size_t i = 0; i < if_true.size(); ++i)
    chosen.push_back(ir::select(condition, if_true[i], if_false[i]));
  return chosen;
}

// A butterfly of shuffles within each subgroup, and then rounds through shared memory. Each round
// widens the span of threads whose total they all know.
Team::Scan Team::pool(const Values& values, const Values& identity, Combine combine) const {
  constexpr int kMostSpansInARound = 8;
  const bool scans = !identity.empty();
  const Value thread = builder_.thread();
  Scan known{identity, values};
  int span = 1;
  for (; span < std::min(size_, subgroup_); span *= 2) {
    Values other;
    for (const Value value : known.total) other.push_back(builder_.shuffle(value, span));
    if (!scans) {
      known.total = combine(known.total, other);
      continue;
    }
    const Value is_later = (thread & span) != 0;
    known.before = select_each(is_later, combine(other, known.before), known.before);
    known.total = combine(select_each(is_later, other, known.total),
                          select_each(is_later, known.total, other));
  }

  for (int spans = 0; span < size_; span *= spans) {
    spans = std::min(kMostSpansInARound, size_ / span);
    const Value own = thread / span;
    std::vector<ir::Memory> totals;
    for (const Value value : known.total)
      totals.push_back(builder_.shared(value.type(), ir::kGroupSize / span));
    builder_.when((thread & (span - 1)) == 0, [&] {
      for (size_t i = 0; i < totals.size(); ++i) totals[i].store(own, known.total[i]);
    });
    builder_.barrier();
    // Several values are dear to combine, so they take another butterfly, which has fewer steps.
    if (!scans && values.size() > 1 && spans <= subgroup_) {
      for (size_t i = 0; i < totals.size(); ++i)
        known.total[i] = totals[i].load((own & -spans) + (thread & (spans - 1)));
      known.total = Team(builder_, spans, subgroup_).total(known.total, combine);
      continue;
    }
    Values earlier = identity;
    for (int other = 0; other < spans; ++other) {
      Values next;
      for (const ir::Memory& part : totals) next.push_back(part.load((own & -spans) + other));
      if (scans && other > 0)
        earlier = select_each((own & (spans - 1)) == other, known.total, earlier);
      known.total = other == 0 ? next : combine(known.total, next);
    }
    if (scans) known.before = combine(earlier, known.before);
  }
  return known;
}

}  // namespace numweft::gpu
