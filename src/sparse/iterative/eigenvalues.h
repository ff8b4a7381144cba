#pragma once

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

/// The eigenvectors of AᴴA that `options.which` selects, as columns. Error messages name `svds`.
Tensor gram_eigenvectors(const LinearOperator& gram, int64_t k, const EigenOptions& options);

}  // namespace numweft::sparse::linalg
