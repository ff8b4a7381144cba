// A workgroup takes a tile, which is square unless the matrix is thin. Transposed inputs are staged
// through shared memory, so that every access to global memory is coalesced.

#include "backends/gpu/map/transposing_map.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backends/gpu/addressing.h"
#include "ir/formula.h"
#include "ir/repeat.h"

namespace numweft::gpu {
namespace {

constexpr int kMostSharedBytes = 20 << 10;
/// A matrix with a side this short has a tile of its own shape. Along a shorter side, or where both
/// are short, most of a square tile would be empty.
constexpr int64_t kThinSide = 16;
constexpr int64_t kShortestSide = 12;
constexpr int64_t kShortestOfThin = 384;
constexpr int kThinArea = 2048;

struct TileForm {
  const ir::Formula* formula;
  int rank;
  DType index_type;
  int height;
  int width;
  /// A bit for each input that goes through shared memory.
  uint32_t staged;
  OperandForms operands;

  /// Shared memory holds a tile's columns. Their padding keeps a warp that reads along its rows
  /// clear of bank conflicts.
  int pitch() const { return height + std::max(32 / width, 1); }
};

class TransposingKernel {
 public:
  explicit TransposingKernel(const TileForm& form)
      : form_(form),
        inputs_(form.formula->input_count()),
        rows_(builder_.scalar(form.index_type)),
        columns_(builder_.scalar(form.index_type)),
        tile_(Unravel(builder_, form.rank,
                      form.index_type)(ir::cast(builder_.group(), form.index_type))),
        operands_(declare_operands(builder_, form.operands, inputs_, form.rank, form.rank - 1,
                                   form.index_type)) {}

  ir::Kernel build() {
    const int rounds = form_.height * form_.width / ir::kGroupSize;
    // Neighbouring threads take neighbours along a row, or down a column of a staged input.
    const auto along = [&](int round) { return spot_of(round, form_.width); };
    const auto down = [&](int round) {
      const auto [column, row] = spot_of(round, form_.height);
      return Spot{row, column};
    };
    const auto slot = [&](const Spot& spot) { return spot.column * form_.pitch() + spot.row; };
    std::vector<ir::Memory> tiles(inputs_);
    std::vector<Values> loaded(inputs_);
    for (int i = 0; i < inputs_; ++i) {
      for (int round = 0; round < rounds; ++round) {
        const Values place = clamped(is_staged(i) ? down(round) : along(round));
        loaded[i].push_back(
            load_input(operands_, i, [&](const Operand& x) { return x.offset(place); }));
      }
    }
    for (int i = 0; i < inputs_; ++i) {
      if (!is_staged(i)) continue;
      tiles[i] = builder_.shared(form_.operands[i].dtype, form_.width * form_.pitch());
      for (int round = 0; round < rounds; ++round) {
        tiles[i].store(slot(down(round)), loaded[i][round]);
      }
    }
    builder_.barrier();

    for (int round = 0; round < rounds; ++round) {
      Values arguments = lane_of(loaded, round);
      for (int i = 0; i < inputs_; ++i) {
        if (is_staged(i)) arguments[i] = tiles[i].load(slot(along(round)));
      }
      store(place_of(along(round)), (*form_.formula)(builder_, arguments));
    }
    return builder_.finish(form_.formula->name + "_transposing");
  }

 private:
  struct Spot {
    Value row;
    Value column;
  };

  /// Where this thread is in a round, if the rounds go through rows of `length`.
  Spot spot_of(int round, int length) {
    const int first = round * ir::kGroupSize;
    return {builder_.thread() / length + first / length,
            (builder_.thread() & (length - 1)) + first % length};
  }

  bool is_staged(int input) const { return has_axis(form_.staged, input); }

  Values place_of(const Spot& spot) const {
    Values place = tile_;
    place[form_.rank - 2] =
        place[form_.rank - 2] * form_.height + ir::cast(spot.row, form_.index_type);
    place.back() = place.back() * form_.width + ir::cast(spot.column, form_.index_type);
    return place;
  }

  /// Past an edge, a thread reads the last element again, and drops the result.
  Values clamped(const Spot& spot) const {
    Values place = place_of(spot);
    place[form_.rank - 2] = ir::minimum(place[form_.rank - 2], rows_ - 1);
    place.back() = ir::minimum(place.back(), columns_ - 1);
    return place;
  }

  void store(const Values& place, const Values& results) {
    builder_.when((place[form_.rank - 2] < rows_) & (place.back() < columns_), [&] {
      for (size_t i = 0; i < results.size(); ++i) {
        const Operand& output = operands_[inputs_ + i];
        output.store(output.offset(place), results[i]);
      }
    });
  }

  const TileForm& form_;
  int inputs_;
  KernelBuilder builder_;
  Value rows_;
  Value columns_;
  Values tile_;
  std::vector<Operand> operands_;
};

}  // namespace

bool try_transposing_map(GpuBackend& backend, const MapTask& given) {
  const int last = given.shape.size() - 1;
  const int across = transposed_dimension(given.operands, 0, last + 1);
  if (across < 0) return false;
  const auto [shorter, longer] = std::minmax(given.shape[across], given.shape[last]);
  const bool is_thin = shorter <= kThinSide && longer >= kShortestOfThin;
  if (shorter < kShortestSide && !is_thin) return false;
  // It would be compiled once for each of a thread's many elements.
  if (ir::has_loop(*given.formula)) return false;
  MapTask task = given;
  std::swap(task.shape[across], task.shape[last - 1]);
  TileForm form{task.formula, last + 1, index_type_for(given.shape, given.operands), 64, 64, 0, {}};
  int staged_bytes = 0;
  for (int i = 0; i < task.operands.size(); ++i) {
    Access& operand = task.operands[i];
    std::swap(operand.strides[across], operand.strides[last - 1]);
    form.operands.push_back(OperandForm::of(operand, last, 1));
    const int64_t between_rows = std::abs(operand.strides[last - 1]);
    if (i < task.formula->input_count() && operand.storage != nullptr && between_rows != 0 &&
        between_rows < std::abs(operand.strides[last])) {
      form.staged |= 1U << i;
      staged_bytes += std::max(itemsize(operand.dtype), 4);
    }
  }
  const auto fits = [&] { return staged_bytes * form.width * form.pitch() <= kMostSharedBytes; };
  if (is_thin) {
    const bool is_wide = task.shape[last] == longer;
    int& thin = is_wide ? form.height : form.width;
    int& length = is_wide ? form.width : form.height;
    thin = static_cast<int>(power_of_two_above(shorter));
    length = static_cast<int>(std::min<int64_t>(kThinArea / thin, power_of_two_above(longer)));
    if (!fits()) length /= 2;
  } else if (!fits() || shorter < 128) {
    form.height = form.width = 32;
  }
  if (!fits() || form.staged == 0) return false;

  MemoKey key("transposing map", form.rank, form.index_type, form.height, form.width, form.staged);
  for (const OperandForm& operand : form.operands) key.add(operand.code());
  Dims tiles = task.shape;
  Arguments arguments;
  for (const int d : {last - 1, last}) {
    arguments.integer(task.shape[d]);
    tiles[d] = ceil_div(task.shape[d], d == last ? form.width : form.height);
  }
  Unravel::pass(arguments, tiles, form.index_type);
  for (const Access& operand : task.operands) Operand::pass(arguments, operand);
  backend.kernel(*form.formula, key, [&] { return TransposingKernel(form).build(); })
      .launch(element_count(tiles), arguments);
  return true;
}

}  // namespace numweft::gpu
