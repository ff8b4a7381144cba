#pragma once

// Text files that may be gzipped.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace numweft::io {

/// The lines of a file, which end in LF, CRLF or CR. It holds only a few at a time.
class TextLines {
 public:
  static constexpr size_t kLongestLine = size_t{1} << 20;

  explicit TextLines(SeekableReader& file);
  TextLines(const TextLines&) = delete;
  TextLines& operator=(const TextLines&) = delete;
  ~TextLines();

  /// The next line, or nothing at the end of the file. The view is valid until the next call.
  std::optional<std::string_view> next();
  /// The number of the line that `next` last returned, counted from 1.
  int64_t number() const { return number_; }

 private:
  class Inflater;

  /// False at the end of the file.
  bool read_more();

  ByteReader& file_;
  /// Null unless the file is gzipped.
  std::unique_ptr<Inflater> inflater_;
  /// What has been read of the text. `rest_` is the end of it that has not been given out.
  std::string text_;
  std::string_view rest_;
  int64_t number_ = 0;
};

/// Writes what `produce` gives as a gzip file.
void write_gzipped(ByteSink write, FunctionRef<void(ByteSink)> produce);

}  // namespace numweft::io
