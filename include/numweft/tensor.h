#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/core/device.h"
#include "numweft/core/dtype.h"
#include "numweft/core/scalar.h"
#include "numweft/core/shape.h"

namespace numweft {

struct TensorData;

/// Python's `start:stop:step`.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
inline constexpr NewAxis newaxis;
inline constexpr Ellipsis ellipsis;

class Tensor;

/// One entry of a subscript. An array holds positions, or is a mask of bools.
using Index = std::variant<int64_t, Slice, NewAxis, Ellipsis, Tensor>;

using Tensors = std::vector<Tensor>;
/// Derivatives, of which an empty one is zero.
using OptionalTensors = std::vector<std::optional<Tensor>>;
using ArrayFunction = std::function<Tensors(const Tensors&)>;
using GradientHook = std::function<std::optional<Tensor>(const Tensor& gradient)>;

struct HookHandle {
  /// Takes the hook away again.
  std::function<void()> remove;
};

/// A handle to an n-dimensional array. Copies of a handle, and views, share the elements; `const`
/// protects the handle alone.
class NUMWEFT_API Tensor {
 public:
  /// Holds no array. Using it before one is assigned is a ValueError.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  /// Assignment rebinds the handle and writes no elements. `x[0] = y` would thus change nothing,
  /// and is made not to compile. Use `setitem` or `copyto`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  ~Tensor() = default;

  const Dims& shape() const;
  /// In elements. They may be negative or zero.
  const Dims& strides() const;
  DType dtype() const;
  Device device() const;
  int ndim() const { return shape().size(); }
  int64_t size() const;
  int64_t nbytes() const { return size() * itemsize(dtype()); }
  /// Whether the elements lie side by side in row-major order.
  bool is_contiguous() const;
  /// False for broadcast views and for memory that was lent as read-only.
  bool is_writable() const;
  /// The address of the first element, on the tensor's device.
  void* data() const;

  /// The transpose of a matrix, as a view.
  Tensor T() const;
  /// The view with the last two axes swapped.
  Tensor mT() const;
  Tensor reshape(const Dims& shape) const;
  /// As in NumPy: `x[{0, Slice{.step = -1}, newaxis}]` is a view, and a subscript with arrays
  /// copies.
  Tensor operator[](std::initializer_list<Index> subscript) const;
  Tensor operator[](const Index& index) const { return (*this)[{index}]; }

  /// A contiguous copy.
  Tensor copy() const;
  /// A contiguous copy with another dtype.
  Tensor astype(DType dtype) const;
  /// This tensor if it is on `device`, and otherwise a copy there.
  Tensor to_device(Device device) const;

  Tensor sum(const Axes& axis = {}, bool keepdims = false) const;
  Tensor prod(const Axes& axis = {}, bool keepdims = false) const;
  Tensor mean(const Axes& axis = {}, bool keepdims = false) const;
  Tensor max(const Axes& axis = {}, bool keepdims = false) const;
  Tensor min(const Axes& axis = {}, bool keepdims = false) const;

  /// The elements in row-major order, cast to `Element`. Waits for the device.
  template <class Element>
  std::vector<Element> to_vector() const {
    if constexpr (std::same_as<Element, bool>) {
      const std::vector<uint8_t> bytes = astype(bool_).to_vector<uint8_t>();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<Element> elements(static_cast<size_t>(size()));
      read("to_vector", elements.data(), dtype_of<Element>());
      return elements;
    }
  }

  /// The only element, cast to `Element`. Waits for the device.
  template <class Element>
  Element item() const {
    require_one_element();
    Element element{};
    read("item", &element, dtype_of<Element>());
    return element;
  }

  /// Whether the operations on this array are being recorded, for a gradient.
  bool requires_grad() const;
  /// Makes it an array whose `grad` receives what `backward` finds.
  void set_requires_grad(bool required) const;
  /// The sum of the gradients that `backward` has found for it, if there are any.
  std::optional<Tensor> grad() const;
  void set_grad(const std::optional<Tensor>& gradient) const;
  /// Adds the gradient of this array to the `grad` of each that it was computed from. An array of
  /// more than one element needs its own `gradient`. What was saved for the pass is released,
  /// unless `retain_graph`.
  void backward(const std::optional<Tensor>& gradient = {}, bool retain_graph = false) const;
  /// `hook` is called as soon as this array's gradient is whole, and may give another in its place.
  HookHandle register_hook(GradientHook hook) const;

  // For the library's own use.
  explicit Tensor(std::shared_ptr<TensorData> data) : data_(std::move(data)) {}
  const TensorData& internal() const;
  const std::shared_ptr<TensorData>& shared_internal() const;

 private:
  void read(const char* reader, void* destination, DType dtype) const;
  void require_one_element() const;

  std::shared_ptr<TensorData> data_;
};

/// An argument that may be an array or a weak scalar. It refers to the array, so it must not be
/// kept.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> T>
  Operand(T scalar) : scalar_(scalar) {}

  /// Null for a scalar.
  const Tensor* tensor() const { return tensor_; }
  const Scalar& scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = false;
};

/// The elements as NumPy prints them, with the middle of a large array left out.
NUMWEFT_API std::string to_string(const Tensor& x);
NUMWEFT_API std::ostream& operator<<(std::ostream& stream, const Tensor& x);

namespace detail {

/// For a language binding: throws an error that names `reader` if `x` has no elements to read,
/// because it is traced or batched.
NUMWEFT_API void require_elements(const char* reader, const Tensor& x);
/// Whether `requires_grad` was set on this very array.
NUMWEFT_API bool is_parameter(const Tensor& x);

}  // namespace detail
}  // namespace numweft
