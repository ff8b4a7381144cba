#include "io/text_lines.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "base/errors.h"

namespace numweft::io {
namespace {

constexpr std::string_view kGzipMagic = "\x1F\x8B\x08";
/// With 16 added to the window's bits, zlib reads and writes gzip's header and checksum itself.
constexpr int kGzipWindowBits = MAX_WBITS + 16;
constexpr int64_t kChunk = 1 << 16;

void set_input(z_stream& stream, std::string_view bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
}

/// Appends to `text` what one call of inflate or deflate gives, and returns its status.
int append_output(z_stream& stream, int (*step)(z_stream*, int), int flush, std::string& text) {
  const size_t before = text.size();
  text.resize(before + kChunk);
  stream.next_out = reinterpret_cast<Bytef*>(text.data() + before);
  stream.avail_out = kChunk;
  const int status = step(&stream, flush);
  text.erase(text.size() - stream.avail_out);
  return status;
}

}  // namespace

class TextLines::Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Inflates more of the file onto `text`, and returns false at its end. A gzip file may have
  /// several members, each followed by zero padding.
  bool append_to(std::string& text, ByteReader& file) {
    if (stream_.avail_in == 0) {
      input_ = file.read_text(std::min(file.remaining(), kChunk));
      set_input(stream_, input_);
    }
    if (is_between_members_) {
      if (stream_.avail_in == 0) return false;
      for (; stream_.avail_in > 0 && *stream_.next_in == 0; --stream_.avail_in) ++stream_.next_in;
      if (stream_.avail_in == 0) return true;
      inflateReset(&stream_);
    }
    const int status = append_output(stream_, inflate, Z_NO_FLUSH, text);
    is_between_members_ = status == Z_STREAM_END;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_BUF_ERROR) fail<ValueError>("its gzip data is cut short");
    if (status != Z_OK && status != Z_STREAM_END)
      fail<ValueError>("its gzip data is damaged: {}", stream_.msg != nullptr ? stream_.msg : "");
    return true;
  }

 private:
  z_stream stream_{};
  std::string input_;
  bool is_between_members_ = false;
};

TextLines::TextLines(SeekableReader& file) : file_(file) {
  if (file.peek(kGzipMagic.size()) == kGzipMagic) inflater_ = std::make_unique<Inflater>();
}

TextLines::~TextLines() = default;

bool TextLines::read_more() {
  text_.erase(0, text_.size() - rest_.size());
  const bool has_more = inflater_ ? inflater_->append_to(text_, file_) : file_.remaining() > 0;
  if (!inflater_) text_ += file_.read_text(std::min(file_.remaining(), kChunk));
  rest_ = text_;
  return has_more;
}

std::optional<std::string_view> TextLines::next() {
  size_t length = 0;
  // A CR at the very end may have its LF in the next chunk.
  do {
    const size_t limit = std::min(rest_.size(), kLongestLine + 1);
    while (length < limit && rest_[length] != '\n' && rest_[length] != '\r') ++length;
    if (length > kLongestLine)
      fail<ValueError>("line {} is longer than {} bytes", number_ + 1, kLongestLine);
  } while (length + 1 >= rest_.size() && read_more());
  if (rest_.empty()) return std::nullopt;
  const std::string_view line = rest_.substr(0, length);
  rest_.remove_prefix(std::min(rest_.size(), length + (rest_.substr(length, 2) == "\r\n" ? 2 : 1)));
  ++number_;
  return line;
}

void write_gzipped(ByteSink write, FunctionRef<void(ByteSink)> produce) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindowBits, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ends(&stream, deflateEnd);
  std::string output;
  const auto compress = [&](std::string_view text, int flush) {
    set_input(stream, text);
    // As long as zlib fills the output buffer, it may have more output pending.
    do {
      output.clear();
      append_output(stream, deflate, flush, output);
      write(output);
    } while (stream.avail_out == 0);
  };
  produce([&](std::string_view text) {
    for (size_t at = 0; at < text.size(); at += kChunk)
      compress(text.substr(at, kChunk), Z_NO_FLUSH);
  });
  compress({}, Z_FINISH);
}

}  // namespace numweft::io
