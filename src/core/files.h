#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace numweft {

/// A regular file, open for reading. Failures are OSErrors that name the operation and the path.
class InputFile {
 public:
  InputFile(std::string_view operation, const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// The bytes that have not been read.
  int64_t remaining() const { return remaining_; }

  void read(void* destination, int64_t bytes);
  std::string read_text(int64_t bytes);

 private:
  std::string_view operation_;
  std::string path_;
  int descriptor_;
  int64_t remaining_ = 0;
};

enum class Durability : uint8_t {
  /// On disk before it takes the name.
  kSynced,
  /// For files whose readers notice damage.
  kDisposable,
};

/// Writes `pieces` under a temporary name and renames it, so that `path` is always whole: the old
/// file or the new one. A link is followed, and the old file's permissions are kept.
void replace_file(std::string_view operation, const std::string& path,
                  std::initializer_list<std::string_view> pieces, Durability durability);

}  // namespace numweft
