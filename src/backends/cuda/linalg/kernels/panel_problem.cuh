#pragma once

// The argument of the kernels of panel steps. The host includes this file too.

namespace numweft::cuda {

/// Strides count elements, and steps bytes. An address is then two instructions.
struct PanelProblem {
  void* panel;
  long long matrix_stride;
  int row_step;
  int column_step;
  /// A vector for each matrix: pivots, or the factors of reflectors.
  void* side;
  long long side_matrix_stride;
  long long side_stride;
  /// See mailbox.cuh. Each matrix has `mail_stride` elements of it.
  void* mailbox;
  long long mail_stride;
  int count;
  int rows;
  int columns;
  int origin;
  /// The thread blocks that share a matrix.
  int blocks;
  /// For a launch of a sweep, the columns that have been factored.
  int done;
  /// For a tridiagonalisation, the columns that a block keeps in shared memory.
  int resident_columns;
};

/// The mailbox starts with a counter, padded to this size.
inline constexpr int kMailboxHeaderBytes = 128;

}  // namespace numweft::cuda
