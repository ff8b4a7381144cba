#pragma once

// The file formats. Errors give the cause alone: the caller names the file.

#include <string>
#include <string_view>

#include "core/errors.h"
#include "core/files.h"
#include "numweft/io.h"

namespace numweft::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

Tensor read_npy(ByteReader& file, Device device);
/// All that comes before the elements.
std::string npy_preamble(const Tensor& x);

TensorDict read_npz(std::string_view file, Device device);
void write_npz(ByteSink write, const TensorDict& arrays, bool compress);

TensorDict read_safetensors(std::string_view file, Device device);
Metadata read_safetensors_metadata(std::string_view file);
void write_safetensors(ByteSink write, const TensorDict& arrays, const Metadata& metadata);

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

/// `work()`, with `place` in front of what it refuses.
template <class Work>
auto naming(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const ValueError& error) {
    fail<ValueError>("{}: {}", place, error.what());
  } catch (const TypeError& error) {
    fail<TypeError>("{}: {}", place, error.what());
  }
}

}  // namespace numweft::io
