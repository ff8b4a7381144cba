// Scatter.

#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

#include "backends/cpu/index/byte_counts.h"
#include "backends/cpu/index/few_terms.h"
#include "backends/cpu/index/lines.h"
#include "backends/cpu/runtime/memory.h"

namespace numweft::cpu {
namespace {

template <size_t kBytes>
struct Move {
  using Total = std::array<std::byte, kBytes>;
  using Term = Total;
  static constexpr bool kStores = true;

  static void run(Total* to, const Term* from, int64_t count) {
    std::memcpy(to, from, count * kBytes);
  }
};

template <size_t kBytes>
struct Fetch : Move<kBytes> {
  using Element = typename Move<kBytes>::Total;
  static constexpr bool kStores = false;

  static void run(Element* indexed, const Element* dense, int64_t count) {
    std::memcpy(const_cast<Element*>(dense), indexed, count * kBytes);
  }
};

template <class TotalType, class TermType>
struct Add {
  using Total = TotalType;
  using Term = TermType;
  static constexpr bool kStores = false;

  static void run(Total* to, const Term* from, int64_t count) {
    if constexpr (!std::is_same_v<Total, Term>) {
      if (count >= 16) return add_widened(to, from, count);
    }
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
  }
};

/// Threads first sort chunks of the updates into buckets, by the page that each goes to. Then each
/// applies whole buckets, chunk after chunk, which keeps the order at every element.
template <class Update>
void update_by_buckets(const IndexTask& task, const auto& offsets, std::byte* array) {
  using Total = typename Update::Total;
  using Term = typename Update::Term;
  struct Entry {
    Total* to;
    Term value;
  };
  constexpr int kBuckets = 32;
  constexpr int64_t kChunk = 8192;
  constexpr int64_t kRound = 128 * kChunk;
  constexpr int kAhead = 16;
  const auto bucket_of = [](const Total* to) {
    return std::bit_cast<uintptr_t>(to) / 4096 % kBuckets;
  };
  const int64_t count = element_count(task.shape);
  const Scratch scratch(std::min(count, kRound) * int64_t{sizeof(Entry)});
  auto* const entries = reinterpret_cast<Entry*>(scratch.data());
  using Starts = std::array<int32_t, kBuckets + 1>;
  std::vector<Starts> starts(kRound / kChunk);
  for (int64_t round = 0; round < count; round += kRound) {
    const int64_t chunks = ceil_div(std::min(kRound, count - round), kChunk);
    parallel_ranges(chunks, 1, [&](int64_t begin, int64_t end) {
      const Scratch memory(kChunk * sizeof(Entry));
      auto* const listed = reinterpret_cast<Entry*>(memory.data());
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t first = round + chunk * kChunk;
        Starts next{};
        Entry* last = listed;
        for_each_element<Total, Term>(task, offsets, array, first, std::min(first + kChunk, count),
                                      [&](Total* to, const Term* from) {
                                        *last++ = {to, *from};
                                        ++next[bucket_of(to) + 1];
                                      });
        std::partial_sum(next.begin(), next.end(), next.begin());
        starts[chunk] = next;
        for (const Entry* entry = listed; entry != last; ++entry)
          entries[chunk * kChunk + next[bucket_of(entry->to)]++] = *entry;
      }
    });
    parallel_ranges(kBuckets, 1, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const Entry* const last = entries + chunk * kChunk + starts[chunk][end];
        for (const Entry* entry = entries + chunk * kChunk + starts[chunk][begin]; entry != last;
             ++entry) {
          if (last - entry > kAhead) __builtin_prefetch(entry[kAhead].to, 1);
          Update::run(entry->to, &entry->value, 1);
        }
      }
    });
  }
}

/// Updates `array` in the order of the task, on as many threads as can share the destinations.
template <class Update>
void update_in_order(const IndexTask& task, const auto& offsets, std::byte* array) {
  constexpr int64_t kRunForAThread = 4;
  const int64_t count = element_count(task.shape);
  const int64_t threads = std::clamp<int64_t>(count / kGrainSize, 1, get_num_threads());
  if (!moves_runs(task)) {
    // Buckets take about three times the work, and pay only where one thread would miss its cache.
    constexpr int64_t kFewestThreads = 4;
    constexpr int64_t kCachedBytes = 2 << 20;
    const bool misses = task.offset_limit * int64_t{sizeof(typename Update::Total)} > kCachedBytes;
    return threads >= kFewestThreads && misses ? update_by_buckets<Update>(task, offsets, array)
                                               : update_all<Update>(task, offsets, array, 0, count);
  }
  const int64_t shares = std::clamp<int64_t>(task.shape.back() / kRunForAThread, 1, threads);
  parallel_ranges(shares, 1, [&](int64_t begin, int64_t end) {
    // A thread that is left to do all the work reads the offsets only once.
    if (end - begin == shares) return update_all<Update>(task, offsets, array, 0, count);
    for (int64_t share = begin; share < end; ++share)
      update_all<Update>(task, offsets, array, 0, count, Share{shares, share});
  });
}

template <size_t kBytes>
void move_all(const IndexTask& task, const auto& offsets) {
  std::byte* const array = task.operands[IndexTask::kIndexed].address();
  if (task.is_reversed) {
    const int64_t grain = moves_runs(task) ? kGrainSize : kGrainSize / 4;
    return parallel_ranges(element_count(task.shape), grain, [&](int64_t begin, int64_t end) {
      update_all<Fetch<kBytes>>(task, offsets, array, begin, end);
    });
  }
  if (task.may_repeat) return update_in_order<Move<kBytes>>(task, offsets, array);
  parallel_ranges(element_count(task.shape), kGrainSize / 2, [&](int64_t begin, int64_t end) {
    update_all<Move<kBytes>>(task, offsets, array, begin, end);
  });
}

/// Many terms for a small array are cut into parts, each with a table of its own. The shapes alone
/// decide the parts, so the result does not depend on the number of threads.
template <class Total, class Term>
void add_all(const IndexTask& task, const auto& offsets) {
  constexpr int64_t kMostParts = 16;
  constexpr int64_t kTermsForAPlace = 4;
  const int64_t count = element_count(task.shape);
  const int64_t size = task.offset_limit;
  // Doubles have no wider sum to hide the order in, and stay in that of `numpy.add.at`.
  const int64_t most = std::is_same_v<Term, double> ? 1 : kMostParts;
  const auto parts = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(
      std::clamp<int64_t>(count / std::max(kTermsForAPlace * size, kGrainSize / 2), 1, most))));
  std::byte* const array = task.operands[IndexTask::kIndexed].address();
  // Sums that are no wider than their terms can be made in place, with no pass over the array.
  const bool needs_pass = !std::is_same_v<Total, Term> || task.start != nullptr;
  if (parts == 1 && needs_pass && suits_row_lists(task))
    return add_by_row_lists<Term>(task, offsets);
  if (parts == 1 && std::is_same_v<Total, Term>) {
    copy_start(backend(), task);
    return update_in_order<Add<Total, Term>>(task, offsets, array);
  }
  if (suits_hashing(task)) return add_by_hashing<Total, Term>(task, offsets);
  const int64_t pitch = round_up(size, 2 * kCacheLine / int64_t{sizeof(Total)});
  const Scratch scratch(parts * pitch * int64_t{sizeof(Total)});
  auto* const tables = reinterpret_cast<Total*>(scratch.data());
  auto* const elements = reinterpret_cast<Term*>(array);
  const Term* const start =
      task.start != nullptr ? static_cast<const Term*>(task.start->data()) : elements;
  if (parts == 1) {
    parallel_ranges(size, kGrainSize, [&](int64_t begin, int64_t end) {
      std::copy(start + begin, start + end, tables + begin);
    });
    update_in_order<Add<Total, Term>>(task, offsets, scratch.data());
  } else {
    const auto fill = [&](int64_t part, int64_t begin, int64_t end) {
      Total* const table = tables + part * pitch;
      // Adding -0 changes no value.
      if (part == 0) std::copy(start + begin, start + end, table + begin);
      if (part != 0) std::fill(table + begin, table + end, -Total{0});
    };
    // Threads that have no part of their own each take a range of the rows of one.
    const int64_t shares =
        has_whole_rows(task) && task.shape.back() >= 16 ? ceil_div(threads_at_hand(), parts) : 1;
    const int64_t share_size = round_up(ceil_div(size, shares), shares > 1 ? task.shape.back() : 1);
    parallel_ranges(parts * shares, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t part = i / shares;
        const int64_t first = std::min(i % shares * share_size, size);
        const int64_t last = std::min(first + share_size, size);
        Total* const table = tables + part * pitch;
        fill(part, first, last);
        update_all<Add<Total, Term>>(task, offsets, reinterpret_cast<std::byte*>(table),
                                     count * part / parts, count * (part + 1) / parts,
                                     [&](const Total* to, int64_t /*offset*/) {
                                       return to >= table + first && to < table + last;
                                     });
      }
    });
  }
  parallel_ranges(size, kGrainSize / parts, [&](int64_t begin, int64_t end) {
    for (int64_t part = 1; part < parts; ++part)
      Add<Total, Total>::run(tables + begin, tables + part * pitch + begin, end - begin);
    std::transform(tables + begin, tables + end, elements + begin,
                   [](Total total) { return static_cast<Term>(total); });
  });
}

void scatter_at(const IndexTask& task, const auto& offsets) {
  const DType dtype = task.operands[IndexTask::kIndexed].dtype;
  if (task.adds) {
    if (dtype == float32) return add_all<double, float>(task, offsets);
    if (dtype == float64) return add_all<double, double>(task, offsets);
    if (suits_byte_counts(task)) return count_in_bytes(task, offsets);
    // Unsigned sums wrap, and have the bits of signed ones.
    return add_all<uint64_t, uint64_t>(task, offsets);
  }
  switch (itemsize(dtype)) {
    case 1: return move_all<1>(task, offsets);
    case 2: return move_all<2>(task, offsets);
    case 4: return move_all<4>(task, offsets);
    case 8: return move_all<8>(task, offsets);
    default: return move_all<16>(task, offsets);
  }
}

/// Whether a vector of indices has one that the rule refuses.
template <class Index>
bool has_bad_index(const Access& indices, int64_t count) {
  const auto* const first = reinterpret_cast<const Index*>(indices.address());
  const int64_t step = indices.strides[0];
  const IndexRule& rule = indices.rule;
  std::atomic<bool> is_found = false;
  parallel_ranges(count, 8 * kGrainSize, [&](int64_t begin, int64_t end) {
    if (any_outside(first + begin * step, step, end - begin, rule.wraps ? rule.size : 0,
                    rule.size - 1))
      is_found = true;
  });
  return is_found;
}

template <class Index>
void scatter_by_rule(const IndexTask& task) {
  const Access& indices = task.operands[IndexTask::kOffsets];
  int64_t* const report =
      reinterpret_cast<int64_t*>(indices.report->data()) + indices.report_offset;
  *report = task.is_all_or_nothing && has_bad_index<Index>(indices, task.shape[0]) ? 1 : 0;
  if (*report == 0) scatter_at(task, CheckedOffsets<Index>{indices.rule, report});
}

}  // namespace

void scatter(const IndexTask& task) {
  if (task.limits != nullptr) return count_in_bins(task);
  const Access& offsets = task.operands[IndexTask::kOffsets];
  if (!offsets.has_rule()) return scatter_at(task, PlainOffsets{});
  offsets.dtype == int32 ? scatter_by_rule<int32_t>(task) : scatter_by_rule<int64_t>(task);
}

}  // namespace numweft::cpu
