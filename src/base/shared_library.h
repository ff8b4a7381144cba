#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "base/errors.h"

namespace numweft {

struct LoadOptions {
  /// Libraries that are loaded later can use its symbols.
  bool is_global = false;
  /// It opens only if the process has loaded it already.
  bool only_if_loaded = false;
};

/// Null if the library, a handle of the dynamic linker's, has none of that name.
inline void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

/// A library that is opened at run time, and never closed.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path, LoadOptions options = {})
      : path_(path),
        handle_(dlopen(path.c_str(), RTLD_NOW | (options.is_global ? RTLD_GLOBAL : RTLD_LOCAL) |
                                         (options.only_if_loaded ? RTLD_NOLOAD : 0))) {
    // dlerror is null if `only_if_loaded` failed because the library is not loaded yet.
    if (const char* const reason = handle_ == nullptr ? dlerror() : nullptr) failure_ = reason;
  }

  bool is_open() const { return handle_ != nullptr; }
  /// The dynamic loader's message, if the library failed to open.
  const std::string& failure() const { return failure_; }

  /// The address of a symbol, or null if the library lacks it.
  void* symbol(const char* name) const { return find_symbol(handle_, name); }

  template <class Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
    if (function == nullptr) fail<DeviceError>("{} is too old: it lacks {}", quote(path_), name);
  }

 private:
  std::string path_;
  void* handle_;
  std::string failure_;
};

/// The folder of the library that holds `function`.
template <class Function>
std::filesystem::path folder_of(Function* function) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(function), &info);
  return std::filesystem::path(info.dli_fname != nullptr ? info.dli_fname : "").parent_path();
}

}  // namespace numweft
