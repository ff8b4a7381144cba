#pragma once

// Choosing a matrix kernel. Each family offers its configurations with an estimate of their time,
// and the cheapest wins. The choice is a pure function of the problem and the hardware.

#include <optional>
#include <string>
#include <string_view>

#include "backends/gpu/gpu_backend.h"
#include "primitives/matmul.h"

namespace numweft::gpu {

/// Stream-K: the groups that the last wave of tiles would leave idle take pieces from the end of k
/// of each of its tiles. stream_k.cuh has the protocol.
struct StreamKPlan {
  /// How many pieces of each tile its owner gives away. 0 turns stream-K off.
  int pieces = 0;
  /// The steps of the first piece, and how many more each has than the one before.
  int steps = 0;
  int stagger = 0;

  int all_steps() const { return pieces * steps + pieces * (pieces - 1) / 2 * stagger; }
};

struct GemmConfig {
  /// `kAutomatic` stands for the reduction of products that serves thin matrices.
  MatmulKernel kernel = MatmulKernel::kAutomatic;
  /// The tile of c that one group computes at a time, and how much of k it takes in a step.
  int rows = 1;
  int columns = 1;
  int depth = 1;
  /// The pipeline stages: how many steps of k shared memory holds.
  int stages = 1;
  /// The groups of a cluster. Those one above another share their tile of b.
  int cluster = 1;
  /// Whether two sets of warps take tiles in turn, so that one stores while the other multiplies.
  bool ping_pong = false;
  // For the kernels that are not in the kernel language.
  int threads = 0;
  int shared_bytes = 0;
  /// Split-K: if not 0, the outer batch dimension counts splits of k of this length, and not
  /// matrices.
  int64_t split_depth = 0;
  StreamKPlan stream_k{};
  /// Whether it is the kernel of `Backend::weight_product`, in which each warp streams its own b.
  bool streams_weights = false;
  /// Whether a group of a warp-level kernel stays on its multiprocessor for one tile after another.
  bool is_persistent = false;
  /// Whether a warp-level kernel multiplies 8-bit floats without widening them first.
  bool takes_float8 = false;
  /// If not 0, float64 is emulated by so many products of bytes, which have the tile above.
  int moduli = 0;
  /// If not 0, so many last rows would leave most of a wave idle. They are a product of their own,
  /// whose k is cut into splits of `tail_depth`.
  int64_t tail_rows = 0;
  int64_t tail_depth = 0;
  /// If not 0, it is CUDA's compact kernel, in which so many warps share a tile.
  int team_down = 0;
  int team_across = 0;
  /// How many of a cluster's groups lie side by side, and share their tile of a.
  int cluster_across = 1;
  /// Whether the kernel computes the transpose of c, as the product of b's and a's. The tile above
  /// is then of that.
  bool is_swapped = false;

  int cluster_down() const { return cluster / cluster_across; }
  /// How many groups the product has, counting those that only fill up a cluster.
  int64_t tiles_of(const MatmulTask& task) const;

  std::string_view kernel_name() const {
    return kernel == MatmulKernel::kAutomatic ? "dot" : name_of(kernel);
  }
  /// Such as "128x256x64 stages=4 cluster=2". NUMWEFT_MATMUL_CONFIG takes the same words.
  std::string describe(int64_t k) const;
};

/// What one group costs its multiprocessor, in cycles.
struct TileCost {
  /// The cost of a step of k, when the multiprocessor is kept busy.
  double step;
  /// A step can take no less, however idle the multiprocessor is.
  double step_latency;
  /// Starting and storing a tile.
  double overhead;
  /// The groups that a multiprocessor holds at once.
  int resident = 1;
  /// Work for the whole product before the kernel starts, in microseconds.
  double preparation_us = 0;
  /// Stream-K's fix-up: writing a tile's partial sums for another group, or reading them. 0 if the
  /// kernel has no stream-K.
  double fix_up = 0;
  /// How much longer memory takes, for the share of the multiprocessors that have no tile.
  double idle_penalty = 0;
  /// Whether its products are so slow that split-K may pay just to fill the last of a few waves.
  bool splits_over_waves = false;
  /// On CUDA, the least of k that a piece of split-K has.
  int shortest_split = 256;
};

class GemmChooser {
 public:
  GemmChooser(const MatmulTask& task, const Hardware& hardware);

  const MatmulTask& task() const { return task_; }
  const Hardware& hardware() const { return hardware_; }

  /// Whether the caller allows this kernel.
  bool wants(MatmulKernel kernel) const {
    return task_.kernel == MatmulKernel::kAutomatic || task_.kernel == kernel;
  }
  /// Throws if the caller forced this kernel.
  void refuse(MatmulKernel kernel, FunctionRef<std::string()> reason) const;

  /// Considers a tiled kernel as it is, with stream-K, and with split-K.
  void offer(GemmConfig config, const TileCost& cost);
  void offer(const GemmConfig& config, double microseconds);

  /// Considers a kernel that takes so many cycles, with `extra_us` of other work.
  void offer_cycles(const GemmConfig& config, double cycles, double extra_us);

  /// Takes the kernels that have been offered so far to be slower than they were said to be.
  void scale_earlier_offers(double factor) { best_us_ *= factor; }

  /// The time to read the inputs and write the result once.
  double memory_us() const { return memory_us_; }
  GemmConfig best() const;

 private:
  void offer_stream_k(GemmConfig config, const TileCost& cost, int64_t tiles);

  const MatmulTask& task_;
  const Hardware& hardware_;
  std::string_view forced_;
  int forced_rows_ = 0;
  int forced_columns_ = 0;
  /// The configurations that were not the forced one, for the error if none is.
  std::string passed_over_;
  std::vector<std::pair<int, int>> other_tiles_;
  double memory_us_;
  std::optional<GemmConfig> best_;
  double best_us_ = 0;
};

/// NUMWEFT_MATMUL_CONFIG. If it is set when the first product runs, it is read again for each one,
/// so that a process can time or test one configuration after another.
std::string_view forced_config();

/// The distinct matrices in a stack: a broadcast one counts once.
int64_t distinct_matrices(const MatmulTask& task, const Matrices& matrices);

/// How many rows of tiles the result has, over all matrices of the batch or all groups.
int64_t rows_of_tiles(const MatmulTask& task, int64_t tile_rows);

/// Whether a matrix with these rows and columns is best read along its rows.
bool is_row_major(const Matrices& matrices, int64_t rows, int64_t columns);

}  // namespace numweft::gpu
