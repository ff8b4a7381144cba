#pragma once

// What is loaded is a copy, so the file may change afterwards. A save replaces an old file only
// once the new one is whole.

#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/quantization.h"
#include "numweft/tensor.h"

namespace numweft {

/// A path, or a binary stream that can seek. A stream is read from its position on, and is left
/// just after what was loaded.
using FileSource = std::variant<std::string, std::reference_wrapper<std::istream>>;
/// A path, which is written exactly as it is given, or a binary stream.
using FileTarget = std::variant<std::string, std::reference_wrapper<std::ostream>>;

/// A member of a file that cannot be a Tensor. An array of strings is given as such, and anything
/// else as one string of its bytes: for a member of a .npz file, the whole of that member.
struct OtherMember {
  /// Why it is not a Tensor.
  std::string reason;
  /// In row-major order.
  std::vector<std::string> strings;
  Dims shape{};
  /// Whether the strings are text in UTF-8, and not just bytes.
  bool is_text = false;
};

/// Arrays with their names, in order.
struct NUMWEFT_API TensorDict : std::vector<std::pair<std::string, Tensor>> {
  using vector::vector;

  bool contains(std::string_view name) const;
  /// An absent name is a ValueError, and one among `others` or `quantized` a TypeError.
  const Tensor& at(std::string_view name) const;

  /// The file's members that are not arrays. `save` refuses to drop these unless they are cleared
  /// first.
  std::map<std::string, OtherMember, std::less<>> others;
  /// The quantised matrices of a GGUF file. `save` refuses these too.
  std::map<std::string, QuantizedTensor, std::less<>> quantized;
};

using Metadata = std::map<std::string, std::string>;

struct LoadOptions {
  /// Only these members are read, in this order. An absent one is a ValueError.
  std::optional<std::vector<std::string>> names{};
};

/// Reads a .npy file of version 1, 2 or 3, in either byte order. One in Fortran order gives a
/// column-major view.
NUMWEFT_API Tensor load(const FileSource& source, std::optional<Device> device = {});
/// Reads a .npz, a .safetensors or a .gguf file, or the shards that a .safetensors.index.json file
/// lists.
NUMWEFT_API TensorDict load_dict(const FileSource& source, std::optional<Device> device = {},
                                 const LoadOptions& options = {});
/// The text that a .safetensors file or its index keeps beside the arrays. Of the metadata of a
/// .gguf file, strings are given as they are, and numbers, bools and arrays as JSON.
NUMWEFT_API Metadata load_metadata(const FileSource& source);

struct SaveOptions {
  /// For .safetensors.
  Metadata metadata{};
  /// For .npz.
  bool compress = false;
  /// "npy", "npz" or "safetensors". Unset, the end of the path says which.
  std::optional<std::string> format{};
};

/// Writes a .npy file. It refuses a name with another format's suffix, and bfloat16 and 8-bit
/// floats, which .npy lacks.
NUMWEFT_API void save(const FileTarget& target, const Tensor& x, const SaveOptions& options = {});
/// Writes a .npz or a .safetensors file.
NUMWEFT_API void save(const FileTarget& target, const TensorDict& arrays,
                      const SaveOptions& options = {});

namespace detail {

using Member = std::variant<Tensor, OtherMember, QuantizedTensor>;
using Members = std::vector<std::pair<std::string, Member>>;

/// For a language binding: loads the one array or the named members that the file holds. Arrays and
/// other members are in a single list, in order.
NUMWEFT_API std::variant<Tensor, Members> load_any(const FileSource& source,
                                                   std::optional<Device> device,
                                                   const LoadOptions& options = {});

struct MetadataValue {
  std::variant<bool, int64_t, uint64_t, double, std::string, std::vector<MetadataValue>> value;
};
using TypedMetadata = std::vector<std::pair<std::string, MetadataValue>>;

/// For a language binding: `load_metadata`, with the values of a .gguf file in their own types.
NUMWEFT_API TypedMetadata load_typed_metadata(const FileSource& source);

}  // namespace detail
}  // namespace numweft
