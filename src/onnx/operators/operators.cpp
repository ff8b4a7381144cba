#include "onnx/operators/operators.h"

#include "base/memo_table.h"

namespace numweft::onnx {

const Operator* find_operator(std::string_view type) {
  using Table = std::map<std::string_view, const Operator*>;
  static MemoTable<Table> tables;
  const Table& all = tables.get(MemoKey(), [] {
    Table table;
    for (const Rows rows :
         {attention_operators(), control_operators(), convolution_operators(),
          elementwise_operators(), indexing_operators(), norm_operators(), product_operators(),
          quantization_operators(), random_operators(), recurrent_operators(),
          reduction_operators(), sampling_operators(), shape_operators(), signal_operators()}) {
      for (const Operator& row : rows) table[row.type] = &row;
    }
    return table;
  });
  const auto found = all.find(type);
  return found == all.end() ? nullptr : found->second;
}

const Operator kModelOutput{"output",
                            [](const Context& c) -> Results {
                              const Tensor x = c[0];
                              return c.value(0).is_known() ? x.copy() : ascontiguousarray(x);
                            },
                            Operator::kNeverFolds};

void require(bool holds, const char* message) {
  if (!holds) throw ValueError(message);
}

int64_t bounded(std::string_view name, int64_t number, int64_t least) {
  if (number < least || number > kLargestSetting)
    fail<ValueError>("{} has {}, but must be from {} to {}", name, number, least, kLargestSetting);
  return number;
}

int axis_of(const Tensor& x, int64_t axis) { return normalize_axis("axis", axis, x.ndim()); }

int64_t extent(const Tensor& x, int64_t axis) { return x.shape()[axis_of(x, axis)]; }

int64_t extents(const Tensor& x, int first, int last) {
  return element_count(x.shape().slice(first, last));
}

Dims axes_from(int first, int last) {
  Dims axes;
  for (int d = first; d < last; ++d) axes.push_back(d);
  return axes;
}

Tensor sliced(const Tensor& x, int64_t axis, std::optional<int64_t> start,
              std::optional<int64_t> stop, int64_t step) {
  std::vector<Index> subscript(axis_of(x, axis), Slice{});
  subscript.emplace_back(Slice{start, stop, step});
  return getitem(x, subscript);
}

Tensor padded(const Tensor& x, int64_t axis, int64_t before, int64_t after, Scalar fill) {
  if (before == 0 && after == 0) return x;
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  widths[axis_of(x, axis)] = {before, after};
  return pad(x, widths, {.constant_values = fill});
}

Tensor along(const Tensor& vector, int axis, int rank) {
  Dims shape = Dims::filled(rank, 1);
  shape[normalize_axis("axis", axis, rank)] = vector.size();
  return vector.reshape(shape);
}

Tensor iota(const Context& c, int64_t count) { return arange(count, c.of(int64)); }

}  // namespace numweft::onnx
