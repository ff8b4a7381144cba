#include "ops/elementwise/memory_order.h"

#include <algorithm>
#include <cstdlib>

#include "numweft/manipulation.h"

namespace numweft {

bool is_channels_last(const Layout& layout) {
  const auto& [shape, strides, offset] = layout;
  if (shape.size() < 3 || shape[1] < 2 || strides[1] != 1) return false;
  int64_t pitch = shape[1];
  for (int d = shape.size() - 1; d > 1; pitch *= shape[d--]) {
    if (shape[d] != 1 && strides[d] != pitch) return false;
  }
  return pitch > shape[1] && (shape[0] == 1 || strides[0] == pitch);
}

Dims memory_order(const Layout& layout) {
  Dims sorted;
  for (int d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] != 1) sorted.push_back(d);
  }
  std::ranges::stable_sort(sorted, std::greater(), [&](int64_t d) {
    return std::abs(layout.strides[static_cast<int>(d)]);
  });
  Dims order;
  int next = 0;
  for (int d = 0; d < layout.shape.size(); ++d)
    order.push_back(layout.shape[d] == 1 ? d : sorted[next++]);
  return order;
}

uint32_t permuted_axes(uint32_t axes, const Dims& order) {
  uint32_t moved = 0;
  for (int d = 0; d < order.size(); ++d)
    moved |= has_axis(axes, static_cast<int>(order[d])) ? 1U << d : 0;
  return moved;
}

MapArguments permuted_arguments(MapArguments arguments, const Dims& order) {
  for (MapArgument& argument : arguments) {
    if (argument.kind == Access::Kind::kIndex)
      argument.axis = static_cast<int>(inverse_of(order)[argument.axis]);
  }
  return arguments;
}

MapAttributes permuted_map(MapAttributes map, const Dims& order) {
  map.shape = permuted(map.shape, order);
  map.arguments = permuted_arguments(map.arguments, order);
  map.row_axes = permuted_axes(map.row_axes, order);
  return map;
}

Tensors apply_formula_in_order(std::string_view name, const MapAttributes& map,
                               std::span<const Tensor> tensors, const Dims& order) {
  Tensors moved;
  for (const Tensor& x : tensors) {
    const Dims shape = joined(Dims::filled(order.size() - x.ndim(), 1), x.shape());
    moved.push_back(permute_dims(x.ndim() == order.size() ? x : x.reshape(shape), order));
  }
  Tensors results = apply_formula(name, permuted_map(map, order), moved);
  for (Tensor& result : results) result = permute_dims(result, inverse_of(order));
  return results;
}

Tensor apply_map_keeping_layout(std::string_view name, const MapAttributes& map,
                                std::span<const Tensor> tensors) {
  const int ndim = map.shape.size();
  const auto leads = [&](const Tensor& x) { return is_channels_last(x) && x.shape() == map.shape; };
  if ((ndim != 4 && ndim != 5) || std::ranges::none_of(tensors, leads))
    return apply_map(name, map, tensors);
  return apply_formula_in_order(name, map, tensors, channels_last_order(ndim))[0];
}

}  // namespace numweft
