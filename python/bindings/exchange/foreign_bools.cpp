// NumPy takes any byte but 0 as True, and Pillow's masks have 255. Users' kernels, and other
// libraries that the array is lent to, may rely on 0 and 1.

#include <algorithm>
#include <vector>

#include "host_arrays.h"

namespace numweft::python {
namespace {

struct Axis {
  int64_t size;
  int64_t stride;
};

template <class Visit>
void for_each_row(const uint8_t* first, std::span<const Axis> axes, const Visit& visit) {
  if (axes.size() <= 1) return visit(first, axes.empty() ? Axis{1, 1} : axes[0]);
  for (int64_t i = 0; i < axes[0].size; ++i)
    for_each_row(first + i * axes[0].stride, axes.subspan(1), visit);
}

bool has_other_bytes(const uint8_t* first, std::vector<Axis> axes) {
  std::erase_if(axes, [](Axis axis) { return axis.size == 1 || axis.stride == 0; });
  std::ranges::sort(axes, std::greater(), [](Axis axis) { return std::abs(axis.stride); });
  uint8_t bits = 0;
  for_each_row(first, axes, [&bits](const uint8_t* row, Axis along) {
    // A fixed count is what the compiler puts in vectors.
    constexpr int64_t kRun = 64;
    uint8_t seen = 0;
    int64_t i = 0;
    for (; along.stride == 1 && i + kRun <= along.size; i += kRun) {
      for (int64_t j = 0; j < kRun; ++j) seen |= row[i + j];
    }
    for (; i < along.size; ++i) seen |= row[i * along.stride];
    bits |= seen;
  });
  return bits > 1;
}

}  // namespace

Tensor with_plain_bools(std::string_view name, const Tensor& view, std::optional<bool> copy) {
  if (view.dtype() != bool_ || !view.device().is_cpu() || view.size() == 0) return view;
  const auto* const first = static_cast<const uint8_t*>(view.data());
  std::vector<Axis> axes(view.ndim());
  for (int d = 0; d < view.ndim(); ++d) axes[d] = {view.shape()[d], view.strides()[d]};
  if (!has_other_bytes(first, axes)) return view;
  if (copy == false) {
    throw ValueError(std::string(name) +
                     ": bools with bytes other than 0 and 1 need a copy, but copy is False");
  }
  const auto plain = std::make_shared<std::vector<uint8_t>>();
  plain->reserve(view.size());
  for_each_row(first, axes, [&](const uint8_t* row, Axis along) {
    for (int64_t i = 0; i < along.size; ++i) plain->push_back(row[i * along.stride] != 0 ? 1 : 0);
  });
  // Whoever expected to share the memory hears of it at the first write.
  return wrap_memory(plain->data(), bool_, view.shape(), {.writable = false, .owner = plain});
}

}  // namespace numweft::python
