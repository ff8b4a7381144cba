#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/errors.h"
#include "base/host_threads.h"

namespace numweft {

NamedPath::NamedPath(std::string_view operation, std::string path)
    : operation_(operation), path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos)
    fail<ValueError>("{}: the path {} holds a null character", operation, quote(path_));
}

void NamedPath::fail_with(int error_number, std::string_view reason) const {
  const std::string system_reason = std::generic_category().message(error_number);
  throw OSError(
      fmt::format("{}: {}: {}", operation_, quote(path_), reason.empty() ? system_reason : reason),
      error_number);
}

void NamedPath::require(bool succeeded) const {
  if (!succeeded) fail_with(errno);
}

std::string ByteReader::read_text(int64_t bytes) {
  std::string text(static_cast<size_t>(bytes), '\0');
  read(text.data(), bytes);
  return text;
}

void SeekableReader::read(void* destination, int64_t bytes) {
  constexpr int64_t kBufferBytes = 8192;
  if (bytes >= kBufferBytes || bytes > remaining()) {
    read_at(position_, static_cast<char*>(destination), bytes);
  } else if (bytes > 0) {
    if (position_ < buffer_start_ || position_ + bytes > buffer_start_ + std::ssize(buffer_)) {
      std::string fresh(std::min(kBufferBytes, remaining()), '\0');
      read_at(position_, fresh.data(), std::ssize(fresh));
      buffer_ = std::move(fresh);
      buffer_start_ = position_;
    }
    buffer_.copy(static_cast<char*>(destination), bytes, position_ - buffer_start_);
  }
  position_ += bytes;
}

std::string SeekableReader::peek(int64_t most_bytes) {
  std::string text = read_text(std::min(most_bytes, remaining()));
  position_ -= std::ssize(text);
  return text;
}

InputFile::InputFile(std::string_view operation, const std::string& path)
    : path_(operation, path),
      // Without O_NONBLOCK, opening a pipe would wait for a writer.
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  path_.require(descriptor_.is_open() && ::fstat(descriptor_.get(), &status) == 0);
  if (S_ISDIR(status.st_mode)) path_.fail_with(EISDIR);
  if (!S_ISREG(status.st_mode)) path_.fail_with(EINVAL, "not a regular file");
  size_ = status.st_size;
  modified_ = status.st_mtim;
}

void InputFile::finish() {
  struct stat status{};
  path_.require(::fstat(descriptor_.get(), &status) == 0);
  if (status.st_size != size_ || status.st_mtim.tv_sec != modified_.tv_sec ||
      status.st_mtim.tv_nsec != modified_.tv_nsec)
    path_.fail_with(EIO, "the file changed while it was read");
}

void InputFile::read_at(int64_t offset, char* destination, int64_t bytes) {
  const auto read_range = [&](int64_t done, int64_t stop) {
    while (done < stop) {
      const ssize_t got = ::pread(descriptor_.get(), destination + done,
                                  static_cast<size_t>(stop - done), offset + done);
      if (got == 0) path_.fail_with(EIO, "the file changed while it was read");
      path_.require(got > 0 || errno == EINTR);
      if (got > 0) done += got;
    }
  };
  // One thread alone does not copy from the page cache at the memory's speed.
  constexpr int64_t kBytesPerThread = 256 << 10;
  if (bytes < 2 * kBytesPerThread) return read_range(0, bytes);
  run_on_host_threads(bytes, kBytesPerThread, read_range);
}

}  // namespace numweft
