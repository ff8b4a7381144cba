// Throwing the library's exceptions, and formatting the values that their messages mention.

#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>

#include "numweft/core/device.h"
#include "numweft/core/dtype.h"
#include "numweft/core/error.h"
#include "numweft/core/shape.h"

namespace numweft {

template <class Exception, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Args...> message,
                                                 Args&&... args) {
  throw Exception(fmt::format(message, std::forward<Args>(args)...));
}

/// Users' text as it appears in a message: in quotes, on one line, and of bounded length.
std::string quote(std::string_view text);

/// The position of `word` in `words`. An unknown word is a ValueError that lists the choices.
int choice_of(std::string_view name, std::string_view parameter, std::string_view word,
              std::span<const std::string_view> words);
inline int choice_of(std::string_view name, std::string_view parameter, std::string_view word,
                     std::initializer_list<std::string_view> words) {
  return choice_of(name, parameter, word, std::span(words));
}
/// Like `choice_of`, but returns the entry of `table` whose `name` is `word`.
template <class Entry, size_t kCount>
const Entry& entry_of(std::string_view name, std::string_view parameter, std::string_view word,
                      const std::array<Entry, kCount>& table) {
  std::array<std::string_view, kCount> words;
  std::ranges::transform(table, words.begin(), &Entry::name);
  return table[choice_of(name, parameter, word, words)];
}

void require_device(std::string_view name, Device first, Device second);

/// `text` with its ASCII capitals in lower case.
std::string lowered(std::string_view text);

/// A byte count as text, such as "1.5 GiB".
std::string format_bytes(int64_t count);

template <class T>
struct FormatByToString : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(numweft::to_string(value), context);
  }
};

}  // namespace numweft

template <>
struct fmt::formatter<numweft::DType> : numweft::FormatByToString<numweft::DType> {};
template <>
struct fmt::formatter<numweft::Device> : numweft::FormatByToString<numweft::Device> {};
template <>
struct fmt::formatter<numweft::Dims> : numweft::FormatByToString<numweft::Dims> {};
