#include "io/endpoints.h"

#include <cerrno>
#include <exception>
#include <istream>
#include <ostream>

namespace numweft::io {
namespace {

/// Reads a std::istream through its streambuf, because the stream itself would swallow the buffer's
/// exceptions.
class StreamReader final : public SeekableReader {
 public:
  StreamReader(std::string place, std::istream& stream)
      : place_(std::move(place)), buffer_(stream.rdbuf()) {
    if (stream.fail()) throw OSError(place_ + ": it is not open, or has failed before", EBADF);
    origin_ = buffer_->pubseekoff(0, std::ios::cur, std::ios::in);
    size_ = origin_ < 0 ? -1 : buffer_->pubseekoff(0, std::ios::end, std::ios::in) - origin_;
    if (size_ < 0)
      throw OSError(place_ + ": it cannot seek; read it into memory first, as into a BytesIO",
                    ESPIPE);
  }

  int64_t size() const override { return size_; }
  void finish() override { move_to(position()); }

 private:
  void move_to(int64_t offset) {
    if (buffer_->pubseekpos(origin_ + offset, std::ios::in) < 0)
      throw OSError(place_ + ": a seek failed", EIO);
  }

  void read_at(int64_t offset, char* destination, int64_t bytes) override {
    move_to(offset);
    if (buffer_->sgetn(destination, bytes) != bytes)
      throw OSError(place_ + ": it ended early, or changed while it was read", EIO);
  }

  std::string place_;
  std::streambuf* buffer_;
  std::streampos origin_;
  int64_t size_;
};

void write_stream(const std::string& place, std::ostream& stream,
                  FunctionRef<void(ByteSink)> produce) {
  bool is_sound = !stream.fail();
  std::exception_ptr thrown;
  produce([&](std::string_view piece) {
    try {
      if (is_sound && !thrown)
        is_sound = stream.rdbuf()->sputn(piece.data(), std::ssize(piece)) == std::ssize(piece);
    } catch (...) {
      thrown = std::current_exception();
    }
  });
  if (thrown) std::rethrow_exception(thrown);
  if (!is_sound || stream.rdbuf()->pubsync() != 0)
    throw OSError(place + ": it did not take all that was written", EIO);
}

}  // namespace

std::unique_ptr<SeekableReader> open_source(std::string_view operation, const FileSource& source) {
  if (const auto* const path = std::get_if<std::string>(&source))
    return std::make_unique<InputFile>(operation, *path);
  return std::make_unique<StreamReader>(place_of(operation, source), std::get<1>(source));
}

void writing(std::string_view operation, const FileTarget& target,
             FunctionRef<void(ByteSink)> produce) {
  const std::string place = place_of(operation, target);
  const auto named = [&](ByteSink write) { naming(place, [&] { produce(write); }); };
  if (const auto* const path = std::get_if<std::string>(&target))
    return replace_file(operation, *path, named, Durability::kSynced);
  write_stream(place, std::get<1>(target), named);
}

std::string suffix_of(const FileTarget& target) {
  const auto* const path = std::get_if<std::string>(&target);
  const size_t dot = path == nullptr ? std::string::npos : path->find_last_of("./");
  return dot == std::string::npos || (*path)[dot] == '/' ? "" : lowered(path->substr(dot));
}

bool names_a_format(std::string_view suffix) {
  constexpr std::string_view kSuffixes =
      ".npy .npz .safetensors .mtx .txt .csv .tsv .json .jsonl .xml .yaml .yml .gz .bz2 .xz .zst "
      ".lz4 .zip .7z .tar .tgz .h5 .hdf5 .mat .nc .parquet .arrow .feather .xls .xlsx .pkl .pickle "
      ".pt .pth .gguf .onnx .png .jpg .jpeg .tif .tiff .wav ";
  return !suffix.empty() && suffix.find(' ') == std::string_view::npos &&
         kSuffixes.find(fmt::format("{} ", suffix)) != std::string_view::npos;
}

}  // namespace numweft::io
