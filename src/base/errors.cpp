#include "base/errors.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>

namespace numweft {

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 400;
  // fmt's debug form escapes control characters and bytes that are not UTF-8.
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

int choice_of(std::string_view name, std::string_view parameter, std::string_view word,
              std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end())
    fail<ValueError>("{}: unknown {} {}; the names are {}", name, parameter, quote(word),
                     fmt::join(words.begin(), words.end(), ", "));
  return static_cast<int>(found - words.begin());
}

std::string format_bytes(int64_t count) {
  auto bytes = static_cast<double>(count);
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

void require_device(std::string_view name, Device first, Device second) {
  if (first != second) {
    fail<ValueError>("{}: the arrays are on different devices: {} and {}; move one with to_device",
                     name, first, second);
  }
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

}  // namespace numweft
