// SciPy's .npz files: the arrays of one format, with "format" and "shape" beside them.

#include "core/recording.h"
#include "io/formats.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

const CreationOptions kHostIntegers{int64, Device()};

const Tensor& member(const TensorDict& file, std::string_view name, int ndim) {
  const Tensor& x = file.at(name);
  if (x.ndim() != ndim)
    fail<ValueError>("{} must have {} dimensions, but has shape {}", quote(name), ndim, x.shape());
  return x;
}

Tensor integers(const TensorDict& file, std::string_view name, int ndim = 1) {
  const Tensor& x = member(file, name, ndim);
  if (!is_integer(x.dtype()) && x.size() > 0)
    fail<TypeError>("{} must be integers, not {}", quote(name), x.dtype());
  return converted(x, int64);
}

/// Row k of the data has the elements of the diagonal offsets[k], each in its own column.
Array from_diagonals(const TensorDict& file, const Dims& shape) {
  const Tensor& stored = member(file, "data", 2);
  const Tensor offsets = integers(file, "offsets");
  if (offsets.size() != stored.shape()[0])
    fail<ValueError>("it has {} offsets for {} diagonals", offsets.size(), stored.shape()[0]);
  const Tensor data = view_range(stored, 1, 0, std::min(stored.shape()[1], shape[1]));
  // As in SciPy, a zero only pads its diagonal, and so does what lies outside the matrix.
  const Tensors places = nonzero(data);
  const Tensor rows = places[1] - offsets[places[0]];
  const Tensor is_inside = (rows >= 0) & (rows < shape[0]);
  return coo_array(data[{places[0], places[1]}][is_inside], rows[is_inside], places[1][is_inside],
                   {shape})
      .tocsr();
}

/// CSR whose entries are dense blocks of one size.
Array from_blocks(const TensorDict& file, const Dims& shape) {
  const Tensor& data = member(file, "data", 3);
  const int64_t count = data.shape()[0];
  const int64_t height = data.shape()[1];
  const int64_t width = data.shape()[2];
  if (height == 0 || width == 0 || shape[0] % height != 0 || shape[1] % width != 0)
    fail<ValueError>("blocks of {} by {} do not tile a shape of {}", height, width, shape);
  const Tensor indices = integers(file, "indices");
  const Tensor pointers = integers(file, "indptr");
  // The matrix of blocks is made only to have its indices checked.
  const Dims blocks{shape[0] / height, shape[1] / width};
  csr_array(ones({count}, {bool_, Device()}), indices, pointers, {blocks});
  const auto spread = [&](const Tensor& block_places, const Dims& within) {
    const int64_t side = count == 0 ? 1 : element_count(within);
    const Tensor places = converted(block_places, int64).reshape({count, 1, 1}) * side +
                          arange(0, side, 1, kHostIntegers).reshape({within[0] > 1 ? side : 1, -1});
    return broadcast_to(places, data.shape()).reshape({data.size()});
  };
  return coo_array(data.reshape({data.size()}), spread(owners_of(pointers, count), {height, 1}),
                   spread(indices, {1, width}), {shape})
      .tocsr();
}

Array from_members(const TensorDict& file) {
  const auto label = file.others.find("format");
  if (label == file.others.end() || label->second.strings.size() != 1)
    fail<ValueError>(
        "it has no \"format\", and so holds no sparse matrix; `load` reads its arrays");
  const std::string& format = label->second.strings[0];
  choice_of("its matrix", "format", format, {"csr", "csc", "coo", "dia", "bsr"});
  const Tensor sizes = integers(file, "shape");
  if (sizes.size() != 2) fail<ValueError>("its array has {} dimensions, not 2", sizes.size());
  const Dims shape = sizes.to_vector<int64_t>();
  check_sizes("its shape", shape, 0);

  if (format == "dia") return from_diagonals(file, shape);
  if (format == "bsr") return from_blocks(file, shape);
  const Tensor& data = file.at("data");
  if (format == "csr") return csr_array(data, file.at("indices"), file.at("indptr"), {shape});
  if (format == "csc") return csc_array(data, file.at("indices"), file.at("indptr"), {shape});
  if (!file.contains("coords")) return coo_array(data, file.at("row"), file.at("col"), {shape});
  const Tensor coords = integers(file, "coords", 2);
  if (coords.shape()[0] != 2) fail<ValueError>("\"coords\" has shape {}", coords.shape());
  return coo_array(data, coords[0], coords[1], {shape});
}

}  // namespace

Array load_npz(const FileSource& source, const CreationOptions& options) {
  const Device device = options.device ? *options.device : default_device();
  return io::reading("load_npz", source, [&](SeekableReader& file) {
    // In a traced function, what is read is a constant.
    const Array a = [&] {
      const PausedTracer paused;
      return from_members(io::to_dict(io::read_npz(file, Device(), {})));
    }();
    file.seek(file.size());
    return a.with_data(asarray(a.data(), {options.dtype})).to_device(device);
  });
}

void save_npz(const FileTarget& target, const Array& a, bool compressed) {
  const std::string suffix = io::suffix_of(target);
  if (suffix != ".npz" && io::names_a_format(suffix)) {
    fail<ValueError>("{}: {} is another format's suffix; end the name in .npz",
                     io::place_of("save_npz", target), suffix);
  }
  const Dims shape = a.shape();
  TensorDict arrays = a.format() == "coo"
                          ? TensorDict{{"row", a.row()}, {"col", a.col()}}
                          : TensorDict{{"indices", a.indices()}, {"indptr", a.indptr()}};
  arrays.emplace_back("shape", asarray(std::vector{shape[0], shape[1]}, kHostIntegers));
  arrays.emplace_back("data", a.data());
  // Without this member, SciPy would load a sparse matrix class, whose `*` is the matrix product.
  arrays.emplace_back("_is_array", ones({}, {bool_, Device()}));
  io::writing("save_npz", target, [&](ByteSink write) {
    io::write_npz(write, arrays, compressed, {{"format", a.format()}});
  });
}

}  // namespace numweft::sparse
