#include <algorithm>

#include "base/errors.h"
#include "core/transform.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "numweft/reductions.h"
#include "ops/index/index_operation.h"

namespace numweft::nn {

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  if (weight.ndim() != 2)
    fail<ValueError>("embedding: the weight has shape {}, but must be a matrix", weight.shape());
  return gather("embedding", weight, Selection::taking(weight, indices, 0, Bounds::kFromZero));
}

Tensor one_hot(const Tensor& indices, std::optional<int64_t> num_classes, DType dtype) {
  if (!num_classes && indices.size() == 0)
    fail<ValueError>("one_hot: without indices, it needs num_classes");
  if (!num_classes) require_readable("one_hot without num_classes", indices, "give num_classes");
  Dims shape = indices.shape();
  shape.push_back(num_classes
                      ? *num_classes
                      : std::clamp<int64_t>(max(indices).item<int64_t>(), 0, INT64_MAX - 1) + 1);
  Tensor result = zeros(shape, {dtype, indices.device()});
  scatter("one_hot", result,
          Selection::along("one_hot", result, expand_dims(indices, -1), -1, Bounds::kFromZero), 1);
  return result;
}

}  // namespace numweft::nn
