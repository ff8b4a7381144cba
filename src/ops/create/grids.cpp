// Arrays that are made from the positions of their elements: grids, triangles and diagonals.

#include <algorithm>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

Tensor triangle(std::string_view name, const Tensor& x, int64_t k, bool upper) {
  static MemoTable<ir::Formula> formulas;
  if (x.ndim() < 2)
    fail<ValueError>("{}: needs two or more dimensions, not shape {}", name, x.shape());
  const ir::Formula& formula = formulas.get(MemoKey(x.dtype(), upper), [&] {
    return ir::make_formula(name, {x.dtype(), int64, int64, int64}, [&](const ir::Values& v) {
      return ir::Values{ir::select(upper ? v[2] - v[1] >= v[3] : v[2] - v[1] <= v[3], v[0], 0)};
    });
  });
  return apply_map(name,
                   {&formula,
                    x.shape(),
                    {MapArgument::tensor(), MapArgument::index(x.ndim() - 2),
                     MapArgument::index(x.ndim() - 1), MapArgument::value(ElementBits::of(k))}},
                   {&x, 1});
}

Tensor diagonal_of(const Tensor& matrix, int64_t k, bool writable) {
  const Tensor corner =
      matrix[{Slice{-std::clamp<int64_t>(k, -INT64_MAX, 0)}, Slice{std::max<int64_t>(k, 0)}}];
  return view_walk(corner, {{std::min(corner.shape()[0], corner.shape()[1])}, {0b11}, writable});
}

}  // namespace

std::vector<Tensor> meshgrid(const std::vector<Tensor>& arrays, const std::string& indexing) {
  if (indexing != "xy" && indexing != "ij")
    fail<ValueError>(R"(meshgrid: indexing is "xy" or "ij", not {})", quote(indexing));
  const int rank = static_cast<int>(std::min<size_t>(arrays.size(), kMaxDimensions + 1));
  Tensors lines;
  for (int d = 0; d < rank; ++d) {
    Dims shape = Dims::filled(rank, 1);
    shape[indexing == "xy" && rank > 1 && d < 2 ? 1 - d : d] = arrays[d].size();
    lines.push_back(arrays[d].reshape(shape));
  }
  Tensors grids = broadcast_arrays(lines);
  for (Tensor& grid : grids) grid = grid.copy();
  return grids;
}

Tensor tril(const Tensor& x, int64_t k) { return triangle("tril", x, k, false); }
Tensor triu(const Tensor& x, int64_t k) { return triangle("triu", x, k, true); }

Tensor diag(const Tensor& x, int64_t k) {
  if (x.ndim() != 1 && x.ndim() != 2)
    fail<ValueError>("diag: takes a vector or a matrix, not shape {}", x.shape());
  return x.ndim() == 1 ? diagflat(x, k) : diagonal_of(x, k, false);
}

Tensor diagflat(const Tensor& x, int64_t k) {
  const int64_t side = x.size() + std::abs(std::clamp<int64_t>(k, -INT64_MAX / 2, INT64_MAX / 2));
  Tensor matrix = zeros({side, side}, {x.dtype(), x.device()});
  assign("diagflat", diagonal_of(matrix, k, true), x.reshape({-1}));
  return matrix;
}

}  // namespace numweft
