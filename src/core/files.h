#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace numweft {

/// Bytes that are read in order.
class ByteReader {
 public:
  ByteReader() = default;
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;
  virtual ~ByteReader() = default;

  /// The bytes that have not been read.
  virtual int64_t remaining() const = 0;
  virtual void read(void* destination, int64_t bytes) = 0;
  std::string read_text(int64_t bytes);
};

/// A regular file, open for reading. Failures are OSErrors that name the operation and the path.
class InputFile final : public ByteReader {
 public:
  InputFile(std::string_view operation, const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() override;

  int64_t remaining() const override { return size_ - position_; }
  void read(void* destination, int64_t bytes) override;
  void rewind() { position_ = 0; }

  /// The whole file, mapped into memory until it is closed.
  std::string_view mapped();

 private:
  std::string_view operation_;
  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
  int64_t position_ = 0;
  void* mapping_ = nullptr;
};

/// Takes the next bytes of a file. It never throws: a failure is reported at the end.
using ByteSink = FunctionRef<void(std::string_view)>;

enum class Durability : uint8_t {
  /// On disk before it takes the name.
  kSynced,
  /// For files whose readers notice damage.
  kDisposable,
};

/// Writes what `produce` gives under a temporary name and renames it, so that `path` is always
/// whole: the old file or the new one. A link is followed, and the old file's permissions are kept.
void replace_file(std::string_view operation, const std::string& path,
                  FunctionRef<void(ByteSink)> produce, Durability durability);
void replace_file(std::string_view operation, const std::string& path,
                  std::initializer_list<std::string_view> pieces, Durability durability);

}  // namespace numweft
