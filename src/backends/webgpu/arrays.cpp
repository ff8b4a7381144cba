#include "backends/webgpu/arrays.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "backends/webgpu/values.h"
#include "core/dtypes.h"

namespace numweft::webgpu {
namespace {

/// Prints `value symbol amount`, or just the value if the amount is 0.
std::string unless_zero(const std::string& value, std::string_view symbol, int amount) {
  return amount == 0 ? value : fmt::format("({} {} {}u)", value, symbol, amount);
}

/// Without its further vectors the index may be negative, so then the shift is signed.
std::string vector_number(const Place& place, int width) {
  const int shift = std::countr_zero(static_cast<unsigned>(width));
  if (place.further_vectors == 0) return unless_zero(place.index, ">>", shift);
  return fmt::format("u32((i32({}) >> {}u) + {})", place.index, shift, place.further_vectors);
}

}  // namespace

int Array::units(int count) const {
  return is_shared_ ? count : std::max(count * itemsize(dtype_) / 4, 1);
}

void Array::note_access(int count, bool writes) {
  if (!is_shared_ && writes && count * itemsize(dtype_) < 4) is_atomic_ = true;
  // A complex number is already a vec2, and WGSL has no vectors of vectors.
  if (!is_shared_ || !is_complex(dtype_)) widest_ = std::max(widest_, units(count));
}

std::string Array::declaration(int number) const {
  const int width = vector_width();
  std::string unit(holds_values() ? type_name(dtype_) : "u32");
  if (is_atomic_) unit = fmt::format("atomic<{}>", unit);
  if (width > 1) unit = fmt::format("vec{}<{}>", width, unit);
  if (is_shared_)
    return fmt::format("var<workgroup> {}: array<{}, {}>;\n", name_, unit,
                       (number + width - 1) / width);
  return fmt::format("@group(0) @binding({}) var<storage, read_write> {}: array<{}>;\n", number,
                     name_, unit);
}

Place Array::first_unit(const Place& place) const {
  const int size = itemsize(dtype_);
  if (is_shared_ || size == 4) return place;
  return {size > 4 ? fmt::format("({} * {}u)", place.index, size / 4)
                   : fmt::format("({} / {}u)", place.index, 4 / size)};
}

std::string Array::vector_at(const Place& place) const {
  const int elements = is_shared_ ? widest_ : widest_ * 4 / itemsize(dtype_);
  return fmt::format("{}[{}]", name_, vector_number(place, elements));
}

std::string Array::unit_at(const Place& first, int offset) const {
  if (vector_width() == 1)
    return fmt::format("{}[{}]", name_, unless_zero(vector_number(first, 1), "+", offset));
  return fmt::format("{}[{}][{}]", name_, vector_number(first, widest_),
                     unless_zero(fmt::format("{} % {}u", first.index, widest_), "+", offset));
}

std::string Array::bit_offset(const std::string& index) const {
  return fmt::format("({} * {}u % 32u)", index, bit_width(dtype_));
}

std::string Array::load(const std::string& result, const Place& place, int count) const {
  const Place first = first_unit(place);
  const bool whole_vector = !is_atomic_ && widest_ > 1 && units(count) == widest_;
  if (whole_vector && dtype_ == complex64 && count == 1)
    return fmt::format("let {}_0 = bitcast<vec2<f32>>({});\n", result, vector_at(place));
  std::string text = whole_vector ? fmt::format("let {} = {};\n", result, vector_at(place)) : "";
  const auto unit = [&](int i) {
    if (whole_vector) return fmt::format("{}[{}]", result, i);
    return is_atomic_ ? fmt::format("atomicLoad(&{})", unit_at(first, i)) : unit_at(first, i);
  };
  const int bits = bit_width(dtype_);
  for (int lane = 0; lane < count; ++lane) {
    std::string value = unit(is_shared_ ? lane : lane * bits / 32);
    if (!is_shared_ && bits < 32) {
      value = count * bits < 32
                  ? fmt::format("({} >> {})", value,
                                unless_zero(bit_offset(place.index), "+", lane * bits))
                  : unless_zero(value, ">>", lane * bits % 32);
    }
    std::vector words{value};
    for (int word = 1; word < bits / 32; ++word) words.push_back(unit(lane * bits / 32 + word));
    text += fmt::format("let {}_{} = {};\n", result, lane,
                        holds_values() ? value : from_words(dtype_, words));
  }
  return text;
}

std::string Array::store(const Place& place, std::span<const std::string> values) const {
  const int count = static_cast<int>(values.size());
  const int bits = bit_width(dtype_);
  std::vector<std::string> words(values.begin(), values.end());
  if (is_shared_ && !holds_values()) {
    for (std::string& word : words) word = to_word(dtype_, word);
  }
  if (!is_shared_) {
    words.assign(units(count), "");
    for (int lane = 0; lane < count; ++lane) {
      std::string& word = words[lane * bits / 32];
      if (!word.empty()) word += " | ";
      word += unless_zero(to_word(dtype_, values[lane]), "<<", lane * bits % 32);
      for (int i = 1; i < bits / 32; ++i)
        words[lane * bits / 32 + i] = to_word(dtype_, values[lane], i);
    }
  }
  const Place first = first_unit(place);
  if (!is_shared_ && count * bits < 32) {
    return fmt::format("atomicAnd(&{0}, ~({1}u << {2}));\natomicOr(&{0}, ({3}) << {2});\n",
                       unit_at(first, 0), (1U << count * bits) - 1, bit_offset(place.index),
                       words[0]);
  }
  if (!is_atomic_ && widest_ > 1 && units(count) == widest_) {
    return fmt::format("{} = vec{}({});\n", vector_at(place), widest_, fmt::join(words, ", "));
  }
  std::string text;
  for (int i = 0; i < std::ssize(words); ++i) {
    text += is_atomic_ ? fmt::format("atomicStore(&{}, {});\n", unit_at(first, i), words[i])
                       : fmt::format("{} = {};\n", unit_at(first, i), words[i]);
  }
  return text;
}

std::string Array::atomic(const Place& place, const std::string& value, bool takes_maximum) const {
  const Place first = first_unit(place);
  if (dtype_ == int32) {
    // Outside shared memory the words are unsigned, so there a maximum's values are not negative.
    return fmt::format("atomic{}(&{}, {}({}));\n", takes_maximum ? "Max" : "Add", unit_at(first, 0),
                       holds_values() ? "i32" : "u32", value);
  }
  // The low word's old value says whether this very addition carried.
  return fmt::format(
      "{{\nlet low = u32({0});\nlet high = u32({0} >> 32u) + u32(atomicAdd(&{1}, low) > ~low);\n"
      "if (high != 0u) {{ atomicAdd(&{2}, high); }}\n}}\n",
      value, unit_at(first, 0), unit_at(first, 1));
}

}  // namespace numweft::webgpu
