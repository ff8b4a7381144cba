#include "fft/tables.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/memo_table.h"
#include "core/recording.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"

namespace numweft::fft {
namespace {

constexpr size_t kMostTables = 64;
constexpr int64_t kMostBytes = 256 << 20;
/// So many are kept whatever their size, or a very long transform would make its own in every call.
constexpr size_t kFewestTables = 4;

struct Entry {
  MemoKey key;
  Tensor table;
};

}  // namespace

Tensor tabulate(int64_t count, FunctionRef<std::complex<double>(int64_t)> element) {
  Tensor table = empty({count}, {complex128, Device()});
  auto* const elements = static_cast<std::complex<double>*>(table.data());
  for (int64_t i = 0; i < count; ++i) elements[i] = element(i);
  return table;
}

Tensor cached_table(const char* kind, int64_t n, const Tensor& like, FunctionRef<Tensor()> make) {
  static std::mutex mutex;
  // An LRU cache, with the most recent entry first. It is never destroyed, as its devices may be
  // gone by exit.
  static auto& entries = *new std::list<Entry>;
  const DType dtype = complex_dtype(like.dtype());
  const MemoKey key(kind, n, dtype, &backend_of(like));
  // The cache is skipped when it is locked, so a child that was forked at such a moment cannot
  // deadlock.
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    const auto found = std::ranges::find(entries, key, &Entry::key);
    if (found != entries.end()) {
      entries.splice(entries.begin(), entries, found);
      return found->table;
    }
  }
  const PausedTracer paused;
  Tensor table = astype(make(), dtype, {.copy = false}).to_device(like.device());
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    int64_t bytes = 0;
    size_t count = 1;
    entries.remove_if([&](const Entry& entry) {
      bytes += entry.table.nbytes();
      return ++count > (bytes > kMostBytes ? kFewestTables : kMostTables);
    });
    entries.push_front({key, table});
  }
  return table;
}

}  // namespace numweft::fft
