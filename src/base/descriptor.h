#pragma once

// Helpers shared by the code that reads files and the code that writes them.

#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

namespace numweft {

/// Owns a file descriptor, or the -1 of a call that failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// A path together with the name of the operation on it. Error messages begin with both.
class NamedPath {
 public:
  NamedPath(std::string_view operation, std::string path);

  const char* c_str() const { return path_.c_str(); }
  /// Throws an OSError. If `reason` is empty, the system's message for `error_number` is used.
  [[noreturn]] void fail_with(int error_number, std::string_view reason = {}) const;
  /// Throws for `errno` unless the call has succeeded.
  void require(bool succeeded) const;

 private:
  std::string_view operation_;
  std::string path_;
};

}  // namespace numweft
