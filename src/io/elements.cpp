// Moves arrays' elements between files and devices.

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/interrupts.h"
#include "core/backend.h"
#include "core/dtypes.h"
#include "io/formats.h"
#include "numweft/manipulation.h"
#include "ops/shape/views.h"

namespace numweft::io {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The size of the staging buffer for a GPU: large enough to keep all threads reading, and small
/// enough to stay in the last-level cache.
constexpr int64_t kPieceBytes = 8 << 20;

/// Makes every byte 0 or 1, which users' kernels may rely on for bools. Nearly all files already
/// comply, so the bytes are first checked a word at a time.
void normalize_bools(std::span<uint8_t> bytes) {
  const size_t whole = bytes.size() / sizeof(uint64_t) * sizeof(uint64_t);
  uint64_t seen = 0;
  for (size_t at = 0; at < whole; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof(word));
    seen |= word;
  }
  const bool are_plain = (seen & ~0x0101010101010101ULL) == 0;
  for (uint8_t& byte : bytes.subspan(are_plain ? whole : 0)) byte = byte != 0 ? 1 : 0;
}

void fill(ByteReader& file, const Tensor& host, bool big_endian) {
  file.read(host.data(), host.nbytes());
  const std::span bytes(static_cast<uint8_t*>(host.data()), static_cast<size_t>(host.nbytes()));
  if (host.dtype() == bool_) normalize_bools(bytes);
  const size_t width = itemsize(real_dtype(host.dtype()));
  for (size_t at = 0; big_endian && at < bytes.size(); at += width)
    std::ranges::reverse(bytes.subspan(at, width));
}

}  // namespace

Tensor read_elements(ByteReader& file, const Dims& shape, DType dtype, Device device,
                     bool big_endian) {
  allow_interruption();
  const Tensor x = allocate_tensor("load", shape, dtype, backend_of(device));
  if (x.size() == 0) return x;
  if (capabilities_of(x).uses_host_memory) {
    fill(file, x, big_endian);
    return x;
  }
  const Tensor flat = x.reshape({x.size()});
  const int64_t step = std::min<int64_t>(x.size(), kPieceBytes / itemsize(dtype));
  const Tensor piece = allocate_tensor("load", {step}, dtype, backend_of(Device()));
  for (int64_t start = 0; start < x.size(); start += step) {
    const int64_t count = std::min(step, x.size() - start);
    fill(file, view_range(piece, 0, 0, count), big_endian);
    backend_of(device).upload(piece.data(), view_range(flat, 0, start, start + count));
    allow_interruption();
  }
  return x;
}

HostBytes::HostBytes(const Tensor& x) : host_(ascontiguousarray(x.to_device(Device()))) {}

}  // namespace numweft::io
