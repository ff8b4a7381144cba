// The length of a JSON header in 8 bytes, the header, and then the arrays with no gap between them.

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/backend.h"
#include "core/shapes.h"
#include "io/formats.h"

namespace numweft::io {
namespace {

using nlohmann::json;

/// In the order of DType.
constexpr std::array<std::string_view, kDTypeCount - 1> kDTypeNames{
    "BOOL", "I8",      "I16",     "I32", "I64",  "U8",  "U16", "U32",
    "U64",  "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64", "C64"};
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr size_t kLengthBytes = 8;
/// The format's own limit.
constexpr uint64_t kMostHeaderBytes = 100'000'000;
/// The header, an array's entry, and its shape.
constexpr int kMostDepth = 3;

struct Entry {
  std::string name;
  DType dtype;
  Dims shape;
  int64_t begin;
  int64_t end;
};

/// The keys of the outermost object, of which a parser would keep only the last of equals. Nesting
/// is refused here, before any memory is spent on it.
size_t count_keys(std::string_view text) {
  size_t keys = 0;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      i += c == '\\' ? 1 : 0;
      continue;
    }
    depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    if (depth > kMostDepth) fail<ValueError>("its header is nested more than {} deep", kMostDepth);
    keys += c == ':' && depth == 1 ? 1 : 0;
  }
  return keys;
}

/// Leaves the arrays' bytes in `file`.
json take_header(std::string_view& file) {
  if (file.size() < kLengthBytes) fail<ValueError>("it is truncated inside its header");
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kMostHeaderBytes)
    fail<ValueError>("its header claims {} bytes, and the limit is {}", length, kMostHeaderBytes);
  if (length > file.size() - kLengthBytes) fail<ValueError>("it is truncated inside its header");
  const std::string_view text = file.substr(kLengthBytes, length);
  file.remove_prefix(kLengthBytes + length);
  const size_t keys = count_keys(text);
  json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail<ValueError>("its header is not a JSON object");
  if (header.size() != keys) fail<ValueError>("its header gives one name twice");
  return header;
}

const json& field(const json& entry, const char* key) {
  if (!entry.is_object() || !entry.contains(key)) fail<ValueError>("it has no {}", key);
  return entry[key];
}

Dims counts(const json& entry, const char* key) {
  const json& list = field(entry, key);
  const auto is_count = [](const json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_count))
    fail<ValueError>("its {} is not a list of counts", key);
  return list.get<std::vector<int64_t>>();
}

Entry parse_entry(const std::string& name, const json& entry) {
  const json& type = field(entry, "dtype");
  const std::string type_name = type.is_string() ? type.get<std::string>() : type.dump();
  const auto* known = std::ranges::find(kDTypeNames, type_name);
  if (known == kDTypeNames.end()) fail<TypeError>("numweft has no dtype for {}", quote(type_name));
  const auto dtype = static_cast<DType>(known - kDTypeNames.begin());
  const Dims shape = counts(entry, "shape");
  check_shape("its shape is wrong", shape, dtype);
  const Dims offsets = counts(entry, "data_offsets");
  const int64_t bytes = element_count(shape) * itemsize(dtype);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes)
    fail<ValueError>("{} of shape {} takes {} bytes, but its offsets are {}", dtype, shape, bytes,
                     offsets);
  return {name, dtype, shape, offsets[0], offsets[1]};
}

/// In the order of their bytes, which they cover exactly.
std::vector<Entry> parse_entries(const json& header, int64_t data_bytes) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataKey) continue;
    entries.push_back(
        naming(quote(item.key()), [&] { return parse_entry(item.key(), item.value()); }));
  }
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.end > data_bytes)
      fail<ValueError>("it is truncated, or an offset is out of range: {} ends at byte {} of {}",
                       quote(entry.name), entry.end, data_bytes);
    if (entry.begin != covered)
      fail<ValueError>("{} starts at byte {}, and so {} at {}", quote(entry.name), entry.begin,
                       entry.begin < covered ? "overlaps the array that ends" : "leaves a gap",
                       covered);
    covered = entry.end;
  }
  if (covered != data_bytes)
    fail<ValueError>("its last {} bytes belong to no array", data_bytes - covered);
  return entries;
}

}  // namespace

TensorDict read_safetensors(std::string_view file, Device device) {
  const json header = take_header(file);
  TensorDict arrays;
  for (const Entry& entry : parse_entries(header, std::ssize(file))) {
    // Kernels rely on a bool being 0 or 1, which the cast sees to.
    const Tensor x = naming(quote(entry.name), [&] {
      return allocate_tensor("load", entry.shape, entry.dtype == bool_ ? uint8 : entry.dtype,
                             backend_of(device));
    });
    if (x.size() > 0) backend_of(x).upload(file.data() + entry.begin, x);
    arrays.emplace_back(entry.name, entry.dtype == bool_ ? x.astype(bool_) : x);
  }
  return arrays;
}

Metadata read_safetensors_metadata(std::string_view file) {
  const json given = take_header(file).value(kMetadataKey, json());
  if (given.is_null()) return {};
  if (!given.is_object() || !std::ranges::all_of(given, &json::is_string))
    fail<ValueError>("its metadata is not a map of strings");
  return given.get<Metadata>();
}

void write_safetensors(ByteSink write, const TensorDict& arrays, const Metadata& metadata) {
  // With the wider dtypes first, every array is aligned.
  TensorDict ordered = arrays;
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& named) { return itemsize(named.second.dtype()); });
  json header = json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const auto& [name, x] : ordered) {
    if (name == kMetadataKey)
      fail<ValueError>("the format keeps the name {} for itself", quote(name));
    if (x.dtype() == complex128)
      fail<TypeError>("{}: the format has no complex128, but .npz has", quote(name));
    header[name] = {{"dtype", kDTypeNames[static_cast<size_t>(x.dtype())]},
                    {"shape", std::vector(x.shape().begin(), x.shape().end())},
                    {"data_offsets", {offset, offset + x.nbytes()}}};
    offset += x.nbytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    fail<ValueError>("names and metadata must be UTF-8");
  }
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  if (length > kMostHeaderBytes)
    fail<ValueError>("the header would have {} bytes, and the limit is {}", length,
                     kMostHeaderBytes);
  write({reinterpret_cast<const char*>(&length), kLengthBytes});
  write(text);
  for (const auto& [name, x] : ordered) write(HostBytes(x).view());
}

}  // namespace numweft::io
