#include "io/endpoints.h"
#include "sparse/io/matrix_market.h"

namespace numweft::sparse {
namespace {

using namespace matrix_market;

/// The entries to write. `rows` and `columns` are unset for a dense array.
struct Listing {
  Dims shape;
  Tensor values;
  std::optional<Tensor> rows{};
  std::optional<Tensor> columns{};
};

void write_listing(const FileTarget& target, const Listing& listing,
                   const MmWriteOptions& options) {
  const std::string suffix = io::suffix_of(target);
  if (io::names_a_format(suffix) && suffix != ".mtx" && suffix != ".gz" && suffix != ".txt") {
    fail<ValueError>("{}: {} is another format's suffix; end the name in .mtx, or .mtx.gz for gzip",
                     io::place_of("mmwrite", target), suffix);
  }
  const Tensor& values = listing.values;
  const DType dtype = values.dtype();
  const std::string word = options.field.value_or(is_complex(dtype)    ? "complex"
                                                  : is_floating(dtype) ? "real"
                                                                       : "integer");
  const Field field = field_named("mmwrite", word);
  if (field == Field::kPattern && !listing.rows)
    fail<ValueError>("mmwrite: a dense array cannot be a pattern");
  if (options.precision && (*options.precision < 1 || *options.precision > 100))
    fail<ValueError>("mmwrite: precision is {}, but must be from 1 to 100", *options.precision);
  const Tensor stored = converted(values, field == Field::kInteger   ? int64
                                          : field == Field::kComplex ? complex128
                                                                     : float64);
  const bool may_lose = field == Field::kInteger || (field == Field::kReal && is_complex(dtype));
  if (may_lose &&
      any(dtype == uint64 ? stored < 0 : (stored != widened(values)) & (stored == stored))
          .item<bool>())
    fail<ValueError>("mmwrite: the field {} cannot hold these values of {}", word, dtype);

  const auto produce = [&](ByteSink write) {
    std::string text = fmt::format("%%MatrixMarket matrix {} {} {}\n",
                                   listing.rows ? "coordinate" : "array", word, options.symmetry);
    // Each line of the comment gets a %, and lines too long for the reader are broken.
    size_t length = 0;
    for (const char c : options.comment + (options.comment.empty() ? "" : "\n")) {
      if (length++ == 0) text += '%';
      const bool ends = c == '\n' || c == '\r';
      if (!ends) text += c;
      if (!ends && length + 1 < io::TextLines::kLongestLine) continue;
      text += '\n';
      length = 0;
    }
    text += fmt::format("{} {}", listing.shape[0], listing.shape[1]);
    text += listing.rows ? fmt::format(" {}\n", values.size()) : "\n";
    const auto out = std::back_inserter(text);
    const int parts = field == Field::kPattern ? 0 : field == Field::kComplex ? 2 : 1;
    const Tensor flat = ascontiguousarray(stored);
    const void* const numbers = flat.data();
    const std::vector<int32_t> rows =
        listing.rows ? listing.rows->to_vector<int32_t>() : std::vector<int32_t>();
    const std::vector<int32_t> columns =
        listing.rows ? listing.columns->to_vector<int32_t>() : rows;
    for (int64_t i = 0; i < values.size(); ++i) {
      if (listing.rows) fmt::format_to(out, "{} {} ", rows[i] + 1, columns[i] + 1);
      for (int64_t at = i * parts; at < (i + 1) * parts; ++at) {
        if (field == Field::kInteger) {
          fmt::format_to(out, "{} ", static_cast<const int64_t*>(numbers)[at]);
        } else if (options.precision) {
          fmt::format_to(out, "{:.{}g} ", static_cast<const double*>(numbers)[at],
                         *options.precision);
        } else {
          fmt::format_to(out, "{} ", static_cast<const double*>(numbers)[at]);
        }
      }
      text.back() = '\n';
      if (text.size() < 65536) continue;
      write(text);
      text.clear();
    }
    write(text);
  };
  io::writing("mmwrite", target, [&](ByteSink write) {
    suffix == ".gz" ? io::write_gzipped(write, produce) : produce(write);
  });
}

/// `own` and `across` are elements of a square matrix, and those across the diagonal from them.
void require_symmetry(const Tensor& own, const Tensor& across, Symmetry symmetry,
                      std::string_view word) {
  const auto numbers = [](const Tensor& x) {
    return is_floating(x.dtype()) ? widened(x) : converted(x, int64);
  };
  const Tensor image = mirrored(numbers(across), symmetry);
  if (!all((numbers(own) == image) | (isnan(own) & isnan(image))).item<bool>())
    fail<ValueError>("mmwrite: the matrix is not {}", word);
}

Symmetry symmetry_for(const Dims& shape, const MmWriteOptions& options) {
  const Symmetry symmetry = symmetry_named("mmwrite", options.symmetry);
  if (symmetry != Symmetry::kGeneral && shape[0] != shape[1])
    fail<ValueError>("mmwrite: a matrix of shape {} is not {}", shape, options.symmetry);
  return symmetry;
}

}  // namespace

void mmwrite(const FileTarget& target, const Array& a, const MmWriteOptions& options) {
  const Symmetry symmetry = symmetry_for(a.shape(), options);
  Array listed = a.to_device(Device());
  if (symmetry != Symmetry::kGeneral) {
    require_symmetry(listed.data(), listed.at(listed.col(), listed.row()), symmetry,
                     options.symmetry);
    listed = filtered(listed, listed.row() - listed.col() >= (symmetry == Symmetry::kSkew ? 1 : 0));
  }
  write_listing(target, {a.shape(), listed.data(), listed.row(), listed.col()}, options);
}

void mmwrite(const FileTarget& target, const Tensor& a, const MmWriteOptions& options) {
  check_sizes("mmwrite", a.shape(), 0);
  const Symmetry symmetry = symmetry_for(a.shape(), options);
  const Tensor by_columns = a.to_device(Device()).T();
  if (symmetry == Symmetry::kGeneral)
    return write_listing(target, {a.shape(), by_columns.reshape({a.size()})}, options);
  require_symmetry(by_columns, by_columns.T(), symmetry, options.symmetry);
  const Tensor is_listed =
      triu(ones(a.shape(), {bool_, Device()}), symmetry == Symmetry::kSkew ? 1 : 0);
  write_listing(target, {a.shape(), by_columns[is_listed]}, options);
}

}  // namespace numweft::sparse
