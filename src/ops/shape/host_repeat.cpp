#include "ops/shape/host_repeat.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/host_threads.h"
#include "core/apply.h"
#include "core/shapes.h"
#include "ops/index/host_shortcuts.h"

namespace numweft {
namespace {

/// Writes the items of the result from `begin` to `end`. `kBytes` is their size, or 0 if only
/// `bytes` says it.
template <int64_t kBytes>
void write_runs(const std::byte* from, std::byte* to, int64_t bytes, std::span<const int64_t> ends,
                int64_t begin, int64_t end) {
  const int64_t size = kBytes > 0 ? kBytes : bytes;
  // Small items are written in groups, whose surplus the next run overwrites. A short run then
  // takes no branch on its length.
  constexpr int64_t kGroup = kBytes > 0 ? 8 : 1;
  for (int64_t run = std::ranges::upper_bound(ends, begin) - ends.begin(); begin < end; ++run) {
    const int64_t stop = std::min(ends[run], end);
    const std::byte* __restrict const item = from + run * size;
    std::byte* __restrict const items = to;
    int64_t i = begin;
    while (i + kGroup <= end) {
      for (int64_t j = 0; j < kGroup; ++j) std::memcpy(items + (i + j) * size, item, size);
      i += kGroup;
      if (i >= stop) break;
    }
    for (; i < stop; ++i) std::memcpy(items + i * size, item, size);
    begin = stop;
  }
}

}  // namespace

std::optional<Tensor> repeat_on_host(const Tensor& x, const Tensor& ends) {
  if (!is_dense_on_host(x) || !is_dense_on_host(ends) || is_watched()) return std::nullopt;
  const std::span stops(reinterpret_cast<const int64_t*>(address_of(ends)), ends.size());
  const int64_t bytes = x.nbytes() / x.shape()[0];
  Dims shape = x.shape();
  shape[0] = stops.back();
  Tensor result = allocate_tensor("repeat", shape, x.dtype(), backend_of(x));
  const auto write = bytes == 1   ? write_runs<1>
                     : bytes == 2 ? write_runs<2>
                     : bytes == 4 ? write_runs<4>
                     : bytes == 8 ? write_runs<8>
                                  : write_runs<0>;
  constexpr int64_t kBytesForAThread = 1 << 18;
  run_on_host_threads(shape[0], ceil_div(kBytesForAThread, bytes), [&](int64_t begin, int64_t end) {
    write(address_of(x), address_of(result), bytes, stops, begin, end);
  });
  return result;
}

}  // namespace numweft
