// A workgroup takes a square tile. Transposed inputs are staged through shared memory, so that
// every access to global memory is coalesced.

#include "backends/gpu/map/transposing_map.h"

#include <cstdlib>
#include <utility>

#include "backends/gpu/addressing.h"
#include "ir/formula.h"
#include "ir/repeat.h"

namespace numweft::gpu {
namespace {

constexpr int kMostSharedBytes = 20 << 10;
/// Along a shorter side, most of a tile would be empty.
constexpr int64_t kShortestSide = 12;

struct TileForm {
  const ir::Formula* formula;
  int rank;
  DType index_type;
  int side;
  /// A bit for each input that goes through shared memory.
  uint32_t staged;
  OperandForms operands;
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
    const int side = form_.side;
    const int rounds = side * side / ir::kGroupSize;
    const Value fast = builder_.thread() & (side - 1);
    const auto slow = [&](int round) { return builder_.thread() / side + round * (side / rounds); };

    // Rows are padded by one, so that reading a column of the tile has no bank conflicts.
    const int pitch = side + 1;
    std::vector<ir::Memory> tiles(inputs_);
    std::vector<Values> loaded(inputs_);
    for (int i = 0; i < inputs_; ++i) {
      for (int round = 0; round < rounds; ++round) {
        const Values place = is_staged(i) ? clamped(fast, slow(round)) : clamped(slow(round), fast);
        loaded[i].push_back(
            load_input(operands_, i, [&](const Operand& x) { return x.offset(place); }));
      }
    }
    for (int i = 0; i < inputs_; ++i) {
      if (!is_staged(i)) continue;
      tiles[i] = builder_.shared(form_.operands[i].dtype, side * pitch);
      for (int round = 0; round < rounds; ++round) {
        tiles[i].store(slow(round) * pitch + fast, loaded[i][round]);
      }
    }
    builder_.barrier();

    for (int round = 0; round < rounds; ++round) {
      Values arguments = lane_of(loaded, round);
      for (int i = 0; i < inputs_; ++i) {
        if (is_staged(i)) arguments[i] = tiles[i].load(fast * pitch + slow(round));
      }
      store(place_of(slow(round), fast), (*form_.formula)(builder_, arguments));
    }
    return builder_.finish(form_.formula->name + "_transposing");
  }

 private:
  bool is_staged(int input) const { return has_axis(form_.staged, input); }

  Values place_of(Value row, Value column) const {
    Values place = tile_;
    place[form_.rank - 2] = place[form_.rank - 2] * form_.side + ir::cast(row, form_.index_type);
    place.back() = place.back() * form_.side + ir::cast(column, form_.index_type);
    return place;
  }

  /// Past an edge, a thread reads the last element again, and drops the result.
  Values clamped(Value row, Value column) const {
    Values place = place_of(row, column);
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
  if (across < 0 || given.shape[across] < kShortestSide || given.shape[last] < kShortestSide) {
    return false;
  }
  // It would be compiled once for each of a thread's many elements.
  if (ir::has_loop(*given.formula)) return false;
  MapTask task = given;
  std::swap(task.shape[across], task.shape[last - 1]);
  TileForm form{task.formula, last + 1, index_type_for(given.shape, given.operands), 64, 0, {}};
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
  const auto fits = [&] { return staged_bytes * form.side * (form.side + 1) <= kMostSharedBytes; };
  if (!fits() || std::min(task.shape[last - 1], task.shape[last]) < 128) form.side = 32;
  if (!fits() || form.staged == 0) return false;

  MemoKey key("transposing map", form.rank, form.index_type, form.side, form.staged);
  for (const OperandForm& operand : form.operands) key.add(operand.code());
  Dims tiles = task.shape;
  Arguments arguments;
  for (const int d : {last - 1, last}) {
    arguments.integer(task.shape[d]);
    tiles[d] = ceil_div(task.shape[d], form.side);
  }
  Unravel::pass(arguments, tiles, form.index_type);
  for (const Access& operand : task.operands) Operand::pass(arguments, operand);
  backend.kernel(*form.formula, key, [&] { return TransposingKernel(form).build(); })
      .launch(element_count(tiles), arguments);
  return true;
}

}  // namespace numweft::gpu
