// Which format a file has: by its first bytes when it is read, and by its name when it is written.

#include "numweft/io.h"

#include <set>

#include "core/backend.h"
#include "io/formats.h"

namespace numweft {
namespace {

enum class Format : uint8_t { kNpy, kNpz, kSafetensors, kIndex, kGguf };

Format format_of_contents(SeekableReader& file) {
  const std::string start = file.peek(256);
  if (start.empty()) fail<ValueError>("it is empty");
  if (start.starts_with(io::kNpyMagic)) return Format::kNpy;
  // As the length of a safetensors header, these bytes would be over its limit.
  if (start.starts_with(io::kGgufMagic)) return Format::kGguf;
  const auto opens_object = [&](size_t from) {
    const size_t at = start.find_first_not_of(" \t\r\n", from);
    return at != std::string::npos && start[at] == '{';
  };
  // A safetensors file begins with its header's length, whose bytes could match any other
  // signature, so it is tested for before them.
  if (start.size() > 8 && start[7] == 0 && opens_object(8)) return Format::kSafetensors;
  // A zip archive starts with a member's header or, if it is empty, with the
  // end-of-central-directory record or its zip64 form.
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6") || start.starts_with("PK\6\6"))
    return Format::kNpz;
  if (start.find('\0') == std::string::npos &&
      opens_object(start.starts_with("\xEF\xBB\xBF") ? 3 : 0))
    return Format::kIndex;

  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0)
    io::refuse_kind(io::kPickle);
  if (start.starts_with("version https://git-lfs"))
    fail<ValueError>("it is a Git LFS pointer; `git lfs pull` fetches the file itself");
  if (start.starts_with("%%MatrixMarket"))
    io::refuse_kind("a Matrix Market file, which sparse.mmread reads");
  if (start.starts_with("\x1F\x8B")) io::refuse_kind("gzipped, and must be unpacked first");
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
    io::refuse_kind("UTF-16 text");
  io::refuse_kind(start.size() <= 8 ? "truncated, or of another kind" : "of another kind");
}

Device resolved(std::optional<Device> device) {
  return backend_of(device ? *device : default_device()).device();
}

io::Members read_members(const FileSource& source, SeekableReader& file, Format format,
                         Device device, const LoadOptions& options) {
  if (format == Format::kIndex) {
    const auto* const path = std::get_if<std::string>(&source);
    if (path == nullptr)
      fail<ValueError>("it is JSON; an index of shards must be given by its path, to find them");
    return io::read_shards(file, *path, device, options);
  }
  io::Members members = (format == Format::kNpz    ? io::read_npz
                         : format == Format::kGguf ? io::read_gguf
                                                   : io::read_safetensors)(file, device, options);
  file.seek(file.size());
  return members;
}

/// The format that the options or the target's suffix choose. Error messages begin with `place`.
Format format_to_write(std::string_view place, const FileTarget& target,
                       const SaveOptions& options) {
  const std::string suffix = io::suffix_of(target);
  Format format = Format::kNpy;
  if (options.format) {
    format = static_cast<Format>(
        choice_of(place, "format", *options.format, {"npy", "npz", "safetensors"}));
  } else if (suffix == ".npz" || suffix == ".safetensors") {
    format = suffix == ".npz" ? Format::kNpz : Format::kSafetensors;
  } else if (suffix != ".npy" && io::names_a_format(suffix)) {
    fail<ValueError>(
        "{}: {} is another format's suffix; the name must end in .npy, or for a dict in .npz or "
        ".safetensors, unless `format` is given",
        place, suffix);
  }
  return format;
}

void check_options(std::string_view place, Format format, const SaveOptions& options) {
  if (format != Format::kSafetensors && !options.metadata.empty())
    fail<ValueError>("{}: only .safetensors holds metadata", place);
  if (format != Format::kNpz && options.compress)
    fail<ValueError>("{}: only .npz can be compressed", place);
}

}  // namespace

void io::refuse_kind(std::string_view what) {
  fail<ValueError>(
      "it is {}; the kinds that can be loaded are .npy, .npz, .safetensors, .gguf, and the JSON "
      "index of "
      "sharded safetensors",
      what);
}

Tensor load(const FileSource& source, std::optional<Device> device) {
  return io::reading("load", source, [&](SeekableReader& file) {
    if (format_of_contents(file) != Format::kNpy)
      fail<ValueError>("it is not a .npy file, but one of named arrays, which load_dict reads");
    return io::read_npy(file, resolved(device));
  });
}

TensorDict load_dict(const FileSource& source, std::optional<Device> device,
                     const LoadOptions& options) {
  return io::reading("load_dict", source, [&](SeekableReader& file) {
    const Format format = format_of_contents(file);
    if (format == Format::kNpy)
      fail<ValueError>("it is a .npy file, of one array, which load reads");
    return io::to_dict(read_members(source, file, format, resolved(device), options));
  });
}

std::variant<Tensor, io::Members> detail::load_any(const FileSource& source,
                                                   std::optional<Device> device,
                                                   const LoadOptions& options) {
  return io::reading("load", source, [&](SeekableReader& file) -> std::variant<Tensor, Members> {
    const Format format = format_of_contents(file);
    if (format != Format::kNpy)
      return read_members(source, file, format, resolved(device), options);
    if (options.names) fail<ValueError>("it is a .npy file, whose one array has no name");
    return io::read_npy(file, resolved(device));
  });
}

detail::TypedMetadata detail::load_typed_metadata(const FileSource& source) {
  return io::reading("load_metadata", source, [](SeekableReader& file) {
    const Format format = format_of_contents(file);
    if (format == Format::kNpy || format == Format::kNpz)
      fail<ValueError>("it is not a .safetensors file or a .gguf file");
    TypedMetadata metadata;
    if (format == Format::kGguf) {
      metadata = io::read_gguf_metadata(file);
    } else {
      for (const auto& [key, text] : format == Format::kIndex ? io::read_index_metadata(file)
                                                              : io::read_safetensors_metadata(file))
        metadata.emplace_back(key, MetadataValue{text});
    }
    // Rewind, so that the caller can load the arrays from the same stream next.
    file.seek(0);
    return metadata;
  });
}

Metadata load_metadata(const FileSource& source) {
  Metadata metadata;
  for (const auto& [key, value] : detail::load_typed_metadata(source))
    metadata.emplace(key, io::as_text(value));
  return metadata;
}

void save(const FileTarget& target, const Tensor& x, const SaveOptions& options) {
  const std::string place = io::place_of("save", target);
  if (format_to_write(place, target, options) != Format::kNpy)
    fail<ValueError>("{}: that format holds named arrays, so it takes a dict", place);
  check_options(place, Format::kNpy, options);
  const std::string preamble = io::naming(place, [&] { return io::npy_preamble(x); });
  const io::HostBytes elements(x);
  io::writing("save", target, [&](ByteSink write) {
    write(preamble);
    write(elements.view());
  });
}

void save(const FileTarget& target, const TensorDict& arrays, const SaveOptions& options) {
  const std::string place = io::place_of("save", target);
  const Format format = format_to_write(place, target, options);
  if (format == Format::kNpy) {
    fail<ValueError>(
        R"({}: for a dict, the name must end in .npz or .safetensors, or `format` must be "npz" )"
        R"(or "safetensors")",
        place);
  }
  check_options(place, format, options);
  if (!arrays.others.empty()) {
    fail<TypeError>("{}: {} is not an array, and would be lost; clear `others` to leave it out",
                    place, quote(arrays.others.begin()->first));
  }
  if (!arrays.quantized.empty()) {
    fail<TypeError>("{}: {} is quantised, and would be lost; clear `quantized` to leave it out",
                    place, quote(arrays.quantized.begin()->first));
  }
  std::set<std::string_view> names;
  for (const auto& [name, x] : arrays) {
    if (!names.insert(name).second)
      fail<ValueError>("{}: two arrays are named {}", place, quote(name));
  }
  io::writing("save", target, [&](ByteSink write) {
    format == Format::kNpz ? io::write_npz(write, arrays, options.compress)
                           : io::write_safetensors(write, arrays, options.metadata);
  });
}

}  // namespace numweft
