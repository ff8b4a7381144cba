#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "core/shapes.h"

namespace numweft {

/// A few small numbers and addresses that together say which formula or kernel is meant. A string
/// literal counts as its address, and keeps one caller's keys apart from another's.
class MemoKey {
 public:
  template <class... Parts>
  explicit MemoKey(const Parts&... parts) {
    add(parts...);
  }

  template <class... Parts>
  void add(const Parts&... parts) {
    (add_word(to_word(parts)), ...);
  }

  uint64_t hash() const { return hash_ >> 32; }
  friend bool operator==(const MemoKey&, const MemoKey&) = default;

 private:
  template <class T>
  static uint64_t to_word(const T& part) {
    if constexpr (std::is_pointer_v<std::decay_t<T>>) {
      return reinterpret_cast<uintptr_t>(part);
    } else {
      static_assert(std::is_integral_v<T> || std::is_enum_v<T>);
      return static_cast<uint64_t>(part);
    }
  }

  void add_word(uint64_t word) {
    words_.push_back(word);
    hash_ = (hash_ + word + 1) * 0x9E3779B97F4A7C15;
  }

  uint64_t hash_ = 0;
  InlineVector<uint64_t, 64> words_;
};

/// Remembers what was made for each key, for the life of the process, so the values' addresses can
/// serve as keys themselves. It takes no lock: a lookup is cheap, and a fork cannot catch it held.
/// Two threads that miss at once both make the value, and one copy is dropped.
template <class Value>
class MemoTable {
 public:
  template <class Make>
  const Value& get(const MemoKey& key, const Make& make) {
    std::atomic<Entry*>& bucket = buckets_[key.hash() % buckets_.size()];
    if (const Entry* found = find(bucket.load(std::memory_order_acquire), key)) return found->value;
    return insert(bucket, key, make);
  }

 private:
  struct Entry {
    Entry* next;
    MemoKey key;
    Value value;
  };

  static const Entry* find(const Entry* entry, const MemoKey& key) {
    while (entry != nullptr && entry->key != key) entry = entry->next;
    return entry;
  }

  template <class Make>
  [[gnu::noinline]] static const Value& insert(std::atomic<Entry*>& bucket, const MemoKey& key,
                                               const Make& make) {
    std::unique_ptr<Entry> made(new Entry{nullptr, key, make()});
    made->next = bucket.load(std::memory_order_acquire);
    do {
      if (const Entry* found = find(made->next, key)) return found->value;
    } while (!bucket.compare_exchange_weak(made->next, made.get(), std::memory_order_acq_rel));
    return made.release()->value;
  }

  std::array<std::atomic<Entry*>, 512> buckets_{};
};

}  // namespace numweft
