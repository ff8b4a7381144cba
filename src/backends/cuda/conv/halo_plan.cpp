#include "backends/cuda/conv/halo_plan.h"

#include <algorithm>

#include "backends/cuda/gemm/operands.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kTilePixels = 256;
constexpr int64_t kMostWeightBytes = 40 << 10;
constexpr int64_t kBoxesBytes = 8 * 2048;

struct HaloTile {
  int64_t images;
  int64_t height;
  int64_t width;
};

/// The sizes of a task's blocks and tiles.
class HaloShape {
 public:
  HaloShape(const ConvTask& task, int64_t groups_of_a_block, int64_t shared_bytes)
      : down(task.sweep(1)), across(task.sweep(2)), groups(groups_of_a_block), batch_(task.batch) {
    task.computes == ConvRole::kFilters ? lay_out_gradient(task) : lay_out_filters(task);
    most_patch_pixels_ = (shared_bytes - fixed_bytes) / pitch;
    for (const int64_t most : {kTilePixels, int64_t{64}, int64_t{32}, int64_t{16}}) {
      const int64_t tiles = ceil_div(across.length, most);
      consider(tiles == 1 ? across.length : round_up(ceil_div(across.length, tiles), 8));
    }
  }

  static int64_t extent(const Sweep& axis, int64_t places) {
    return (places - 1) * axis.stride + (axis.axis.taps - 1) * axis.dilation + 1;
  }
  int64_t patch_width(int64_t places) const {
    return round_up(extent(across, places), width_unit_);
  }
  int64_t patch_pixels(const HaloTile& of) const {
    return of.images * extent(down, of.height) * patch_width(of.width);
  }
  int64_t tiles(const HaloTile& of) const {
    return ceil_div(batch_, of.images) * ceil_div(down.length, of.height) *
           ceil_div(across.length, of.width);
  }

  Sweep down;
  Sweep across;
  int64_t groups;
  /// The shared memory beside the patch, and the bytes of one of the patch's pixels.
  int64_t fixed_bytes = 0;
  int64_t pitch = 0;
  /// Whether the filters fit in shared memory, or their gradient in registers.
  bool fits = false;
  /// For the filters' gradient.
  int64_t warps_down = 1;
  int64_t cotangent_pitch = 0;
  /// Empty if no tile of a useful size fits.
  std::optional<HaloTile> tile;

 private:
  /// The pixels that are read together should start in different banks: eight runs of 16 bytes for
  /// ldmatrix, and otherwise four runs of 32.
  static int64_t spread(int64_t bytes, int64_t run) {
    return bytes % (2 * run) == 0 ? bytes + run : bytes;
  }

  void lay_out_filters(const ConvTask& task) {
    const int64_t quads = ceil_div(task.source_channels(), 4);
    const int64_t weight_bytes =
        groups * ceil_div(task.taps() * quads, 4) * ceil_div(task.result_channels(), 8) * 256;
    fits = weight_bytes <= kMostWeightBytes;
    fixed_bytes = kBoxesBytes + weight_bytes;
    pitch = spread(groups * quads * 8,
                   task.source_channels() % 8 == 0 || across.stride % 2 == 0 ? 16 : 32);
  }

  void lay_out_gradient(const ConvTask& task) {
    constexpr int64_t kMostProducts = 21;
    const int64_t octets =
        task.axes[1].taps * (task.channels <= 4 ? ceil_div(task.axes[2].taps, 2)
                                                : task.axes[2].taps * ceil_div(task.channels, 8));
    int64_t least = 0;
    for (const int64_t warps : {1, 2, 4, 8}) {
      const int64_t fragments = ceil_div(task.filter_count, 16 * warps);
      const int64_t own_octets = ceil_div(octets, 8 / warps);
      // In cycles of shared memory, and of the tensor cores.
      const int64_t cost = 2 * fragments + round_up(own_octets, 2) + fragments * own_octets;
      if (fragments * own_octets > kMostProducts || (fits && cost >= least)) continue;
      fits = true;
      least = cost;
      warps_down = warps;
      cotangent_pitch = spread(32 * fragments * warps, 16);
    }
    fixed_bytes = kTilePixels * (4 + cotangent_pitch);
    const bool has_aligned_pairs =
        task.channels <= 4 && across.stride % 2 == 0 && across.dilation == 1;
    pitch = has_aligned_pairs ? 8 : spread(2 * round_up(task.channels, 8), 16);
    width_unit_ = has_aligned_pairs ? 2 : 1;
  }

  void consider(int64_t width) {
    const int64_t lines = most_patch_pixels_ / patch_width(width);
    if (lines < extent(down, 1)) return;
    const int64_t most = std::min(kTilePixels / width, (lines - extent(down, 1)) / down.stride + 1);
    HaloTile own{1, ceil_div(down.length, ceil_div(down.length, most)), width};
    const int64_t pixels = own.height * own.width;
    if (own.height == down.length && width == across.length) {
      own.images = std::min({batch_, kTilePixels / pixels, most_patch_pixels_ / patch_pixels(own)});
    } else if (pixels < kTilePixels / 4) {
      return;
    }
    const auto cost = [&](const HaloTile& of) {
      return tiles(of) * (2 * kTilePixels + patch_pixels(of));
    };
    if (!tile || cost(own) < cost(*tile)) tile = own;
  }

  int64_t batch_;
  int64_t width_unit_ = 1;
  int64_t most_patch_pixels_;
};

/// A block's groups count as one wide group, so its channels must lie evenly.
bool suits(const ConvTask& task, const gpu::Hardware& hardware) {
  const auto lies_evenly = [&](ConvRole role) {
    return even_step(task.shape_of(role), task.array(role).strides, {kGroupDim, kChannelDim});
  };
  const int64_t filters = task.result_channels();
  const bool has_whole_quads =
      task.source_channels() % 4 == 0 && (filters % 8 == 0 || filters == 4) && filters <= 64;
  return is_half(task.dtype()) && hardware.capability >= 80 &&
         (task.computes != ConvRole::kFilters || task.groups == 1) && task.first_axis() > 0 &&
         task.taps() > 1 && task.sweep(1).phases * task.sweep(2).phases == 1 &&
         (task.groups == 1 ? filters <= 128 : has_whole_quads) && lies_evenly(ConvRole::kImages) &&
         lies_evenly(ConvRole::kOutputs) && gpu::index_type_of(task) == int32;
}

KernelConstants constants_of(const ConvTask& task, const HaloShape& shape) {
  ConvTask wide = task;
  wide.groups /= shape.groups;
  wide.channels *= shape.groups;
  wide.filter_count *= shape.groups;
  wide.images.strides[kGroupDim] *= shape.groups;
  wide.outputs.strides[kGroupDim] *= shape.groups;
  StoreRun run(wide);
  // A run of pixels must not leave its line, unless the tile has whole lines.
  const auto [images, height, width] = *shape.tile;
  const int64_t pixels =
      width == shape.across.length ? height * width : width | shape.across.length;
  while (!run.has_columns && pixels % run.length != 0) run.length = run.length == 8 ? 4 : 1;
  const bool is_gradient = task.computes == ConvRole::kFilters;
  const DType output = task.result().dtype;
  return {is_gradient ? "conv/halo_filters.cuh" : "conv/halo_conv.cuh",
          {{"kGroups", narrow(shape.groups)},
           {"kChannels", narrow(task.source_channels())},
           {"kFilters", narrow(task.result_channels())},
           {"kTapsDown", narrow(task.axes[1].taps)},
           {"kTapsAcross", narrow(task.axes[2].taps)},
           {"kStrideDown", narrow(shape.down.stride)},
           {"kStrideAcross", narrow(shape.across.stride)},
           {"kDilationDown", narrow(shape.down.dilation)},
           {"kDilationAcross", narrow(shape.across.dilation)},
           {"kPitch", narrow(shape.pitch)},
           {"kCopiesVectors", has_aligned_chunks(wide.source(), wide.shape_of(wide.source_role()))},
           {"kWarpsDown", narrow(shape.warps_down)},
           {"kCotangentPitch", narrow(shape.cotangent_pitch)},
           {"kCotangentHasVectors",
            is_gradient && has_aligned_chunks(task.outputs, task.shape_of(ConvRole::kOutputs))},
           {"kInputIsBfloat16", task.dtype() == bfloat16},
           {"Sum", float32},
           {"kOutputBytes", itemsize(output)},
           {"kOutputIsBfloat16", output == bfloat16},
           {"kStoreRun", run.length},
           {"kStoresColumns", run.has_columns},
           {"kHasBias", task.bias.has_value()},
           {"Bias", task.bias ? task.bias->dtype : float32}}};
}

HaloProblem problem_of(const ConvTask& task, const HaloShape& shape) {
  const HaloTile& tile = *shape.tile;
  const Access& result = task.is_transposed() ? task.images : task.outputs;
  Access filters = task.filters;
  if (task.is_transposed()) std::swap(filters.strides[kOuterDim], filters.strides[kChannelDim]);
  HaloProblem problem{.patch_pixels = Divisor(shape.patch_pixels(tile)),
                      .slices = Divisor(task.groups / shape.groups),
                      .tile_images = narrow(tile.images),
                      .tiles = narrow(shape.tiles(tile)),
                      .batch = narrow(task.batch),
                      .source = describe_array(task.source()),
                      .result = describe_array(result)};
  for (const int d : {0, 1}) {
    const Sweep& sweep = d == 0 ? shape.down : shape.across;
    const Sweep::Phase phase = sweep.phase(0);
    const int64_t places = d == 0 ? tile.height : tile.width;
    const int dim = kFirstAxisDim + 1 + d;
    filters.offset += phase.first_tap * filters.strides[dim];
    problem.axes[d] = {
        Divisor(places),
        Divisor(ceil_div(sweep.length, places)),
        Divisor(d == 0 ? HaloShape::extent(sweep, places) : shape.patch_width(places)),
        narrow(sweep.length),
        narrow(sweep.source_length),
        narrow(phase.start),
        task.source().strides[dim],
        result.strides[dim],
        filters.strides[dim] * sweep.tap_step};
  }
  problem.filters = describe_array(filters);
  if (task.bias) problem.bias = describe_array(*task.bias);
  return problem;
}

}  // namespace

std::optional<HaloPlan> HaloPlan::of(const ConvTask& task, const gpu::Hardware& hardware) {
  if (!suits(task, hardware)) return std::nullopt;
  // A block takes up to 64 channels, but fewer if the blocks would not fill the card.
  const int64_t widest = std::max(task.channels, task.filter_count);
  const int64_t tiles = ceil_div(task.output_pixels(), kTilePixels);
  int64_t groups = std::max<int64_t>(64 / widest, 1);
  const auto is_too_many = [&] {
    return groups * widest > 16 && tiles * task.groups < groups * hardware.processors;
  };
  while (groups > 1 && (task.groups % groups != 0 || is_too_many())) --groups;
  const int most_bytes = std::min(kMostSharedBytes, hardware.shared_bytes);
  const HaloShape shape(task, groups, most_bytes);
  if (!shape.fits || !shape.tile) return std::nullopt;

  HaloProblem problem = problem_of(task, shape);
  const int64_t slices = problem.slices.value;
  const int64_t most = std::max<int64_t>(2 * int64_t{hardware.processors} / slices, 1);
  problem.tiles_in_flight = narrow(ceil_div(problem.tiles, ceil_div(problem.tiles, most)));
  return HaloPlan{constants_of(task, shape), problem, narrow(slices * problem.tiles_in_flight),
                  narrow(shape.fixed_bytes + problem.patch_pixels.value * shape.pitch)};
}

}  // namespace numweft::cuda
