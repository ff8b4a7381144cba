#pragma once

// Models that were exported as ONNX files, of opset 11 or later.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "numweft/io.h"
#include "numweft/tensor.h"

namespace numweft::onnx {

/// A fixed size, or the name of one that may vary. That name may be empty.
using Dimension = std::variant<int64_t, std::string>;

/// An input or an output, as the file declares it.
struct ValueInfo {
  std::string name;
  DType dtype;
  /// Unset if the file does not even give the number of axes.
  std::optional<std::vector<Dimension>> shape{};
};

/// Such as "pixels: float32 [batch, 3, 224, 224]".
NUMWEFT_API std::string to_string(const ValueInfo& info);

/// A graph and its weights. Copies share their plans, and threads may run one model at once.
class NUMWEFT_API Model {
 public:
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  Device device() const;

  /// The outputs, by name. The graph is compiled for each signature of the inputs, which are copied
  /// to the model's device if they are elsewhere.
  TensorDict run(const TensorDict& inputs) const { return run(inputs, weights); }
  /// The same with other weights, such as those that `grad` follows.
  TensorDict run(const TensorDict& inputs, const TensorDict& other_weights) const;

  /// A model that computes in float16 or bfloat16 wherever the file says float32. Its inputs may
  /// have either dtype.
  Model astype(DType dtype) const;

  /// The file's floating initializers, but for single numbers and those that decide a shape. They
  /// may be written to, or replaced by others of the same shapes.
  TensorDict weights;

  // For the library's own use.
  struct State;
  Model(std::shared_ptr<State> state, TensorDict given)
      : weights(std::move(given)), state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// Reads a model, and any weights that it keeps in other files of its folder. A ValueError names
/// all the operators that are not supported.
NUMWEFT_API Model load(const std::string& path, std::optional<Device> device = {});

}  // namespace numweft::onnx
