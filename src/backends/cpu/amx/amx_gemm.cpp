// The loops around the AMX microkernel. A thread keeps a region's sums and a packed block of b in
// its L2 cache. It packs one panel of a at a time into L1, and the microkernel prefetches the next.

#include "backends/cpu/amx/amx_gemm.h"

#include <algorithm>

#include "backends/cpu/amx/amx.h"
#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "base/errors.h"

namespace numweft::cpu::amx {
namespace {

/// With no more columns than this, a product waits for the rows of a to come from memory.
constexpr int64_t kFewColumns = 128;

bool has_runs(const Matrices& x) { return x.row_stride == 1 || x.column_stride == 1; }

bool suits(const MatmulTask& task) {
  constexpr int64_t kLeastProducts = 2048;
  return (task.a.dtype() == bfloat16 || task.a.dtype() == int8) &&
         task.semiring() == Semiring::kPlusTimes && task.kernel == MatmulKernel::kAutomatic &&
         task.update() == Update::kSet && has_runs(task.a.stored) && has_runs(task.b.stored) &&
         std::min(task.m, task.n) > kMostDotRows && task.m * task.n >= kLeastProducts / task.k &&
         mode() != Mode::kOff;
}

/// A large b whose columns are contiguous, such as a layer's weights, is better read in place as a.
MatmulTask with_weights_as_rows(const MatmulTask& task) {
  const bool turns = task.m <= kFewColumns / 2 && task.n >= 4 * task.m && task.k >= 256 &&
                     task.b.stored.row_stride == 1;
  return turns ? task.transposed().value_or(task) : task;
}

/// As `depth` follows from the problem alone, threads do not change the bits.
struct Plan {
  Plan(const MatmulTask& given, int threads) : task(with_weights_as_rows(given)) {
    // A panel of a stays in L1, unless it is read so seldom that long runs of memory matter more.
    const bool is_thin = task.n <= kFewColumns && task.a.stored.column_stride == 1;
    depth = even_block(task.k, (is_thin ? 128 : 18) * step_terms(dtype), step_terms(dtype));
    a_in_place = is_thin && task.n <= kFewColumns / 2;
    const bool stores = task.c.column_stride == 1 && task.epilogue().formula == nullptr;
    rounds = stores && task.c.dtype == bfloat16;
    has_buffer = !(stores && task.c.dtype == task.accumulator()) && !(rounds && depth >= task.k);

    // Packed b and a region's sums each take a quarter of the L2 cache.
    constexpr int64_t kBlockBytes = 512 << 10;
    const int64_t panels = std::clamp<int64_t>(kBlockBytes / panel_bytes(dtype, depth), 1, 32);
    regions.columns = even_block(task.n, panels * kPanelLines, kPanelLines);
    regions.rows = has_buffer || depth < task.k
                       ? even_block(task.m, kBlockBytes / (4 * regions.columns), kPanelLines)
                       : task.m;
    regions.share_among(std::min<int64_t>(threads, total_work() / kGrainWork),
                        {kPanelLines, kPanelLines}, {128, 64},
                        has_whole_lines(task.c) ? 0 : kSeamWork / task.k);
  }

  /// The work that is worth waking a thread for, in multiply-adds.
  static constexpr int64_t kGrainWork = 1 << 22;
  /// The work that takes as long as fetching a cache line from another core.
  static constexpr int64_t kSeamWork = 1 << 16;

  int64_t region_work() const {
    const int64_t rows = round_up(regions.rows, kTileLines);
    const int64_t columns = round_up(std::min(regions.columns, task.n), kTileLines);
    return (rows * columns + 64 * (rows + columns)) * (task.k + 64);
  }
  int64_t total_work() const { return regions.count() * region_work(); }
  int64_t grain() const { return std::max<int64_t>(kGrainWork / region_work(), 1); }

  MatmulTask task;
  DType dtype = task.a.dtype();
  Regions regions{task, 0, 0};
  int64_t depth;
  bool a_in_place;
  /// Whether the microkernel rounds the final sums to bfloat16, and stores them in c.
  bool rounds;
  bool has_buffer;
};

Lines rows_of(const Matrices& x, int64_t count, int64_t depth) {
  return {x.address(), x.dtype, count, depth, x.row_stride, x.column_stride};
}

/// Multiplies regions on one thread, and owns that thread's buffers.
class Multiplier {
 public:
  explicit Multiplier(const Plan& plan)
      : plan_(plan),
        task_(plan.task),
        a_bytes_(panel_bytes(plan.dtype, plan.depth)),
        b_bytes_(plan.regions.columns / kPanelLines * a_bytes_),
        // Rows that are a power of two apart would share a few sets of the cache.
        buffer_stride_(plan.regions.columns + 16),
        memory_(a_bytes_ + b_bytes_ +
                (plan.has_buffer ? 4 * plan.regions.rows * buffer_stride_ : 0)) {}

  void multiply(const Region& region) {
    const Matrices c = from(task_.c, region, region.row, region.column);
    const Matrices sums = plan_.has_buffer
                              ? Matrices{&memory_, task_.accumulator(), (a_bytes_ + b_bytes_) / 4,
                                         {},       buffer_stride_,      1}
                              : c;
    for (int64_t k = 0; k < task_.k; k += plan_.depth) {
      if (is_long_) allow_stop();
      add_block(region, k, sums, plan_.rounds && k + plan_.depth >= task_.k ? c : sums);
    }
    if (plan_.has_buffer && !plan_.rounds) run_epilogue(task_, region, sums);
  }

 private:
  Lines panel_of_a(const Region& region, int64_t row, int64_t k) const {
    return rows_of(from(task_.a.stored, region, region.row + row, k),
                   std::min(kPanelLines, region.rows - row), std::min(plan_.depth, task_.k - k));
  }

  void add_block(const Region& region, int64_t k, const Matrices& sums, const Matrices& result) {
    const int64_t depth = std::min(plan_.depth, task_.k - k);
    const int64_t terms = step_terms(plan_.dtype);
    std::byte* const packed_b = memory_.data() + a_bytes_;
    pack(
        rows_of(from(task_.b.stored, region, k, region.column).transposed(), region.columns, depth),
        Side::kRight, packed_b);
    const Tiles tiles;
    for (int64_t row = 0; row < region.rows; row += kPanelLines) {
      const Lines a = panel_of_a(region, row, k);
      Strip strip{plan_.dtype, a.count, region.columns, ceil_div(depth, terms), memory_.data()};
      if (plan_.a_in_place && a.count % kTileLines == 0 && depth % terms == 0) {
        strip.a = a.data;
        strip.a_row_bytes = a.line_stride * itemsize(a.dtype);
        strip.a_step_bytes = kRowBytes;
      } else {
        pack(a, Side::kLeft, memory_.data());
      }
      strip.b = packed_b;
      if (k > 0) {
        strip.prior = from(sums, {}, row, 0).address();
        strip.prior_row_bytes = 4 * sums.row_stride;
      }
      strip.c = from(result, {}, row, 0).address();
      strip.c_row_bytes = result.row_stride * itemsize(result.dtype);
      strip.rounds_to_bfloat16 = result.dtype == bfloat16;
      const bool is_last = row + kPanelLines >= region.rows;
      const int64_t next_row = is_last ? 0 : row + kPanelLines;
      const int64_t next_k = is_last ? k + depth : k;
      if (next_k < task_.k) {
        const Lines next = panel_of_a(region, next_row, next_k);
        strip.upcoming = runs_of(from(task_.a.stored, region, region.row + next_row, next_k),
                                 next.count, next.depth);
      }
      tiles.multiply(strip);
    }
  }

  const Plan& plan_;
  const MatmulTask& task_;
  /// Whether the product takes long enough to be worth asking whether to stop.
  bool is_long_ = plan_.total_work() > 1'000'000'000;
  int64_t a_bytes_;
  int64_t b_bytes_;
  int64_t buffer_stride_;
  /// A panel of a, then packed b, then the sums that are not yet in c.
  Scratch memory_;
};

}  // namespace

bool multiply(const MatmulTask& task, int threads) {
  if (!suits(task)) return false;
  const Plan plan(task, threads);
  parallel_ranges(plan.regions.count(), plan.grain(), [&](int64_t begin, int64_t end) {
    Multiplier multiplier(plan);
    for (int64_t index = begin; index < end; ++index) multiplier.multiply(plan.regions[index]);
  });
  return true;
}

std::optional<std::string> explain(const MatmulTask& task) {
  if (!suits(task)) return std::nullopt;
  const Plan plan(task, get_num_threads());
  return fmt::format("{} sums on AMX, blocks of {}x{}x{}", task.accumulator(), plan.regions.rows,
                     plan.regions.columns, plan.depth);
}

}  // namespace numweft::cpu::amx
