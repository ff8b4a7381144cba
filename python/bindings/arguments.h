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
#include <type_traits>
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

/// An array that a function writes to. Nothing is converted to one, as the write would go to a
/// copy.
struct Destination : Tensor {};

/// One argument of the call in progress, linked to the others. A list or another library's array
/// takes its device from them, and the precision of its floats.
struct CallArgument {
  nb::handle object;
  bool is_dtype = false;
  /// Keeps objects until the call returns, and knows a method's `self`.
  nb::detail::cleanup_list* call = nullptr;
  const CallArgument* previous = nullptr;
  const CallArgument* next = nullptr;
};

/// The TypeError for an argument that is not `wanted`.
[[noreturn]] void refuse(nb::handle object, const char* wanted);

/// Null if it is not one.
const Tensor* as_tensor(nb::handle object);
/// Takes NumPy's scalars too.
std::optional<Scalar> as_scalar(nb::handle object);
/// Takes arrays without dimensions too, and reads them. One that is being differentiated is
/// refused.
std::optional<Scalar> as_number(nb::handle object);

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
NUMWEFT_CONVERTER(Destination, "Tensor");
NUMWEFT_CONVERTER(DType, "DType | str");
NUMWEFT_CONVERTER(Device, "Device | str");
NUMWEFT_CONVERTER(Dims, "int | collections.abc.Sequence[int]");
NUMWEFT_CONVERTER(Axes, "int | collections.abc.Sequence[int]");
#undef NUMWEFT_CONVERTER

/// Takes numbers, nested sequences and other libraries' arrays too. See core/operands.cpp.
template <>
struct Converter<Tensor> {
  static constexpr auto kName = nb::detail::const_name("ArrayLike");
  static Tensor convert(nb::handle object, const CallArgument* among = nullptr);
};

/// A number stays weak. An Operand only refers to its array, so anything else that is not a Tensor
/// needs a call to keep it.
template <>
struct Converter<Operand> {
  static constexpr auto kName = nb::detail::const_name("ArrayLike");
  static Operand convert(nb::handle object, const CallArgument* among = nullptr);
};

/// The items of a sequence, as arrays.
Tensors convert_arrays(nb::handle sequence, const CallArgument* among);

template <class T>
T convert(nb::handle object, const CallArgument* among = nullptr) {
  if constexpr (requires { Converter<T>::convert(object, among); }) {
    return Converter<T>::convert(object, among);
  } else {
    return Converter<T>::convert(object);
  }
}

template <class T>
struct Converter<std::optional<T>> {
  static constexpr auto kName = Converter<T>::kName;
  static std::optional<T> convert(nb::handle object, const CallArgument* among = nullptr) {
    return object.is_none() ? std::nullopt : std::optional<T>(python::convert<T>(object, among));
  }
};

template <class T>
struct Converter<std::vector<T>> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Sequence[") +
                                Converter<T>::kName + nb::detail::const_name("]");
  static std::vector<T> convert(nb::handle object, const CallArgument* among = nullptr) {
    if (PySequence_Check(object.ptr()) == 0) refuse(object, "a sequence");
    if constexpr (std::is_same_v<T, Tensor>) {
      return convert_arrays(object, among);
    } else {
      std::vector<T> items;
      for (const nb::handle item : object) items.push_back(python::convert<T>(item, among));
      return items;
    }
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
  /// Null unless nanobind has made it, and it is an array or a dtype.
  const CallArgument* among = nullptr;

  /// Errors open with `function`.
  T get(const char* function) const {
    try {
      return convert<T>(object, among);
    } catch (const TypeError& error) {
      throw TypeError(std::string(function) + ": " + error.what());
    } catch (const ValueError& error) {
      throw ValueError(std::string(function) + ": " + error.what());
    }
  }
};

/// Whether a parameter of type `T` takes the `Wanted` type: as it is, optionally, or several.
template <class Wanted, class T>
inline constexpr bool kTakes =
    std::is_same_v<T, Wanted> || std::is_same_v<T, std::optional<Wanted>> ||
    std::is_same_v<T, std::vector<Wanted>>;

/// Links the arguments of a call. nanobind casts them one after another under the GIL, hands each
/// the same cleanup list, and keeps the casters in place until the call returns.
class LinkedArgument : public CallArgument {
 public:
  LinkedArgument() = default;
  LinkedArgument(const LinkedArgument&) = delete;
  LinkedArgument& operator=(const LinkedArgument&) = delete;
  ~LinkedArgument() {
    if (latest_ == this) latest_ = nullptr;
  }

  void join(const CallArgument& argument) {
    static_cast<CallArgument&>(*this) = argument;
    if (latest_ != nullptr && latest_->call == call) {
      previous = latest_;
      latest_->next = this;
    }
    latest_ = this;
  }

 private:
  static inline CallArgument* latest_ = nullptr;
};

}  // namespace numweft::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind's names
template <class T>
struct type_caster<numweft::python::Argument<T>> {
  NB_TYPE_CASTER(numweft::python::Argument<T>, numweft::python::Converter<T>::kName)

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* cleanup) noexcept {
    using namespace numweft;
    using python::kTakes;
    value.object = source;
    if constexpr (kTakes<Tensor, T> || kTakes<Operand, T> || kTakes<python::Destination, T> ||
                  kTakes<DType, T>) {
      if (cleanup == nullptr || source.is_none()) return true;
      link.join({source, kTakes<DType, T>, cleanup});
      value.among = &link;
    }
    return true;
  }

  numweft::python::LinkedArgument link;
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
