// Which format a file has: by its first bytes when it is read, and by its name when it is written.

#include "numweft/io.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/backend.h"
#include "io/formats.h"
#include "numweft/manipulation.h"

namespace numweft {
namespace {

enum class Format : uint8_t { kNpy, kNpz, kSafetensors };

Format format_of_name(std::string_view name) {
  const std::string path = lowered(name);
  return path.ends_with(".npz")           ? Format::kNpz
         : path.ends_with(".safetensors") ? Format::kSafetensors
                                          : Format::kNpy;
}

Format format_of_contents(InputFile& file, const std::string& path) {
  const std::string start = file.read_text(std::min<int64_t>(file.remaining(), 24));
  file.rewind();
  if (start.empty()) fail<ValueError>("it is empty");
  if (start.starts_with(io::kNpyMagic)) return Format::kNpy;
  // Its header's length may spell anything, so this comes before the other signatures.
  if (start.size() > 8 && start[7] == 0 && start[8] == '{') return Format::kSafetensors;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::kNpz;
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0)
    fail<ValueError>("it is a pickle, which could run any code, and so is never read");
  if (start.starts_with("version https://git-lfs"))
    fail<ValueError>("it is a Git LFS pointer; `git lfs pull` fetches the file itself");
  return format_of_name(path);
}

std::string place_of(std::string_view operation, const std::string& path) {
  return fmt::format("{}: {}", operation, quote(path));
}

/// `read` takes the open file and its format.
template <class Read>
auto reading(std::string_view operation, const std::string& path, const Read& read) {
  InputFile file(operation, path);
  return io::naming(place_of(operation, path),
                    [&] { return read(file, format_of_contents(file, path)); });
}

Device resolved(std::optional<Device> device) {
  return backend_of(device ? *device : default_device()).device();
}

TensorDict read_dict(InputFile& file, Format format, Device device) {
  return (format == Format::kNpz ? io::read_npz : io::read_safetensors)(file.mapped(), device);
}

}  // namespace

io::HostBytes::HostBytes(const Tensor& x) : host_(ascontiguousarray(x.to_device(Device()))) {}

bool TensorDict::contains(std::string_view name) const {
  return std::ranges::find(*this, name, &value_type::first) != end();
}

const Tensor& TensorDict::at(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &value_type::first);
  if (found == end()) fail<ValueError>("none of the {} arrays is named {}", size(), quote(name));
  return found->second;
}

Tensor load(const std::string& path, std::optional<Device> device) {
  return reading("load", path, [&](InputFile& file, Format format) {
    if (format != Format::kNpy)
      fail<ValueError>("it is not a .npy file, but one of named arrays, which load_dict reads");
    return io::read_npy(file, resolved(device));
  });
}

TensorDict load_dict(const std::string& path, std::optional<Device> device) {
  return reading("load_dict", path, [&](InputFile& file, Format format) {
    if (format == Format::kNpy) fail<ValueError>("it is not a .npz or a .safetensors file");
    return read_dict(file, format, resolved(device));
  });
}

std::variant<Tensor, TensorDict> detail::load_any(const std::string& path,
                                                  std::optional<Device> device) {
  return reading("load", path,
                 [&](InputFile& file, Format format) -> std::variant<Tensor, TensorDict> {
                   if (format == Format::kNpy) return io::read_npy(file, resolved(device));
                   return read_dict(file, format, resolved(device));
                 });
}

Metadata load_metadata(const std::string& path) {
  return reading("load_metadata", path, [](InputFile& file, Format format) {
    if (format != Format::kSafetensors) fail<ValueError>("it is not a .safetensors file");
    return io::read_safetensors_metadata(file.mapped());
  });
}

void save(const std::string& path, const Tensor& x) {
  const std::string preamble = io::naming(place_of("save", path), [&] {
    if (format_of_name(path) != Format::kNpy)
      fail<ValueError>("that format holds named arrays, so it takes a dict");
    return io::npy_preamble(x);
  });
  replace_file("save", path, {preamble, io::HostBytes(x).view()}, Durability::kSynced);
}

void save(const std::string& path, const TensorDict& arrays, const SaveOptions& options) {
  const Format format = format_of_name(path);
  const std::string place = place_of("save", path);
  if (format == Format::kNpy)
    fail<ValueError>("{}: for a dict, the name must end in .npz or .safetensors", place);
  if (format == Format::kNpz && !options.metadata.empty())
    fail<ValueError>("{}: only .safetensors holds metadata", place);
  if (format != Format::kNpz && options.compress)
    fail<ValueError>("{}: only .npz can be compressed", place);
  std::set<std::string_view> names;
  for (const auto& [name, x] : arrays) {
    if (!names.insert(name).second)
      fail<ValueError>("{}: two arrays are named {}", place, quote(name));
  }
  const auto produce = [&](ByteSink write) {
    io::naming(place, [&] {
      format == Format::kNpz ? io::write_npz(write, arrays, options.compress)
                             : io::write_safetensors(write, arrays, options.metadata);
    });
  };
  replace_file("save", path, produce, Durability::kSynced);
}

}  // namespace numweft
