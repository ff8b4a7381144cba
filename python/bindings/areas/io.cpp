#include "define.h"
#include "file_objects.h"
#include "quantized.h"

namespace numweft::python {
namespace {

using Saved = std::variant<Tensor, TensorDict>;

/// Adds the arrays in `tree`, each named by the keys and positions that lead to it, with dots.
void add_arrays(TensorDict& arrays, nb::handle tree, const std::string& name, int depth) {
  constexpr int kMostDepth = 100;
  if (depth > kMostDepth) throw ValueError("the dict holds itself, or is nested over 100 deep");
  const std::string prefix = depth == 0 ? "" : name + ".";
  if (const Tensor* const x = as_tensor(tree)) {
    arrays.emplace_back(name, *x);
  } else if (nb::hasattr(tree, "items")) {
    for (const nb::handle item : tree.attr("items")())
      add_arrays(arrays, item[1], prefix + convert<std::string>(item[0]), depth + 1);
  } else if (depth > 0 && is_sequence(tree)) {
    int64_t position = 0;
    for (const nb::handle item : tree)
      add_arrays(arrays, item, prefix + std::to_string(position++), depth + 1);
  } else {
    const std::string place = depth == 0 ? "" : ", under \"" + name + '"';
    refuse(tree, ("a numweft array, or a dict of them" + place).c_str());
  }
}

}  // namespace

template <>
struct Converter<Saved> {
  static constexpr auto kName =
      nb::detail::const_name("Tensor | collections.abc.Mapping[str, object]");
  static Saved convert(nb::handle object) {
    if (const Tensor* x = as_tensor(object)) return *x;
    TensorDict arrays;
    add_arrays(arrays, object, "", 0);
    return arrays;
  }
};

template <>
struct Converter<Metadata> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Mapping[str, str]");
  static Metadata convert(nb::handle object) {
    if (!nb::hasattr(object, "items")) refuse(object, "a dict of strings");
    Metadata metadata;
    for (const nb::handle item : object.attr("items")())
      metadata.emplace(python::convert<std::string>(item[0]),
                       python::convert<std::string>(item[1]));
    return metadata;
  }
};

template <>
struct Converter<LoadOptions> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Iterable[str]");
  static LoadOptions convert(nb::handle object) {
    if (object.is_none()) return {};
    if (nb::isinstance<nb::str>(object) || !nb::hasattr(object, "__iter__"))
      refuse(object, "a list of names");
    std::vector<std::string> names;
    for (const nb::handle name : object) names.push_back(python::convert<std::string>(name));
    return {names};
  }
};

namespace {

/// Old zip tools write names in a local encoding.
nb::object text_of(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

/// The strings from `next` on, as nested lists for the axes from `axis` on. They are moved out.
nb::object nested_strings(OtherMember& member, size_t axis, size_t& next) {
  if (axis == static_cast<size_t>(member.shape.size())) {
    const std::string string = std::move(member.strings[next++]);
    return member.is_text ? text_of(string) : nb::bytes(string.data(), string.size());
  }
  nb::list items;
  for (int64_t i = 0; i < member.shape[axis]; ++i)
    items.append(nested_strings(member, axis + 1, next));
  return items;
}

nb::typed<nb::object, nb::any> load_any(Argument<File<FileSource>> path,
                                        Argument<MaybeDevice> device, Argument<LoadOptions> names) {
  const File<FileSource> file = path.get("load");
  const MaybeDevice target = device.get("load");
  const LoadOptions options = names.get("load");
  auto loaded = without_gil([&] { return detail::load_any(file.endpoint, target, options); });
  if (const auto* x = std::get_if<Tensor>(&loaded)) return nb::cast(*x);
  nb::dict members;
  for (auto& [name, member] : std::get<detail::Members>(loaded)) {
    size_t next = 0;
    const auto* const x = std::get_if<Tensor>(&member);
    const auto* const weights = std::get_if<QuantizedTensor>(&member);
    members[text_of(name)] = x != nullptr ? nb::cast(*x)
                             : weights != nullptr
                                 ? to_python(*weights)
                                 : nested_strings(std::get<OtherMember>(member), 0, next);
  }
  return members;
}

nb::object object_of(const detail::MetadataValue& given) {
  return std::visit(
      []<class T>(const T& value) -> nb::object {
        if constexpr (std::is_same_v<T, std::vector<detail::MetadataValue>>) {
          nb::list items;
          for (const detail::MetadataValue& item : value) items.append(object_of(item));
          return items;
        } else if constexpr (std::is_same_v<T, std::string>) {
          return text_of(value);
        } else {
          return nb::cast(value);
        }
      },
      given.value);
}

nb::typed<nb::dict, nb::str, nb::any> load_any_metadata(Argument<File<FileSource>> path) {
  const File<FileSource> file = path.get("load_metadata");
  nb::dict metadata;
  for (const auto& [key, value] :
       without_gil([&] { return detail::load_typed_metadata(file.endpoint); }))
    metadata[text_of(key)] = object_of(value);
  return metadata;
}

}  // namespace

void bind_io(nb::module_& module) {
  module.def("load", load_any, "path"_a, optional("device"), nb::kw_only(), optional("names"),
             "The array of a .npy file, or a dict of the members of a .npz, .safetensors or .gguf "
             "file or an index of shards. `path` may be a file object. `names` picks members.");
  module.def("load_metadata", load_any_metadata, "path"_a,
             "The text that a .safetensors file or its index keeps beside the arrays, or the "
             "numbers, strings and lists of a .gguf file.");
  define(
      module, "save",
      [](const File<FileTarget>& file, const Saved& x, const std::optional<Metadata>& metadata,
         bool compress, const MaybeText& format) {
        const SaveOptions options{metadata.value_or(Metadata()), compress, format};
        std::visit([&](const auto& saved) { save(file.endpoint, saved, options); }, x);
      },
      "path"_a, "x"_a, nb::kw_only(), optional("metadata"), "compress"_a = false,
      optional("format"),
      "Writes an array as .npy, or a dict as .npz or .safetensors, at exactly `path` or to a file "
      "object. Nested dicts get dotted names. An old file stays until the new one is whole.");
}

}  // namespace numweft::python
