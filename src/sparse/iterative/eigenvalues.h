#pragma once

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

/// As columns, those of AᴴA that `options.which` names. Errors speak of `svds`.
Tensor gram_eigenvectors(const LinearOperator& gram, int64_t k, const EigenOptions& options);

}  // namespace numweft::sparse::linalg
