#include "io/npy_header.h"

#include <charconv>
#include <set>

#include "base/errors.h"
#include "core/dtypes.h"

namespace numweft::io {
namespace {

/// NumPy's code, such as "f4". Empty if NumPy lacks the dtype.
std::string type_code(DType dtype) {
  if (dtype == bfloat16 || is_float8(dtype)) return "";
  char kind = is_complex(dtype) ? 'c' : 'f';
  if (!is_floating(dtype)) kind = dtype == bool_ ? 'b' : is_signed_integer(dtype) ? 'i' : 'u';
  return fmt::format("{}{}", kind, itemsize(dtype));
}

/// Parses the header's dict. It also accepts what writers other than NumPy produce: either kind of
/// quotes, any spacing and order of keys, a list for the shape, and Python 2's "L" after a number.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> seen;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        descr(header);
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = shape();
      } else {
        fail<ValueError>("its header has the unknown key {}", quote(key));
      }
      if (!seen.insert(key).second) fail<ValueError>("its header has {} twice", quote(key));
      if (!accept(",") && !rest_.starts_with('}')) malformed("a comma");
    }
    skip_space();
    if (!rest_.empty()) malformed("the end");
    if (seen.size() != 3) fail<ValueError>("its header lacks descr, fortran_order or shape");
    return header;
  }

 private:
  [[noreturn]] void malformed(std::string_view wanted) const {
    fail<ValueError>("its header is malformed: expected {} at {}", wanted, quote(rest_));
  }

  void skip_space() {
    using namespace std::string_view_literals;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n\0"sv), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(token);
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) malformed("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void descr(NpyHeader& header) {
    if (accept("[")) fail<TypeError>("it holds records; save each field as an array of its own");
    const std::string_view text = string();
    std::string_view code = text;
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    header.big_endian = text.starts_with('>');
    for (int i = 0; i < kDTypeCount && !code.empty(); ++i) {
      header.dtype = static_cast<DType>(i);
      if (code == type_code(header.dtype) || (code == "?" && header.dtype == bool_)) return;
    }
    if (code.starts_with('U') || code.starts_with('S')) {
      header.dtype = code[0] == 'U' ? uint32 : uint8;
      const auto [end, error] = std::from_chars(code.begin() + 1, code.end(), header.string_length);
      if (error == std::errc() && end == code.end() && header.string_length > 0) return;
    }
    if (text.ends_with('O'))
      fail<TypeError>("its dtype {} holds pickled objects, which could run any code", quote(text));
    fail<TypeError>("its dtype {} is not bool, an integer, or a float of up to 64 bits",
                    quote(text));
  }

  Dims shape() {
    const std::string_view closer = accept("[") ? "]" : ")";
    if (closer == ")") expect("(");
    Dims sizes;
    while (!accept(closer)) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc() || size < 0) malformed("a size");
      rest_.remove_prefix(end - rest_.begin());
      sizes.push_back(size);
      accept("L");
      if (!accept(",") && !rest_.starts_with(closer)) malformed("a comma");
    }
    return sizes;
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) { return Parser(text).parse(); }

std::string npy_descr(DType dtype) {
  const std::string code = type_code(dtype);
  if (code.empty())
    fail<TypeError>(".npy has no {}; cast to float32 first, or save as .safetensors", dtype);
  return (itemsize(dtype) == 1 ? '|' : '<') + code;
}

}  // namespace numweft::io
