#pragma once

// The arguments of the convolution kernels. The host includes this file too. Strides count
// elements.

#ifdef __CUDACC_RTC__
#include "gemm_problem.cuh"
#else
#include "backends/cuda/kernels/gemm_problem.cuh"
#endif

namespace numweft::cuda {

inline constexpr int kMostPhases = 8;

/// As `Sweep::Phase`, with its start counted from the axis's corner.
struct ConvPhase {
  int taps;
  /// Among all the taps of a filter, in row-major order.
  int first_tap;
  int start;
};

/// One axis, as `Sweep` describes it. The filters' gradient has the sweep of the outputs.
struct ConvSweep {
  Divisor places;
  Divisor phases;
  /// The taps of the whole filter.
  Divisor taps;
  int length;
  int source_length;
  int stride;
  /// The earliest start of any phase.
  int corner;
  int dilation;
  /// Among all the taps of a filter.
  int tap_step;
  long long source_step;
  long long result_step;
  ConvPhase phase[kMostPhases];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

/// An array with its strides over images (or filters), groups and channels.
struct ConvArray {
  char* data;
  long long outer;
  long long group;
  long long channel;
};

struct ConvProblem {
  ConvSweep axes[3];  // NOLINT(modernize-avoid-c-arrays)
  /// A tile's number counts these, the first fastest, and then splits.
  Divisor tile_columns;
  Divisor phases;
  Divisor tile_rows;
  Divisor groups;
  /// How many rows of tiles are in flight together.
  Divisor rows_in_flight;
  int tiles;
  /// How many blocks of 64 the source's channels make.
  Divisor chunks;
  int batch;
  /// The places of all images.
  int pixels;
  int taps;
  int source_channels;
  int result_channels;
  /// The filters that TMA loads for a tile of the outputs. Lines past an array's end are slow.
  int filter_lines;
  /// Split-K: a split takes so many steps, and its sums lie so far after those of the one before.
  int split_steps;
  long long split_stride;
  /// The array that is read in patches, which has adjacent channels.
  ConvArray source;
  /// The filters or, for their gradient, the outputs' cotangent. It has adjacent channels, and
  /// `dense_step` leads from one of its taps or pixels to the next.
  ConvArray dense;
  long long dense_step;
  ConvArray result;
  ConvArray bias;
  /// Each block's share of the moments of the result's channels, if those are wanted.
  float* moments;
  /// Its flag `needs_fma` also serves block-diagonal filters.
  ExponentRanges ranges;
};

struct HaloAxis {
  /// The positions of a tile, the tiles of an image, and the pixels of a tile with its halo.
  Divisor tile;
  Divisor tiles;
  Divisor patch;
  int length;
  int source_length;
  /// Where the first position's first tap falls in the source.
  int start;
  long long source_step;
  long long result_step;
  long long filter_step;
};

struct HaloProblem {
  HaloAxis axes[2];  // NOLINT(modernize-avoid-c-arrays)
  Divisor patch_pixels;
  /// How many blocks share out the groups, and how many share out the tiles of each of those.
  Divisor slices;
  int tiles_in_flight;
  int tile_images;
  int tiles;
  int batch;
  ConvArray source;
  /// Their outer stride counts channels of the result, and their channels are the source's.
  ConvArray filters;
  /// For the filters' gradient, this is the outputs' cotangent. `filters` is then the channels-last
  /// first share of split-K, and the next one is `split_stride` further.
  ConvArray result;
  ConvArray bias;
  long long split_stride;
};

/// Tap t of place p reads element `p * stride + t * dilation - padding`, or a zero outside `size`.
struct PackedAxis {
  Divisor places;
  Divisor taps;
  int size;
  int stride;
  int dilation;
  int padding;
  long long step;
};

/// A copy of an array that has a row for each place of each image. A row has a line for each group,
/// padded with zeros to whole chunks of eight. A line has the channels of each tap, with the taps
/// of the last axis slowest. A plain copy has one tap.
struct Packing {
  ConvArray from;
  char* to;
  PackedAxis axes[3];  // NOLINT(modernize-avoid-c-arrays)
  Divisor channels;
  Divisor chunks_of_line;
  Divisor chunks_of_row;
  /// Block-diagonal filters have `blocks` runs of `block_rows` filters in turn. The channels of run
  /// i start at i times `line_length`, among zeros. Anything else has one block.
  Divisor block_rows;
  Divisor blocks;
  unsigned line_length;
  unsigned rows;
  /// The chunks of all rows, once those are rounded up to a multiple of 16.
  unsigned chunks;
  /// Whether each chunk is adjacent in `from`, and aligned.
  bool has_vectors;
};

}  // namespace numweft::cuda
