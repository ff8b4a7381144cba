// A team of threads holds a whole row in its registers, so the row is read once however many sums
// the formula takes of it.

#include <algorithm>
#include <limits>

#include "backends/gpu/team.h"
#include "ir/formula.h"

namespace numweft::gpu {
namespace {

constexpr int kMostElementsPerThread = 32;
constexpr int kUsualChunksPerThread = 4;

struct RowsForm {
  const ir::Formula* formula;
  int rank;
  int row_rank;
  DType index_type;
  int width;
  int team;
  int chunks_per_thread;
  /// Whether some threads have chunks past the end of the row.
  bool ragged;
  uint32_t per_row_outputs;
  OperandForms operands;
};

class RowsKernel {
 public:
  RowsKernel(const RowsForm& form, int subgroup)
      : form_(form),
        team_(builder_, form.team, subgroup),
        rows_(builder_.scalar(form.index_type)),
        chunks_in_row_(builder_.scalar(form.index_type)),
        unravel_row_(builder_, form.rank - form.row_rank, form.index_type),
        unravel_chunk_(builder_, form.row_rank, form.index_type),
        operands_(declare_operands(builder_, form.operands, form.formula->input_count(), form.rank,
                                   form.rank - 1, form.index_type)) {}

  ir::Kernel build() {
    const Value row = ir::cast(builder_.group(), form_.index_type) * (ir::kGroupSize / form_.team) +
                      ir::cast(team_.index(), form_.index_type);
    const Values outer = unravel_row_(ir::minimum(row, rows_ - 1));
    for (int i = 0; i < form_.chunks_per_thread; ++i) {
      const Value chunk = ir::cast(team_.member(), form_.index_type) + i * form_.team;
      inside_.push_back(form_.ragged ? chunk < chunks_in_row_ : builder_.constant(bool_, true));
      places_.push_back(outer);
      for (const Value coordinate :
           unravel_chunk_(form_.ragged ? ir::minimum(chunk, chunks_in_row_ - 1) : chunk)) {
        places_.back().push_back(coordinate);
      }
      places_.back().back() = places_.back().back() * form_.width;
    }

    const ir::Formula& formula = *form_.formula;
    values_.resize(formula.nodes.size());
    for (int id = 0; id < std::ssize(formula.nodes); ++id) {
      if (formula.nodes[id].op != ir::Op::kInput) compute(id);
    }
    for (int i = 0; i < formula.output_count(); ++i) {
      const Operand& output = operands_[formula.input_count() + i];
      auto next = lanes_of(formula.outputs[i]).begin();
      if (has_axis(form_.per_row_outputs, i)) {
        builder_.when((team_.member() == 0) & (row < rows_),
                      [&] { output.store(output.offset(outer), *next); });
        continue;
      }
      for (size_t chunk = 0; chunk < places_.size(); ++chunk, next += form_.width) {
        builder_.when(inside_[chunk] & (row < rows_), [&] {
          output.store_chunk(output.offset(places_[chunk]), {next, next + form_.width});
        });
      }
    }
    return builder_.finish(formula.name);
  }

 private:
  /// A node's value at each of this thread's elements. An input is read when it is first needed,
  /// so that weights take no registers while the sums are made.
  const Values& lanes_of(int id) {
    if (!values_[id].empty()) return values_[id];
    const Operand& input = operands_[form_.formula->nodes[id].immediate];
    for (const Values& place : places_) {
      for (const Value value : input.load_chunk(input.offset(place), form_.width))
        values_[id].push_back(value);
    }
    return values_[id];
  }

  // The builder merges equal nodes, so a value that is the same along the row is computed once.
  void compute(int id) {
    const ir::Node& node = form_.formula->nodes[id];
    const int count = form_.width * form_.chunks_per_thread;
    if (ir::reduces_row(node.op))
      return values_[id].assign(count, reduce(node.op, lanes_of(node.args[0])));
    for (int lane = 0; lane < count; ++lane) {
      Values args;
      for (const int arg : node.args) args.push_back(lanes_of(arg)[lane]);
      values_[id].push_back(node.op == ir::Op::kUniform
                                ? args[0]
                                : builder_.emit(node.op, node.type, args, node.immediate));
    }
  }

  Value reduce(ir::Op op, const Values& lanes) {
    const auto combine = [&](const Values& a, const Values& b) {
      return Values{op == ir::Op::kRowSum ? a[0] + b[0] : ir::maximum(a[0], b[0])};
    };
    const auto tree = [&](Values values) {
      for (size_t left = values.size(); left > 1; left -= left / 2) {
        for (size_t i = 0; i < left / 2; ++i)
          values[i] = combine({values[i]}, {values[left - 1 - i]})[0];
      }
      return values[0];
    };
    const double identity = op == ir::Op::kRowSum ? 0 : -std::numeric_limits<double>::infinity();
    Values chunks;
    for (auto first = lanes.begin(); first != lanes.end(); first += form_.width) {
      chunks.push_back(
          ir::select(inside_[chunks.size()], tree({first, first + form_.width}), identity));
    }
    return team_.total({tree(chunks)}, combine)[0];
  }

  const RowsForm& form_;
  KernelBuilder builder_;
  Team team_;
  Value rows_;
  Value chunks_in_row_;
  Unravel unravel_row_;
  Unravel unravel_chunk_;
  std::vector<Operand> operands_;
  // For each of this thread's chunks.
  std::vector<Values> places_;
  Values inside_;
  std::vector<Values> values_;
};

}  // namespace

bool GpuBackend::rows(const RowsTask& task) {
  if (task.row_length() > int64_t{kMostElementsPerThread} * ir::kGroupSize) return false;
  if (!task.rows_lie_together()) return false;
  int width = std::min(kVectorBytes / itemsize(task.operands.back().dtype), 8);
  while (task.shape.back() % width != 0) width /= 2;
  const Dims outer = task.shape.slice(0, task.outer_rank());
  Dims chunks = task.shape.slice(task.outer_rank(), task.shape.size());
  chunks.back() /= width;
  const int64_t count = element_count(chunks);
  // Up to a warp, a larger team costs little and keeps neighbouring threads on neighbouring chunks.
  const int64_t team = std::clamp<int64_t>(
      power_of_two_above(ceil_div(count, width == 8 ? 2 : kUsualChunksPerThread)),
      std::min<int64_t>(power_of_two_above(count), 32), ir::kGroupSize);

  RowsForm form{.formula = task.formula,
                .rank = task.shape.size(),
                .row_rank = task.row_rank,
                .index_type = index_type_for(task.shape, task.operands),
                .width = width,
                .team = static_cast<int>(team),
                .chunks_per_thread = static_cast<int>(ceil_div(count, team)),
                .ragged = count % team != 0,
                .per_row_outputs = task.per_row_outputs};
  MemoKey key("rows", form.formula, form.rank, form.row_rank, form.index_type, width, team,
              form.chunks_per_thread, form.ragged, form.per_row_outputs);
  Arguments arguments;
  arguments.integer(element_count(outer));
  arguments.integer(count);
  Unravel::pass(arguments, outer, form.index_type);
  Unravel::pass(arguments, chunks, form.index_type);
  for (const Access& operand : task.operands) {
    form.operands.push_back(OperandForm::of(operand, form.rank - 1, width));
    key.add(form.operands.back().code());
    Operand::pass(arguments, operand);
  }
  kernel(key, [&] {
    return RowsKernel(form, hardware().subgroup).build();
  }).launch(ceil_div(element_count(outer), ir::kGroupSize / team), arguments);
  return true;
}

}  // namespace numweft::gpu
