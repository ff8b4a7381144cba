#pragma once

// The file formats. Errors give the cause alone: the caller names the file.

#include <span>
#include <string>
#include <string_view>

#include "io/endpoints.h"

namespace numweft::io {

using detail::Member;
using detail::Members;

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kGgufMagic = "GGUF";

/// Throws a ValueError which says that the file is `what`, and lists the formats that can be read.
[[noreturn]] void refuse_kind(std::string_view what);
inline constexpr std::string_view kPickle =
    "a pickle, which could run any code, and so is never read";

/// The positions in `present` of the members that the options ask for, in their order.
std::vector<size_t> select_members(const std::vector<std::string_view>& present,
                                   const LoadOptions& options);
TensorDict to_dict(Members members);

/// The next bytes of a file as a row-major array. They pass to a GPU a few megabytes at a time.
Tensor read_elements(ByteReader& file, const Dims& shape, DType dtype, Device device,
                     bool big_endian = false);

Tensor read_npy(ByteReader& file, Device device);
/// Like `read_npy`, for a member of an archive, which may also hold strings. For any other
/// unsupported dtype it stops in the header, and returns an OtherMember with only `reason` set.
Member read_npy_member(ByteReader& file, Device device);
/// The magic string, version and header that precede the elements of `x` in a .npy file.
std::string npy_preamble(const Tensor& x);
/// A whole .npy file that holds one string of bytes.
std::string npy_of_bytes(std::string_view bytes);

Members read_npz(SeekableReader& file, Device device, const LoadOptions& options);
/// Each of `labels` becomes a member that holds one string of bytes.
void write_npz(ByteSink write, const TensorDict& arrays, bool compress,
               const Metadata& labels = {});

Members read_safetensors(SeekableReader& file, Device device, const LoadOptions& options);
Metadata read_safetensors_metadata(SeekableReader& file);
void write_safetensors(ByteSink write, const TensorDict& arrays, const Metadata& metadata);

Members read_gguf(SeekableReader& file, Device device, const LoadOptions& options);
detail::TypedMetadata read_gguf_metadata(SeekableReader& file);
/// A string as it is, and anything else as JSON.
std::string as_text(const detail::MetadataValue& value);

/// The shards lie beside `path`, which is the index's own.
Members read_shards(SeekableReader& index, const std::string& path, Device device,
                    const LoadOptions& options);
Metadata read_index_metadata(SeekableReader& index);

/// Counts the object keys at nesting level `depth` (from 1) of a JSON text. A parser keeps only the
/// last of duplicate keys, so comparing counts reveals them. Nesting deeper than `most_depth` is
/// refused here, before a parser spends memory on it.
size_t count_json_keys(std::string_view text, int depth, int most_depth);

/// The elements of an array in row-major order, in the host's memory.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& x);
  std::string_view view() const {
    return {static_cast<const char*>(host_.data()), static_cast<size_t>(host_.nbytes())};
  }

 private:
  Tensor host_;
};

}  // namespace numweft::io
