// An entry is a file named by the hash of its key. It holds a checksum, the whole key, and the
// binary, and it takes its name by a rename, so processes may share the folder without locks.

#include "backends/gpu/runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/errors.h"
#include "base/files.h"
#include "numweft/runtime.h"

namespace numweft {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostBytes = int64_t{512} << 20;
constexpr int kWritesBetweenTrims = 64;
constexpr std::string_view kExtension = ".numweft-kernel";
constexpr size_t kHashLength = 16;

/// FNV-1a.
std::string hash_of(std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

fs::path cache_directory() {
  if (const char* chosen = std::getenv("NUMWEFT_CACHE_DIR")) return chosen;
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "numweft"}, {"HOME", ".cache/numweft"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base == '/') return fs::path(base) / below;
  }
  return {};
}

struct Entry {
  fs::path path;
  int64_t bytes;
  fs::file_time_type last_used;
};

/// Other files in the folder are not ours to count or remove.
std::vector<Entry> list_entries(const fs::path& directory) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(directory, error), end; !error && file != end;
       file.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone && file->path().extension() == kExtension) {
      entries.push_back({file->path(), bytes, file->last_write_time(gone)});
    }
  }
  return entries;
}

void trim(const fs::path& directory) {
  std::vector<Entry> entries = list_entries(directory);
  std::ranges::sort(entries, std::greater(), &Entry::last_used);
  int64_t bytes = 0;
  std::error_code ignored;
  for (const Entry& entry : entries) {
    bytes += entry.bytes;
    if (bytes > kMostBytes) fs::remove(entry.path, ignored);
  }
}

std::optional<std::string> read_entry(const fs::path& path, std::string_view prefix) {
  try {
    InputFile file("kernel cache", path);
    if (file.remaining() > kMostBytes) return std::nullopt;
    const std::string checksum = file.read_text(kHashLength);
    const std::string body = file.read_text(file.remaining());
    if (!body.starts_with(prefix) || hash_of(body) != checksum) return std::nullopt;
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return body.substr(prefix.size());
  } catch (const OSError&) {
    return std::nullopt;
  }
}

void write_entry(const fs::path& path, const std::string& body) {
  static std::atomic<int> writes = 0;
  std::error_code ignored;
  // The folder is private, since whoever can write to it can run code on this user's GPU.
  if (fs::create_directories(path.parent_path(), ignored)) {
    fs::permissions(path.parent_path(), fs::perms::owner_all, ignored);
  }
  try {
    replace_file("kernel cache", path, {hash_of(body), body}, Durability::kDisposable);
  } catch (const OSError&) {
    return;
  }
  if (writes++ % kWritesBetweenTrims == 0) trim(path.parent_path());
}

}  // namespace

std::string gpu::cached_on_disk(std::string_view key, FunctionRef<std::string()> compile) {
  const fs::path directory = cache_directory();
  if (directory.empty()) return compile();
  const fs::path path = directory / hash_of(key).append(kExtension);
  const std::string prefix = fmt::format("\n{}\n{}", key.size(), key);
  if (std::optional<std::string> found = read_entry(path, prefix)) return *std::move(found);
  std::string binary = compile();
  write_entry(path, prefix + binary);
  return binary;
}

KernelCacheInfo kernel_cache_info() {
  KernelCacheInfo info{cache_directory()};
  for (const Entry& entry : list_entries(info.directory)) {
    ++info.entries;
    info.bytes += entry.bytes;
  }
  return info;
}

void clear_kernel_cache() {
  for (const Entry& entry : list_entries(cache_directory())) {
    if (std::error_code error; !fs::remove(entry.path, error) && error) {
      throw OSError(
          fmt::format("clear_kernel_cache: {}: {}", quote(entry.path.string()), error.message()),
          error.value());
    }
  }
}

}  // namespace numweft
