// Views of an array's bytes as another dtype.
//
// Such a view keeps the root of the array, whose dtype then differs from its own. That is how a
// transform that later follows the array knows to refuse the view.

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/transform.h"
#include "ir/arithmetic.h"
#include "numweft/core/bindings.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
#include "ops/followed.h"

namespace numweft {
namespace {

using detail::Part;

Tensor read_only(const Tensor& x) { return raw_view(x, x.internal().layout, false); }

Tensor retyped(const Tensor& x, DType dtype, const Layout& layout) {
  Tensor view = raw_view(x, layout);
  view.shared_internal()->dtype = dtype;
  return view;
}

/// The layout of the same bytes in elements of another size.
Layout resized(const Tensor& x, DType dtype) {
  Layout layout = x.internal().layout;
  const int last = layout.shape.size() - 1;
  if (last < 0 || (layout.shape[last] > 1 && layout.strides[last] != 1)) {
    fail<ValueError>("view: {} and {} differ in size, so the last axis must be contiguous",
                     x.dtype(), dtype);
  }
  const auto rescale = [&](int64_t& count) {
    if (count * itemsize(x.dtype()) % itemsize(dtype) != 0) {
      fail<ValueError>("view: the rows of shape {} and {} do not start and end on whole {}",
                       x.shape(), x.dtype(), dtype);
    }
    count = count * itemsize(x.dtype()) / itemsize(dtype);
  };
  rescale(layout.offset);
  rescale(layout.shape[last]);
  layout.strides[last] = 1;
  for (int d = 0; d < last; ++d) {
    if (layout.shape[d] > 1) rescale(layout.strides[d]);
  }
  return layout;
}

Tensor copy_of_bits(const Tensor& x, DType dtype) {
  static MemoTable<ir::Formula> formulas;
  for (Tensor inner = x; root_of(inner).tag; inner = root_of(inner).tag->inner) {
    const Transform& transform = *root_of(inner).tag->transform;
    if (transform.takes_part("view") && !transform.is_batching()) {
      fail<TypeError>("view: the bits of {} have no derivative; use astype, or stop_gradient",
                      x.dtype());
    }
  }
  if (itemsize(dtype) != itemsize(x.dtype()) || is_complex(dtype) || is_complex(x.dtype())) {
    fail<TypeError>("view: inside compile and vmap it takes real dtypes of one size, not {} and {}",
                    x.dtype(), dtype);
  }
  const ir::Formula& formula = formulas.get(MemoKey(x.dtype(), dtype), [&] {
    return ir::make_formula("view", {x.dtype()}, [&](const ir::Values& given) {
      return ir::Values{x.dtype() == bool_ ? ir::bitcast(ir::cast(given[0], uint8), dtype)
                                           : ir::bitcast(given[0], dtype)};
    });
  });
  return apply_map("view", {&formula, x.shape(), {MapArgument::tensor()}}, {&x, 1});
}

}  // namespace

Tensor detail::view_as(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return raw_view(x, x.internal().layout);
  // A bool must be 0 or 1, which arbitrary bytes are not, so this is a converted copy.
  if (dtype == bool_) return read_only(view_as(x, uint8).astype(bool_));
  check_allocation("view", {}, dtype, backend_of(x));
  const Tensor plain = without_idle_tags("view", x);
  if (is_followed(plain)) return read_only(copy_of_bits(plain, dtype));
  Tensor view = retyped(
      plain, dtype,
      itemsize(dtype) == itemsize(x.dtype()) ? plain.internal().layout : resized(plain, dtype));
  if (reinterpret_cast<uintptr_t>(view.internal().storage->data()) %
          itemsize(capabilities_of(x).uses_host_memory ? real_dtype(dtype) : dtype) !=
      0)
    fail<ValueError>("view: the array's memory is not aligned for {}; view a copy", dtype);
  return x.dtype() == bool_ ? read_only(view) : view;
}

Tensor detail::part_of(const Tensor& x, Part part) {
  if (!is_complex(x.dtype())) return part == Part::kReal ? x : read_only(zeros_like(x));
  const Tensor plain = without_idle_tags("real", x);
  if (is_followed(plain)) return read_only(part == Part::kReal ? real(x) : imag(x));
  Layout layout = plain.internal().layout;
  for (int64_t& stride : layout.strides) stride *= 2;
  layout.offset = 2 * layout.offset + (part == Part::kImaginary ? 1 : 0);
  return retyped(plain, real_dtype(x.dtype()), layout);
}

void detail::set_part(const Tensor& x, Part part, const Tensor& value) {
  const char* const name = part == Part::kReal ? "real" : "imag";
  if (!is_complex(x.dtype())) {
    if (part == Part::kImaginary) fail<TypeError>("imag: {} has no such part to set", x.dtype());
    return assign(name, x, value);
  }
  static MemoTable<ir::Formula> formulas;
  const DType type = real_dtype(x.dtype());
  const ir::Formula& formula = formulas.get(MemoKey(type), [&] {
    return ir::make_formula("complex", {type, type}, [](const ir::Values& parts) {
      return ir::Values{ir::complex(parts[0], parts[1])};
    });
  });
  Tensors parts{real(x), imag(x)};
  Tensor& replaced = parts[part == Part::kReal ? 0 : 1];
  replaced = as_values_for(name, replaced, value, x.shape());
  apply_map(name, {&formula, x.shape(), {MapArgument::tensor(), MapArgument::tensor()}}, parts, &x);
}

}  // namespace numweft
