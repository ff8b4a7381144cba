#pragma once

#include <cstdint>

#include "backends/cpu/gemm/microkernels.h"
#include "primitives/access.h"
#include "primitives/matmul.h"

namespace numweft::cpu {

/// How a product is cut into blocks. Each element of c is summed in order of depth, `depth` terms
/// at a time. As `path` and `depth` follow from the problem alone, threads do not change the bits.
struct GemmPlan {
  enum class Path : uint8_t {
    /// Blocks of b are copied into panels that stay in L2, unless b is tiny.
    kPacked,
    /// Few rows, and the columns of b are contiguous.
    kDot,
    /// Few rows, and the rows of b are contiguous.
    kAxpy,
  };

  /// The task, transposed if that makes its thin side the rows.
  MatmulTask task;
  Path path;
  /// What the sums are held in.
  DType work_dtype;
  /// What the microkernels read: the work dtype, or the operands' own for the narrow kernels.
  DType term_dtype;
  Microkernels kernels;
  bool a_in_place;
  bool b_in_place;
  bool c_in_place;
  /// Whether the microkernel prefetches the next part of each operand.
  bool prefetches_a = false;
  bool prefetches_b = false;
  int64_t depth;
  /// The block of c that one thread computes at a time.
  int64_t rows;
  int64_t columns;

  GemmPlan(const MatmulTask& given, int threads);

  /// A complex product costs as much as a real one with twice the rows and twice the columns.
  int parts() const { return is_complex(work_dtype) ? 2 : 1; }
  /// How many consecutive terms the microkernels multiply at once.
  int group() const { return itemsize(work_dtype) / itemsize(term_dtype); }
  /// How many blocks are worth a thread.
  int64_t grain() const;

 private:
  /// The work of one block, in multiply-adds.
  int64_t block_work() const;
  /// Whether it is an ordinary product of two matrices in memory.
  bool is_plain() const;
  int64_t real_rows() const { return task.m * parts(); }
  bool b_is_tiny() const;
  /// Whether outer products can read b where it is.
  bool b_has_rows() const;
  void choose_path();
  void choose_kernels();
  void choose_copies();
  void choose_blocks();
  void choose_prefetching();
  /// Cuts the blocks further, if that lets the threads finish sooner. It may then leave b unpacked.
  void share_among(int threads);
};

/// Split-K: a small result has too few blocks for the threads, so they share out k instead. Gives
/// the length of a split, or 0 for none. It follows from the problem alone.
int64_t split_k_depth(const MatmulTask& task);

}  // namespace numweft::cpu
