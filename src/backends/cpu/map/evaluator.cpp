#include "backends/cpu/map/evaluator.h"

#include <algorithm>

#include "backends/cpu/map/native_code.h"
#include "backends/cpu/map/single_steps.h"
#include "backends/cpu/reduce/fold_loops.h"
#include "backends/cpu/runtime/cache.h"
#include "core/strided_copy.h"
#include "ir/usual_case.h"

namespace numweft::cpu {
namespace {

class Translator {
 public:
  Translator(const ir::Formula& formula, Rows rows, uint32_t single_outputs)
      : formula_(formula),
        is_single_(rows == Rows::kSingle),
        is_stacked_(rows == Rows::kStacked),
        single_outputs_(single_outputs),
        program_{{}, {}, {}, formula.input_count(), formula.output_count()},
        slot_of_(formula.nodes.size()),
        last_use_(formula.nodes.size()),
        is_uniform_(formula.uniform_nodes()) {
    for (const DType type : formula.inputs) new_slot(type);
    for (int i = 0; i < formula.output_count(); ++i) new_slot(formula.output_type(i));
    for (int id = 0; id < node_count(); ++id) {
      for (const int arg : formula.nodes[id].args) {
        last_use_[arg] = id;
        if (formula.nodes[arg].op == ir::Op::kInput) last_input_read_ = id;
      }
      // If a guard fails, another program reads the inputs again.
      if (ir::is_guard(formula.nodes[id])) last_input_read_ = id;
    }
    for (const int id : formula.outputs) {
      last_use_[id] = node_count();
      if (formula.nodes[id].op == ir::Op::kInput) last_input_read_ = node_count();
    }
  }

  Program translate() {
    for (int id = 0; id < node_count(); ++id) translate(id);
    copy_to_outputs();
    program_.whole_steps = std::ranges::count(program_.steps, false, &Program::Step::once);
    return program_;
  }

 private:
  int node_count() const { return static_cast<int>(formula_.nodes.size()); }

  int new_slot(DType type) {
    program_.slot_itemsizes.push_back(itemsize(type));
    return static_cast<int>(program_.slot_itemsizes.size()) - 1;
  }

  /// Fills the outputs that no step has written. An output may share memory with an input, so the
  /// copies of one input come first, and any other input is set aside before them.
  void copy_to_outputs() {
    std::vector<Program::Step> first;
    std::vector<Program::Step> rest;
    for (int i = 0; i < formula_.output_count(); ++i) {
      const int source = slot_of_[formula_.outputs[i]];
      const DType type = formula_.output_type(i);
      Program::Step step{
          copy_loop(type), program_.input_count + i, {source, 0, 0}, has_axis(single_outputs_, i)};
      if (source == step.result) continue;
      step.node = &program_.copies->emplace_back(ir::Op::kBitcast, type, std::vector{0});
      step.operand_types = {type};
      if (source < program_.input_count && (first.empty() || first[0].operands[0] == source)) {
        first.push_back(step);
        continue;
      }
      if (source < program_.input_count) {
        step.operands[0] = new_slot(type);
        program_.steps.push_back({step.loop, step.operands[0], {source, 0, 0}, step.once});
      }
      rest.push_back(step);
    }
    program_.steps.insert(program_.steps.end(), first.begin(), first.end());
    program_.steps.insert(program_.steps.end(), rest.begin(), rest.end());
  }

  int result_slot(int id) {
    // An output may share memory with an input, so it is written only once they have all been read.
    const auto output = std::ranges::find(formula_.outputs, id);
    if (output != formula_.outputs.end() && id >= last_input_read_) {
      return program_.input_count + static_cast<int>(output - formula_.outputs.begin());
    }
    const DType type = formula_.nodes[id].type;
    const auto spare = std::ranges::find_if(
        spare_slots_, [&](int slot) { return program_.slot_itemsizes[slot] == itemsize(type); });
    if (spare == spare_slots_.end()) return new_slot(type);
    const int slot = *spare;
    spare_slots_.erase(spare);
    return slot;
  }

  void translate(int id) {
    const ir::Node& node = formula_.nodes[id];
    if (node.op == ir::Op::kInput) {
      slot_of_[id] = static_cast<int>(node.immediate);
      program_.read_inputs.push_back(slot_of_[id]);
      return;
    }
    if (node.op == ir::Op::kConstant) {
      slot_of_[id] = new_slot(node.type);
      program_.constants.push_back({slot_of_[id], node.immediate});
      return;
    }
    if (node.op == ir::Op::kRepeat || node.op == ir::Op::kResult) return translate_loop(id);
    if (ir::is_guard(node)) {
      program_.has_guard = true;
      program_.steps.push_back(
          {nullptr, 0, {slot_of_[node.args[0]], 0, 0}, true, -1, Program::Step::Role::kGuard});
      return;
    }
    const bool sums_products = (is_single_ || is_stacked_) && is_sum_of_products(id);
    Program::Step step{find_loop(node, formula_.nodes[node.args.back()].type), 0, {}};
    if (takes_scalar(node)) step.loop = find_scalar_loop(node.op, node.type);
    if (is_single_ && is_uniform_[id]) {
      if (const Loop single = find_single_step(node, formula_.nodes[node.args.back()].type))
        step.loop = single;
    }
    if (!is_single_ && !is_stacked_ && ir::reduces_row(node.op)) {
      ir::Node join = node;
      join.op = node.op == ir::Op::kRowSum ? ir::Op::kAdd : ir::Op::kMaximum;
      step.loop = find_loop(join, node.type);
      step.role = Program::Step::Role::kFold;
    }
    ir::require(step.loop != nullptr, "the CPU has a loop for each node of a formula");
    for (size_t i = 0; i < node.args.size(); ++i) {
      const int arg = node.args[i];
      step.operands[i] = slot_of_[arg];
      step.operand_types[i] = formula_.nodes[arg].type;
      if (is_single_ && is_uniform_[arg]) step.uniform_operands |= 1U << i;
      if (last_use_[arg] == id && !formula_.nodes[arg].args.empty()) {
        // A block that was just read whole is in the L1 cache, so it is the first to be used again.
        spare_slots_.insert(is_uniform_[arg] ? spare_slots_.end() : spare_slots_.begin(),
                            slot_of_[arg]);
        last_use_[arg] = -1;
      }
    }
    if (!ir::reduces_row(node.op)) step.node = &node;
    if (sums_products) {
      const std::array<int, 3> factors = program_.steps.back().operands;
      step = {factors[0] == factors[1] ? find_squares_loop(node.type) : find_dot_loop(node.type), 0,
              factors};
      program_.steps.pop_back();
    }
    if (is_stacked_ && ir::reduces_row(node.op)) step.role = Program::Step::Role::kFold;
    if (is_stacked_ && node.op == ir::Op::kUniform && !is_uniform_[node.args[0]])
      step.role = Program::Step::Role::kPick;
    add_step(id, step);
  }

  /// In the place of a slot, a kRepeat has the number of its loop.
  void translate_loop(int id) {
    const ir::Node& node = formula_.nodes[id];
    if (node.op == ir::Op::kResult)
      return add_step(id, {copy_loop(node.type),
                           0,
                           {static_cast<int>(node.immediate), 0, 0},
                           false,
                           slot_of_[node.args[0]]});
    slot_of_[id] = static_cast<int>(program_.repeats.size());
    program_.repeats.push_back({&ir::Repetition::of(node.immediate), {}});
    for (const int arg : node.args) program_.repeats.back().arguments.push_back(slot_of_[arg]);
    program_.steps.push_back({nullptr, 0, {}, is_uniform_[id], slot_of_[id]});
  }

  void add_step(int id, Program::Step step) {
    const ir::Node& node = formula_.nodes[id];
    step.result = slot_of_[id] = result_slot(id);
    step.once = is_uniform_[id] && !ir::reduces_row(node.op);
    program_.steps.push_back(step);
    if (is_uniform_[id] && is_needed_everywhere(id)) {
      program_.steps.push_back({spread_loop(node.type), step.result, {step.result, 0, 0}});
      program_.steps.back().role = Program::Step::Role::kSpread;
    }
  }

  /// Whether the node sums the products that the step before it made for nothing else.
  bool is_sum_of_products(int id) const {
    const ir::Node& node = formula_.nodes[id];
    if (node.op != ir::Op::kRowSum || node.args[0] != id - 1 || last_use_[id - 1] != id)
      return false;
    const ir::Node& summed = formula_.nodes[id - 1];
    return summed.op == ir::Op::kMultiply && !is_uniform_[summed.args[0]] &&
           !is_uniform_[summed.args[1]];
  }

  /// Reading one element of an operand that is all alike spares the L1 cache a block.
  bool takes_scalar(const ir::Node& node) const {
    return find_scalar_loop(node.op, node.type) != nullptr && node.args[0] != node.args[1] &&
           ((is_single_ && is_uniform_[node.args[1]]) ||
            formula_.nodes[node.args[1]].op == ir::Op::kConstant);
  }

  bool is_needed_everywhere(int id) const {
    for (int user = id + 1; user < node_count(); ++user) {
      const ir::Node& node = formula_.nodes[user];
      const bool takes_all = !is_uniform_[user] || ir::reduces_row(node.op);
      if (takes_all && std::ranges::count(node.args, id) > 0 &&
          !(takes_scalar(node) && node.args[1] == id))
        return true;
    }
    for (int i = 0; i < formula_.output_count(); ++i) {
      if (formula_.outputs[i] == id && !has_axis(single_outputs_, i)) return true;
    }
    return false;
  }

  const ir::Formula& formula_;
  bool is_single_;
  bool is_stacked_;
  uint32_t single_outputs_;
  Program program_;
  std::vector<int> slot_of_;
  std::vector<int> last_use_;
  std::vector<bool> is_uniform_;
  std::vector<int> spare_slots_;
  int last_input_read_ = 0;
};

/// Blocks a multiple of 4096 bytes apart are padded, to avoid 4K aliasing between loads and
/// unrelated stores.
int64_t block_bytes(int64_t capacity, int itemsize) {
  const int64_t bytes = round_up(capacity * itemsize, 64);
  return bytes % 4096 == 0 ? bytes + 320 : bytes;
}

int64_t per_row_bytes(Rows rows, int itemsize) {
  return rows == Rows::kStacked ? kMostStackedRows * itemsize : 0;
}

int64_t all_block_bytes(const Program& program, int64_t capacity, Rows rows) {
  int64_t bytes = 0;
  for (const int itemsize : program.slot_itemsizes)
    bytes += block_bytes(capacity, itemsize) + per_row_bytes(rows, itemsize);
  return bytes;
}

}  // namespace

const Program& program_of(const ir::Formula& formula, Rows rows, uint32_t single_outputs) {
  return formula.derived.get(MemoKey(rows, single_outputs),
                             [&] { return Translator(formula, rows, single_outputs).translate(); });
}

const Program& tile_program_of(const ir::Formula& formula, const Accesses& operands) {
  uint32_t broadcast = 0;
  for (int i = 0; i < formula.input_count(); ++i) {
    const Access& input = operands[i];
    if (input.kind == Access::Kind::kScalar || (input.in_memory() && input.strides.back() == 0))
      broadcast |= 1U << i;
  }
  return formula.derived.get(MemoKey("tiles", broadcast),
                             [&] { return with_native_code(program_of(formula), broadcast); });
}

namespace {

const Program& fastest_program_of(const ir::Formula& formula, int64_t capacity, Rows rows,
                                  uint32_t single_outputs) {
  const Program& plain = program_of(formula, rows, single_outputs);
  if (capacity < kFewestNativeElements || plain.whole_steps < 2) return plain;
  return formula.derived.get(MemoKey("native", rows, single_outputs),
                             [&] { return with_native_code(plain, std::nullopt); });
}

}  // namespace

Evaluator::Evaluator(const ir::Formula& formula, int64_t capacity, Rows rows,
                     uint32_t single_outputs)
    : Evaluator(fastest_program_of(formula, capacity, rows, single_outputs), capacity, rows) {}

Evaluator::Evaluator(const Program& program, int64_t capacity, Rows rows)
    : program_(program),
      rows_(rows),
      capacity_(capacity),
      memory_(all_block_bytes(program_, capacity, rows) +
              std::ssize(program_.slot_itemsizes) * static_cast<int64_t>(sizeof(Slot))),
      slots_(reinterpret_cast<Slot*>(memory_.data() + all_block_bytes(program_, capacity, rows))) {
  std::byte* next = memory_.data();
  for (size_t slot = 0; slot < program_.slot_itemsizes.size(); ++slot) {
    const int itemsize = program_.slot_itemsizes[slot];
    slots_[slot] = {next, next, next + block_bytes(capacity, itemsize)};
    next = slots_[slot].per_row + per_row_bytes(rows, itemsize);
  }
  for (const auto& [slot, bits] : program_.constants) {
    fill_elements(block(slot), &bits, capacity, program_.slot_itemsizes[slot]);
    slots_[slot].per_row = block(slot);
  }
  for (const Program::Repeat& repeat : program_.repeats)
    inner_.push_back(std::make_unique<Evaluator>(repeat.repetition->step, capacity));
}

void Evaluator::run_repeat(const Program::Step& step, int64_t count) const {
  const Evaluator& inner = *inner_[step.repeat];
  if (step.loop != nullptr)
    return step.loop(bound(step.result), inner.bound(step.operands[0]), nullptr, nullptr, count);
  const auto& [repetition, arguments] = program_.repeats[step.repeat];
  const int inputs = inner.program_.input_count;
  const int state = inner.program_.output_count;
  for (int i = 0; i < state; ++i)
    std::memcpy(inner.bound(i), bound(arguments[i]), count * inner.program_.slot_itemsizes[i]);
  for (int i = state; i < inputs; ++i) inner.slots_[i].bound = bound(arguments[i]);
  for (int round = 0; round < repetition->most && std::memchr(inner.bound(0), 1, count) != nullptr;
       ++round) {
    inner.run(count);
    for (int i = 0; i < state; ++i)
      std::swap(inner.slots_[i].bound, inner.slots_[inputs + i].bound);
  }
}

bool Evaluator::run_and_fetch_ahead(int64_t count) const {
  if (program_.whole_steps < 2 && !program_.has_guard) {
    run(count);
    return true;
  }
  struct Stream {
    const std::byte* first;
    int64_t bytes_per_step;
  };
  InlineVector<Stream, kMaxOperands> streams;
  for (int i = 0; i < program_.input_count + program_.output_count; ++i) {
    Slot& slot = slots_[i];
    const int64_t bytes = count * program_.slot_itemsizes[i];
    if (std::exchange(slot.end, slot.bound + bytes) == slot.bound)
      streams.push_back(
          {slot.end, ceil_div(bytes, kCacheLine * program_.whole_steps) * kCacheLine});
  }
  int64_t done = 0;
  for (const Program::Step& step : program_.steps) {
    if (!step.once) {
      for (const auto [first, bytes] : streams) prefetch(first + done * bytes, bytes);
      ++done;
    }
    if (step.role != Program::Step::Role::kGuard) {
      run_step(step, step.once ? 1 : count);
    } else if (*bound(step.operands[0]) == std::byte{0}) {
      return false;
    }
  }
  return true;
}

bool Evaluator::run_side_by_side(int64_t length, int64_t lanes) const {
  for (const Program::Step& step : program_.steps) {
    std::byte* const result = bound(step.result);
    const int64_t bytes = lanes * program_.slot_itemsizes[step.result];
    if (step.role == Program::Step::Role::kGuard) {
      if (std::memchr(bound(step.operands[0]), 0, lanes) != nullptr) return false;
    } else if (step.role == Program::Step::Role::kSpread) {
      for (int64_t i = 1; i < length; ++i) std::memcpy(result + i * bytes, result, bytes);
    } else if (step.role == Program::Step::Role::kFold) {
      // The second half joins the first, again and again. A middle element waits for its turn.
      const std::byte* terms = bound(step.operands[0]);
      if (length % 2 != 0)
        std::memmove(result + length / 2 * bytes, terms + length / 2 * bytes, bytes);
      for (int64_t left = length; left > 1; left -= left / 2, terms = result)
        step.loop(result, terms, terms + (left - left / 2) * bytes, nullptr, left / 2 * lanes);
    } else {
      run_step(step, step.once ? lanes : length * lanes);
    }
  }
  return true;
}

bool Evaluator::run_stacked(int64_t rows, int64_t length) const {
  using enum Program::Step::Role;
  for (const Program::Step& step : program_.steps) {
    const auto [a, b, c] = step.operands;
    const int size = program_.slot_itemsizes[step.result];
    std::byte* const totals = slots_[step.result].per_row;
    if (step.role == kGuard) {
      if (std::memchr(slots_[a].per_row, 0, rows) != nullptr) return false;
    } else if (step.role == kSpread) {
      strided_copy({bound(step.result), length, 1}, {totals, 1, 0}, rows, length, size);
    } else if (step.role == kPick) {
      strided_copy({totals, 0, 1}, {bound(a), 0, length}, 1, rows, size);
    } else if (step.role == kFold) {
      for (int64_t row = 0, first = 0; row < rows; ++row, first += length * size)
        step.loop(totals + row * size, bound(a) + first, bound(b) + first, nullptr, length);
    } else if (step.once) {
      step.loop(totals, slots_[a].per_row, slots_[b].per_row, slots_[c].per_row, rows);
    } else {
      run_step(step, rows * length);
    }
  }
  return true;
}

// What it cannot take where it lies goes through its block.
void Evaluator::bind_directly(int operand, const Access& access, const Tiling& tiling,
                              const Tile& tile) {
  Slot& slot = slots_[operand];
  if (access.kind == Access::Kind::kScalar) return;
  const int size = itemsize(access.dtype);
  if (access.in_memory()) {
    const Grid grid = tiling.grid_of(operand, tile);
    const bool is_broadcast = has_axis(program_.broadcast, operand);
    if (is_broadcast || grid.column_stride == 1) {
      slot.bound = grid.data;
      slot.pitch = grid.row_stride * size;
      if (grid.row_stride != (is_broadcast ? 0 : tile.columns)) native_rows_ = tile.rows;
      return;
    }
  }
  slot.bound = operand < program_.input_count ? tiling.read(operand, tile, slot.own) : slot.own;
  slot.pitch = tile.columns * size;
}

bool Evaluator::evaluate(const Accesses& operands, const Tiling& tiling, const Tile& tile) {
  native_rows_ = 1;
  bind_inputs(operands, tiling, tile);
  for (int i = program_.input_count; i < operands.size(); ++i) {
    if (has_axis(program_.direct, i)) {
      bind_directly(i, operands[i], tiling, tile);
      continue;
    }
    std::byte* in_place = tiling.in_place(i, tile);
    bind(i, in_place != nullptr ? in_place : block(i));
  }
  if (!(rows_ == Rows::kStacked ? run_stacked(tile.rows, tile.columns)
                                : run_and_fetch_ahead(tile.size())))
    return false;
  for (int i = program_.input_count; i < operands.size(); ++i) {
    if (bound(i) == block(i)) tiling.write(i, tile, block(i));
  }
  return true;
}

void Evaluator::fill_scalars(const Accesses& operands) const {
  for (int i = 0; i < program_.input_count; ++i) {
    if (operands[i].kind != Access::Kind::kScalar) continue;
    fill_elements(block(i), &operands[i].scalar, has_axis(program_.broadcast, i) ? 1 : capacity_,
                  itemsize(operands[i].dtype));
  }
}

void Evaluator::bind_inputs(const Accesses& operands, const Tiling& tiling, const Tile& tile) {
  for (const int i : program_.read_inputs) {
    if (operands[i].kind == Access::Kind::kScalar) continue;
    if (has_axis(program_.direct, i)) {
      bind_directly(i, operands[i], tiling, tile);
      continue;
    }
    // The parameters of a layer are the same from one tile to the next, and are spread out once.
    const std::array place{tile.offsets[i], tile.rows, tile.columns};
    if (std::exchange(slots_[i].held, place) != place || !operands[i].in_memory())
      bind(i, tiling.read(i, tile, block(i)));
  }
}

}  // namespace numweft::cpu
