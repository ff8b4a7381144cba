// The GGUF format of llama.cpp, versions 2 and 3: a header of typed key-value pairs, a list of the
// arrays, and then their bytes, each at a multiple of an alignment.
//
// The whole header is checked against the file's size first, in a pass that keeps no value. Only
// then is anything allocated by a size that the file gives.

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "core/shapes.h"
#include "io/formats.h"

namespace numweft::io {
namespace {

using detail::MetadataValue;
using detail::TypedMetadata;

// The limits are several times what the largest vocabularies need.
constexpr int64_t kMostHeaderBytes = 100'000'000;
constexpr int64_t kMostValues = 1 << 23;
constexpr int64_t kMostEntries = 1 << 20;
constexpr int kMostDepth = 8;
constexpr uint64_t kDefaultAlignment = 32;

// NOLINTNEXTLINE(performance-enum-size): the file's own width
enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};
/// The fewest bytes that a value of each type takes.
constexpr std::array<int64_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

/// How an array's elements are stored: as a dtype, or in the blocks of a quantised format.
struct ElementType {
  uint32_t code;
  std::string_view name;
  std::optional<DType> dtype{};
  bool is_quantized = false;
};

constexpr std::array kElementTypes = std::to_array<ElementType>({
    {0, "f32", float32},
    {1, "f16", float16},
    {30, "bf16", bfloat16},
    {28, "f64", float64},
    {24, "i8", int8},
    {25, "i16", int16},
    {26, "i32", int32},
    {27, "i64", int64},
    {2, "q4_0", {}, true},
    {3, "q4_1", {}, true},
    {6, "q5_0", {}, true},
    {7, "q5_1", {}, true},
    {8, "q8_0", {}, true},
    {12, "q4_k", {}, true},
    {13, "q5_k", {}, true},
    {14, "q6_k", {}, true},
    {39, "mxfp4", {}, true},
    // The rest are here to be named in an error.
    {9, "q8_1"},
    {10, "q2_k"},
    {11, "q3_k"},
    {15, "q8_k"},
    {16, "iq2_xxs"},
    {17, "iq2_xs"},
    {18, "iq3_xxs"},
    {19, "iq1_s"},
    {20, "iq4_nl"},
    {21, "iq3_s"},
    {22, "iq2_s"},
    {23, "iq4_xs"},
    {29, "iq1_m"},
    {34, "tq1_0"},
    {35, "tq2_0"},
    {40, "nvfp4"},
    {41, "q1_0"},
});

struct Entry {
  std::string name;
  ElementType type;
  /// For a quantised format, the last axis counts bytes.
  Dims stored_shape;
  /// From the start of the arrays' bytes.
  uint64_t offset;
  /// It is 0 for a format that we lack.
  int64_t bytes = 0;
};

/// Reads the header's fields, and refuses any that reaches past the file's end.
class HeaderReader {
 public:
  explicit HeaderReader(SeekableReader& file) : file_(file) {}

  template <class T>
  T number() {
    require(1, sizeof(T));
    T value{};
    file_.read(&value, sizeof value);
    return value;
  }

  /// Checks a count of things that take at least `bytes` each.
  int64_t fitting(uint64_t count, int64_t bytes, std::string_view what, int64_t most) const {
    if (std::cmp_greater(count, file_.remaining() / bytes))
      fail<ValueError>("it is truncated, or claims more than it holds: {} {} in the {} bytes left",
                       count, what, file_.remaining());
    if (std::cmp_greater(count, most))
      fail<ValueError>("it has {} {}, and the limit is {}", count, what, most);
    return static_cast<int64_t>(count);
  }

  std::string text(bool is_kept = true) {
    const int64_t length = fitting(number<uint64_t>(), 1, "bytes of text", kMostHeaderBytes);
    require(length, 1);
    if (is_kept) return file_.read_text(length);
    file_.seek(file_.position() + length);
    return {};
  }

  ValueType value_type() {
    const auto code = number<uint32_t>();
    if (code >= kValueBytes.size()) fail<ValueError>("{} is not a type of value", code);
    return static_cast<ValueType>(code);
  }

  /// Unless `is_kept`, a string or an array is checked and passed over, and comes back empty.
  MetadataValue value(ValueType type, bool is_kept, int depth = 0) {
    switch (type) {
      case ValueType::kUint8: return {uint64_t{number<uint8_t>()}};
      case ValueType::kInt8: return {int64_t{number<int8_t>()}};
      case ValueType::kUint16: return {uint64_t{number<uint16_t>()}};
      case ValueType::kInt16: return {int64_t{number<int16_t>()}};
      case ValueType::kUint32: return {uint64_t{number<uint32_t>()}};
      case ValueType::kInt32: return {int64_t{number<int32_t>()}};
      case ValueType::kUint64: return {number<uint64_t>()};
      case ValueType::kInt64: return {number<int64_t>()};
      case ValueType::kFloat32: return {double{number<float>()}};
      case ValueType::kFloat64: return {number<double>()};
      case ValueType::kBool: return {number<uint8_t>() != 0};
      case ValueType::kString: return {text(is_kept)};
      default: return {items(is_kept, depth + 1)};
    }
  }

 private:
  void require(int64_t count, int64_t bytes) const {
    if (count * bytes > file_.remaining()) fail<ValueError>("it is truncated inside its header");
    if (file_.position() + count * bytes > kMostHeaderBytes)
      fail<ValueError>("its header is longer than the limit of {} bytes", kMostHeaderBytes);
  }

  std::vector<MetadataValue> items(bool is_kept, int depth) {
    if (depth > kMostDepth) fail<ValueError>("its arrays are nested more than {} deep", kMostDepth);
    const ValueType type = value_type();
    const int64_t bytes = kValueBytes[static_cast<size_t>(type)];
    const int64_t count = fitting(number<uint64_t>(), bytes, "values", kMostValues);
    values_ += count;
    if (values_ > kMostValues) fail<ValueError>("its metadata has over {} values", kMostValues);
    std::vector<MetadataValue> found;
    if (!is_kept && type != ValueType::kString && type != ValueType::kArray) {
      require(count, bytes);
      file_.seek(file_.position() + count * bytes);
      return found;
    }
    for (int64_t i = 0; i < count; ++i) {
      MetadataValue item = value(type, is_kept, depth);
      if (is_kept) found.push_back(std::move(item));
    }
    return found;
  }

  SeekableReader& file_;
  int64_t values_ = 0;
};

void check_version(uint32_t version) {
  if (version != 0 && version % (1 << 16) == 0)
    fail<ValueError>("it is a big-endian GGUF file, and only little-endian ones can be read");
  if (version != 2 && version != 3)
    fail<ValueError>("it is GGUF version {}, and only versions 2 and 3 can be read", version);
}

/// What follows an array's name in the list.
void read_description(HeaderReader& reader, Entry& entry) {
  const auto rank = reader.number<uint32_t>();
  if (rank > kMaxDimensions)
    fail<ValueError>("it has {} dimensions, and the limit is {}", rank, kMaxDimensions);
  Dims& shape = entry.stored_shape;
  for (uint32_t i = 0; i < rank; ++i) {
    const auto size = reader.number<uint64_t>();
    if (size > INT64_MAX) fail<ValueError>("it claims a dimension of {}", size);
    // The file lists the contiguous axis first.
    shape.insert(0, static_cast<int64_t>(size));
  }
  const auto code = reader.number<uint32_t>();
  const auto* const known = std::ranges::find(kElementTypes, code, &ElementType::code);
  entry.type = known != kElementTypes.end() ? *known : ElementType{code, ""};
  entry.offset = reader.number<uint64_t>();
  check_shape("its shape is wrong", shape, entry.type.dtype.value_or(float32));
  if (entry.type.is_quantized) {
    const BlockSize block = block_size(entry.type.name);
    if (shape.empty() || shape.back() % block.weights != 0)
      fail<ValueError>("its shape {} does not have whole {} blocks of {} in each row", shape,
                       entry.type.name, block.weights);
    shape.back() = shape.back() / block.weights * block.bytes;
  }
  if (entry.type.dtype || entry.type.is_quantized)
    entry.bytes = element_count(shape) * itemsize(entry.type.dtype.value_or(uint8));
}

/// Checks that the arrays lie in the file, and that no two share bytes.
void check_places(const std::vector<Entry>& entries, int64_t data_bytes, uint64_t alignment) {
  std::vector<const Entry*> placed;
  std::set<std::string_view> names;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second)
      fail<ValueError>("two of its arrays are named {}", quote(entry.name));
    if (std::cmp_greater(entry.offset, data_bytes) ||
        entry.bytes > data_bytes - static_cast<int64_t>(entry.offset))
      fail<ValueError>(
          "it is truncated, or claims more than it holds: {} takes {} bytes from byte {} of {}",
          quote(entry.name), entry.bytes, entry.offset, data_bytes);
    if (entry.offset % alignment != 0)
      fail<ValueError>("{} starts at byte {}, which is not a multiple of the alignment, {}",
                       quote(entry.name), entry.offset, alignment);
    if (entry.bytes > 0) placed.push_back(&entry);
  }
  std::ranges::stable_sort(placed, {}, &Entry::offset);
  const auto overlap = std::ranges::adjacent_find(
      placed, [](const Entry* a, const Entry* b) { return a->offset + a->bytes > b->offset; });
  if (overlap != placed.end())
    fail<ValueError>("{} overlaps {}", quote(overlap[1]->name), quote(overlap[0]->name));
}

struct Header {
  TypedMetadata metadata;
  std::vector<Entry> entries;
  /// Where the arrays' bytes start.
  int64_t origin = 0;
};

Header read_header(SeekableReader& file, bool keeps_values) {
  // The fewest bytes of a key with its value, and of an array's description.
  constexpr int64_t kPairBytes = 13;
  constexpr int64_t kDescriptionBytes = 24;
  file.seek(kGgufMagic.size());
  HeaderReader reader(file);
  check_version(reader.number<uint32_t>());
  const auto claimed_arrays = reader.number<uint64_t>();
  const int64_t pairs = reader.fitting(reader.number<uint64_t>(), kPairBytes, "keys", kMostEntries);
  const int64_t arrays = reader.fitting(claimed_arrays, kDescriptionBytes, "arrays", kMostEntries);

  Header header;
  uint64_t alignment = kDefaultAlignment;
  std::set<std::string> keys;
  for (int64_t i = 0; i < pairs; ++i) {
    const std::string key = reader.text();
    if (!keys.insert(key).second) fail<ValueError>("its metadata gives {} twice", quote(key));
    MetadataValue value =
        naming(quote(key), [&] { return reader.value(reader.value_type(), keeps_values); });
    if (key == "general.alignment") {
      const auto* const given = std::get_if<uint64_t>(&value.value);
      if (given == nullptr || !std::has_single_bit(*given) || *given > UINT32_MAX)
        fail<ValueError>("its general.alignment is not a power of two that fits 32 bits");
      alignment = *given;
    }
    if (keeps_values) header.metadata.emplace_back(key, std::move(value));
  }
  for (int64_t i = 0; i < arrays; ++i) {
    Entry& entry = header.entries.emplace_back(Entry{.name = reader.text()});
    naming(quote(entry.name), [&] { read_description(reader, entry); });
  }
  header.origin = round_up(file.position(), static_cast<int64_t>(alignment));
  check_places(header.entries, std::max<int64_t>(file.size() - header.origin, 0), alignment);
  return header;
}

void require_known(const Entry& entry) {
  if (entry.type.dtype || entry.type.is_quantized) return;
  std::string formats;
  for (const ElementType& type : kElementTypes) {
    if (type.is_quantized) formats += fmt::format("{}{}", formats.empty() ? "" : ", ", type.name);
  }
  fail<ValueError>("{} is in the format {}, which numweft lacks; it has {}", quote(entry.name),
                   entry.type.name.empty() ? fmt::format("number {}", entry.type.code)
                                           : std::string(entry.type.name),
                   formats);
}

Member read_entry(ByteReader& file, const Entry& entry, Device device) {
  const Dims& shape = entry.stored_shape;
  const Tensor stored = read_elements(file, shape, entry.type.dtype.value_or(uint8), device);
  if (!entry.type.is_quantized) return stored;
  if (shape.size() > 1) return QuantizedTensor::from_blocks(stored, entry.type.name);
  return QuantizedTensor::from_blocks(stored[newaxis], entry.type.name).dequantize()[0];
}

nlohmann::json to_json(const MetadataValue& given) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::vector<MetadataValue>>) {
          nlohmann::json items = nlohmann::json::array();
          for (const MetadataValue& item : value) items.push_back(to_json(item));
          return items;
        } else {
          return nlohmann::json(value);
        }
      },
      given.value);
}

}  // namespace

Members read_gguf(SeekableReader& file, Device device, const LoadOptions& options) {
  const Header header = read_header(file, false);
  std::vector<std::string_view> names(header.entries.size());
  std::ranges::transform(header.entries, names.begin(), &Entry::name);
  const std::vector<size_t> chosen = select_members(names, options);
  for (const size_t i : chosen) require_known(header.entries[i]);
  Members members;
  for (const size_t i : chosen) {
    const Entry& entry = header.entries[i];
    if (entry.bytes > 0) file.seek(header.origin + static_cast<int64_t>(entry.offset));
    members.emplace_back(
        entry.name, naming(quote(entry.name), [&] { return read_entry(file, entry, device); }));
  }
  return members;
}

TypedMetadata read_gguf_metadata(SeekableReader& file) {
  read_header(file, false);
  return read_header(file, true).metadata;
}

std::string as_text(const MetadataValue& value) {
  if (const auto* const text = std::get_if<std::string>(&value.value)) return *text;
  return to_json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace numweft::io
