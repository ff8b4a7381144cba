#pragma once

// What a language binding needs besides the interface that programs use.

#include <optional>
#include <span>

#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/tensor.h"

namespace numweft::detail {

/// Guards an implicit conversion, as when another library is given `x`. If `x` is being
/// differentiated its gradient would be lost, so this throws an error that names `reader`.
NUMWEFT_API void require_constant(const char* reader, const Tensor& x);
/// Like `require_constant`, for a conversion to a number. It allows an array that is only recorded
/// for `backward`, since programs log their loss in that way.
NUMWEFT_API void require_constant_inside_grad(const char* reader, const Tensor& x);

/// The card whose memory holds `pointer`, or nothing if the CUDA driver does not know the address.
NUMWEFT_API std::optional<Device> card_holding(const void* pointer);

/// Throws if `x` has no values to read, because it is traced or batched. The error names `reader`,
/// and suggests `remedy`.
NUMWEFT_API void require_values(const char* reader, const Tensor& x, const char* remedy);

// Shortcuts for a few elements in host memory that no transform, trace or profile follows. Where
// they do not apply they give nothing, or false, and the usual function must be called.

/// `getitem`, for one position on each axis, which gives a copy, or for a short vector of indices.
NUMWEFT_API std::optional<Tensor> read_on_host(const Tensor& x, std::span<const Index> subscript);
/// `setitem`, for one position on each axis.
NUMWEFT_API bool write_on_host(const Tensor& x, std::span<const Index> subscript,
                               const Operand& value);
/// The first element of an array of bools, or of signed integers or floats of 32 or 64 bits.
NUMWEFT_API std::optional<Scalar> element_on_host(const Tensor& x);
/// Whether an elementwise call on these operands finishes in microseconds, and waits for no other
/// thread.
NUMWEFT_API bool is_brief(std::span<const Operand> operands, const Tensor* out);

// Views as another dtype. Transforms and traces cannot follow those, so for an array that they
// follow the result is a read-only copy.

/// Reinterprets the bytes of `x` as `dtype`. If the size of an element changes, the last axis must
/// be contiguous.
NUMWEFT_API Tensor view_as(const Tensor& x, DType dtype);
enum class Part : uint8_t { kReal, kImaginary };
NUMWEFT_API Tensor part_of(const Tensor& x, Part part);
/// Sets the real or the imaginary part. It rewrites whole elements of `x`, so transforms can follow
/// it.
NUMWEFT_API void set_part(const Tensor& x, Part part, const Tensor& value);

// The forms of the Array API standard's functions that NumPy also accepts. An array among the
// arguments gives the result its device and its floating dtype, and is differentiated.

NUMWEFT_API Tensor full_of(const Dims& shape, const Tensor& value, const CreationOptions& options);
/// `start` and `stop` may be arrays of any shape. Their axes come after the new one.
NUMWEFT_API Tensor linspace_between(const Operand& start, const Operand& stop, int64_t num,
                                    const LinspaceOptions& options);
/// Arrays among the arguments must be 0-d. They decide the result's length, so the call waits for
/// their values.
NUMWEFT_API Tensor arange_between(const Operand& start, const Operand& stop, const Operand& step,
                                  const CreationOptions& options);
NUMWEFT_API Tensor round_to(const Tensor& x, int64_t decimals, const std::optional<Tensor>& out);

struct UfuncOptions {
  std::optional<Tensor> out{};
  /// Where it is false, `out` keeps its values, and a new result has zeros.
  std::optional<Tensor> where{};
  /// The dtype that array operands are cast to, and that the result must have.
  std::optional<DType> dtype{};
};

NUMWEFT_API Tensor apply_ufunc(const ElementwiseFunction& function,
                               std::span<const Operand> operands, const UfuncOptions& options);

/// `copy`, labelled as an element that was read from an array.
NUMWEFT_API Tensor as_element(const Tensor& copy);
/// Throws for such an element, as its array would not see a write. The message opens with `writer`,
/// unless that is null.
NUMWEFT_API void require_destination(const char* writer, const Tensor& x);

}  // namespace numweft::detail
