// Cuts a transform into stages and tiles, and launches them.

#include <algorithm>
#include <bit>

#include "backends/gpu/fft/fft_skeleton.h"
#include "primitives/map.h"

namespace numweft::gpu {
namespace {

/// CUDA's limit on statically declared shared memory.
constexpr int kMostSharedBytes = 48 << 10;

bool has_large_prime(const FftTask& task) { return FftPasses(task.length).rest > 1; }

/// The size limits of one kind of FFT kernel, in complex numbers.
struct Limits {
  int usual_tile;
  /// A tile may grow to this if it would otherwise hold too few columns.
  int largest_tile;
  int longest_column;
  /// The longest line that a single stage can transform.
  int longest_line;
};

Limits general_limits(DType type) {
  const int capacity = general_fft_capacity(type);
  return {capacity, capacity, capacity / 4, capacity};
}

Limits unrolled_limits(const FftTask& task, const Hardware& hardware, int shared_bytes) {
  const int size = itemsize(task.roots.dtype());
  // Longer lines would take a second to compile, and sooner for a complex-to-real transform, which
  // loads two numbers for each element. Shared memory need hold only half a line at a time, plus
  // padding.
  int line_bytes =
      task.kind == FftKind::kToReal ? 32 << 10 : std::min(64 << 10, shared_bytes * 3 / 2);
  // The pass of a large prime needs the whole tile there, beside its roots.
  if (has_large_prime(task)) line_bytes = std::min(line_bytes, (shared_bytes - (2 << 10)) * 7 / 8);
  // On WebGPU, tiles of half the size start in half the time, and run about as fast.
  const int usual_bytes = std::min(hardware.keeps_kernels ? 32 << 10 : 16 << 10, line_bytes);
  const int longest_column = std::min(2 * usual_bytes, line_bytes) / size / 8;
  // A tile of long columns may be as large as a line, which on an H100 is an eighth faster than
  // half that size.
  return {usual_bytes / size, line_bytes / size, longest_column, line_bytes / size};
}

/// Little work gets smaller tiles, so that most processors have some, and each finishes sooner.
void spread_over_processors(std::vector<FftTile>& tiles, const FftTask& task,
                            const Hardware& hardware) {
  constexpr int64_t kSmallTile = 1024;
  constexpr int kSectorBytes = 32;
  const int64_t largest =
      std::max(task.lines * task.length * 4 / (int64_t{3} * hardware.processors), kSmallTile);
  // Adjacent columns should still fill a sector of the cache.
  const bool has_columns = task.stride > 1 || tiles.size() > 1;
  const int fewest = has_columns ? kSectorBytes / itemsize(task.roots.dtype()) : 1;
  for (FftTile& tile : tiles) {
    while (tile.slots / 2 >= fewest && int64_t{tile.slots} * tile.length > largest) tile.slots /= 2;
  }
}

/// The unrolled FFT compiles a kernel for each stage of each length, so it needs enough work to
/// repay that. Lengths with a small odd part need less, since they are few, and programs and
/// Bluestein's padding reuse them.
bool is_worth_unrolling(const FftTask& task, const Hardware& hardware) {
  constexpr int64_t kShortest = 8;
  if (has_large_prime(task)) return true;
  const bool is_usual = task.length >> std::countr_zero(static_cast<uint64_t>(task.length)) <= 27;
  // A software rasteriser takes far longer to compile.
  const int64_t least =
      hardware.is_software ? (is_usual ? 1 << 16 : 1 << 18) : (is_usual ? 1 << 13 : 1 << 15);
  return task.length >= kShortest && task.lines * task.length >= least;
}

/// Splits `length` into the fewest nearly equal factors that are each at most `most`.
std::vector<int64_t> factors_of(int64_t length, int64_t most) {
  for (size_t count = 2;; ++count) {
    std::vector<int64_t> factors(count, 1);
    for (const int prime : prime_factors(length)) *std::ranges::min_element(factors) *= prime;
    std::ranges::sort(factors, std::greater());
    if (std::ranges::max(factors) <= most) return factors;
  }
}

FftTile tile_of_columns(int64_t length, const Limits& limits) {
  // This many adjacent columns are enough for coalesced reads.
  constexpr int kWantedColumns = 16;
  const int64_t slots =
      std::clamp<int64_t>(kWantedColumns, limits.usual_tile / length, limits.largest_tile / length);
  return {static_cast<int>(length), static_cast<int>(std::bit_floor(static_cast<uint64_t>(slots)))};
}

std::vector<FftTile> tiles_for(const FftTask& task, const Limits& limits) {
  const int64_t line = task.length;
  if (task.stride > 1) return {tile_of_columns(line, limits)};
  if (line <= limits.longest_line) {
    const auto length = static_cast<int>(line);
    return {{length, std::max(limits.usual_tile / length, 1)}};
  }
  std::vector<FftTile> tiles;
  for (const int64_t length : factors_of(line, limits.longest_column))
    tiles.push_back(tile_of_columns(length, limits));
  return tiles;
}

bool has_aligned_pairs(const Tensor& x) {
  return is_complex(x.dtype()) ||
         reinterpret_cast<uintptr_t>(address_of(x)) % itemsize(complex_dtype(x.dtype())) == 0;
}

/// Each unrolled kernel's table is kept as long as the kernel, and is smaller than its code.
const Tensor& pass_twiddles_on(GpuBackend& backend, const FftForm& form) {
  // They are never destroyed, as their devices may be gone by exit.
  static auto& tables = *new MemoTable<Tensor>;
  const MemoKey key(&backend, form.type, form.tile->length, form.tile->slots, form.has_filter);
  return tables.get(key, [&] {
    const std::vector<std::complex<double>> wide = pass_twiddles(form);
    const std::vector<std::complex<float>> narrow(wide.begin(), wide.end());
    // It must outlive any graph that is being captured, so it is not from `allocate_tensor`.
    Tensor table = make_tensor(backend.allocate(std::ssize(wide) * itemsize(form.type)), backend,
                               form.type, {{std::ssize(wide)}, {1}});
    backend.upload(form.type == complex64 ? static_cast<const void*>(narrow.data()) : wide.data(),
                   table);
    return table;
  });
}

void launch(GpuBackend& backend, const FftStage& stage, bool unrolls, int shared_bytes) {
  const FftTask& task = stage.task;
  const bool is_last = stage.span * stage.tile.length == task.length && task.stride == 1 &&
                       (!task.filter || stage.span == 1);
  const FftForm form{
      .kind = task.kind,
      .is_inverse = task.is_inverse,
      .type = task.roots.dtype(),
      .index_type = index_type_for({task.lines, 2 * task.length + 2}, {}),
      .is_first = stage.span == 1,
      .is_last = is_last,
      .folds = stage.folds,
      .is_strided = task.stride > 1,
      .reads_reals = !is_complex(task.input.dtype()),
      .has_input_factors = stage.span == 1 && task.input_factors,
      .has_output_factors = is_last && task.output_factors,
      .cuts_output = is_last && task.kind == FftKind::kComplex &&
                     (task.output_factors || task.output.shape().back() < task.length),
      .has_filter = task.filter.has_value(),
      .reads_half = unrolls && stage.span == 1 && task.input_factors &&
                    2 * task.input.shape().back() <= task.length,
      .writes_half = unrolls && is_last && task.kind == FftKind::kComplex &&
                     2 * task.output.shape().back() <= task.length,
      .has_fine_roots = TwiddleTable(task.kind, task.length).fine_count > 0,
      .has_aligned_pairs = has_aligned_pairs(task.input) && has_aligned_pairs(task.output),
      .tile = unrolls ? std::optional(stage.tile) : std::nullopt};
  Arguments arguments;
  const int64_t groups = FftSkeleton::pass(arguments, form, stage);
  if (unrolls) {
    arguments.buffer(pass_twiddles_on(backend, form));
  } else {
    for (const int count : FftPasses(stage.tile.length).counts) arguments.integer(count);
  }
  const MemoKey key("fft", form.kind, form.is_inverse, form.type, form.index_type, form.is_first,
                    form.is_last, form.folds, form.is_strided, form.reads_reals,
                    form.has_input_factors, form.has_output_factors, form.cuts_output,
                    form.has_filter, form.reads_half, form.writes_half, form.has_fine_roots,
                    form.has_aligned_pairs, unrolls ? stage.tile.length : 0,
                    unrolls ? stage.tile.slots : 0);
  backend
      .kernel(key,
              [&] {
                return unrolls ? build_unrolled_fft(form, shared_bytes) : build_general_fft(form);
              })
      .launch(groups, arguments);
}

/// A task with a filter, as two transforms with the spectrum in memory between them.
void convolve_in_two(GpuBackend& backend, const FftTask& task) {
  const Tensor spectrum =
      allocate_tensor("fft", {task.lines, task.length}, task.roots.dtype(), backend);
  backend.fft({FftKind::kComplex, false, task.length, task.lines, 1, task.input, task.roots,
               spectrum, 1, task.input_factors, task.filter});
  backend.fft({FftKind::kComplex,
               true,
               task.length,
               task.lines,
               task.scale,
               spectrum,
               task.roots,
               task.output,
               1,
               {},
               task.output_factors});
}

/// Columns that are too long for a workgroup are copied to rows.
void transpose_first(GpuBackend& backend, FftTask task) {
  const Tensor columns = task.input;
  task.input = allocate_tensor("fft", columns.shape(), columns.dtype(), backend);
  task.stride = 1;
  run_copy(columns, task.input);
  backend.fft(task);
}

/// A line of up to twice a workgroup's size still takes one pass over memory, if two workgroups
/// read it. There must be enough lines to fill the device.
bool is_worth_folding(const FftTask& task, const Limits& limits, const Hardware& hardware) {
  return task.length % 2 == 0 && task.length / 2 <= limits.longest_line &&
         task.kind != FftKind::kToReal && !task.input_factors && !task.output_factors &&
         !task.filter && task.lines >= hardware.processors;
}

/// The lines go through all the stages in batches, which bounds the memory for intermediate
/// results. A convolution goes through the tiles and back, and turns within the last one.
void run_in_stages(GpuBackend& backend, const FftTask& task, const std::vector<FftTile>& tiles,
                   FunctionRef<void(const FftStage&)> run) {
  constexpr int64_t kBatchBytes = 64 << 20;
  const DType type = task.roots.dtype();
  const int64_t batches =
      ceil_div(task.lines, std::max<int64_t>(kBatchBytes / (task.length * itemsize(type)), 1));
  const int64_t lines = ceil_div(task.lines, batches);
  const size_t turn = tiles.size() - 1;
  const size_t last = task.filter ? 2 * turn : turn;
  std::vector<Tensor> between;
  while (between.size() < std::min<size_t>(last, 2))
    between.push_back(allocate_tensor("fft", {lines, task.length}, type, backend));
  for (int64_t first = 0; first < task.lines; first += lines) {
    FftStage stage{task, {}, 1, first};
    stage.task.lines = std::min(lines, task.lines - first);
    for (size_t i = 0; i <= last; ++i) {
      stage.tile = tiles[i <= turn ? i : last - i];
      stage.task.output = i < last ? between[i % 2] : task.output;
      stage.task.filter = i == turn ? task.filter : std::nullopt;
      run(stage);
      stage.task.input = stage.task.output;
      if (stage.task.filter) {
        stage.task.is_inverse = true;
        stage.span = 1;
      }
      stage.span *= stage.tile.length;
    }
  }
}

}  // namespace

void GpuBackend::fft(const FftTask& task) {
  const DType type = task.roots.dtype();
  const bool unrolls = is_worth_unrolling(task, hardware());
  const int shared_bytes = std::min(hardware().shared_bytes, kMostSharedBytes);
  const Limits limits =
      unrolls ? unrolled_limits(task, hardware(), shared_bytes) : general_limits(type);
  if (task.stride > 1 && task.length > limits.longest_line) return transpose_first(*this, task);
  std::vector<FftTile> tiles = tiles_for(task, limits);
  spread_over_processors(tiles, task, hardware());
  if (task.filter && !unrolls) return convolve_in_two(*this, task);
  const auto run = [&](const FftStage& stage) { launch(*this, stage, unrolls, shared_bytes); };
  if (tiles.size() == 1) return run({task, tiles[0], 1, 0});
  if (unrolls && is_worth_folding(task, limits, hardware()))
    return run({task, {static_cast<int>(task.length / 2), 1}, 2, 0, /*folds=*/true});
  run_in_stages(*this, task, tiles, run);
}

}  // namespace numweft::gpu
