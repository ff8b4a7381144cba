#include "backends/cuda/sort/onesweep.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/backend.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kDigits = 256;

}  // namespace

std::optional<Onesweep> Onesweep::of(const SortTask& task, const gpu::Hardware& hardware) {
  // A tile's status has 30 bits for a count, which includes the last tile's padding.
  constexpr int64_t kLongestRow = (1 << 30) - (1 << 16);
  const DType dtype = task.input.dtype();
  if (dtype == bool_ || task.length() <= gpu::kLongestShortRow || task.length() > kLongestRow)
    return {};
  const bool has_indices = task.indices.has_value();
  // Large tiles write longer runs, but there must be enough of them to fill the card.
  const Onesweep large{dtype, has_indices, 384, itemsize(dtype) == 8 ? 12 : 18};
  const int64_t tile = int64_t{large.threads} * large.items;
  if (task.length() >= 2 * tile && task.input.size() >= 2 * tile * hardware.processors)
    return large;
  return Onesweep{dtype, has_indices, 256, 8};
}

KernelConstants Onesweep::constants() const {
  constexpr std::array kUnsigned{uint8, uint16, uint32, uint64};
  return {"onesweep.cuh",
          {{"Bits", kUnsigned[std::countr_zero(static_cast<unsigned>(itemsize(dtype)))]},
           {"kIsFloat", is_floating(dtype)},
           {"kHasIndices", has_indices},
           {"kThreads", threads},
           {"kItems", items}}};
}

void CudaBackend::sort(const SortTask& task) {
  const auto kernel = Onesweep::of(task, hardware_);
  if (!kernel) return GpuBackend::sort(task);
  if (gpu::sort_in_batches(*this, task)) return;
  const DType dtype = kernel->dtype;
  const int bytes = itemsize(dtype);
  const int64_t tiles = ceil_div(task.length(), int64_t{kernel->threads} * kernel->items);
  // The words that start as zeros: each row's counts, and for each pass a ticket and the statuses.
  const int64_t words_of_rows = round_up(task.rows() * (bytes * kDigits + 1), kDigits);
  const int64_t words_of_pass = (task.rows() * tiles + 1) * kDigits;
  const Tensor words = gpu::cleared(*this, words_of_rows + bytes * words_of_pass, uint32);
  const auto allocate = [&](int64_t count, DType type) {
    return allocate_tensor("sort", {count}, type, *this);
  };
  const int64_t size = task.input.size();
  const Tensor values = task.values ? *task.values : allocate(size, dtype);
  const Tensor spare = bytes > 1 ? allocate(size, dtype) : values;
  const Tensor origins = task.indices && bytes > 1 ? allocate(2 * size, uint32) : values;

  const Context::Scope scope(context_);
  const auto address = [&](const Tensor& x, bool is_written = true) {
    context_.use(DeviceStorage::of(*x.internal().storage).usage, is_written);
    return std::bit_cast<int64_t>(x.data());
  };
  const uint64_t sign = uint64_t{1} << (8 * bytes - 1);
  const uint64_t flipped =
      (task.descending ? sign | (sign - 1) : 0) ^ (is_signed_integer(dtype) ? sign : 0);
  const KernelConstants constants = kernel->constants();
  const auto launch = [&](const char* name, int64_t blocks, std::initializer_list<int64_t> own) {
    InlineVector<int64_t, 16> numbers{
        address(task.input, false), task.length(),
        is_floating(dtype) ? static_cast<int64_t>(largest_number_bits(dtype)) : 0,
        static_cast<int64_t>(flipped), address(words)};
    for (const int64_t number : own) numbers.push_back(number);
    InlineVector<void*, 16> pointers;
    for (int64_t& number : numbers) pointers.push_back(&number);
    MemoKey key = constants.key();
    key.add(name);
    context_.launch(
        tensor_core_kernels_.get(key, [&] { return build(constants.source(), name, 0); }),
        {blocks, kernel->threads}, {{pointers.begin(), pointers.end()}});
  };
  const int64_t parts = std::min(tiles, ceil_div(int64_t{4} * hardware_.processors, task.rows()));
  launch("count_digits", task.rows() * parts, {parts});
  constexpr int64_t kWord = sizeof(uint32_t);
  for (int byte = 0; byte < bytes; ++byte) {
    const int64_t ticket = address(words) + (words_of_rows + byte * words_of_pass) * kWord;
    launch("sweep", task.rows() * tiles,
           {tiles, byte, ticket, ticket + kDigits * kWord, address(values), address(spare),
            task.values ? 1 : 0, task.indices ? address(*task.indices) : 0, address(origins),
            address(origins) + size * kWord});
  }
}

}  // namespace numweft::cuda
