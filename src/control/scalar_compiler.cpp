// Translates a loop for the scalar machine. It is a tracer whose arrays have real memory, and which
// hands their operations to an assembler. Inner loops and branches become jumps.

#include <algorithm>
#include <cmath>

#include "control/assembler.h"
#include "control/execution.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "ir/repeat.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::control {
namespace {

class Translator final : public Tracer {
 public:
  /// `arrays` keeps the memory that the program's addresses lead to.
  Translator(Assembler& assembler, Tensors& arrays)
      : assembler_(assembler), arrays_(arrays), code_(assembler.program.instructions) {}

  /// Whether the machine should be faster than a plan. That fuses its maps, but takes microseconds
  /// over each kernel, and more over a gather, a scatter or an inner loop.
  bool is_worthwhile() const {
    constexpr int64_t kAlwaysSmall = 1024;
    constexpr int64_t kElementsOfASlowStep = 1 << 15;
    return largest_ <= kAlwaysSmall ||
           assembler_.block_elements <= kElementsOfASlowStep * slow_steps_;
  }

  /// The carries start in `results`.
  void add_loop(const Call& call, std::span<const Tensor> results) {
    const Control& loop = Control::of(call);
    const size_t carries = loop.carry_count;
    const auto [length, reverse] = loop.turns;
    if (length == 0) return;
    std::byte* const turn = assembler_.new_register();
    if (length)
      assembler_.add_move(turn, assembler_.constant(reverse ? *length - 1 : 0), sizeof(int64_t));
    const int top = label();
    if (!length) add({.opcode = Opcode::kJumpUnless, .a = address_of(results[0])});

    Tensors arguments = part_of(call.inputs, 0);
    std::ranges::copy(results.first(carries), arguments.begin());
    for (size_t i = carries; i < carries + loop.item_count; ++i) {
      arguments[i] = allocate(call.name(), spec_of(item_at(call.inputs[i], 0)));
      assembler_.add_item_moves(Opcode::kLoad, call.inputs[i], turn, arguments[i]);
    }
    const Tensors outputs = take_turn(loop, arguments);
    first_stack_move_ = position();
    for (size_t k = carries; k < results.size(); ++k)
      assembler_.add_item_moves(Opcode::kStore, results[k], turn, outputs[k]);
    for (size_t i = 0; i < carries; ++i) {
      if (!compute_into(results[i], outputs[i]))
        write_in_place(call.name(), results[i], outputs[i]);
    }

    if (length) {
      return add({.opcode = Opcode::kNextTurn,
                  .result = turn,
                  .b = assembler_.constant(reverse ? -1 : *length),
                  .number = reverse ? -1 : 1,
                  .target = top});
    }
    add({.opcode = Opcode::kJump, .target = top});
    code_[top].target = label();
  }

  Tensor allocate(std::string_view operation, const ResultSpec& spec) override {
    if (element_count(spec.shape) > Assembler::kMostElements ||
        !spec.backend->capabilities().uses_host_memory)
      throw TooLarge();
    largest_ = std::max(largest_, element_count(spec.shape));
    return arrays_.emplace_back(allocate_tensor(operation, spec.shape, spec.dtype, *spec.backend));
  }

  void record(const Call& call, std::span<const Tensor> results) override {
    const Operation& operation = call.operation;
    if (holds_bodies(operation)) ++slow_steps_;
    if (&operation == &kBranch) return add_branch(call, results);
    if (&operation == &kLoop) {
      for (size_t i = 0; i < Control::of(call).carry_count; ++i)
        write_in_place(call.name(), results[i], call.inputs[i]);
      return add_loop(call, results);
    }
    if (&operation == &kWrite) {
      const ir::Formula& cast = ir::cast_formula(call.inputs[0].dtype(), results[0].dtype());
      return assembler_.add_map({&cast, results[0].shape(), {MapArgument::tensor()}}, call.inputs,
                                results);
    }
    if (&operation == &kMap && is_plain(call.attributes.as<MapAttributes>()))
      return assembler_.add_map(call.attributes.as<MapAttributes>(), call.inputs, results);
    if ((&operation == &kScatter || &operation == &kGather) && is_plain(selection_of(call)))
      return add_indexed(call, results[0]);
    if (&operation == &kReduce && add_total(call, results[0])) return;
    if (&operation == &kMatmul && add_dot(call, results[0])) return;
    assembler_.add_call(usual_kernel(call, results));
  }

  // A body that has been traced makes nothing but calls.
  Tensor feed(const ResultSpec& /*spec*/, std::function<Tensor()> /*source*/) override {
    throw TooLarge();
  }
  void begin_rematerialization() override {}
  void touch(std::shared_ptr<Slot> /*slot*/, bool /*reads*/) override { throw TooLarge(); }
  void give_up(std::string_view /*reason*/) override { throw TooLarge(); }
  void depend_on(std::function<bool()> /*has_changed*/) override {}
  void undo_at_end(std::function<const char*()> /*undo*/) override { throw TooLarge(); }
  void borrow(const Tensor& /*x*/) override { throw TooLarge(); }

 private:
  static bool is_plain(const MapAttributes& map) {
    return !ir::has_loop(*map.formula) &&
           std::ranges::all_of(map.arguments, [](const MapArgument& argument) {
             return argument == MapArgument::tensor() ||
                    argument == MapArgument::value(argument.scalar) ||
                    argument == MapArgument::index(argument.axis);
           });
  }

  static bool is_plain(const Selection& selection) {
    return selection.bounds != Bounds::kTrusted && !selection.adds &&
           std::ranges::count(selection.indices, uint64, &Tensor::dtype) == 0;
  }

  int position() const { return static_cast<int>(code_.size()); }

  /// The position of the next instruction, as a place that a jump leads to.
  int label() { return last_label_ = position(); }

  /// Lets the instruction that computes the `next` value of a single element write it straight to
  /// the `carry`, if nothing after it reads the old value. That shortens the chain of operations
  /// from one turn to the next, which bounds a recurrence.
  bool compute_into(const Tensor& carry, const Tensor& next) {
    if (carry.size() != 1) return false;
    std::byte* const to = address_of(carry);
    const std::byte* const from = address_of(next);
    for (int i = position() - 1; i >= last_label_; --i) {
      ScalarInstruction& now = code_[i];
      // An indexed move may reach either of the two by another address.
      const bool is_indexed = now.opcode == Opcode::kLoad || now.opcode == Opcode::kStore;
      if (now.opcode >= Opcode::kCall || (is_indexed && i < first_stack_move_)) return false;
      if (now.result == from) {
        now.result = to;
        for (ScalarInstruction& later : std::span(code_).subspan(i + 1)) {
          for (const std::byte** operand : {&later.a, &later.b, &later.c})
            *operand = *operand == from ? to : *operand;
        }
        return true;
      }
      if (now.result == to || now.a == to || now.b == to || now.c == to) return false;
    }
    return false;
  }

  void add(const ScalarInstruction& instruction) { assembler_.add(instruction); }

  void add_branch(const Call& call, std::span<const Tensor> results) {
    const Control& branch = Control::of(call);
    Tensors arguments = part_of(call.inputs, 0);
    for (size_t k = 0; k < results.size(); ++k) {
      const std::optional<size_t> i = branch.overwrites[k];
      if (!i) continue;
      write_in_place(call.name(), results[k], arguments[*i]);
      arguments[*i] = results[k];
    }
    const int choice = position();
    add({.opcode = Opcode::kJumpUnless, .a = address_of(call.inputs[0])});
    take_branch(branch.bodies[0], arguments, results);
    const int exit = position();
    add({Opcode::kJump});
    code_[choice].target = label();
    take_branch(branch.bodies[1], arguments, results);
    code_[exit].target = label();
  }

  void add_indexed(const Call& call, const Tensor& result) {
    ++slow_steps_;
    if (&call.operation == &kGather)
      return assembler_.add_indexed(Opcode::kLoad, call.name(), call.inputs[0], selection_of(call),
                                    result);
    write_in_place(call.name(), result, call.inputs[0]);
    assembler_.add_indexed(Opcode::kStore, call.name(), result, selection_of(call), call.inputs[1]);
  }

  static bool is_short_vector(const Tensor& x, const Tensor& result) {
    return result.size() == 1 && x.size() > 0 && x.size() <= kLongestSum &&
           x.dtype() == result.dtype() && (x.dtype() == float32 || x.dtype() == float64);
  }

  /// A plain sum of all elements.
  bool add_total(const Call& call, const Tensor& result) {
    const auto& reduce = call.attributes.as<ReduceAttributes>();
    const Tensor& x = call.inputs[0];
    if (reduce.fold != Fold::kSum || reduce.averages || !is_short_vector(x, result)) return false;
    const std::byte* const terms = assembler_.add_contiguous(x);
    // The usual kernel knows what to do about a sum that overflows on the way.
    assembler_.add_call([=, sum = fold_function(Fold::kSum, x.dtype()), to = address_of(result),
                         count = x.size(), is_double = x.dtype() == float64,
                         usual = usual_kernel(call, {&result, 1})] {
      sum(to, terms, nullptr, nullptr, count);
      const double total =
          is_double ? *reinterpret_cast<double*>(to) : *reinterpret_cast<float*>(to);
      if (!std::isfinite(total)) usual();
      // A sum begins at +0, which is thus the sum of negative zeros.
      if (total == 0) std::fill_n(to, is_double ? 8 : 4, std::byte{0});
    });
    return true;
  }

  bool add_dot(const Call& call, const Tensor& result) {
    const auto& product = call.attributes.as<MatmulAttributes>();
    if (product != MatmulAttributes{product.shape, result.dtype()} ||
        !is_short_vector(call.inputs[0], result) || !is_short_vector(call.inputs[1], result))
      return false;
    add({.opcode = Opcode::kBlock,
         .result = address_of(result),
         .a = assembler_.add_contiguous(call.inputs[0]),
         .b = assembler_.add_contiguous(call.inputs[1]),
         .number = call.inputs[0].size(),
         .function = dot_function(result.dtype())});
    return true;
  }

  static std::function<void()> usual_kernel(const Call& call, std::span<const Tensor> results) {
    return [operation = &call.operation, inputs = part_of(call.inputs, 0),
            attributes = call.attributes.retained(), name = call.name(),
            outputs = part_of(results, 0)] {
      evaluate({*operation, inputs, attributes, name}, outputs);
    };
  }

  /// A longer sum needs the pairwise additions of the usual kernel.
  static constexpr int64_t kLongestSum = 4096;

  Assembler& assembler_;
  Tensors& arrays_;
  int64_t largest_ = 0;
  int64_t slow_steps_ = 0;
  std::vector<ScalarInstruction>& code_;
  int last_label_ = 0;
  /// Where the latest loop's body ends, and the moves to its stacked results begin.
  int first_stack_move_ = 0;
};

}  // namespace

bool run_on_scalar_machine(const Call& call, std::span<const Tensor> results) {
  std::atomic<bool>& is_too_large = Control::of(call).cache->is_too_large_for_scalars;
  const auto is_on_host = [](const Tensor& x) { return capabilities_of(x).uses_host_memory; };
  if (is_too_large || !std::ranges::all_of(call.inputs, is_on_host) ||
      !std::ranges::all_of(results, is_on_host))
    return false;
  Assembler assembler;
  Tensors arrays;
  try {
    Translator translator(assembler, arrays);
    translator.add_loop(call, results);
    if (!translator.is_worthwhile()) throw TooLarge();
  } catch (const TooLarge&) {
    is_too_large = true;
    return false;
  }
  assembler.program.instructions.push_back({Opcode::kEnd});
  assembler.program.run();
  return true;
}

}  // namespace numweft::control
