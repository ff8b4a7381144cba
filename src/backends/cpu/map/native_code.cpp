#include "backends/cpu/map/native_code.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/map/vector_code.h"
#include "base/memo_table.h"

namespace numweft::cpu {

#ifdef __x86_64__
namespace {

using Step = Program::Step;

bool can_be_native(const Step& step) {
  return step.node != nullptr && !step.once &&
         VectorCode::has_instruction(*step.node, step.operand_types);
}

std::vector<int> slots_read(const Program& program, const Step& step) {
  if (step.repeat >= 0)
    return step.loop == nullptr ? program.repeats[step.repeat].arguments : std::vector<int>();
  if (step.node != nullptr)
    return {step.operands.begin(), step.operands.begin() + std::ssize(step.node->args)};
  // A row's total has one operand, or the two factors of a dot product.
  return {step.operands[0], step.operands[1]};
}

bool is_output(const Program& program, int slot) {
  return slot >= program.input_count && slot < program.input_count + program.output_count;
}

/// Whether the slot's value is needed from the step `first` on.
bool is_live(const Program& program, size_t first, int slot) {
  for (const Step& step : std::span(program.steps).subspan(first)) {
    if (std::ranges::count(slots_read(program, step), slot) > 0) return true;
    if (step.node != nullptr && !step.once && step.result == slot) return false;
  }
  return is_output(program, slot);
}

/// Complex numbers have no registers: their parts are loaded, or kept until the stores. So a part
/// of a number that the loop makes is a copy, and so is an input that an earlier store could
/// overwrite.
void copy_parts(VectorLoop& loop, VectorLoop::Value& value) {
  static const ir::Node kCopy{.op = ir::Op::kBitcast};
  if (is_complex(value.type)) {
    for (int& part : value.operands) {
      if (loop.values[part].node != nullptr) continue;
      loop.values.push_back({loop.values[part].type, &kCopy, {part}});
      part = static_cast<int>(loop.values.size()) - 1;
    }
  } else if (const VectorLoop::Value& whole = loop.values[value.operands[0]];
             is_complex(whole.type) && whole.node != nullptr) {
    value = {value.type, &kCopy, {whole.operands[value.node->op == ir::Op::kImag ? 1 : 0]}};
  }
}

/// The steps from `first` up to `end`, with each value numbered once.
VectorLoop loop_of(const Program& program, const Program& native, size_t first, size_t end) {
  VectorLoop loop;
  // The value that each slot has now.
  std::map<int, int> values;
  std::map<int, int> written;
  for (const Step& step : std::span(program.steps).subspan(first, end - first)) {
    VectorLoop::Value result{.type = step.node->type, .node = step.node};
    for (size_t i = 0; i < step.node->args.size(); ++i) {
      const int slot = step.operands[i];
      const auto [known, is_new] = values.try_emplace(slot, loop.values.size());
      result.operands.push_back(known->second);
      if (!is_new) continue;
      const auto constant = std::ranges::find(program.constants, slot, &Program::Constant::slot);
      const bool is_operand = slot < program.input_count + program.output_count;
      VectorLoop::Value& input = loop.values.emplace_back(step.operand_types[i]);
      input.place = {slot, is_operand && has_axis(native.direct, slot)};
      input.is_uniform = has_axis(step.uniform_operands, static_cast<int>(i)) ||
                         (is_operand && has_axis(native.broadcast, slot));
      if (constant != program.constants.end()) input.bits = constant->bits;
    }
    copy_parts(loop, result);
    written[step.result] = values[step.result] = static_cast<int>(loop.values.size());
    loop.values.push_back(result);
  }
  for (const auto [slot, value] : written) {
    if (is_live(program, end, slot))
      loop.stores.push_back(
          {value, {slot, is_output(program, slot) && has_axis(native.direct, slot)}});
  }
  return loop;
}

}  // namespace

Program with_native_code(const Program& program, std::optional<uint32_t> broadcast) {
  // Asking Highway again would undo the choice that NUMWEFT_CPU_ISA has made.
  // A child that is forked while a plain static is being initialised would wait for it for ever.
  static MemoTable<bool> answer;
  const bool has_avx512 =
      answer.get(MemoKey(), [] { return backend().describe().architecture == "AVX-512"; });
  if (!has_avx512 || std::ranges::none_of(program.steps, can_be_native)) return program;
  std::vector<bool> needs_block(program.slot_itemsizes.size());
  for (const Step& step : program.steps) {
    if (can_be_native(step)) continue;
    for (const int slot : slots_read(program, step)) needs_block[slot] = true;
    if (step.loop != nullptr) needs_block[step.result] = true;
  }
  Program native = program;
  for (int i = 0; broadcast && i < program.input_count + program.output_count; ++i)
    native.direct |= needs_block[i] ? 0 : 1U << i;
  native.broadcast = native.direct & broadcast.value_or(0);
  std::erase_if(native.constants, [&](const Program::Constant& x) { return !needs_block[x.slot]; });
  native.steps.clear();
  std::vector<VectorLoop> loops;
  std::vector<size_t> positions;
  for (size_t first = 0, end = 0; first < program.steps.size(); first = std::max(end, first + 1)) {
    for (end = first; end < program.steps.size() && can_be_native(program.steps[end]);) ++end;
    if (end > first) {
      loops.push_back(loop_of(program, native, first, end));
      positions.push_back(native.steps.size());
    }
    native.steps.push_back(end > first ? Step{nullptr, 0, {}} : program.steps[first]);
  }
  const std::shared_ptr<const VectorCode> code = VectorCode::of(loops);
  if (!code) return program;
  for (size_t i = 0; i < loops.size(); ++i) native.steps[positions[i]].native = code->loop(i);
  native.code = code;
  native.whole_steps = std::ranges::count(native.steps, false, &Step::once);
  return native;
}
#else
Program with_native_code(const Program& program, std::optional<uint32_t> /*broadcast*/) {
  return program;
}
#endif

}  // namespace numweft::cpu
