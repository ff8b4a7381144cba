#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "numweft/core/shape.h"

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
  detail::InlineVector<uint64_t, 64> words_;
};

namespace detail {

/// Values by key, in a list that only grows. It takes no lock: a lookup is cheap, and a fork cannot
/// catch it held. Two threads that miss at once both make the value, and one copy is dropped.
class MemoList {
 public:
  template <class Value, class Make>
  const Value& get(const MemoKey& key, const Make& make) {
    const Entry* const found = find(head_.load(std::memory_order_acquire), &kTag<Value>, key);
    return static_cast<const Holder<Value>*>(found ? found : insert<Value>(key, make))->value;
  }

  /// No other thread may be using the list.
  void clear() {
    for (const Entry* entry = head_.exchange(nullptr); entry != nullptr;)
      delete std::exchange(entry, entry->next);
  }

 private:
  /// The address of this variable identifies the type `Value`, without RTTI.
  template <class Value>
  static constexpr char kTag = 0;

  struct Entry {
    Entry(const char* tag, const MemoKey& key) : tag(tag), key(key) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    virtual ~Entry() = default;

    const Entry* next = nullptr;
    const char* tag;
    MemoKey key;
  };

  template <class Value>
  struct Holder final : Entry {
    template <class Make>
    Holder(const MemoKey& key, const Make& make) : Entry(&kTag<Value>, key), value(make()) {}

    Value value;
  };

  static const Entry* find(const Entry* entry, const char* tag, const MemoKey& key) {
    while (entry != nullptr && (entry->tag != tag || entry->key != key)) entry = entry->next;
    return entry;
  }

  template <class Value, class Make>
  [[gnu::noinline]] const Entry* insert(const MemoKey& key, const Make& make) {
    auto made = std::make_unique<Holder<Value>>(key, make);
    made->next = head_.load(std::memory_order_acquire);
    do {
      if (const Entry* found = find(made->next, made->tag, key)) return found;
    } while (!head_.compare_exchange_weak(made->next, made.get(), std::memory_order_acq_rel));
    return made.release();
  }

  std::atomic<const Entry*> head_ = nullptr;
};

}  // namespace detail

/// Remembers what was made for each key, for the life of the process, so the values' addresses can
/// serve as keys themselves. Any thread may use it.
template <class Value>
class MemoTable {
 public:
  template <class Make>
  const Value& get(const MemoKey& key, const Make& make) {
    return buckets_[key.hash() % buckets_.size()].template get<Value>(key, make);
  }

 private:
  std::array<detail::MemoList, 512> buckets_{};
};

/// Remembers values of any type that were made from one object, and frees them with that object,
/// of which it is a member. A copy of the object starts with none.
class Memos {
 public:
  Memos() = default;
  Memos(const Memos& /*other*/) noexcept {}
  Memos& operator=(const Memos& other) noexcept {
    if (this != &other) clear();
    return *this;
  }
  ~Memos() { clear(); }

  /// Returns the result of `make`, which is cached for each key and type of result.
  template <class Make>
  const std::invoke_result_t<Make>& get(const MemoKey& key, const Make& make) const {
    return buckets_[key.hash() % buckets_.size()].get<std::invoke_result_t<Make>>(key, make);
  }

 private:
  void clear() {
    for (detail::MemoList& bucket : buckets_) bucket.clear();
  }

  mutable std::array<detail::MemoList, 8> buckets_{};
};

}  // namespace numweft
