#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "base/memo_table.h"
#include "core/dtypes.h"

namespace numweft::cuda {

/// The compile-time parameters of a kernel that is written by hand. Both its source and its cache
/// key are made from this one list, so that they cannot disagree.
class KernelConstants {
 public:
  struct Field {
    const char* name;
    /// A number or a bool becomes a constexpr variable, a dtype an alias, and text a macro. Text
    /// must be a literal, since the key holds its address.
    std::variant<int, uint32_t, bool, DType, std::string_view> value;
  };

  /// `header` is the literal name of the file that holds the kernel.
  KernelConstants(const char* header, std::initializer_list<Field> fields)
      : header_(header), fields_(fields) {}

  MemoKey key() const;
  /// Defines the fields, and then includes the header.
  std::string source() const;

 private:
  const char* header_;
  detail::InlineVector<Field, 40> fields_;
};

}  // namespace numweft::cuda
