// Rotary position embeddings. They are a small table of cosines and sines, and then elementwise
// arithmetic on views, so `compile` fuses them into their neighbours and shares the table among
// layers.

#include <bit>
#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/recording.h"
#include "ir/double_double.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using ir::DoubleDouble;
using ir::Value;
using ir::Values;

constexpr std::string_view kName = "rope";

/// The cosine and the sine of an angle, the sine negated for the first element of a pair. The
/// inputs are the position, the pair's index, which has `bits` bits, the element's index in the
/// pair, and the two halves of the ratio of neighbouring frequencies.
///
/// In plain float32, the angle at position 100,000 would be wrong by 0.01. So it is counted in
/// turns, in double-double, and its whole turns are dropped.
const ir::Formula& table_formula(DType work, DType positions, int bits) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(work, positions, bits), [&] {
    return ir::make_formula(kName, {positions, int32, int32, work, work}, [&](const Values& x) {
      constexpr double kTurn = 2 * std::numbers::pi;
      DoubleDouble power{x[3], x[4]};
      DoubleDouble frequency = DoubleDouble::constant(x[3], 1 / kTurn, 0);
      for (int bit = 0; bit < bits; ++bit, power = power * power)
        frequency = ir::select((x[1] & (1 << bit)) != 0, frequency * power, frequency);
      const Value position = ir::cast(x[0], work);
      const DoubleDouble turns = DoubleDouble::of(position) * frequency;
      const Value fraction = ir::rounded(turns.high - ir::rint(turns.high)) + turns.low;
      const Value angle = ir::differentiated_as(fraction, position * frequency.high) * kTurn;
      const Value sine = ir::sin(angle);
      return Values{ir::cos(angle), ir::select(x[2] == 0, -sine, sine)};
    });
  });
}

/// The inputs are the elements, the others of their pairs, the cosines and the sines.
Tensor rotated(const Tensors& inputs) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = inputs[0].dtype();
  const DType work = compute_dtype(dtype);
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula(kName, {dtype, dtype, work, work}, [&](const Values& x) {
      return Values{
          ir::cast(ir::fma(ir::cast(x[0], work), x[2], ir::cast(x[1], work) * x[3]), dtype)};
    });
  });
  const MapArgument tensor = MapArgument::tensor();
  return apply_map(kName, {&formula, inputs[0].shape(), {tensor, tensor, tensor, tensor}}, inputs);
}

}  // namespace

Tensor rope(const Tensor& x, const Tensor& positions, const RopeOptions& options) {
  if (x.ndim() == 0 || x.shape().back() % 2 != 0)
    fail<ValueError>("rope: x has shape {}, but needs an even width on its last axis", x.shape());
  if (!(options.base > 0) || std::isinf(options.base))
    fail<ValueError>("rope: base is {}, but must be positive and finite", options.base);
  if (!is_integer(positions.dtype()) && !is_real_float(positions.dtype()))
    fail<TypeError>("rope: positions must be integers or real floats, not {}", positions.dtype());
  const Dims rows = x.shape().slice(0, x.ndim() - 1);
  Dims table_shape = positions.shape();
  if (x.ndim() == 4 && positions.ndim() == 2) table_shape.insert(1, 1);
  if (!broadcasts_to(table_shape, rows))
    fail<ValueError>(
        "rope: positions of shape {} do not fit x of shape {}; give [length], [batch, length], or "
        "an axis for each of x's but the last",
        positions.shape(), x.shape());
  const DType dtype = real_float_for(kName, x.dtype());
  const DType work = compute_dtype(dtype);
  const int64_t pairs = x.shape().back() / 2;
  const auto with_axes = [](Dims shape, int64_t first, int64_t second) {
    shape.push_back(first);
    shape.push_back(second);
    return shape;
  };
  const auto with_pairs = [&](const Dims& shape) {
    return options.interleaved ? with_axes(shape, pairs, 2) : with_axes(shape, 2, pairs);
  };

  const int last = table_shape.size() + 1;
  const long double ratio =
      std::pow(static_cast<long double>(options.base), -1.0L / std::max<int64_t>(pairs, 1));
  const double high = work == float64 ? static_cast<double>(ratio) : static_cast<float>(ratio);
  const MapArguments arguments{
      MapArgument::tensor(), MapArgument::index(options.interleaved ? last - 1 : last),
      MapArgument::index(options.interleaved ? last : last - 1),
      MapArgument::value(encode(kName, high, work)),
      MapArgument::value(encode(kName, static_cast<double>(ratio - high), work))};
  const auto bits = static_cast<int>(std::bit_width<uint64_t>(std::max<int64_t>(pairs - 1, 1)));
  const Tensors table = apply_formula(
      kName, {&table_formula(work, positions.dtype(), bits), with_pairs(table_shape), arguments},
      Tensors{positions.reshape(with_axes(table_shape, 1, 1))});

  const Tensor values = converted(x, dtype);
  if (Tracer::active() == nullptr) {
    const Tensor paired = values.reshape(with_pairs(rows));
    return rotated({paired, flip(paired, options.interleaved ? -1 : -2), table[0], table[1]})
        .reshape(x.shape());
  }
  // A flipped view costs a plain call nothing, but `compile` fuses better where no axis is split.
  const Tensor partners = options.interleaved
                              ? where((arange(2 * pairs, {int32, x.device()}) & 1) == 0,
                                      roll(values, {-1}, -1), roll(values, {1}, -1))
                              : roll(values, {pairs}, -1);
  table_shape.push_back(2 * pairs);
  return rotated({values, partners, table[0].reshape(table_shape), table[1].reshape(table_shape)});
}

}  // namespace numweft::nn
