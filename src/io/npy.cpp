#include <algorithm>
#include <bit>

#include "core/backend.h"
#include "core/errors.h"
#include "io/formats.h"
#include "io/npy_header.h"
#include "numweft/manipulation.h"

namespace numweft::io {
namespace {

static_assert(std::endian::native == std::endian::little);

/// NumPy itself refuses headers over 10,000 bytes.
constexpr int64_t kMostHeaderBytes = 1 << 16;

NpyHeader read_header(ByteReader& file) {
  const std::string start =
      file.read_text(std::min<int64_t>(file.remaining(), kNpyMagic.size() + 2));
  if (!start.starts_with(kNpyMagic)) {
    fail<ValueError>("it is {}", start.empty() ? "empty" : "not a .npy file");
  }
  if (file.remaining() < 4) fail<ValueError>("it is truncated inside its header");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    fail<ValueError>("its format version {} is not 1, 2 or 3", version);
  uint32_t length = 0;
  file.read(&length, version == 1 ? 2 : 4);
  if (length > file.remaining()) fail<ValueError>("it is truncated inside its header");
  if (length > kMostHeaderBytes) {
    fail<ValueError>("its header has {} bytes, and the limit is {}", length, kMostHeaderBytes);
  }
  const NpyHeader header = parse_npy_header(file.read_text(length));
  check_shape("its header is wrong", header.shape, header.dtype);
  const int64_t bytes = element_count(header.shape) * itemsize(header.dtype);
  if (bytes > file.remaining()) {
    fail<ValueError>("it is truncated: {} of shape {} takes {} bytes, but it holds {}",
                     header.dtype, header.shape, bytes, file.remaining());
  }
  return header;
}

void make_native(const Tensor& x, const NpyHeader& header) {
  const std::span bytes(static_cast<uint8_t*>(x.data()), static_cast<size_t>(x.nbytes()));
  // Kernels rely on a bool being 0 or 1.
  if (x.dtype() == bool_) {
    for (uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  const size_t width = itemsize(real_dtype(x.dtype()));
  for (size_t at = 0; header.big_endian && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
}

}  // namespace

Tensor read_npy(ByteReader& file, Device device) {
  NpyHeader header = read_header(file);
  if (header.fortran_order) std::ranges::reverse(header.shape);
  const Tensor host = allocate_tensor("load", header.shape, header.dtype, backend_of(Device()));
  file.read(host.data(), host.nbytes());
  make_native(host, header);

  const Tensor result = host.to_device(device);
  Dims reversed;
  for (int d = result.ndim() - 1; d >= 0; --d) reversed.push_back(d);
  return header.fortran_order ? permute_dims(result, reversed) : result;
}

std::string npy_preamble(const Tensor& x) {
  std::string dict = format_npy_header(x.dtype(), x.shape());
  // The elements start on a multiple of 64 bytes. Version 1 has room for any shape of ours.
  const int64_t prefix = kNpyMagic.size() + 4;
  dict.resize(round_up(prefix + std::ssize(dict) + 1, 64) - prefix, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size() & 0xFF),
                                       static_cast<char>(dict.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + dict;
}

}  // namespace numweft::io
