#pragma once

// What is loaded is a copy, so the file may change afterwards. A save replaces an old file only
// once the new one is whole.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {

/// Arrays with their names, in order.
struct NUMWEFT_API TensorDict : std::vector<std::pair<std::string, Tensor>> {
  using vector::vector;

  bool contains(std::string_view name) const;
  /// An absent name is a ValueError.
  const Tensor& at(std::string_view name) const;
};

using Metadata = std::map<std::string, std::string>;

/// Reads a .npy file of version 1, 2 or 3, in either byte order. One in Fortran order gives a
/// column-major view.
NUMWEFT_API Tensor load(const std::string& path, std::optional<Device> device = {});
/// Reads a .npz or a .safetensors file.
NUMWEFT_API TensorDict load_dict(const std::string& path, std::optional<Device> device = {});
/// The text that a .safetensors file keeps beside its arrays. The other formats have none.
NUMWEFT_API Metadata load_metadata(const std::string& path);

/// Writes a .npy file at exactly `path`. The format has no bfloat16 or 8-bit floats.
NUMWEFT_API void save(const std::string& path, const Tensor& x);

struct SaveOptions {
  /// For .safetensors.
  Metadata metadata{};
  /// For .npz.
  bool compress = false;
};

/// Writes a .npz or a .safetensors file, as the end of `path` says.
NUMWEFT_API void save(const std::string& path, const TensorDict& arrays,
                      const SaveOptions& options = {});

namespace detail {

/// For a language binding: whichever the file holds.
NUMWEFT_API std::variant<Tensor, TensorDict> load_any(const std::string& path,
                                                      std::optional<Device> device);

}  // namespace detail
}  // namespace numweft
