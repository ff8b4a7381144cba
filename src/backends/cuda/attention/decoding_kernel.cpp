#include "backends/cuda/attention/decoding_kernel.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/gemm/operands.h"

namespace numweft::cuda {
namespace {

/// With more queries than this, tiles of 64 waste less than reading the keys again from L2 does.
constexpr int64_t kMostQueries = 16;
constexpr int kLargestCluster = 8;

/// Whether every row is whole runs of 16 aligned bytes.
bool has_whole_runs(const Tensor& x) {
  const Matrices matrices = Matrices::of(Access::of(x, x.shape()));
  return matrices.column_stride == 1 && alignment_of(matrices, x.shape()[3]) == 16;
}

bool has_instructions(const AttentionTask& task, int capability) {
  const DType queries = task.q.dtype();
  const DType cache = task.k.dtype();
  if (queries == float32 && task.precision == Precision::kFma) return false;
  if (cache == queries)
    return queries == float16 || ((queries == bfloat16 || queries == float32) && capability >= 80);
  return is_half(queries) && itemsize(cache) == 1 &&
         capability >= (cache == float8_e4m3fn ? 89 : 80);
}

/// Enough blocks to fill the chip, while each warp still has a step. Where the items' lengths
/// differ, blocks are kept short, so that the longest item does not finish alone.
int choose_splits(const DecodingKernel& kernel, const AttentionTask& task,
                  const gpu::Hardware& hardware) {
  const int64_t tiles = task.batch() * task.k.shape()[1] * kernel.tiles_in_head;
  const int64_t keys =
      task.window > 0 ? std::min(task.keys(), task.window + task.queries()) : task.keys();
  const int64_t steps = ceil_div(keys, kernel.warps * kernel.step);
  const int64_t places = int64_t{hardware.processors} * kernel.blocks_per_processor;
  int64_t splits = std::max<int64_t>(places / tiles, 1);
  if (task.key_lengths && task.batch() > 1)
    splits = std::max(splits, std::min(ceil_div(4 * places, tiles), steps / 8));
  // Multiprocessors share the bandwidth equally, so those with one long block more would finish
  // alone.
  const int64_t blocks = tiles * splits;
  if (4 * round_up(blocks, hardware.processors) > 5 * blocks && steps >= 24 * splits) splits *= 4;
  splits = std::min(splits, steps);
  // A second launch costs about as much as three more steps.
  if (hardware.capability >= 90 && splits > kLargestCluster &&
      ceil_div(steps, kLargestCluster) <= ceil_div(steps, splits) + 3)
    splits = kLargestCluster;
  return narrow(splits);
}

}  // namespace

int DecodingKernel::shared_bytes(int tile_rows) const {
  const int64_t padded_width = round_up(widths[0], 64 / itemsize(cache));
  const int64_t query_pitch = round_up(padded_width * itemsize(scores.dtype), 128) + 64;
  return narrow(rows() * query_pitch) + 64 + tile_rows * (warps + 1) * piece_pitch() * 4;
}

KernelConstants DecodingKernel::constants() const {
  return {"decoding_attention.cuh",
          {{"kWarps", warps},
           {"kBlocksPerProcessor", blocks_per_processor},
           {"kStep", step},
           {"kHalves", halves},
           {"kWidth", widths[0]},
           {"kValueWidth", widths[1]},
           {"kCacheBytes", itemsize(cache)},
           {"kCacheIsInteger", cache == int8},
           {"kCacheIsE4m3", cache == float8_e4m3fn},
           {"kIsFloat32", scores.dtype == float32},
           {"kIsBfloat16", scores.dtype == bfloat16},
           {"kHasMask", scores.mask.has_value()},
           {"kMaskAdds", scores.mask_adds()},
           {"MaskElement", scores.mask_element()},
           {"kHasSoftcap", scores.has_softcap},
           {"kHasDropout", scores.has_dropout},
           {"kScalesFirst", scores.scales_first}}};
}

std::optional<DecodingKernel> decoding_kernel(const AttentionTask& task,
                                              const gpu::Hardware& hardware) {
  const DType cache = task.k.dtype();
  if (task.queries() > kMostQueries || !fits_tensor_cores(task) ||
      !has_instructions(task, hardware.capability) || !has_whole_runs(task.k) ||
      !has_whole_runs(task.v))
    return {};
  // The backward pass must be the one that reads this kernel's statistics.
  if (is_half(task.q.dtype()) && !has_16_bit_kernels(task, hardware)) return {};

  DecodingKernel kernel{.scores = ScoreForm(task),
                        .cache = cache,
                        .widths = {narrow(task.q.shape()[3]), narrow(task.v.shape()[3])}};
  const int64_t rows = task.gqa_group_size() * task.queries();
  kernel.halves = rows > 8 && kernel.widths[1] <= 128 ? 2 : 1;
  kernel.tiles_in_head = narrow(ceil_div(rows, kernel.rows()));
  kernel.used_rows = narrow(std::min<int64_t>(rows, kernel.rows()));
  // A warp keeps about 8 KB on its way from memory.
  const int size = itemsize(cache);
  const int key_bytes = narrow(round_up(kernel.widths[0] * size, 64));
  const int value_bytes = narrow(round_up(kernel.widths[1] * size, size == 1 ? 64 : 128));
  kernel.step = std::clamp(narrow(std::bit_floor<unsigned>(8192 / (key_bytes + value_bytes))),
                           cache == float32 ? 8 : 16, 32);
  const int registers = kernel.step * (key_bytes + value_bytes) / 128 +
                        kernel.halves * (value_bytes / size + kernel.step) / 4;
  kernel.warps = 4;
  kernel.blocks_per_processor = registers <= 120 && cache != float32 ? 3 : 2;
  // For a large cache of wide heads, two blocks with longer steps spread more evenly over the chip.
  const int64_t blocks = task.batch() * task.k.shape()[1] * ceil_div(task.keys(), 8 * kernel.step);
  if (kernel.blocks_per_processor == 3 && kernel.halves == 1 && kernel.widths[0] > 64 &&
      blocks >= 6 * int64_t{hardware.processors}) {
    kernel.step *= 2;
    kernel.blocks_per_processor = 2;
  }
  if (kernel.shared_bytes(kernel.rows()) > hardware.shared_bytes) return {};
  kernel.splits = choose_splits(kernel, task, hardware);
  kernel.is_clustered = hardware.capability >= 90 && kernel.splits <= kLargestCluster;
  return kernel;
}

}  // namespace numweft::cuda
