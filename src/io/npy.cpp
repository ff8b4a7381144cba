#include <algorithm>
#include <bit>

#include "core/backend.h"
#include "core/errors.h"
#include "core/files.h"
#include "io/npy_header.h"
#include "numweft/io.h"
#include "numweft/manipulation.h"

namespace numweft {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy itself refuses headers over 10,000 bytes.
constexpr int64_t kMostHeaderBytes = 1 << 16;

io::NpyHeader read_header(InputFile& file) {
  const std::string start = file.read_text(std::min<int64_t>(file.remaining(), kMagic.size() + 2));
  if (start.starts_with("PK")) fail<ValueError>("it is a zip archive, not a .npy file");
  if (!start.starts_with(kMagic)) {
    fail<ValueError>("it is {}", start.empty() ? "empty" : "not a .npy file");
  }
  if (file.remaining() < 4) fail<ValueError>("it is truncated inside its header");
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3)
    fail<ValueError>("its format version {} is not 1, 2 or 3", version);
  uint32_t length = 0;
  file.read(&length, version == 1 ? 2 : 4);
  if (length > file.remaining()) fail<ValueError>("it is truncated inside its header");
  if (length > kMostHeaderBytes) {
    fail<ValueError>("its header has {} bytes, and the limit is {}", length, kMostHeaderBytes);
  }
  const io::NpyHeader header = io::parse_npy_header(file.read_text(length));
  check_shape("its header is wrong", header.shape, header.dtype);
  const int64_t bytes = element_count(header.shape) * itemsize(header.dtype);
  if (bytes > file.remaining()) {
    fail<ValueError>("it is truncated: {} of shape {} takes {} bytes, but it holds {}",
                     header.dtype, header.shape, bytes, file.remaining());
  }
  return header;
}

void make_native(const Tensor& x, const io::NpyHeader& header) {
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

Tensor load(const std::string& path, std::optional<Device> device) {
  const Device target = backend_of(device ? *device : default_device()).device();
  InputFile file("load", path);
  io::NpyHeader header;
  try {
    header = read_header(file);
  } catch (const ValueError& error) {
    fail<ValueError>("load: {}: {}", quote(path), error.what());
  } catch (const TypeError& error) {
    fail<TypeError>("load: {}: {}", quote(path), error.what());
  }
  if (header.fortran_order) std::ranges::reverse(header.shape);
  const Tensor host = allocate_tensor("load", header.shape, header.dtype, backend_of(Device()));
  file.read(host.data(), host.nbytes());
  make_native(host, header);

  const Tensor result = host.to_device(target);
  Dims reversed;
  for (int d = result.ndim() - 1; d >= 0; --d) reversed.push_back(d);
  return header.fortran_order ? permute_dims(result, reversed) : result;
}

void save(const std::string& path, const Tensor& x) {
  std::string dict = io::format_npy_header(x.dtype(), x.shape());
  // The elements start on a multiple of 64 bytes. Version 1 has room for any shape of ours.
  const int64_t prefix = kMagic.size() + 4;
  dict.resize(round_up(prefix + std::ssize(dict) + 1, 64) - prefix, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size() & 0xFF),
                                       static_cast<char>(dict.size() >> 8)};
  const Tensor host = ascontiguousarray(x.to_device(Device()));
  const std::string_view elements(static_cast<const char*>(host.data()), host.nbytes());
  replace_file("save", path, {kMagic, version_and_length, dict, elements}, Durability::kSynced);
}

}  // namespace numweft
