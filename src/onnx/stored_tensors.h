#pragma once

// The arrays of a file: checking what it says of them, and reading them.

#include <onnx.pb.h>

#include <filesystem>

#include "onnx/graph.h"

namespace numweft::onnx {

namespace proto = ::onnx;

/// An array whose size agrees with its data. None of its elements has been read.
class StoredTensor {
 public:
  /// `model` is the path of the model's own file.
  StoredTensor(const proto::TensorProto& message, const std::filesystem::path& model);

  Tensor read(Device device) const;

  DType dtype;
  Dims shape;

 private:
  void find_external_data(const std::filesystem::path& model, int64_t bytes);
  /// How many numbers the field for this dtype holds.
  int64_t listed_numbers() const;

  const proto::TensorProto* message_;
  /// Empty unless the elements are in another file.
  std::string external_path_;
  int64_t offset_ = 0;
};

}  // namespace numweft::onnx
