#pragma once

// A formula runs as a sequence of loops over blocks that stay in the L1 cache.

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "backends/cpu/map/loops.h"
#include "backends/cpu/map/tiling.h"
#include "backends/cpu/runtime/memory.h"
#include "ir/repeat.h"

namespace numweft::cpu {

/// How rows lie in a block: it is one row; or it has the first elements of many, then their second;
/// or it has many, one after another.
enum class Rows : uint8_t { kSingle, kSideBySide, kStacked };

/// The most rows that are stacked in a block.
inline constexpr int64_t kMostStackedRows = 128;

/// Where a program finds the elements of one value.
struct Slot {
  std::byte* own;
  std::byte* bound;
  /// For stacked rows, room for an element of each.
  std::byte* per_row = nullptr;
  /// The bytes from a row to the next, for an operand that machine code reads or writes where it
  /// lies.
  int64_t pitch = 0;
  /// Where the last tile ended, if the operand lay in memory.
  const std::byte* end = nullptr;
  /// The offset, the rows and the columns of the tile that an input was last bound to.
  std::array<int64_t, 3> held{};
};

/// Several steps as one loop of machine code, over rows of a tile.
using NativeLoop = void (*)(const Slot* slots, int64_t rows, int64_t columns);

/// A formula's nodes as loops between numbered slots: its inputs, its outputs, then its own blocks.
struct Program {
  struct Step {
    Loop loop;
    int result;
    std::array<int, 3> operands;
    /// Whether one element will do, as the value is the same all along a row.
    bool once = false;
    /// If set, the step runs that one of the loops, or copies value `operands[0]` of its state.
    int repeat = -1;
    /// For many rows at once. Side by side, a fold's loop joins two elements. A spread has no use
    /// for a loop, nor has a pick, which takes the first element of each stacked row.
    /// A guard has no loop either: it ends the run if its operand is false.
    enum class Role : uint8_t { kPlain, kFold, kSpread, kPick, kGuard } role = Role::kPlain;
    /// The node, if the step computes each element from those in the same place.
    const ir::Node* node = nullptr;
    std::array<DType, 3> operand_types{};
    /// A bit for each operand of which only the first element is read.
    uint32_t uniform_operands = 0;
    NativeLoop native = nullptr;
  };
  struct Repeat {
    const ir::Repetition* repetition;
    std::vector<int> arguments;
  };
  struct Constant {
    int slot;
    uint64_t bits;
  };

  std::vector<Step> steps;
  std::vector<Constant> constants;
  std::vector<int> slot_itemsizes;
  int input_count;
  int output_count;
  std::vector<Repeat> repeats{};
  /// How many steps run on every element.
  int64_t whole_steps = 0;
  bool has_guard = false;
  /// An input may be there only for the formula's derivatives.
  std::vector<int> read_inputs{};
  /// The nodes of the steps that only copy to an output.
  std::shared_ptr<std::deque<ir::Node>> copies = std::make_shared<std::deque<ir::Node>>();

  // The rest is set where there are native steps. Those alone touch the *direct* operands, which so
  // need no block. An input that is `broadcast` has one element for each row.
  uint32_t direct = 0;
  uint32_t broadcast = 0;
  std::shared_ptr<const void> code{};
};

/// Of the outputs that have a bit in `single_outputs`, only the first element is computed.
const Program& program_of(const ir::Formula& formula, Rows rows = Rows::kSingle,
                          uint32_t single_outputs = 0);

/// The program for a map's tiles, whose machine code takes operands where they lie if it can.
const Program& tile_program_of(const ir::Formula& formula, const Accesses& operands);

/// Runs a program on up to `capacity` elements at a time. One thread uses it.
class Evaluator {
 public:
  Evaluator(const ir::Formula& formula, int64_t capacity, Rows rows = Rows::kSingle,
            uint32_t single_outputs = 0);
  /// A program with direct operands can only `evaluate`.
  Evaluator(const Program& program, int64_t capacity, Rows rows = Rows::kSingle);

  /// The evaluator's own block for an operand. Operands are the inputs, then the outputs.
  std::byte* block(int operand) const { return slots_[operand].own; }
  std::byte* bound(int operand) const { return slots_[operand].bound; }

  /// Makes an operand use other memory than its block. An output may be one of the inputs.
  void bind(int operand, std::byte* data) { slots_[operand].bound = data; }

  /// Sets the inputs that are scalars, once for all tiles.
  void fill_scalars(const Accesses& operands) const;
  /// Sets the other inputs.
  void bind_inputs(const Accesses& operands, const Tiling& tiling, const Tile& tile);

  void run(int64_t count) const {
    for (const Program::Step& step : program_.steps) run_step(step, step.once ? 1 : count);
  }

  /// For `lanes` rows of that length. It is false if a guard has ended the run.
  bool run_side_by_side(int64_t length, int64_t lanes) const;

  /// Reads a tile's inputs, runs, and writes its outputs. If a guard ends the run, it has written
  /// nothing and is false.
  bool evaluate(const Accesses& operands, const Tiling& tiling, const Tile& tile);

 private:
  void bind_directly(int operand, const Access& access, const Tiling& tiling, const Tile& tile);

  /// `run`, with the memory that follows each operand's own fetched a part at a time between the
  /// steps. Otherwise the memory would idle during all but the first and the last of them.
  bool run_and_fetch_ahead(int64_t count) const;

  /// Each operation is one loop over all rows, and a value that is the same along a row has one
  /// element for each, apart from the blocks. It is false if a guard has ended the run.
  bool run_stacked(int64_t rows, int64_t length) const;

  void run_repeat(const Program::Step& step, int64_t count) const;
  void run_step(const Program::Step& step, int64_t count) const {
    if (step.native != nullptr)
      return step.native(slots_, native_rows_, native_rows_ == 1 ? count : count / native_rows_);
    if (step.repeat >= 0) return run_repeat(step, count);
    step.loop(slots_[step.result].bound, slots_[step.operands[0]].bound,
              slots_[step.operands[1]].bound, slots_[step.operands[2]].bound, count);
  }

  const Program& program_;
  Rows rows_;
  int64_t capacity_;
  Scratch memory_;
  Slot* slots_;
  /// How many rows machine code takes the elements as.
  int64_t native_rows_ = 1;
  /// One for the step of each loop. Its inputs hold the state.
  std::vector<std::unique_ptr<Evaluator>> inner_;
};

}  // namespace numweft::cpu
