// Reading files, and replacing them atomically.

#pragma once

#include <cstdint>
#include <ctime>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "base/function_ref.h"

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

/// Bytes that can be read from any position. Short reads go through a buffer.
class SeekableReader : public ByteReader {
 public:
  virtual int64_t size() const = 0;
  int64_t position() const { return position_; }
  void seek(int64_t position) { position_ = position; }
  int64_t remaining() const final { return size() - position_; }
  void read(void* destination, int64_t bytes) final;
  /// Returns the next bytes without advancing the position.
  std::string peek(int64_t most_bytes);

  /// To be called after the last read. It throws if what was read cannot be trusted.
  virtual void finish() = 0;

 private:
  /// Reads all the bytes, or throws.
  virtual void read_at(int64_t offset, char* destination, int64_t bytes) = 0;

  int64_t position_ = 0;
  std::string buffer_;
  int64_t buffer_start_ = 0;
};

/// A regular file, open for reading. Failures are OSErrors that name the operation and the path.
/// It is never mapped into memory, as that kills the process with SIGBUS if the file shrinks.
class InputFile final : public SeekableReader {
 public:
  InputFile(std::string_view operation, const std::string& path);

  int64_t size() const override { return size_; }
  /// Throws if the file has been written since it was opened: old and new bytes might be mixed.
  void finish() override;

 private:
  void read_at(int64_t offset, char* destination, int64_t bytes) override;

  NamedPath path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
  std::timespec modified_{};
};

/// Takes the next bytes of a file. It never throws: a failure is reported at the end.
using ByteSink = FunctionRef<void(std::string_view)>;

enum class Durability : uint8_t {
  /// The new file is flushed to disk before it is renamed into place.
  kSynced,
  /// The file is not flushed. This suits files whose readers detect damage, such as a cache.
  kDisposable,
};

/// Writes what `produce` gives to a new file and renames it, so that `path` is always whole: the
/// old file or the new one. A link is followed, and the old file's owner and permissions are kept.
/// If this user cannot give that owner, the finished file is copied over the old one instead.
void replace_file(std::string_view operation, const std::string& path,
                  FunctionRef<void(ByteSink)> produce, Durability durability);
void replace_file(std::string_view operation, const std::string& path,
                  std::initializer_list<std::string_view> pieces, Durability durability);

}  // namespace numweft
