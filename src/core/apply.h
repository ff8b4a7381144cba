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

  /// A version that owns its value, for whoever keeps the call.
  Attributes retained() const;
  /// For those of one operation. False if their type cannot be compared.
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
  /// The name that errors give, where the operation serves several public functions. It is a
  /// literal.
  std::string_view alias{};
  /// The memory that the result is about to be written to. Whoever saves an input there must copy
  /// it.
  const Storage* overwritten = nullptr;

  std::string_view name() const;
  Call with_inputs(std::span<const Tensor> others) const {
    return {operation, others, attributes, alias, overwritten};
  }
};

struct ResultSpec {
  Dims shape;
  DType dtype;
  /// Null is the device of the inputs.
  Backend* backend = nullptr;
};
using ResultSpecs = InlineVector<ResultSpec, kMaxOperands>;

/// An entry for each input or result of a call.
using Flags = std::vector<bool>;

/// How an operation is differentiated. A derivative has the shape and the dtype of its tensor, and
/// only floating tensors have one. For complex ones, a cotangent is d/d(real) + i d/d(imag).
struct Derivatives {
  /// May give the results from simpler operations, which are then differentiated in its place.
  std::optional<Tensors> (*composition)(const Call& call) = nullptr;
  /// From the tangents of the inputs to those of the results, which share no memory with them.
  OptionalTensors (*forward)(const Call& call, std::span<const Tensor> results,
                             const OptionalTensors& tangents) = nullptr;
  /// From the cotangents of the results to those of the `wanted` inputs. It may leave off the end.
  OptionalTensors (*reverse)(const Call& call, std::span<const Tensor> results,
                             const OptionalTensors& cotangents, const Flags& wanted) = nullptr;
  /// The inputs, and then the results, whose elements `reverse` reads. It gets stand-ins for the
  /// rest, and for those past the end. Null is none.
  Flags (*reads)(const Call& call, const Flags& wanted) = nullptr;
};

/// What a call does, for a profile.
struct Work {
  double bytes = 0;
  double flops = 0;
};

struct Operation {
  std::string_view name;
  /// Checks the call, and says what it gives. It reads no elements.
  void (*shape_rule)(const Call& call, ResultSpecs& results) = nullptr;
  /// Fills results that are not all empty, and that overlap no input unless `elementwise`.
  void (*evaluate)(const Call& call, std::span<const Tensor> results) = nullptr;
  /// Each result element depends on the inputs at its own position alone, so a result may be an
  /// input.
  bool elementwise = false;
  /// The result is the first input with some elements changed, so it may be that input.
  bool updates = false;
  /// Null if it never has both a floating input and a floating result.
  const Derivatives* derivatives = nullptr;
  /// The results, with the batch in front, for inputs of which the `batched` have it there too.
  Tensors (*batching_rule)(const Call& call, const Flags& batched, int64_t size) = nullptr;
  /// Corrects the estimate that each input and result is moved once.
  void (*work)(const Call& call, std::span<const Tensor> results, Work& estimate) = nullptr;
};

Tensors apply_many(const Call& call);

/// For an operation with one result. If `out` is given, the result is cast into it and it is
/// returned; the caller has checked that the result broadcasts to it.
Tensor apply(const Call& call, const Tensor* out = nullptr);

/// Broadcasts and casts `source` into `destination`, which is on its device and may overlap it.
void write_in_place(std::string_view operation, const Tensor& destination, const Tensor& source);

/// Runs a call that has been dispatched before, into results that exist.
void evaluate(const Call& call, std::span<const Tensor> results);

/// What a write is evaluated as: its input, broadcast and cast into its result.
extern const Operation kWrite;

}  // namespace numweft
