#include "core/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sys/mman.h>
#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "core/errors.h"

namespace numweft {
namespace {

[[noreturn]] void fail_on(std::string_view operation, const std::string& path, int error_number,
                          std::string_view reason = {}) {
  const std::string system_reason = std::generic_category().message(error_number);
  throw OSError(
      fmt::format("{}: {}: {}", operation, quote(path), reason.empty() ? system_reason : reason),
      error_number);
}

const char* checked_path(std::string_view operation, const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    fail<ValueError>("{}: the path {} holds a null character", operation, quote(path));
  }
  return path.c_str();
}

/// Closes the descriptor, and returns the first errno, or 0.
int write_and_close(int descriptor, FunctionRef<void(ByteSink)> produce, bool sync) {
  int error = 0;
  const auto write = [&](std::string_view piece) {
    while (error == 0 && !piece.empty()) {
      const ssize_t written = ::write(descriptor, piece.data(), piece.size());
      if (written >= 0) piece.remove_prefix(static_cast<size_t>(written));
      if (written < 0 && errno != EINTR) error = errno;
    }
  };
  try {
    produce(write);
  } catch (...) {
    ::close(descriptor);
    throw;
  }
  if (error == 0 && sync && ::fsync(descriptor) != 0) error = errno;
  if (::close(descriptor) != 0 && error == 0) error = errno;
  return error;
}

/// Where a chain of links ends, whether or not a file is there.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

}  // namespace

InputFile::InputFile(std::string_view operation, const std::string& path)
    : operation_(operation),
      path_(path),
      // Without O_NONBLOCK, opening a pipe would wait for a writer.
      descriptor_(::open(checked_path(operation, path), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_on(operation, path, errno);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    if (S_ISDIR(status.st_mode)) fail_on(operation, path, EISDIR);
    fail_on(operation, path, EINVAL, "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() {
  if (mapping_ != nullptr) ::munmap(mapping_, size_);
  ::close(descriptor_);
}

std::string_view InputFile::mapped() {
  if (mapping_ == nullptr && size_ > 0) {
    void* const address = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (address == MAP_FAILED) fail_on(operation_, path_, errno);
    mapping_ = address;
  }
  return {static_cast<const char*>(mapping_), static_cast<size_t>(size_)};
}

void InputFile::read(void* destination, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(destination) + done,
                                static_cast<size_t>(bytes - done), position_ + done);
    if (got == 0) fail_on(operation_, path_, EIO, "the file shrank while it was read");
    if (got < 0 && errno != EINTR) fail_on(operation_, path_, errno);
    if (got > 0) done += got;
  }
  position_ += bytes;
}

std::string ByteReader::read_text(int64_t bytes) {
  std::string text(static_cast<size_t>(bytes), '\0');
  read(text.data(), bytes);
  return text;
}

void replace_file(std::string_view operation, const std::string& path,
                  std::initializer_list<std::string_view> pieces, Durability durability) {
  replace_file(
      operation, path,
      [&](ByteSink write) {
        for (const std::string_view piece : pieces) write(piece);
      },
      durability);
}

void replace_file(std::string_view operation, const std::string& path,
                  FunctionRef<void(ByteSink)> produce, Durability durability) {
  struct stat old{};
  const bool exists = ::stat(checked_path(operation, path), &old) == 0;
  if (!exists && errno != ENOENT) fail_on(operation, path, errno);
  if (exists && !S_ISREG(old.st_mode)) {
    // A pipe or a device is written to; a rename would put a file in its place.
    const int descriptor = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
    const int error = descriptor < 0 ? errno : write_and_close(descriptor, produce, false);
    if (error != 0) fail_on(operation, path, error);
    return;
  }
  // A rename asks only the folder for permission.
  if (exists && ::access(path.c_str(), W_OK) != 0) fail_on(operation, path, errno);

  const std::filesystem::path target = follow_links(path);
  std::random_device entropy;
  const std::filesystem::path temporary =
      target.parent_path() / fmt::format(".numweft-{:08x}{:08x}.tmp", entropy(), entropy());
  const mode_t permissions = exists ? old.st_mode & 0777 : 0666;
  const int descriptor =
      ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  if (descriptor < 0) fail_on(operation, path, errno);
  if (exists) ::fchmod(descriptor, permissions);
  try {
    int error = write_and_close(descriptor, produce, durability == Durability::kSynced);
    if (error == 0 && ::rename(temporary.c_str(), target.c_str()) != 0) error = errno;
    if (error != 0) fail_on(operation, path, error);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace numweft
