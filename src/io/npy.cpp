// Reading and writing NumPy's .npy format.

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "core/backend.h"
#include "core/recording.h"
#include "io/formats.h"
#include "io/npy_header.h"
#include "numweft/manipulation.h"

namespace numweft::io {
namespace {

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
  return parse_npy_header(file.read_text(length));
}

/// Reads the elements that follow the header. An array of strings is read as characters, with an
/// extra last axis.
Tensor read_body(ByteReader& file, const NpyHeader& header, Device device) {
  Dims stored = header.shape;
  if (header.fortran_order) std::ranges::reverse(stored);
  if (header.string_length > 0) stored.push_back(header.string_length);
  check_shape("its header is wrong", stored, header.dtype);
  const int64_t bytes = element_count(stored) * itemsize(header.dtype);
  if (bytes > file.remaining()) {
    fail<ValueError>("it is truncated: {} of shape {} takes {} bytes, but it holds {}",
                     header.dtype, header.shape, bytes, file.remaining());
  }
  const Tensor x = read_elements(file, stored, header.dtype, device, header.big_endian);
  if (!header.fortran_order) return x;
  Dims order;
  for (int64_t d = std::ssize(header.shape) - 1; d >= 0; --d) order.push_back(d);
  if (header.string_length > 0) order.push_back(x.ndim() - 1);
  return permute_dims(x, order);
}

/// NumPy pads each string with nulls, and keeps text as UTF-32.
template <class Char>
std::vector<std::string> strings_of(const Tensor& characters, int64_t length) {
  const Tensor packed = ascontiguousarray(characters);
  std::vector<std::string> strings;
  for (int64_t at = 0; at < packed.size(); at += length) {
    std::basic_string_view<Char> padded(static_cast<const Char*>(packed.data()) + at, length);
    padded = padded.substr(0, padded.find_last_not_of(Char{}) + 1);
    if constexpr (std::is_same_v<Char, char>) {
      strings.emplace_back(padded);
    } else {
      // Converting through a path is the standard library's only locale-independent way from UTF-32
      // to UTF-8.
      strings.push_back(std::filesystem::path(padded).native());
    }
  }
  return strings;
}

Member read_strings(ByteReader& file, const NpyHeader& header) {
  const PausedTracer paused;
  const Tensor characters = read_body(file, header, Device());
  const bool is_text = header.dtype == uint32;
  try {
    // An empty array gets the shape (0,). Its other sizes could be huge, and a binding that builds
    // nested lists would allocate one for each position.
    return OtherMember{
        "it holds strings",
        (is_text ? strings_of<char32_t> : strings_of<char>)(characters, header.string_length),
        characters.size() == 0 ? Dims{0} : header.shape, is_text};
  } catch (const std::filesystem::filesystem_error&) {
    return OtherMember{"it holds strings that are not Unicode", {}};
  }
}

std::string preamble_of(std::string_view descr, const Dims& shape) {
  std::string dict =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", descr, shape);
  // The elements start on a multiple of 64 bytes. Version 1 has room for any shape of ours.
  const int64_t prefix = kNpyMagic.size() + 4;
  dict.resize(round_up(prefix + std::ssize(dict) + 1, 64) - prefix, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size() & 0xFF),
                                       static_cast<char>(dict.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + dict;
}

}  // namespace

Tensor read_npy(ByteReader& file, Device device) {
  const NpyHeader header = read_header(file);
  if (header.string_length > 0) fail<TypeError>("it holds strings, and an array holds numbers");
  return read_body(file, header, device);
}

Member read_npy_member(ByteReader& file, Device device) {
  NpyHeader header;
  try {
    header = read_header(file);
  } catch (const TypeError& error) {
    return OtherMember{error.what(), {}};
  }
  return header.string_length > 0 ? read_strings(file, header) : read_body(file, header, device);
}

std::string npy_preamble(const Tensor& x) { return preamble_of(npy_descr(x.dtype()), x.shape()); }

std::string npy_of_bytes(std::string_view bytes) {
  return preamble_of(fmt::format("|S{}", bytes.size()), {}).append(bytes);
}

}  // namespace numweft::io
