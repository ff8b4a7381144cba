#include <nanobind/stl/map.h>

#include "define.h"

namespace numweft::python {
namespace {

/// The items of a Python mapping whose keys are strings.
template <class Items, class Value>
Items items_of(nb::handle mapping, const char* wanted) {
  if (!nb::hasattr(mapping, "items")) refuse(mapping, wanted);
  Items items;
  for (const nb::handle item : mapping.attr("items")())
    items.insert(items.end(), {convert<std::string>(item[0]), convert<Value>(item[1])});
  return items;
}

nb::typed<nb::object, nb::any> load_any(Argument<Path> path, Argument<MaybeDevice> device) {
  const std::string name = path.get("load").text;
  const MaybeDevice target = device.get("load");
  const auto loaded = without_gil([&] { return detail::load_any(name, target); });
  if (const auto* x = std::get_if<Tensor>(&loaded)) return nb::cast(*x);
  nb::dict arrays;
  for (const auto& [key, x] : std::get<TensorDict>(loaded)) {
    // Old zip tools write names in a local encoding.
    arrays[nb::steal(PyUnicode_DecodeUTF8(key.data(), std::ssize(key), "backslashreplace"))] = x;
  }
  return arrays;
}

using Saved = std::variant<Tensor, TensorDict>;

}  // namespace

template <>
struct Converter<Saved> {
  static constexpr auto kName =
      nb::detail::const_name("Tensor | collections.abc.Mapping[str, Tensor]");
  static Saved convert(nb::handle object) {
    if (const Tensor* x = as_tensor(object)) return *x;
    return items_of<TensorDict, Tensor>(object, "a numweft array, or a dict of them");
  }
};

template <>
struct Converter<Metadata> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Mapping[str, str]");
  static Metadata convert(nb::handle object) {
    return items_of<Metadata, std::string>(object, "a dict of strings");
  }
};

void bind_io(nb::module_& module) {
  module.def("load", load_any, "path"_a, optional("device"),
             "The array of a .npy file, or a dict of those of a .npz or a .safetensors file.");
  define(
      module, "load_metadata", [](const Path& path) { return load_metadata(path.text); }, "path"_a,
      "The text that a .safetensors file keeps beside its arrays.");
  define(
      module, "save",
      [](const Path& path, const Saved& x, const std::optional<Metadata>& metadata, bool compress) {
        if (const auto* arrays = std::get_if<TensorDict>(&x))
          return save(path.text, *arrays, {metadata.value_or(Metadata()), compress});
        if (metadata || compress)
          throw ValueError(
              "save: a .npy file has no metadata, and cannot be compressed; save a dict");
        save(path.text, std::get<Tensor>(x));
      },
      "path"_a, "x"_a, nb::kw_only(), optional("metadata"), "compress"_a = false,
      "Writes an array as .npy, or a dict as .npz or .safetensors, at exactly `path`. An old file "
      "stays until the new one is whole.");
}

}  // namespace numweft::python
