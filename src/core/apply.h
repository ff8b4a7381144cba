#pragma once

// The dispatcher. Every basic operation goes through it, and gradients, batching and tracing step
// in there. All other operations are composed of basic ones and of views, and so need no rules.

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/dtypes.h"
#include "core/storage.h"

namespace numweft {

/// A reference to whatever an operation takes besides tensors. Only that operation knows the type.
class Attributes {
 public:
  Attributes() = default;
  template <class T>
  explicit Attributes(const T& value) : value_(&value), type_(&kTypeOf<T>) {}

  template <class T>
  const T& as() const {
    return *static_cast<const T*>(value_);
  }

  /// A copy that owns its value, for a caller that stores the call beyond the value's lifetime.
  Attributes retained() const;
  /// Compares the attributes of two calls of one operation. It returns false if their type has no
  /// operator==.
  bool equals(const Attributes& other) const {
    return type_ == nullptr || type_->equal(value_, other.value_);
  }

 private:
  struct Type {
    std::shared_ptr<const void> (*copy)(const void*);
    bool (*equal)(const void*, const void*);
  };
  template <class T>
  static constexpr Type kTypeOf{[](const void* value) -> std::shared_ptr<const void> {
                                  return std::make_shared<const T>(*static_cast<const T*>(value));
                                },
                                []([[maybe_unused]] const void* a, [[maybe_unused]] const void* b) {
                                  if constexpr (std::equality_comparable<T>) {
                                    return *static_cast<const T*>(a) == *static_cast<const T*>(b);
                                  }
                                  return false;
                                }};

  const void* value_ = nullptr;
  const Type* type_ = nullptr;
  std::shared_ptr<const void> owned_;
};

/// The most inputs and results that one call has together.
inline constexpr int kMaxOperands = 32;

struct Operation;

struct Call {
  const Operation& operation;
  std::span<const Tensor> inputs;
  Attributes attributes{};
  /// The name that error messages use, where the operation serves several public functions. It must
  /// be a string literal.
  std::string_view alias{};
  /// The storage that the result is about to overwrite, if any. A transform that saves an input
  /// held in this storage must save a copy.
  const Storage* overwritten = nullptr;

  std::string_view name() const;
  Call with_inputs(std::span<const Tensor> others) const {
    return {operation, others, attributes, alias, overwritten};
  }
};

struct ResultSpec {
  Dims shape;
  DType dtype;
  /// The back end that holds the result. Null means that of the inputs.
  Backend* backend = nullptr;
};
using ResultSpecs = InlineVector<ResultSpec, kMaxOperands>;

/// An entry for each input or result of a call.
using Flags = std::vector<bool>;

/// How an operation is differentiated. A derivative has the shape and the dtype of its tensor, and
/// only floating tensors have one. For complex ones, a cotangent is d/d(real) + i d/d(imag).
struct Derivatives {
  /// May compute the results from simpler operations, which are then differentiated in this one's
  /// place.
  std::optional<Tensors> (*composition)(const Call& call) = nullptr;
  /// The JVP rule. It maps the inputs' tangents to the results' tangents, which must not share
  /// memory with them.
  OptionalTensors (*forward)(const Call& call, std::span<const Tensor> results,
                             const OptionalTensors& tangents) = nullptr;
  /// The VJP rule. It maps the results' cotangents to those of the `wanted` inputs, and may omit
  /// trailing entries that are empty.
  OptionalTensors (*reverse)(const Call& call, std::span<const Tensor> results,
                             const OptionalTensors& cotangents, const Flags& wanted) = nullptr;
  /// Flags the inputs, and then the results, whose elements `reverse` reads. Only those are saved;
  /// for the others, and any past the last flag, `reverse` gets a stand-in with no elements. Null
  /// means that it reads none.
  Flags (*reads)(const Call& call, const Flags& wanted) = nullptr;
};

/// The memory traffic and arithmetic of a call, as a profile reports them.
struct Work {
  double bytes = 0;
  double flops = 0;
};

struct Operation {
  std::string_view name;
  /// Validates the call, and appends each result's shape and dtype. It reads no elements.
  void (*shape_rule)(const Call& call, ResultSpecs& results) = nullptr;
  /// Computes the results. At least one is not empty, and none overlaps an input except as
  /// `elementwise` or `updates` allows.
  void (*evaluate)(const Call& call, std::span<const Tensor> results) = nullptr;
  /// Each result element depends on the inputs at its own position alone, so a result may be an
  /// input.
  bool elementwise = false;
  /// The result is the first input with some elements changed, so it may be that input.
  bool updates = false;
  /// Null if the operation never has both a floating input and a floating result.
  const Derivatives* derivatives = nullptr;
  /// The rule for `vmap`. The inputs flagged in `batched` have a leading batch axis of length
  /// `size`, and every result must have one too.
  Tensors (*batching_rule)(const Call& call, const Flags& batched, int64_t size) = nullptr;
  /// Corrects a profile's default estimate, which is that each input and result is moved once.
  void (*work)(const Call& call, std::span<const Tensor> results, Work& estimate) = nullptr;
};

Tensors apply_many(const Call& call);

/// For an operation with one result. If `out` is given, the result is cast into it and it is
/// returned; the caller has checked that the result broadcasts to it.
Tensor apply(const Call& call, const Tensor* out = nullptr);

/// Broadcasts and casts `source` into `destination`, which is on its device and may overlap it.
void write_in_place(std::string_view operation, const Tensor& destination, const Tensor& source);

/// Runs a call that was dispatched earlier, writing into results that are already allocated.
void evaluate(const Call& call, std::span<const Tensor> results);

/// The operation that an in-place write is evaluated as. It broadcasts and casts its input into its
/// result.
extern const Operation kWrite;

}  // namespace numweft
