#include "ops/index/packed_masks.h"

#include <numeric>

#include "core/apply.h"
#include "core/backend.h"
#include "numweft/manipulation.h"
#include "ops/followed.h"
#include "primitives/sort.h"

namespace numweft {
namespace {

/// Its results are the parts of a `PackedMask`.
constexpr Operation kPackMask{
    .name = "pack_mask",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const int64_t words = ceil_div(call.inputs[0].size(), 32);
          results.push_back({{words}, uint32});
          results.push_back({{ceil_div(words, PackedMask::span_of(words))}, int64});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const PackedMask mask{results[0], results[1]};
          backend_of(mask.words).select({call.inputs[0], true, {}, {}, {}, &mask});
        }};

/// Its inputs are the parts of a `PackedMask`, and then the array, unless positions are wanted. Its
/// attribute is the result's length.
constexpr Operation kCompact{
    .name = "compact",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({{call.attributes.as<int64_t>()},
                             call.inputs.size() > 2 ? call.inputs[2].dtype() : int64});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const PackedMask mask{call.inputs[0], call.inputs[1]};
          SortTask task{call.inputs.back(), true, {}, {}, {}, &mask};
          (call.inputs.size() > 2 ? task.values : task.indices) = results[0];
          backend_of(mask.words).select(task);
        }};

bool is_plain_on_device(const Tensor& x) {
  return capabilities_of(x).queues_work && !is_followed(x) &&
         !x.internal().storage->is_symbolic() && x.size() > 0;
}

Tensor compacted(std::string_view name, const Tensor& mask, const Tensor* x) {
  Tensors inputs = apply_many({kPackMask, {{ascontiguousarray(mask)}}, {}, name});
  const std::vector<int64_t> counts = inputs[1].to_vector<int64_t>();
  const int64_t count = std::reduce(counts.begin(), counts.end());
  if (x != nullptr) inputs.push_back(*x);
  return apply({kCompact, inputs, Attributes(count), name});
}

}  // namespace

std::optional<Tensor> positions_by_packing(const Tensor& mask) {
  if (!is_plain_on_device(mask)) return std::nullopt;
  return compacted("nonzero", mask, nullptr);
}

std::optional<Tensor> elements_by_packing(const Tensor& x, const Tensor& mask) {
  if (!is_plain_on_device(x) || !is_plain_on_device(mask) || x.shape() != mask.shape() ||
      x.device() != mask.device() || !x.is_contiguous())
    return std::nullopt;
  return compacted("index", mask, &x);
}

}  // namespace numweft
