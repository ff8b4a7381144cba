#pragma once

// Tall and skinny QR (TSQR) on the host's threads. Each block of rows is one thread's work, from
// reading it to writing its rows of Q, and stays in that thread's cache. The blocks follow from the
// shape alone, so threads do not change the bits.

#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "linalg/blocked.h"

namespace numweft::linalg {

/// The QR factors of a matrix with no fewer rows than columns. Unlike `blocked::Reflectors`, it
/// gives only the first columns of Q, and so need not join the blocks' reflectors.
class ThinQr {
 public:
  /// Fills a working copy from some rows of the matrix.
  using Load = FunctionRef<void(const Tensor& to, const Tensor& from)>;

  explicit ThinQr(const Tensor& a);
  ThinQr(const Tensor& a, Load load);

  /// Fills a square matrix with R.
  void copy_r(const Tensor& r) const;
  /// Fills `out`, which has the matrix's shape, with Q, or with Q times a square matrix.
  void multiply(const Tensor& out, const std::optional<Tensor>& square = std::nullopt) const;

 private:
  /// The reflectors of each block, or of the whole matrix if it has no `stack_`.
  std::vector<blocked::Reflectors> blocks_;
  /// The factors of the top square of the matrix above each block's R. As the top rows are left as
  /// they are, R has the signs that LAPACK gives.
  std::unique_ptr<ThinQr> stack_;
};

}  // namespace numweft::linalg
