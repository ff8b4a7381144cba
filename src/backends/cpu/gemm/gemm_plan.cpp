#include "backends/cpu/gemm/gemm_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "backends/cpu/amx/amx_gemm.h"
#include "backends/cpu/gemm/interleaving.h"
#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/kernels.h"
#include "base/errors.h"
#include "base/machine.h"
#include "base/memo_table.h"

namespace numweft::cpu {
namespace {

/// The bytes in a row of a block of a. Six of them stay in L1, and the longer they are, the less
/// often c is read and written.
constexpr int64_t kPackedDepthBytes = 2048;
constexpr int64_t kDotDepth = 4096;
/// The rows of b that are read side by side. The hardware prefetches only so many streams. With
/// more rows of a, there is time for the microkernel to prefetch four times as many.
constexpr int64_t kAxpyDepth = 8;
/// A matrix b of this size stays in L1 as it is.
constexpr int64_t kTinyBytes = 16 << 10;
/// With no more rows than this, waiting for b to come from memory takes much of the time.
constexpr int64_t kFewRows = 128;
/// With no more rows than this, packing a row-major b costs more than it saves.
constexpr int64_t kMostStreamingRows = 48;
/// The most rows of sums that wait for an epilogue.
constexpr int64_t kMostBufferedRows = 96 * kTileRows;
/// The multiply-adds that are worth waking a thread for.
constexpr int64_t kGrainWork = 1 << 17;

bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// How many bytes of b a thread packs at a time. The more it packs, the less often it reads a.
int64_t packed_bytes() {
  static MemoTable<int64_t> bytes;
  return bytes.get(MemoKey(), []() -> int64_t {
    // Zen's L3 cache keeps up with the kernel; elsewhere the block must stay in L2.
    if (is_amd()) return 1 << 20;
    const int64_t l2 = level2_cache_bytes();
    return l2 > 0 ? std::clamp<int64_t>(l2 / 2, 128 << 10, 1 << 20) : 256 << 10;
  });
}

MatmulTask with_thin_side_as_rows(const MatmulTask& task) {
  if (task.n > kMostDotRows || task.m < 16 || task.update() != Update::kSet) return task;
  return task.transposed().value_or(task);
}

/// Dot products need no packing, but each ends by adding up a vector's lanes, and that must be a
/// small part of it.
bool is_worth_dots(const MatmulTask& task) {
  if (task.m <= kMostDotRows) return task.k >= 32;
  return task.m * (is_complex(task.b.dtype()) ? 2 : 1) <= 4 * kTileRows &&
         task.k * itemsize(task.b.dtype()) >= 128 * task.m;
}

/// A vector times a row-major matrix waits for memory, which a thread reads fastest in whole rows.
/// Gives the number of rows in a split, or 0 if they are long enough to share.
int64_t streamed_depth(const MatmulTask& given) {
  constexpr int64_t kPieces = 8;
  constexpr int64_t kLongRowBytes = 64 << 10;
  // A smaller matrix stays in the L2 caches however it is shared.
  constexpr int64_t kLeastBytes = 8 << 20;
  const MatmulTask task = with_thin_side_as_rows(given);
  const int64_t row_bytes = task.n * itemsize(task.b.dtype());
  const bool streams = task.batch_count() == 1 && task.m <= kMostDotRows && task.n > 512 &&
                       task.b.stored.column_stride == 1 && row_bytes < kLongRowBytes &&
                       task.k >= 32 * kPieces * task.m && task.k * row_bytes >= kLeastBytes;
  return streams ? round_up(ceil_div(task.k, kPieces), kAxpyDepth) : 0;
}

}  // namespace

GemmPlan::GemmPlan(const MatmulTask& given, int threads)
    : task(with_thin_side_as_rows(given)),
      // A sum of zeros and ones in floats never wraps around to zero.
      work_dtype(given.a.dtype() == bool_ ? float32 : given.accumulator()),
      term_dtype(work_dtype) {
  if (task.kernel != MatmulKernel::kAutomatic) {
    fail<ValueError>("matmul: kernel \"{}\" runs on a GPU, but the arrays are on cpu",
                     name_of(task.kernel));
  }
  choose_path();
  choose_kernels();
  choose_copies();
  // Further rows of a find the columns of b in L1, if they are short enough.
  const int64_t dot_depth = task.m <= kMostDotRows ? kDotDepth : kDotDepth / itemsize(term_dtype);
  depth = path == Path::kDot ? std::min(task.k, dot_depth)
          : path == Path::kAxpy
              ? kAxpyDepth * (real_rows() <= kTileRows ? 1 : 4)
              : even_block(task.k, kPackedDepthBytes * parts() / itemsize(term_dtype), group());
  choose_blocks();
  share_among(threads);
  choose_prefetching();
}

bool GemmPlan::is_plain() const { return task.semiring() == Semiring::kPlusTimes; }

bool GemmPlan::b_is_tiny() const { return task.k * task.n <= kTinyBytes / itemsize(work_dtype); }

bool GemmPlan::b_has_rows() const {
  const Matrices& b = task.b.stored;
  return b.dtype == term_dtype && is_plain() && group() == 1 &&
         (b.column_stride == 1 || task.n == 1);
}

void GemmPlan::choose_path() {
  const Matrices& b = task.b.stored;
  const bool is_k_major = task.n == 1 || std::abs(b.row_stride) < std::abs(b.column_stride);
  if (is_plain() && is_k_major && is_worth_dots(task)) {
    path = Path::kDot;
  } else {
    const bool is_usable = is_plain() && b.dtype == work_dtype && b.column_stride == 1;
    const bool streams = real_rows() <= (is_usable ? kMostStreamingRows : kTileRows) &&
                         !is_k_major && !b_is_tiny() && task.n * parts() >= 256;
    path = streams ? Path::kAxpy : Path::kPacked;
  }
}

void GemmPlan::choose_kernels() {
  if (task.semiring() != Semiring::kPlusTimes) {
    kernels = semiring_microkernels(work_dtype, task.semiring());
    return;
  }
  const DType stored = task.a.dtype();
  if (itemsize(stored) < kGroupBytes && itemsize(work_dtype) == kGroupBytes &&
      is_floating(stored) == is_floating(work_dtype)) {
    kernels = narrow_microkernels(stored);
    if ((path == Path::kDot ? kernels.dot_products : kernels.outer_products) != nullptr) {
      term_dtype = stored;
      return;
    }
  }
  kernels = gemm_microkernels(work_dtype);
}

void GemmPlan::choose_copies() {
  const Matrices& b = task.b.stored;
  c_in_place =
      task.c.dtype == work_dtype && task.c.column_stride == 1 && task.epilogue().formula == nullptr;
  // Streaming adds to c after every few rows of b. Threads would fight over the lines where their
  // parts meet, so each keeps its own sums.
  if (path == Path::kAxpy && task.update() == Update::kSet && task.k >= 16 * kAxpyDepth &&
      task.k * task.n >= 1 << 16)
    c_in_place = false;
  a_in_place = task.a.dtype() == term_dtype && (task.a.stored.column_stride == 1 || task.k == 1) &&
               (path == Path::kDot || task.k % group() == 0);
  // Short columns of a stay in the cache as they are, and transposing them would take as long as a
  // few panels do.
  const Matrices& a = task.a.stored;
  a_in_place |= path == Path::kPacked && is_plain() && a.dtype == work_dtype && a.row_stride == 1 &&
                std::abs(a.column_stride) * itemsize(a.dtype) < 2048 &&
                task.n <= 4 * kernels.panel_width;
  if (path == Path::kDot) {
    b_in_place = b.dtype == term_dtype && b.row_stride == 1;
  } else {
    // Short rows are nearly a panel as they are, and a few strips would not repay packing them.
    const bool has_short_rows = std::abs(b.row_stride) * itemsize(b.dtype) < 1024;
    const bool is_seldom_read =
        path == Path::kAxpy || real_rows() <= (has_short_rows ? 4 : 1) * kTileRows;
    b_in_place = b_has_rows() && (b_is_tiny() || is_seldom_read);
  }
}

void GemmPlan::choose_blocks() {
  const int64_t panel = kernels.panel_width;
  const int64_t column_bytes = depth * itemsize(term_dtype);
  // A smaller block leaves room in L2 to prefetch the next.
  const int64_t bytes = std::min(packed_bytes(), real_rows() <= kFewRows ? 256 << 10 : INT64_MAX);
  int64_t most_columns = path == Path::kPacked ? bytes / column_bytes : 4096;
  // Several strips of rows share each part of b, and so it must stay in the cache.
  if (path == Path::kAxpy && real_rows() > kTileRows) most_columns = 512;
  if (!c_in_place && path == Path::kPacked) most_columns = std::min<int64_t>(most_columns, 512);
  columns = even_block(task.n, std::max(most_columns / panel, int64_t{1}) * panel, panel);
  rows = c_in_place ? task.m : even_block(task.m, kMostBufferedRows, 1);
}

void GemmPlan::share_among(int threads) {
  Regions regions{task, rows, columns};
  const double worth =
      static_cast<double>(regions.count()) * static_cast<double>(block_work()) / kGrainWork;
  // Two of AMD's cores may share no cache, and then take microseconds to hand a product over.
  const bool stays_whole = is_amd() && worth < 6;
  const auto sharers = static_cast<int64_t>(std::min<double>(stays_whole ? 1 : threads, worth));
  // A small b is in each thread's L2 cache anyway, and a few strips would not repay packing it.
  const int64_t size = itemsize(term_dtype);
  const int64_t sharers_of_an_item = std::max<int64_t>(sharers / task.batch_count(), 1);
  b_in_place |= path == Path::kPacked && b_has_rows() && task.k * task.n * size <= packed_bytes() &&
                real_rows() <= kMostStreamingRows * sharers_of_an_item;
  // A cut need not fall between panels, only between the lines of the cache.
  const int64_t step = std::min<int64_t>(kernels.panel_width, kCacheLine / itemsize(work_dtype));
  // Taking a line from another core costs as much as multiplying so many bytes.
  constexpr int64_t kSeamBytes = 16384;
  regions.share_among(sharers, {kTileRows / parts(), step},
                      {(b_in_place ? 4 : 24) / parts(), 16 / parts()},
                      has_whole_lines(task.c) ? 0 : kSeamBytes / (size * parts() * task.k));
  rows = regions.rows;
  columns = regions.columns;
}

void GemmPlan::choose_prefetching() {
  constexpr int64_t kCachedBytes = 256 << 10;
  const int64_t size = itemsize(task.a.dtype());
  if (path == Path::kDot || task.semiring() != Semiring::kPlusTimes) return;
  // With more columns, the wait for a is a small part of the time.
  prefetches_a =
      path == Path::kPacked && rows * task.k * size > kCachedBytes && columns * parts() <= 256;
  prefetches_b = task.k * columns * size > kCachedBytes && task.k > depth && task.m > kTileRows &&
                 depth * columns * size <= 2 * kCachedBytes && rows <= 2 * kFewRows;
}

int64_t GemmPlan::block_work() const {
  // A thin block costs what reading b does.
  return std::max<int64_t>(rows * parts(), 8) * std::min(columns, task.n) * parts() * task.k;
}

int64_t GemmPlan::grain() const {
  constexpr int64_t kSettingUp = 2048;
  return std::max<int64_t>(kGrainWork / (block_work() + kSettingUp), 1);
}

int64_t split_k_depth(const MatmulTask& task) {
  constexpr int64_t kLongestSide = 512;
  constexpr int64_t kMostElements = 1 << 16;
  constexpr int64_t kMostPartialSums = 1 << 20;
  constexpr int64_t kMostPieces = 64;
  // Adding up the pieces then takes a few hundredths of the time.
  constexpr int64_t kShortestPiece = 256;
  const bool is_plain = task.semiring() == Semiring::kPlusTimes && task.update() == Update::kSet &&
                        task.a.is<Strided>() && task.a.dtype() != bool_ &&
                        task.kernel == MatmulKernel::kAutomatic;
  const bool is_small = task.batch[0] == 1 && std::max(task.m, task.n) <= kLongestSide &&
                        task.m * task.n <= kMostElements;
  if (!is_plain) return 0;
  if (const int64_t depth = streamed_depth(task)) return depth;
  if (!is_small) return 0;
  const int64_t shortest = std::max({kShortestPiece, 4 * std::min(task.m, task.n),
                                     kGrainWork / (std::max<int64_t>(task.m, 8) * task.n)});
  const int64_t most = std::min(task.k < (1 << 16) ? kMostPieces / 4 : kMostPieces,
                                kMostPartialSums / (task.m * task.n));
  // A power of two is shared evenly by the usual numbers of threads.
  const auto pieces = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::min(task.k / shortest, most / task.batch[1]))));
  // A larger result can be shared too, so it gains only from many pieces.
  return pieces < (task.m * task.n > 4096 ? 8 : 2) ? 0 : round_up(ceil_div(task.k, pieces), 64);
}

MatmulPlan explain(const MatmulTask& task) {
  const int64_t piece = split_k_depth(task);
  MatmulTask part = task;
  if (piece > 0) part.k = piece;
  const std::string pieces = piece > 0 ? fmt::format(", split-K in pieces of {} terms", piece) : "";
  if (const std::optional<std::string> tiles = amx::explain(part)) return {"amx", *tiles + pieces};
  const GemmPlan plan(part, piece > 0 ? 1 : get_num_threads());
  constexpr std::array kPathNames{"packed", "dot", "axpy"};
  return {
      kPathNames[static_cast<size_t>(plan.path)],
      fmt::format("{} sums{} on {}, blocks of {}x{}x{}{}", plan.work_dtype,
                  plan.group() > 1 ? fmt::format(" of {} terms at once", plan.group()) : "",
                  backend().describe().architecture, plan.rows, plan.columns, plan.depth, pieces)};
}

}  // namespace numweft::cpu
