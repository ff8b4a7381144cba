#pragma once

// The one door of every basic operation. Gradients, batching and tracing stand in it as
// interceptors; all other operations are composed of basic ones, and so need no rules.

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/storage.h"

namespace numweft {

/// A reference to whatever an operation takes besides tensors. Only that operation knows the type.
class Attributes {
 public:
  Attributes() = default;
  template <class T>
  explicit Attributes(const T& value)
      : value_(&value), copy_([](const void* erased) -> std::shared_ptr<const void> {
          return std::make_shared<const T>(*static_cast<const T*>(erased));
        }) {}

  template <class T>
  const T& as() const {
    return *static_cast<const T*>(value_);
  }

  /// A version that owns its value, for an interceptor that keeps the call.
  Attributes retained() const;

 private:
  const void* value_ = nullptr;
  std::shared_ptr<const void> (*copy_)(const void*) = nullptr;
  std::shared_ptr<const void> owned_;
};

struct Operation;

struct Call {
  const Operation& operation;
  std::span<const Tensor> inputs;
  Attributes attributes{};
  /// The name that errors give, where the operation serves several public functions.
  std::string_view alias{};

  std::string_view name() const;
};

struct ResultSpec {
  Dims shape;
  DType dtype;
  /// Null is the device of the inputs.
  Backend* backend = nullptr;
};

using ResultSpecs = InlineVector<ResultSpec, 4>;
using Tensors = std::vector<Tensor>;
/// An entry for each input or result of a call, empty for one that does not take part.
using OptionalTensors = std::vector<std::optional<Tensor>>;

/// A basic operation. A view has `view` alone; any other has `shape_rule` and `evaluate`.
struct Operation {
  std::string_view name;

  /// Checks the call, and says what it gives. It reads no elements.
  void (*shape_rule)(const Call& call, ResultSpecs& results) = nullptr;
  /// Fills results that are not empty, and that overlap no input unless `elementwise`.
  void (*evaluate)(const Call& call, std::span<const Tensor> results) = nullptr;
  /// Checks the call, and gives a view of the first input's storage.
  Tensor (*view)(const Call& call) = nullptr;
  /// Each result element depends on the inputs at its own position alone, so a result may be an
  /// input.
  bool elementwise = false;
  /// The result is the first input with some elements changed, so it may be that input.
  bool updates = false;

  /// From the tangents of the inputs to those of the results.
  OptionalTensors (*forward_derivative)(const Call& call, std::span<const Tensor> results,
                                        const OptionalTensors& tangents) = nullptr;
  /// From the cotangents of the results to those of the inputs.
  OptionalTensors (*reverse_derivative)(const Call& call, std::span<const Tensor> results,
                                        const OptionalTensors& cotangents) = nullptr;
  /// The results for inputs of which those marked in `batched` have one more axis in front.
  Tensors (*batching_rule)(const Call& call, const std::vector<bool>& batched) = nullptr;
};

/// While it lives, an interceptor receives this thread's calls. What it applies in turn goes to
/// the interceptor that was made before it, and from the first one to the device.
class Interceptor {
 public:
  Interceptor();
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  virtual ~Interceptor();

  virtual Tensors intercept(const Call& call) = 0;

  /// `destination = source`, the only in-place write that an interceptor sees. The source is
  /// broadcast and cast.
  virtual void intercept_write(const Tensor& destination, const Tensor& source);

 private:
  friend class BelowInterceptor;
  Interceptor* below_;
};

Tensors apply_many(const Call& call);

/// For an operation with one result. If `out` is given, the result is cast into it and it is
/// returned; the caller has checked that the result broadcasts to it.
Tensor apply(const Call& call, const Tensor* out = nullptr);

/// Broadcasts and casts `source` into `destination`, which is on its device and may overlap it.
void write_in_place(std::string_view operation, const Tensor& destination, const Tensor& source);

}  // namespace numweft
