#include "core/errors.h"

#include <array>

namespace numweft {

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 400;
  // fmt's debug form escapes control characters and bytes that are not UTF-8.
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string format_bytes(int64_t count) {
  auto bytes = static_cast<double>(count);
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace numweft
