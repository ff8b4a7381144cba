// The safetensors format: the length of a JSON header in 8 bytes, the header, and then the arrays
// with no gap between them.

#include <algorithm>
#include <array>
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
/// A header's JSON nests three deep: the header, an array's entry, and its shape.
constexpr int kMostDepth = 3;

struct Entry {
  std::string name;
  std::string type_name;
  /// Unset if numweft has no dtype for `type_name`.
  std::optional<DType> dtype;
  Dims shape;
  int64_t begin;
  int64_t end;
};

/// Reads and parses the header, and leaves the file at the start of the arrays' bytes.
json take_header(SeekableReader& file) {
  if (std::cmp_less(file.remaining(), kLengthBytes))
    fail<ValueError>("it is truncated inside its header");
  uint64_t length = 0;
  file.read(&length, kLengthBytes);
  if (length > kMostHeaderBytes)
    fail<ValueError>("its header claims {} bytes, and the limit is {}", length, kMostHeaderBytes);
  if (std::cmp_greater(length, file.remaining()))
    fail<ValueError>("it is truncated inside its header");
  const std::string text = file.read_text(static_cast<int64_t>(length));
  const size_t keys = count_json_keys(text, 1, kMostDepth);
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
  if (!type.is_string()) fail<ValueError>("its dtype is not a string");
  const auto type_name = type.get<std::string>();
  const Dims shape = counts(entry, "shape");
  const Dims offsets = counts(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0])
    fail<ValueError>("its offsets {} are not a start and an end", offsets);
  const auto* known = std::ranges::find(kDTypeNames, type_name);
  if (known == kDTypeNames.end()) return {name, type_name, {}, shape, offsets[0], offsets[1]};
  const auto dtype = static_cast<DType>(known - kDTypeNames.begin());
  check_shape("its shape is wrong", shape, dtype);
  const int64_t bytes = element_count(shape) * itemsize(dtype);
  if (offsets[1] - offsets[0] != bytes)
    fail<ValueError>("{} of shape {} takes {} bytes, but its offsets are {}", dtype, shape, bytes,
                     offsets);
  return {name, type_name, dtype, shape, offsets[0], offsets[1]};
}

/// Returns the entries in the order of their offsets, after checking that they cover the data with
/// no gap or overlap.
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

Member read_entry(ByteReader& file, const Entry& entry, Device device) {
  if (entry.dtype) return read_elements(file, entry.shape, *entry.dtype, device);
  OtherMember other{fmt::format("numweft has no dtype for {}", quote(entry.type_name)), {}};
  other.strings.push_back(file.read_text(entry.end - entry.begin));
  return other;
}

}  // namespace

size_t count_json_keys(std::string_view text, int depth, int most_depth) {
  size_t keys = 0;
  int level = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      i += c == '\\' ? 1 : 0;
      continue;
    }
    level += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    if (level > most_depth) fail<ValueError>("its JSON is nested more than {} deep", most_depth);
    keys += c == ':' && level == depth ? 1 : 0;
  }
  return keys;
}

Members read_safetensors(SeekableReader& file, Device device, const LoadOptions& options) {
  const json header = take_header(file);
  const int64_t origin = file.position();
  const std::vector<Entry> entries = parse_entries(header, file.remaining());
  std::vector<std::string_view> names(entries.size());
  std::ranges::transform(entries, names.begin(), &Entry::name);
  Members members;
  for (const size_t i : select_members(names, options)) {
    file.seek(origin + entries[i].begin);
    members.emplace_back(
        names[i], naming(quote(names[i]), [&] { return read_entry(file, entries[i], device); }));
  }
  return members;
}

Metadata read_safetensors_metadata(SeekableReader& file) {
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
