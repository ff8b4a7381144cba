// `asarray`: from whatever Python calls an array.

#include "define.h"
#include "host_arrays.h"

namespace numweft::python {
namespace {

/// Numbers and arrays in nested sequences.
class Nest {
 public:
  Nest(nb::handle object, bool wants_dtype) : wants_dtype_(wants_dtype) { visit(object, 0); }

  Tensor assemble(const AsArrayOptions& options) const {
    const MaybeDType dtype = options.dtype ? options.dtype : common_dtype();
    if (arrays_.empty()) return reshape(asarray(scalars_, {dtype, options.device}), shape_);
    const Device device = options.device.value_or(arrays_[0].second.device());
    const Tensor numbers = scalars_.empty() ? Tensor() : asarray(scalars_, {dtype, device});
    Tensors parts;
    int64_t taken = 0;
    const auto take_numbers = [&](int64_t end) {
      if (end > taken) parts.push_back(numbers[Slice{std::exchange(taken, end), end}]);
    };
    for (const auto& [numbers_before, array] : arrays_) {
      take_numbers(numbers_before);
      parts.push_back(asarray(array, {dtype, device}).reshape({array.size()}));
    }
    take_numbers(std::ssize(scalars_));
    return reshape(concat(parts), shape_);
  }

 private:
  /// Unset if there are only Python's numbers.
  MaybeDType common_dtype() const {
    MaybeDType dtype = dtype_;
    for (size_t i = 0; dtype && i < scalars_.size(); ++i) dtype = result_type(*dtype, scalars_[i]);
    return dtype;
  }

  void note_dtype(DType dtype) {
    if (wants_dtype_) dtype_ = result_type(dtype_.value_or(dtype), dtype);
  }

  /// The first item at each depth fixes the size there, and all the others must agree.
  void expect_size(int depth, int64_t size) {
    if (!shape_is_known_) return shape_.push_back(size);
    if (depth >= shape_.size() || shape_[depth] != size) refuse_ragged();
  }

  void expect_end(int depth) {
    if (depth != shape_.size()) refuse_ragged();
    shape_is_known_ = true;
  }

  [[noreturn]] void refuse_ragged() const {
    throw ValueError("asarray: the sequences are ragged: the first has shape " + to_string(shape_));
  }

  void visit(nb::handle object, int depth) {
    if (is_sequence(object)) {
      // A list could change while one of its items is converted.
      const nb::tuple items(object);
      expect_size(depth, static_cast<int64_t>(items.size()));
      for (const nb::handle item : items) visit(item, depth + 1);
      if (items.empty()) expect_end(depth + 1);
    } else if (const std::optional<Scalar> scalar = as_scalar(object)) {
      expect_end(depth);
      scalars_.push_back(*scalar);
      // NumPy's numbers, which have a dtype, have a buffer too.
      if (wants_dtype_ && PyObject_CheckBuffer(object.ptr()) != 0 &&
          !object.type().is(noted_type_)) {
        noted_type_ = nb::borrow(object.type());
        note_dtype(import_array(object, {.device = Device()}).dtype());
      }
    } else {
      const Tensor array = import_array(object, {});
      for (const int64_t size : array.shape()) expect_size(depth++, size);
      expect_end(depth);
      arrays_.emplace_back(std::ssize(scalars_), array);
      note_dtype(array.dtype());
    }
  }

  bool wants_dtype_;
  MaybeDType dtype_;
  nb::object noted_type_;
  Dims shape_;
  bool shape_is_known_ = false;
  std::vector<Scalar> scalars_;
  /// Each with the count of the numbers before it.
  std::vector<std::pair<int64_t, Tensor>> arrays_;
};

/// NumPy gives no buffer for the dtypes of ml_dtypes, but does for their bits.
std::optional<DType> ml_dtype_of(nb::handle object) {
  const nb::object type = nb::getattr(nb::getattr(object, "dtype", nb::none()), "type", nb::none());
  const bool is_one = nb::getattr(type, "__module__", nb::none()).equal(nb::str("ml_dtypes"));
  return is_one && nb::hasattr(object, "__array_interface__") ? convert<MaybeDType>(type)
                                                              : std::nullopt;
}

/// A NumPy date, duration or string may offer its bytes as a buffer of `uint8`.
void require_numbers(nb::handle object) {
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  const nb::object kind = nb::getattr(dtype, "kind", nb::none());
  if (!nb::isinstance<nb::str>(kind)) return;
  const std::string code = convert<std::string>(kind);
  if (code.find_first_of("biufc") == 0) return;
  throw TypeError(
      std::string("asarray: no dtype holds elements of NumPy's ") + nb::str(dtype).c_str() +
      (code == "M" || code == "m" ? "; astype(\"int64\") gives counts of its unit" : ""));
}

void check_copy_allowed(const AsArrayOptions& options, nb::handle object) {
  if (options.copy == false) {
    throw ValueError(std::string("asarray: this ") + nb::inst_name(object).c_str() +
                     " cannot become an array without a copy, but copy is False");
  }
}

}  // namespace

void refuse_masked(std::string_view name, nb::handle object) {
  if (nb::hasattr(object, "mask") && nb::hasattr(object, "filled")) {
    throw TypeError(std::string(name) +
                    ": a masked array would lose its mask; pass its filled() values");
  }
}

Tensor adopt(std::string_view name, nb::handle object, const Tensor& view,
             const AsArrayOptions& options) {
  const bool is_foreign = as_tensor(object) == nullptr;
  return without_gil([&] {
    return asarray(is_foreign ? with_plain_bools(name, view, options.copy) : view, options);
  });
}

Tensor import_array(nb::handle object, const AsArrayOptions& options) {
  PyObject* const pointer = object.ptr();
  AsArrayOptions conversion = options;
  Tensor view;
  if (const Tensor* tensor = as_tensor(object)) {
    view = *tensor;
  } else if (PyObject_CheckBuffer(pointer) != 0 &&
             !nb::hasattr(object, "__cuda_array_interface__")) {
    refuse_masked("asarray", object);
    const std::optional<DType> dtype = ml_dtype_of(object);
    if (!dtype) require_numbers(object);
    bool copied = false;
    view = from_buffer(
        dtype ? object.attr("__array__")().attr("view")(itemsize(*dtype) == 1 ? "u1" : "u2")
              : nb::borrow(object),
        dtype, copied);
    if (copied) check_copy_allowed(options, object);
    if (!options.device) conversion.device = default_device();
  } else if (is_sequence(object) || as_scalar(object)) {
    check_copy_allowed(options, object);
    return Nest(object, !options.dtype).assemble(options);
  } else if (nb::hasattr(object, "__dlpack__")) {
    view = borrow_by_dlpack("asarray", object, options);
  } else if (nb::hasattr(object, "__cuda_array_interface__")) {
    view = borrow_by_cuda_array_interface(object, options.device);
  } else if (nb::hasattr(object, "__array__")) {
    const nb::object array = object.attr("__array__")();
    if (PyObject_CheckBuffer(array.ptr()) == 0) throw TypeError("asarray: __array__ gave no array");
    return import_array(array, options);
  } else {
    throw TypeError(std::string("asarray: a ") + nb::inst_name(object).c_str() +
                    " is not a number, a sequence or an array");
  }
  return adopt("asarray", object, view, conversion);
}

void bind_import(nb::module_& module) {
  module.def(
      "asarray",
      [](nb::handle object, Argument<MaybeDType> dtype, Argument<MaybeDevice> device,
         Argument<MaybeBool> copy) {
        return import_array(object,
                            {dtype.get("asarray"), device.get("asarray"), copy.get("asarray")});
      },
      "obj"_a.none(), optional("dtype"), nb::kw_only(), optional("device"), optional("copy"),
      "An array from numbers, nested sequences or another library's array, whose memory it shares "
      "unless `copy` is True or the dtype or the device changes.");
}

}  // namespace numweft::python
