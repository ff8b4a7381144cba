// Arrays as text, laid out as NumPy does.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ostream>

#include "base/errors.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/transform.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"

namespace numweft {
namespace {

constexpr int64_t kMostElements = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 68;
constexpr int kMostDecimals = 8;

using Words = std::vector<std::string>;

void align_right(Words& words) {
  size_t width = 0;
  for (const std::string& word : words) width = std::max(width, word.size());
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
}

bool wants_exponents(const std::vector<double>& values) {
  double largest = 0;
  double smallest = INFINITY;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
  }
  return largest >= 1e8 || smallest < 1e-4 || largest / smallest > 1000;
}

/// The fewest decimals that tell `value` from its neighbours in `dtype`.
int decimals_needed(double value, DType dtype, bool exponents) {
  for (int decimals = 0; decimals < kMostDecimals; ++decimals) {
    const std::string text = exponents ? fmt::format("{:.{}e}", value, decimals)
                                       : fmt::format("{:.{}f}", value, decimals);
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    if (encode("print", parsed, dtype).words == encode("print", value, dtype).words)
      return decimals;
  }
  return kMostDecimals;
}

/// Formats numbers with their decimal points aligned. `suffix` follows each number directly, before
/// any padding.
Words format_reals(const std::vector<double>& values, DType dtype, bool plus_sign,
                   std::string_view suffix) {
  const bool exponents = wants_exponents(values);
  int most_decimals = 0;
  for (const double value : values) {
    if (!exponents || !std::isfinite(value)) continue;
    most_decimals = std::max(most_decimals, decimals_needed(value, dtype, true));
  }
  Words words;
  size_t longest_tail = 0;
  for (const double value : values) {
    std::string word = std::isnan(value) ? "nan" : fmt::format("{}", value);
    if (std::isfinite(value)) {
      word = exponents ? fmt::format("{:#.{}e}", value, most_decimals)
                       : fmt::format("{:#.{}f}", value, decimals_needed(value, dtype, false));
      while (!exponents && word.back() == '0') word.pop_back();
      longest_tail = std::max(longest_tail, word.size() - word.find('.'));
    }
    words.push_back((plus_sign && word[0] != '-' ? "+" : "") + word);
  }
  for (std::string& word : words) {
    const size_t point = word.find('.');
    const size_t gap = point == std::string::npos ? 0 : longest_tail - (word.size() - point);
    word.append(suffix).append(gap, ' ');
  }
  align_right(words);
  return words;
}

Words format_elements(const Tensor& x) {
  Words words;
  if (is_complex(x.dtype())) {
    std::vector<double> reals;
    std::vector<double> imaginaries;
    for (const std::complex<double> z : x.to_vector<std::complex<double>>()) {
      reals.push_back(z.real());
      imaginaries.push_back(z.imag());
    }
    words = format_reals(reals, real_dtype(x.dtype()), false, "");
    const Words tails = format_reals(imaginaries, real_dtype(x.dtype()), true, "j");
    for (size_t i = 0; i < words.size(); ++i) words[i] += tails[i];
  } else if (is_floating(x.dtype())) {
    words = format_reals(x.to_vector<double>(), x.dtype(), false, "");
  } else if (x.dtype() == bool_) {
    const char* const yes = x.ndim() == 0 ? "True" : " True";
    for (const bool value : x.to_vector<bool>()) words.emplace_back(value ? yes : "False");
  } else if (x.dtype() == uint64) {
    for (const uint64_t value : x.to_vector<uint64_t>()) words.push_back(std::to_string(value));
  } else {
    for (const int64_t value : x.to_vector<int64_t>()) words.push_back(std::to_string(value));
  }
  align_right(words);
  return words;
}

/// The elements that are shown: along each axis in `cut`, only the first and the last few.
Tensor without_middle(Tensor x, uint32_t cut) {
  std::vector<Index> subscript;
  for (int d = 0; d < x.ndim(); ++d) {
    subscript.emplace_back();
    if (has_axis(cut, d)) {
      Dims shape = x.shape();
      shape[d] = 2 * kEdgeItems;
      const Tensor edges = empty(shape, {x.dtype(), x.device()});
      for (const Slice edge : {Slice{.stop = kEdgeItems}, Slice{.start = -kEdgeItems}}) {
        subscript.back() = edge;
        setitem(edges, subscript, getitem(x, subscript));
      }
      x = edges;
    }
    subscript.back() = Slice{};
  }
  return x;
}

class Layouter {
 public:
  Layouter(const Tensor& shown, uint32_t cut)
      : shape_(shown.shape()), cut_(cut), words_(format_elements(shown)) {}

  std::string text() {
    write(0);
    return text_;
  }

 private:
  void write(int axis) {
    if (axis == shape_.size()) {
      text_ += words_[next_++];
      return;
    }
    text_ += '[';
    for (int64_t i = 0; i < shape_[axis]; ++i) {
      if (i == kEdgeItems && has_axis(cut_, axis)) {
        separate(axis, 3);
        text_ += "...";
      }
      if (i > 0) separate(axis, words_[next_].size());
      write(axis + 1);
    }
    text_ += ']';
  }

  void separate(int axis, size_t next_width) {
    text_ += ',';
    const size_t column = text_.size() - (text_.rfind('\n') + 1);
    const int below = shape_.size() - 1 - axis;
    if (below == 0 && column + next_width + shape_.size() + 1 < kLineWidth) {
      text_ += ' ';
    } else {
      text_.append(std::max(below, 1), '\n').append(axis + 1, ' ');
    }
  }

  Dims shape_;
  uint32_t cut_;
  Words words_;
  size_t next_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& x) {
  if (x.size() == 0) return "[]";
  require_readable("print", x, "return the array and print it outside, or print its shape");
  uint32_t cut = 0;
  for (int d = 0; d < x.ndim(); ++d) {
    if (x.size() > kMostElements && x.shape()[d] > 2 * kEdgeItems) cut |= 1U << d;
  }
  return Layouter(without_middle(x, cut), cut).text();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }

}  // namespace numweft
