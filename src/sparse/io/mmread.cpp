#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/interrupts.h"
#include "core/recording.h"
#include "io/endpoints.h"
#include "sparse/io/matrix_market.h"

namespace numweft::sparse {
namespace {

using namespace matrix_market;

template <class T>
bool parse(std::string_view word, T& number) {
  if (word.size() > 1 && word[0] == '+' && word[1] != '-') word.remove_prefix(1);
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size();
}

class Reader {
 public:
  explicit Reader(SeekableReader& file) : lines_(file) {
    const std::string start = file.peek(3);
    if (start == "BZh") fail<ValueError>("it is compressed with bzip2; unpack it, or use gzip");
    if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
      fail<ValueError>("it is UTF-16; save it as UTF-8");
  }

  /// Reads the whole file into an array on the CPU.
  std::variant<Array, Tensor> read() {
    read_banner();
    read_sizes();
    for (int64_t found = 0; found < count_; ++found) {
      if (!next_line())
        fail<ValueError>("it ends after {} entries, but line {} promises {}", found, size_line_,
                         count_);
      is_coordinate_ ? read_place() : advance_place();
      read_value();
      require_end();
    }
    if (next_line())
      refuse("this is one more entry than the {} that line {} promises", count_, size_line_);

    const CreationOptions on_host{.device = Device()};
    Tensor rows = asarray(rows_, on_host);
    Tensor columns = asarray(columns_, on_host);
    Tensor values = field_ == Field::kInteger ? asarray(integers_, on_host)
                    : field_ == Field::kComplex
                        ? asarray(reals_.data(), complex128, {count_}, on_host)
                        : asarray(reals_, on_host);
    if (!is_coordinate_ && symmetry_ == Symmetry::kGeneral)
      return values.reshape({shape_[1], shape_[0]}).T().copy();
    if (symmetry_ != Symmetry::kGeneral) {
      // As in SciPy, an entry on the diagonal stands once, even in a skew-symmetric file.
      const Tensor has_image = rows != columns;
      values = concat({values, mirrored(values[has_image], symmetry_)});
      std::tie(rows, columns) =
          std::pair(concat({rows, columns[has_image]}), concat({columns, rows[has_image]}));
    }
    const Array matrix = from_entries("its size", shape_, rows, columns, values).tocoo();
    return is_coordinate_ ? std::variant<Array, Tensor>(matrix) : matrix.toarray();
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    fail<ValueError>("line {}: {}", lines_.number(),
                     fmt::format(message, std::forward<Args>(args)...));
  }

  void skip_blanks() {
    while (!line_.empty() && (line_[0] == ' ' || line_[0] == '\t')) line_.remove_prefix(1);
  }

  /// Advances to the next line that is neither blank nor a comment. Returns false at the end.
  bool next_line(bool keeps_comments = false) {
    while (const std::optional<std::string_view> line = lines_.next()) {
      if (lines_.number() % 65536 == 0) allow_interruption();
      line_ = *line;
      if (lines_.number() == 1 && line_.starts_with("\xEF\xBB\xBF")) line_.remove_prefix(3);
      skip_blanks();
      if (!line_.empty() && (keeps_comments || line_[0] != '%')) return true;
    }
    return false;
  }

  std::string_view next_word(std::string_view role) {
    if (line_.empty()) refuse("{} is missing", role);
    size_t length = 0;
    while (length < line_.size() && line_[length] != ' ' && line_[length] != '\t') ++length;
    const std::string_view word = line_.substr(0, length);
    line_.remove_prefix(length);
    skip_blanks();
    return word;
  }

  void require_end() const {
    if (!line_.empty() && line_[0] != '%')
      refuse("{} is more than the header allows for", quote(line_));
  }

  int64_t next_integer(std::string_view role) {
    const std::string_view word = next_word(role);
    int64_t number = 0;
    if (!parse(word, number)) refuse("{} is {}, which is not a 64-bit integer", role, quote(word));
    return number;
  }

  double next_real(std::string_view role) {
    const std::string_view word = next_word(role);
    double number = 0;
    if (parse(word, number)) return number;
    // Fortran writes D or Q for E, and no letter at all before an exponent of three digits.
    std::string plain = lowered(word);
    std::ranges::replace_if(plain, [](char c) { return c == 'd' || c == 'q'; }, 'e');
    const size_t sign = plain.find_last_of("+-");
    if (sign != std::string::npos && sign > 0 && sign + 4 == plain.size() &&
        plain[sign - 1] != 'e' && plain.find('.') < sign)
      plain.insert(sign, 1, 'e');
    if (parse(plain, number)) return number;
    long double wide = 0;
    if (!parse(plain, wide)) refuse("{} is {}, which is not a number", role, quote(word));
    if (std::abs(wide) > 1) refuse("{} is {}, which is too large for float64", role, quote(word));
    return static_cast<double>(wide);
  }

  void read_banner() {
    if (!next_line(true)) fail<ValueError>("it is empty");
    const std::string_view whole = line_;
    const std::string banner = lowered(next_word("the banner"));
    if (banner != "%%matrixmarket" && banner != "%matrixmarket")
      refuse("{} does not start with %%MatrixMarket", quote(whole));
    const std::string place = fmt::format("line {}", lines_.number());
    choice_of(place, "object", lowered(next_word("the word matrix")), {"matrix"});
    is_coordinate_ =
        choice_of(place, "format", lowered(next_word("the format")), {"array", "coordinate"}) == 1;
    const std::string field = lowered(next_word("the field"));
    field_ = field_named(place, field == "double"             ? "real"
                                : field == "unsigned-integer" ? "integer"
                                                              : field);
    symmetry_ = symmetry_named(place, lowered(next_word("the symmetry")));
    if (field_ == Field::kPattern && !is_coordinate_) refuse("an array cannot be a pattern");
  }

  void read_sizes() {
    if (!next_line()) fail<ValueError>("it ends before the line of sizes");
    size_line_ = lines_.number();
    shape_.push_back(next_integer("the count of rows"));
    shape_.push_back(next_integer("the count of columns"));
    count_ = is_coordinate_ ? next_integer("the count of entries") : 0;
    require_end();
    if (count_ < 0) refuse("the count of entries is {}", count_);
    check_sizes(fmt::format("line {}", size_line_), shape_, count_);
    if (symmetry_ != Symmetry::kGeneral && shape_[0] != shape_[1])
      refuse("a matrix of shape {} cannot have a symmetry", shape_);
    if (is_coordinate_) return;
    count_ = symmetry_ == Symmetry::kGeneral
                 ? shape_[0] * shape_[1]
                 : shape_[0] * (shape_[0] + (symmetry_ == Symmetry::kSkew ? -1 : 1)) / 2;
  }

  void read_place() {
    const int64_t row = next_integer("the row");
    const int64_t column = next_integer("the column");
    if (row < 1 || row > shape_[0] || column < 1 || column > shape_[1])
      refuse("({}, {}) is outside a matrix of shape {}, counted from 1", row, column, shape_);
    if (symmetry_ != Symmetry::kGeneral && row != column) {
      // Entries in both triangles are refused, since mirroring them would double the values.
      if (is_lower_.value_or(row > column) != (row > column))
        refuse(
            "({}, {}) is across the diagonal from earlier entries; a symmetric file has one "
            "triangle",
            row, column);
      is_lower_ = row > column;
    }
    rows_.push_back(static_cast<int32_t>(row - 1));
    columns_.push_back(static_cast<int32_t>(column - 1));
  }

  /// Notes the position of the next value of a dense symmetric file, which lists the lower triangle
  /// column by column.
  void advance_place() {
    if (symmetry_ == Symmetry::kGeneral) return;
    const bool goes_on = !rows_.empty() && rows_.back() + 1 < shape_[0];
    const int32_t column = rows_.empty() ? 0 : columns_.back() + (goes_on ? 0 : 1);
    rows_.push_back(goes_on ? rows_.back() + 1 : column + (symmetry_ == Symmetry::kSkew ? 1 : 0));
    columns_.push_back(column);
  }

  void read_value() {
    if (field_ == Field::kInteger) {
      integers_.push_back(next_integer("the value"));
    } else {
      reals_.push_back(field_ == Field::kPattern ? 1 : next_real("the value"));
    }
    if (field_ == Field::kComplex) reals_.push_back(next_real("the imaginary part"));
  }

  io::TextLines lines_;
  std::string_view line_;
  bool is_coordinate_ = false;
  Field field_ = Field::kReal;
  Symmetry symmetry_ = Symmetry::kGeneral;
  int64_t size_line_ = 0;
  Dims shape_;
  int64_t count_ = 0;
  std::optional<bool> is_lower_;
  // These grow as entries are read, because the header's count cannot be trusted.
  std::vector<int32_t> rows_;
  std::vector<int32_t> columns_;
  std::vector<int64_t> integers_;
  std::vector<double> reals_;
};

}  // namespace

std::variant<Array, Tensor> mmread(const FileSource& source, const CreationOptions& options) {
  const Device device = options.device ? *options.device : default_device();
  return io::reading("mmread", source, [&](SeekableReader& file) -> std::variant<Array, Tensor> {
    // In a traced function, what is read is a constant.
    const std::variant<Array, Tensor> found = [&] {
      const PausedTracer paused;
      return Reader(file).read();
    }();
    if (const auto* const a = std::get_if<Array>(&found))
      return a->with_data(asarray(a->data(), {options.dtype})).to_device(device);
    return asarray(std::get<Tensor>(found), {options.dtype}).to_device(device);
  });
}

}  // namespace numweft::sparse
