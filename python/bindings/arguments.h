#pragma once

// From Python's objects to the library's types. nanobind's own casters can only say that no
// overload fits, so arguments arrive unconverted, and these give errors that name the cause.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <numweft/numweft.h>

#include <optional>
#include <string>
#include <vector>

namespace numweft::python {

namespace nb = nanobind;
using namespace nb::literals;

/// What Python sees of a DType. There is one object for each.
struct DTypeObject {
  DType dtype;
};

/// A file's name: a str, bytes or os.PathLike.
struct Path {
  std::string text;
};

/// The TypeError for an argument that is not `wanted`.
[[noreturn]] void refuse(nb::handle object, const char* wanted);

/// Null if it is not one.
const Tensor* as_tensor(nb::handle object);
/// Takes NumPy's scalars too.
std::optional<Scalar> as_scalar(nb::handle object);

nb::object to_python(DType dtype);
nb::tuple to_python(const Dims& dims);

/// `kName` is the type that the stubs give.
template <class T>
struct Converter;

#define NUMWEFT_CONVERTER(Type, name)                           \
  template <>                                                   \
  struct Converter<Type> {                                      \
    static constexpr auto kName = nb::detail::const_name(name); \
    static Type convert(nb::handle object);                     \
  }
NUMWEFT_CONVERTER(bool, "bool");
NUMWEFT_CONVERTER(int64_t, "int");
NUMWEFT_CONVERTER(uint64_t, "int");
NUMWEFT_CONVERTER(double, "float");
NUMWEFT_CONVERTER(std::string, "str");
NUMWEFT_CONVERTER(Path, "str | bytes | os.PathLike[str]");
NUMWEFT_CONVERTER(Scalar, "complex");
NUMWEFT_CONVERTER(Tensor, "Tensor");
NUMWEFT_CONVERTER(Operand, "Tensor | complex");
NUMWEFT_CONVERTER(DType, "DType | str");
NUMWEFT_CONVERTER(Device, "Device | str");
NUMWEFT_CONVERTER(Dims, "int | collections.abc.Sequence[int]");
NUMWEFT_CONVERTER(Axes, "int | collections.abc.Sequence[int]");
#undef NUMWEFT_CONVERTER

template <class T>
T convert(nb::handle object) {
  return Converter<T>::convert(object);
}

template <class T>
struct Converter<std::optional<T>> {
  static constexpr auto kName = Converter<T>::kName;
  static std::optional<T> convert(nb::handle object) {
    return object.is_none() ? std::nullopt : std::optional<T>(Converter<T>::convert(object));
  }
};

template <class T>
struct Converter<std::vector<T>> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Sequence[") +
                                Converter<T>::kName + nb::detail::const_name("]");
  static std::vector<T> convert(nb::handle object) {
    if (PySequence_Check(object.ptr()) == 0) refuse(object, "a sequence");
    std::vector<T> items;
    for (const nb::handle item : object) items.push_back(Converter<T>::convert(item));
    return items;
  }
};

template <class First, class Second>
struct Converter<std::pair<First, Second>> {
  static constexpr auto kName = nb::detail::const_name("tuple[") + Converter<First>::kName +
                                nb::detail::const_name(", ") + Converter<Second>::kName +
                                nb::detail::const_name("]");
  static std::pair<First, Second> convert(nb::handle object) {
    if (PySequence_Check(object.ptr()) == 0 || as_tensor(object) != nullptr || nb::len(object) != 2)
      refuse(object, "a pair");
    return {Converter<First>::convert(object[0]), Converter<Second>::convert(object[1])};
  }
};

/// For a class that nanobind knows.
template <class T>
struct ClassConverter {
  static T convert(nb::handle object) {
    if (!nb::isinstance<T>(object))
      refuse(object, (std::string("a ") + nb::type_name(nb::type<T>()).c_str()).c_str());
    return nb::cast<T>(object);
  }
};

#define NUMWEFT_CLASS_CONVERTER(Type, name)                     \
  template <>                                                   \
  struct Converter<Type> : ClassConverter<Type> {               \
    static constexpr auto kName = nb::detail::const_name(name); \
  }

/// A Python object that any thread may let go of, even after the interpreter has ended.
std::shared_ptr<const void> kept_alive(nb::object object);

/// An argument that will become a `T`.
template <class T>
struct Argument {
  nb::handle object;

  /// Errors open with `function`.
  T get(const char* function) const {
    try {
      return convert<T>(object);
    } catch (const TypeError& error) {
      throw TypeError(std::string(function) + ": " + error.what());
    } catch (const ValueError& error) {
      throw ValueError(std::string(function) + ": " + error.what());
    }
  }
};

}  // namespace numweft::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind's names
template <class T>
struct type_caster<numweft::python::Argument<T>> {
  NB_TYPE_CASTER(numweft::python::Argument<T>, numweft::python::Converter<T>::kName)

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};

template <>
struct type_caster<numweft::DType> {
  NB_TYPE_CASTER(numweft::DType, const_name("DType"))

  static handle from_cpp(numweft::DType dtype, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return numweft::python::to_python(dtype).release();
  }
};

template <>
struct type_caster<numweft::Dims> {
  NB_TYPE_CASTER(numweft::Dims, const_name("tuple[int, ...]"))

  static handle from_cpp(const numweft::Dims& dims, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return numweft::python::to_python(dims).release();
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace nanobind::detail
