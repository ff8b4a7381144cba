#include "onnx/stored_tensors.h"

#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "base/files.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "io/formats.h"

namespace numweft::onnx {
namespace {

namespace fs = std::filesystem;

class MemoryReader final : public ByteReader {
 public:
  explicit MemoryReader(std::string_view bytes) : rest_(bytes) {}

  int64_t remaining() const override { return std::ssize(rest_); }
  void read(void* destination, int64_t bytes) override {
    rest_.remove_prefix(rest_.copy(static_cast<char*>(destination), bytes));
  }

 private:
  std::string_view rest_;
};

/// The low `width` bytes of each number. The schema lists narrow elements in wider fields.
template <class Field>
std::string low_bytes(const Field& numbers, size_t width) {
  std::string bytes(numbers.size() * width, 0);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * width], &numbers[i], width);
  return bytes;
}

int64_t parse_count(const std::string& key, const std::string& text) {
  int64_t count = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0)
    fail<ValueError>("the {} of its external data is {}", key, quote(text));
  return count;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The real path of the file that `location` names.
fs::path path_beside(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  const auto refuse = [&] {
    fail<ValueError>("the path of its external data, {}, leaves the model's folder",
                     quote(location));
  };
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos)
    refuse();
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    throw OSError(
        fmt::format("onnx.load: {}, which holds weights of {}: {}",
                    quote((folder / relative).string()), quote(model.string()), error.message()),
        error.value());
  }
  // In a download cache the model and its data are both links into one other folder.
  const fs::path real_model = fs::canonical(model, error);
  if (!is_inside(file, folder) && (error || file.parent_path() != real_model.parent_path()))
    refuse();
  return file;
}

}  // namespace

DType dtype_from_code(int64_t code) {
  static const std::map<int64_t, DType> kDTypes{
      {1, float32},        {2, uint8},       {3, int8},       {4, uint16},      {5, int16},
      {6, int32},          {7, int64},       {9, bool_},      {10, float16},    {11, float64},
      {12, uint32},        {13, uint64},     {14, complex64}, {15, complex128}, {16, bfloat16},
      {17, float8_e4m3fn}, {19, float8_e5m2}};
  if (const auto found = kDTypes.find(code); found != kDTypes.end()) return found->second;
  const bool has_name =
      code == static_cast<int>(code) && proto::TensorProto::DataType_IsValid(code);
  fail<TypeError>("numweft has no dtype for ONNX's {}",
                  has_name ? proto::TensorProto::DataType_Name(static_cast<int>(code))
                           : fmt::format("type {}", code));
}

StoredTensor::StoredTensor(const proto::TensorProto& message, const fs::path& model)
    : dtype(dtype_from_code(message.data_type())), message_(&message) {
  try {
    for (const int64_t size : message.dims()) shape.push_back(size);
    check_shape("its shape", shape, dtype);
    const int64_t bytes = element_count(shape) * itemsize(dtype);
    if (message.has_segment()) fail<ValueError>("it is in segments, which are not supported");
    if (message.data_location() == proto::TensorProto::EXTERNAL) {
      find_external_data(model, bytes);
      return;
    }
    const int64_t held = message.has_raw_data() ? std::ssize(message.raw_data())
                                                : listed_numbers() * itemsize(real_dtype(dtype));
    if (held != bytes)
      fail<ValueError>("{} of shape {} takes {} bytes, but it has {}", dtype, shape, bytes, held);
  } catch (const ValueError& error) {
    fail<ValueError>("tensor {}: {}", quote(message.name()), error.what());
  }
}

void StoredTensor::find_external_data(const fs::path& model, int64_t bytes) {
  std::string location;
  for (const proto::StringStringEntryProto& entry : message_->external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset_ = parse_count(entry.key(), entry.value());
    if (entry.key() == "length" && parse_count(entry.key(), entry.value()) != bytes) {
      fail<ValueError>("{} of shape {} takes {} bytes, but it has {}", dtype, shape, bytes,
                       entry.value());
    }
  }
  external_path_ = path_beside(model, location);
  const int64_t size = InputFile("onnx.load", external_path_).size();
  if (offset_ > size || bytes > size - offset_) {
    fail<ValueError>("it takes {} bytes from offset {}, but {} is cut short at {}", bytes, offset_,
                     quote(location), size);
  }
}

int64_t StoredTensor::listed_numbers() const {
  const DType part = real_dtype(dtype);
  if (part == float32) return message_->float_data_size();
  if (part == float64) return message_->double_data_size();
  if (part == int64) return message_->int64_data_size();
  return part == uint32 || part == uint64 ? message_->uint64_data_size()
                                          : message_->int32_data_size();
}

Tensor StoredTensor::read(Device device) const {
  if (!external_path_.empty()) {
    InputFile file("onnx.load", external_path_);
    file.seek(offset_);
    Tensor x = io::read_elements(file, shape, dtype, device);
    file.finish();
    return x;
  }
  const DType part = real_dtype(dtype);
  const size_t width = itemsize(part);
  const std::string listed = message_->has_raw_data() ? ""
                             : part == float32        ? low_bytes(message_->float_data(), width)
                             : part == float64        ? low_bytes(message_->double_data(), width)
                             : part == int64          ? low_bytes(message_->int64_data(), width)
                             : part == uint32 || part == uint64
                                 ? low_bytes(message_->uint64_data(), width)
                                 : low_bytes(message_->int32_data(), width);
  MemoryReader reader(message_->has_raw_data() ? message_->raw_data() : listed);
  return io::read_elements(reader, shape, dtype, device);
}

}  // namespace numweft::onnx
