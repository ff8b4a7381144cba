// A team of threads holds a whole row in its registers, so the row is read once however many sums
// the formula takes of it. A longer row is swept by one group, again for each sum that needs an
// earlier one, while the caches still have it.

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

#include "backends/gpu/team.h"
#include "ir/formula.h"
#include "primitives/rows.h"

namespace numweft::gpu {
namespace {

constexpr int kMostElementsPerThread = 32;
constexpr int kUsualChunksPerThread = 4;
/// Longer rows do not stay in cache, and separate passes over the whole device are as fast.
constexpr int64_t kLongestSwept = 1 << 16;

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
  /// Whether the row is longer than the team's chunks.
  bool sweeps;
  uint32_t per_row_outputs;
  OperandForms operands;
};

Value combined(ir::Op op, Value a, Value b) {
  return op == ir::Op::kRowSum ? a + b : ir::maximum(a, b);
}

double identity_of(ir::Op op) {
  return op == ir::Op::kRowSum ? 0 : -std::numeric_limits<double>::infinity();
}

class RowsKernel {
 public:
  RowsKernel(const RowsForm& form, int subgroup)
      : form_(form),
        formula_(*form.formula),
        team_(builder_, form.team, subgroup),
        rows_(builder_.scalar(form.index_type)),
        chunks_in_row_(builder_.scalar(form.index_type)),
        unravel_row_(builder_, form.rank - form.row_rank, form.index_type),
        unravel_chunk_(builder_, form.row_rank, form.index_type),
        operands_(declare_operands(builder_, form.operands, form.formula->input_count(), form.rank,
                                   form.rank - 1, form.index_type)),
        values_(formula_.nodes.size()) {}

  ir::Kernel build() {
    if (form_.sweeps) {
      builder_.loop(index(builder_.group()), rows_, builder_.scalar(form_.index_type),
                    [&](Value row) { sweep_row(row); });
    } else {
      hold_row(index(builder_.group()) * (ir::kGroupSize / form_.team) + index(team_.index()));
    }
    return builder_.finish(formula_.name);
  }

 private:
  void hold_row(Value row) {
    take_row(row);
    take_chunks(member(), form_.chunks_per_thread, form_.ragged ? 1 : 0);
    for (int id = 0; id < std::ssize(formula_.nodes); ++id) {
      const ir::Node& node = formula_.nodes[id];
      if (ir::reduces_row(node.op)) {
        assign(id, team_total(node.op, own_total(node)));
      } else {
        compute(id);
      }
    }
    store_outputs(~0U);
  }

  void sweep_row(Value row) {
    take_row(row);
    // How many sweeps must be over before each node is known.
    std::vector<int> depths;
    for (const ir::Node& node : formula_.nodes) {
      int depth = 0;
      for (const int arg : node.args) depth = std::max(depth, depths[arg]);
      depths.push_back(depth + (ir::reduces_row(node.op) ? 1 : 0));
    }
    const auto compute_to = [&](int depth) {
      for (int id = 0; id < std::ssize(depths); ++id) {
        if (depths[id] <= depth && !ir::reduces_row(formula_.nodes[id].op)) compute(id);
      }
    };
    const int deepest = std::ranges::max(depths);
    for (int depth = 0; depth < deepest; ++depth) {
      std::map<int, ir::Variable> totals;
      for (int id = 0; id < std::ssize(depths); ++id) {
        const ir::Node& node = formula_.nodes[id];
        if (depths[id] == depth + 1 && ir::reduces_row(node.op))
          totals.emplace(id, builder_.constant(node.type, identity_of(node.op)));
      }
      sweep([&] {
        compute_to(depth);
        for (const auto& [id, total] : totals)
          total.set(combined(formula_.nodes[id].op, total.get(), own_total(formula_.nodes[id])));
      });
      for (const auto& [id, total] : totals)
        assign(id, team_total(formula_.nodes[id].op, total.get()));
    }
    if (std::popcount(form_.per_row_outputs) < formula_.output_count()) {
      sweep([&] {
        compute_to(deepest);
        store_outputs(~form_.per_row_outputs);
      });
    }
    take_chunks(member(), 1, /*doubtful=*/0);
    compute_to(deepest);
    store_outputs(form_.per_row_outputs);
    builder_.barrier();
  }

  /// Calls `visit` with each round of the row's chunks.
  void sweep(FunctionRef<void()> visit) {
    const int round = form_.team * form_.chunks_per_thread;
    const Value whole_rounds = chunks_in_row_ / round * round;
    builder_.loop(0, whole_rounds, round, [&](Value first) {
      take_chunks(first + member(), form_.chunks_per_thread, /*doubtful=*/0);
      visit();
    });
    // Smaller rounds for the rest keep the kernel quick to compile.
    const int few = std::min(form_.chunks_per_thread, kUsualChunksPerThread * 2);
    builder_.loop(whole_rounds, chunks_in_row_, form_.team * few, [&](Value first) {
      take_chunks(first + member(), few, /*doubtful=*/few);
      visit();
    });
  }

  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  Value member() const { return index(team_.member()); }

  void take_row(Value row) {
    row_ = row;
    outer_ = unravel_row_(ir::minimum(row, rows_ - 1));
  }

  /// Forgets all but the row's totals. The last `doubtful` chunks may lie past the end of the row.
  void take_chunks(Value first, int count, int doubtful) {
    inside_.clear();
    places_.clear();
    for (size_t id = 0; id < values_.size(); ++id) {
      if (!ir::reduces_row(formula_.nodes[id].op)) values_[id].clear();
    }
    for (int i = 0; i < count; ++i) {
      const Value chunk = first + i * form_.team;
      const bool ragged = i >= count - doubtful;
      inside_.push_back(ragged ? chunk < chunks_in_row_ : builder_.constant(bool_, true));
      places_.push_back(outer_);
      for (const Value coordinate :
           unravel_chunk_(ragged ? ir::minimum(chunk, chunks_in_row_ - 1) : chunk)) {
        places_.back().push_back(coordinate);
      }
      places_.back().back() = places_.back().back() * form_.width;
    }
  }

  /// Those with a bit in `chosen`.
  void store_outputs(uint32_t chosen) {
    for (int i = 0; i < formula_.output_count(); ++i) {
      if (!has_axis(chosen, i)) continue;
      const Operand& output = operands_[formula_.input_count() + i];
      auto next = lanes_of(formula_.outputs[i]).begin();
      if (has_axis(form_.per_row_outputs, i)) {
        builder_.when((team_.member() == 0) & (row_ < rows_),
                      [&] { output.store(output.offset(outer_), *next); });
        continue;
      }
      for (size_t chunk = 0; chunk < places_.size(); ++chunk, next += form_.width) {
        builder_.when(inside_[chunk] & (row_ < rows_), [&] {
          output.store_chunk(output.offset(places_[chunk]), {next, next + form_.width});
        });
      }
    }
  }

  /// A node's value at each of this thread's elements. An input is read when it is first needed,
  /// so that weights take no registers while the sums are made.
  const Values& lanes_of(int id) {
    if (!values_[id].empty()) return values_[id];
    const Operand& input = operands_[formula_.nodes[id].immediate];
    for (const Values& place : places_) {
      for (const Value value : input.load_chunk(input.offset(place), form_.width))
        values_[id].push_back(value);
    }
    return values_[id];
  }

  void assign(int id, Value total) {
    values_[id].assign(size_t{1} * form_.width * form_.chunks_per_thread, total);
  }

  // The builder merges equal nodes, so a value that is the same along the row is computed once.
  void compute(int id) {
    const ir::Node& node = formula_.nodes[id];
    if (node.op == ir::Op::kInput) return;
    for (size_t lane = 0; lane < places_.size() * form_.width; ++lane) {
      Values args;
      for (const int arg : node.args) args.push_back(lanes_of(arg)[lane]);
      values_[id].push_back(node.op == ir::Op::kUniform
                                ? args[0]
                                : builder_.emit(node.op, node.type, args, node.immediate));
    }
  }

  Value own_total(const ir::Node& reduction) {
    const auto tree = [&](Values values) {
      for (size_t left = values.size(); left > 1; left -= left / 2) {
        for (size_t i = 0; i < left / 2; ++i)
          values[i] = combined(reduction.op, values[i], values[left - 1 - i]);
      }
      return values[0];
    };
    auto first = lanes_of(reduction.args[0]).begin();
    Values chunks;
    for (const Value inside : inside_) {
      chunks.push_back(
          ir::select(inside, tree({first, first + form_.width}), identity_of(reduction.op)));
      first += form_.width;
    }
    return tree(chunks);
  }

  Value team_total(ir::Op op, Value own) const {
    return team_.total({own}, [&](const Values& a, const Values& b) {
      return Values{combined(op, a[0], b[0])};
    })[0];
  }

  const RowsForm& form_;
  const ir::Formula& formula_;
  KernelBuilder builder_;
  Team team_;
  Value rows_;
  Value chunks_in_row_;
  Unravel unravel_row_;
  Unravel unravel_chunk_;
  std::vector<Operand> operands_;
  Value row_;
  Values outer_;
  // For each of this thread's chunks.
  std::vector<Values> places_;
  Values inside_;
  std::vector<Values> values_;
};

/// Whether one input alone, of floats or less, differs from row to row.
bool is_light(const RowsTask& task) {
  int bytes = 0;
  for (int i = 0; i < task.formula->input_count(); ++i) {
    const Access& input = task.operands[i];
    if (input.storage != nullptr && (task.outer_rank() == 0 || input.strides[0] != 0))
      bytes += std::max(itemsize(input.dtype), 4);
  }
  return bytes <= 4;
}

}  // namespace

bool GpuBackend::rows(const RowsTask& task) {
  if (task.row_length() > kLongestSwept) return false;
  if (!task.rows_lie_together()) return false;
  int width = std::min(kVectorBytes / itemsize(task.operands.back().dtype), 8);
  while (task.shape.back() % width != 0) width /= 2;
  const Dims outer = task.shape.slice(0, task.outer_rank());
  // Registers have room for more of a light row, but narrow chunks would take too long to compile.
  const int most_held = kMostElementsPerThread * (is_light(task) && width >= 4 ? 2 : 1);
  const int swept_at_once = kMostElementsPerThread / (is_light(task) ? 1 : 2);
  const bool sweeps = task.row_length() > int64_t{most_held} * ir::kGroupSize;
  Dims chunks = task.shape.slice(task.outer_rank(), task.shape.size());
  chunks.back() /= width;
  const int64_t count = element_count(chunks);
  // A few long rows would leave most of the device idle.
  if (sweeps && element_count(outer) * 4 < hardware().processors &&
      task.row_length() > kLongestSwept / 2)
    return false;
  // Each of a row's totals costs a thread some shuffles, so it should have many elements to show
  // for them, unless that leaves too few threads.
  const bool fills_device = element_count(task.shape) >= int64_t{16384} * hardware().processors;
  const bool has_spare_threads = fills_device && !hardware().is_software;
  const int elements = has_spare_threads ? 16 : std::min(16, kUsualChunksPerThread * width);
  // Eight threads that store single elements would leave most of their sectors partly written.
  const int fewest = !fills_device ? 32 : width == 1 && count > 64 ? 16 : 8;
  int64_t team =
      std::clamp<int64_t>(power_of_two_above(ceil_div(count, elements / width)),
                          std::min<int64_t>(power_of_two_above(count), fewest), ir::kGroupSize);
  // Half the team does better where it would be poorly filled, or each load is of one element.
  if (has_spare_threads && team > 32 && count * width <= team / 2 * kMostElementsPerThread &&
      (width == 1 || 4 * count <= 3 * team * (elements / width)))
    team /= 2;

  RowsForm form{
      .formula = task.formula,
      .rank = task.shape.size(),
      .row_rank = task.row_rank,
      .index_type = index_type_for(task.shape, task.operands),
      .width = width,
      .team = static_cast<int>(team),
      .chunks_per_thread = sweeps ? swept_at_once / width : static_cast<int>(ceil_div(count, team)),
      .ragged = !sweeps && count % team != 0,
      .sweeps = sweeps,
      .per_row_outputs = task.per_row_outputs};
  MemoKey key("rows", form.rank, form.row_rank, form.index_type, width, team,
              form.chunks_per_thread, form.ragged, sweeps, form.per_row_outputs);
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
  int64_t groups = ceil_div(element_count(outer), ir::kGroupSize / team);
  if (sweeps) {
    // More rows at a time would push one another out of the caches.
    const int64_t bytes = task.row_length() * itemsize(task.operands[0].dtype);
    groups = std::min<int64_t>(groups, hardware().processors * (bytes > 128 << 10 ? 1 : 2));
    arguments.integer(groups);
    arguments.expect_rounds(
        {ceil_div(element_count(outer), groups), ceil_div(count, team * form.chunks_per_thread)});
  }
  kernel(*form.formula, key, [&] {
    return RowsKernel(form, hardware().subgroup).build();
  }).launch(groups, arguments);
  return true;
}

}  // namespace numweft::gpu
