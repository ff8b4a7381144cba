// A team of threads shares each output: every member folds a run of the elements, and a tree in
// shared memory joins the members. Threads read chunks of neighbours, which are either elements of
// one output or one element each of several. A long reduction is cut into segments, and a second
// pass joins those. The shape and strides decide all of this; addresses do not.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "backends/gpu/addressing.h"
#include "backends/gpu/team.h"
#include "ir/formula.h"
#include "ir/repeat.h"
#include "primitives/reduce.h"

namespace numweft::gpu {
namespace {

/// The most that a thread adds one after another. It bounds the growth of rounding errors.
constexpr int64_t kLongestRun = 128;
/// Shorter runs spend more time joining than reading.
constexpr int64_t kShortestRun = 4;
constexpr int64_t kWarp = 32;

struct ReduceForm {
  const ir::Reduction* reduction;
  const RunFold* run_fold;
  const ir::Formula* stored;
  int rank;
  int kept_rank;
  DType index_type;
  /// Whether a chunk holds neighbouring outputs.
  bool across;
  int width;
  /// Whether the last chunk of a row is cut short.
  bool ragged;
  int team;
  /// How many chunks a thread loads before it folds any.
  int ahead;
  /// Whether the outputs are accumulators, for a second pass.
  bool partial;
  /// A bit for each input that is the same for all the elements of an output.
  uint32_t invariant;
  OperandForms operands;

  int chunked_dimension() const { return across ? kept_rank - 1 : rank - 1; }
};

class ReduceKernel {
 public:
  ReduceKernel(const ReduceForm& form, int subgroup)
      : form_(form),
        subgroup_(subgroup),
        reduction_(*form.reduction),
        inputs_(reduction_.start.input_count()),
        kept_chunks_(index_parameter()),
        reduced_chunks_(index_parameter()),
        segment_pitch_(index_parameter()),
        span_(index_parameter()),
        step_(index_parameter()),
        row_length_(index_parameter()),
        outputs_per_segment_(index_parameter()),
        parameter_(builder_.scalar(reduction_.finish.inputs.back())),
        unravel_group_(builder_, 2, form.index_type),
        unravel_kept_(builder_, form.kept_rank, form.index_type),
        unravel_reduced_(builder_, form.rank - form.kept_rank, form.index_type),
        operands_(declare_operands(builder_, form.operands, read_inputs(), form.rank,
                                   form.chunked_dimension(), form.index_type)) {}

  ir::Kernel build() {
    // Neighbouring threads read neighbouring chunks.
    const int teams = ir::kGroupSize / form_.team;
    const Value thread = builder_.thread();
    const Value member = form_.across ? thread / teams : thread % form_.team;
    const Value team = form_.across ? thread % teams : thread / form_.team;
    const Values group = unravel_group_(ir::cast(builder_.group(), form_.index_type));
    const Value segment = group[0];
    const Value first_output = group[1] * teams;
    const Value output = first_output + index(team);
    std::vector<Values> sums = fold_run(place_of(output), segment, index(member));
    if (form_.across && form_.team > 1) {
      join_and_store(sums, first_output, segment);
    } else if (form_.across) {
      for (int lane = 0; lane < form_.width; ++lane)
        store(output, ir::like(output, lane), segment, sums[lane]);
    } else {
      for (size_t left = sums.size() / 2; left > 0; left /= 2) {
        for (size_t lane = 0; lane < left; ++lane)
          sums[lane] = combine(sums[lane], sums[lane + left]);
      }
      const Values total =
          Team(builder_, form_.team, subgroup_)
              .total(sums[0], [&](const Values& a, const Values& b) { return combine(a, b); });
      builder_.when(member == 0, [&] { store(output, ir::like(output, 0), segment, total); });
    }
    return builder_.finish(reduction_.start.name);
  }

 private:
  Value index_parameter() { return builder_.scalar(form_.index_type); }
  int read_inputs() const { return inputs_ - (form_.stored != nullptr ? 1 : 0); }
  Value index(Value small) const { return ir::cast(small, form_.index_type); }

  /// The coordinates of a chunk of outputs, or of the last if it is past the end.
  Values place_of(Value output) const {
    Values place = unravel_kept_(ir::minimum(output, kept_chunks_ - 1));
    if (form_.across) place.back() = place.back() * form_.width;
    return place;
  }

  Values combine(Values first, const Values& second) {
    first.insert(first.end(), second.begin(), second.end());
    return reduction_.combine(builder_, first);
  }

  /// `column` is where the chunk starts in its row. Past the row's end, lanes repeat its last
  /// element.
  Values load_chunk(int input, OffsetIn offset_in, Value column) const {
    if (!form_.ragged) return load_input_chunk(operands_, input, offset_in, form_.width);
    Values values;
    for (int lane = 0; lane < form_.width; ++lane) {
      values.push_back(load_input(operands_, input, [&](const Operand& x) {
        return x.further(offset_in(x), ir::minimum(lane, row_length_ - 1 - column));
      }));
    }
    return values;
  }

  /// The state of a run that has no elements yet.
  Values initial_state() {
    const std::vector<DType> types = reduction_.accumulators();
    if (form_.run_fold != nullptr)
      return Values(form_.run_fold->end.inputs.size(), builder_.constant(types[0], 0));
    Values identity;
    for (const DType type : types)
      identity.push_back(builder_.constant(type, reduction_.identity[identity.size()]));
    return identity;
  }

  Values next_state(Values state, const Values& inputs) {
    if (form_.run_fold == nullptr) return combine(state, reduction_.start(builder_, inputs));
    state.insert(state.end(), inputs.begin(), inputs.end());
    return form_.run_fold->step(builder_, state);
  }

  struct Chunk {
    Values place;
    std::vector<Values> inputs;
  };

  /// `inputs` has those that need no loading.
  Chunk read_chunk(Values place, Value number, std::vector<Values> inputs) const {
    for (const Value coordinate : unravel_reduced_(number)) place.push_back(coordinate);
    if (!form_.across) place.back() = place.back() * form_.width;
    const auto offset_in = [&](const Operand& x) { return x.offset(place); };
    for (int i = 0; i < inputs_; ++i) {
      if (inputs[i].empty()) inputs[i] = load_chunk(i, offset_in, place[form_.chunked_dimension()]);
    }
    return {place, inputs};
  }

  void fold_chunk(const Chunk& chunk, const std::vector<ir::Variables>& states) {
    const Value column = chunk.place[form_.chunked_dimension()];
    Values stored;
    for (int lane = 0; lane < form_.width; ++lane) {
      const Values inputs = lane_of(chunk.inputs, lane);
      const ir::Variables& state = states[lane % states.size()];
      const Values before = ir::get(state);
      Values after = next_state(before, inputs);
      if (form_.ragged && !form_.across && lane > 0)
        after = select_each(column + lane < row_length_, after, before);
      ir::set(state, after);
      if (form_.stored != nullptr) stored.push_back((*form_.stored)(builder_, inputs)[0]);
    }
    if (stored.empty()) return;
    const Operand& to = operands_[inputs_ - 1];
    if (!form_.ragged) return to.store_chunk(to.offset(chunk.place), stored);
    for (int lane = 0; lane < form_.width; ++lane) {
      builder_.when(column + lane < row_length_,
                    [&] { to.store(to.further(to.offset(chunk.place), lane), stored[lane]); });
    }
  }

  /// An accumulator for each lane of a chunk. Lanes of one output share the state of a `RunFold`,
  /// whose accumulators are costly to merge.
  std::vector<Values> fold_run(const Values& kept, Value segment, Value member) {
    std::vector<ir::Variables> states(form_.run_fold != nullptr && !form_.across ? 1 : form_.width);
    for (ir::Variables& state : states) state = ir::make_variables(initial_state());

    std::vector<Values> invariants(inputs_);
    const auto offset_of_output = [&](const Operand& x) { return x.offset(kept); };
    for (int i = 0; i < read_inputs(); ++i) {
      if (has_axis(form_.invariant, i))
        invariants[i] = load_chunk(i, offset_of_output, kept.back());
    }
    if (form_.stored != nullptr)
      invariants.back().assign(form_.width, builder_.constant(form_.stored->inputs.back(), 0));

    // A compiler moves no load above a store or a branch, so the loop is unrolled by hand.
    const Value begin = segment * segment_pitch_;
    const Value end = ir::minimum(begin + span_, reduced_chunks_);
    builder_.loop(begin + member, end, step_, [&](Value first) {
      std::vector<Chunk> chunks;
      for (int i = 0; i < form_.ahead; ++i)
        chunks.push_back(
            read_chunk(kept, ir::minimum(first + i * form_.team, end - 1), invariants));
      fold_chunk(chunks[0], states);
      for (int i = 1; i < form_.ahead; ++i)
        builder_.when(first + i * form_.team < end, [&] { fold_chunk(chunks[i], states); });
    });
    std::vector<Values> sums;
    for (const ir::Variables& state : states) {
      sums.push_back(form_.run_fold != nullptr ? form_.run_fold->end(builder_, ir::get(state))
                                               : ir::get(state));
    }
    return sums;
  }

  /// Joins the members of teams whose chunks hold outputs. Shared memory has a column for each
  /// output and a row for each member, and the threads then share out its columns.
  void join_and_store(const std::vector<Values>& sums, Value first_output, Value segment) {
    const int width = form_.width;
    const int teams = ir::kGroupSize / form_.team;
    const int columns = teams * width;
    // The padding keeps the lanes of a chunk in different banks.
    const int pitch = ir::kGroupSize + kWarp / width;
    const Value thread = builder_.thread();
    std::vector<ir::Memory> parts;
    for (const DType type : reduction_.accumulators())
      parts.push_back(builder_.shared(type, width * pitch));
    const auto read = [&](Value slot) {
      Values values;
      for (const ir::Memory& part : parts) values.push_back(part.load(slot));
      return values;
    };
    const auto write = [&](Value slot, const Values& values) {
      for (size_t i = 0; i < parts.size(); ++i) parts[i].store(slot, values[i]);
    };
    // Folds `count` rows that are `gap` apart.
    const auto fold = [&](Value slot, int count, int gap) {
      std::vector<Values> rows(count);
      for (int i = 0; i < count; ++i) rows[i] = read(slot + i * gap * teams);
      for (int left = count / 2; left > 0; left /= 2) {
        for (int i = 0; i < left; ++i) rows[i] = combine(rows[i], rows[i + left]);
      }
      return rows[0];
    };
    const auto top_of = [&](Value column) { return column % width * pitch + column / width; };

    for (int lane = 0; lane < width; ++lane) write(thread + lane * pitch, sums[lane]);
    builder_.barrier();
    int rows = form_.team;
    while (rows > 8) {
      const int left = std::min(rows / 4, ir::kGroupSize / columns);
      builder_.when(thread < left * columns, [&] {
        const Value slot = top_of(thread % columns) + thread / columns * teams;
        write(slot, fold(slot, rows / left, left));
      });
      builder_.barrier();
      rows = left;
    }
    builder_.loop(thread, ir::like(thread, columns), ir::kGroupSize, [&](Value column) {
      store(first_output + index(column / width), index(column % width), segment,
            fold(top_of(column), rows, 1));
    });
  }

  /// Stores one lane of a chunk of outputs, if there is such an output.
  void store(Value output, Value lane, Value segment, Values results) {
    const Values place = place_of(output);
    const Value exists = output < kept_chunks_;
    builder_.when(form_.across ? exists & (place.back() + lane < row_length_) : exists, [&] {
      if (!form_.partial) {
        results.push_back(parameter_);
        results = reduction_.finish(builder_, results);
      }
      for (size_t i = 0; i < results.size(); ++i) {
        const Operand& to = operands_[inputs_ + i];
        to.store(to.further(to.offset(place) + segment * outputs_per_segment_, lane), results[i]);
      }
    });
  }

  const ReduceForm& form_;
  int subgroup_;
  const ir::Reduction& reduction_;
  int inputs_;
  KernelBuilder builder_;
  Value kept_chunks_;
  Value reduced_chunks_;
  /// In chunks: from one segment to the next, from the start of one to its end, and between the
  /// rounds of a team.
  Value segment_pitch_;
  Value span_;
  Value step_;
  Value row_length_;
  Value outputs_per_segment_;
  Value parameter_;
  Unravel unravel_group_;
  Unravel unravel_kept_;
  Unravel unravel_reduced_;
  std::vector<Operand> operands_;
};

bool chunks_hold_outputs(const ReduceTask& task) {
  const Dims& strides = task.operands[0].strides;
  const int64_t between_outputs = std::abs(strides[task.kept_rank - 1]);
  return between_outputs != 0 &&
         (between_outputs < std::abs(strides.back()) || strides.back() == 0);
}

uint32_t invariant_inputs(const ReduceTask& task) {
  uint32_t invariant = 0;
  for (int i = 0; i < task.reduction->start.input_count(); ++i) {
    const Access& input = task.operands[i];
    const bool is_fixed = std::all_of(input.strides.begin() + task.kept_rank, input.strides.end(),
                                      [](int64_t stride) { return stride == 0; });
    invariant |= input.in_memory() && is_fixed ? 1U << i : 0;
  }
  return invariant;
}

/// Whether the task is so small that its time is all latency, as the second pass of another is.
bool is_brief(const ReduceTask& task) {
  return task.length() <= 2048 && task.outputs() * task.length() <= 1 << 18;
}

int chunk_width(const ReduceTask& task, const ReduceForm& form, const Hardware& hardware) {
  if (form.across && is_brief(task)) return 1;
  Accesses streamed = task.operands;
  for (int i = 0; i < streamed.size(); ++i) {
    if (has_axis(form.invariant, i)) streamed[i].storage = nullptr;
  }
  // The accumulators of a whole group must fit in shared memory.
  const int most_bytes = std::min(96, hardware.shared_bytes / (ir::kGroupSize + 32));
  int accumulator_bytes = 0;
  for (const DType type : task.reduction->accumulators())
    accumulator_bytes += std::max(itemsize(type), 4);
  const int64_t length = task.shape[form.chunked_dimension()];
  int width = kVectorBytes / largest_itemsize(streamed, task.reduction->start.input_count(), 2);
  while (width > 1 && (width > length || width * accumulator_bytes > most_bytes)) width /= 2;
  // Each lane of such a chunk has registers of its own, and more threads hide more latency.
  if (form.across && (form.run_fold != nullptr || form.invariant != 0)) width = std::min(width, 4);
  // Narrower vectors are better than none.
  if (width >= 4 && length % width == width / 2) return width / 2;
  // Ragged chunks of outputs are stored an element at a time, which only longer sums hide.
  return form.across && length % width != 0 && task.length() < 16 ? 1 : width;
}

/// Enough to keep 64 bytes in flight, unless that would make the kernel too long.
int chunks_ahead(const ReduceTask& task, const ReduceForm& form, int64_t run,
                 const Hardware& hardware) {
  const ir::Formula& start = task.reduction->start;
  if (hardware.is_software || ir::has_loop(start)) return 2;
  int bytes = 0;
  for (int i = 0; i < start.input_count(); ++i) {
    if (task.operands[i].storage != nullptr && !has_axis(form.invariant, i))
      bytes += form.width * itemsize(task.operands[i].dtype);
  }
  if (run <= 2 || bytes >= 64) return 2;
  return run >= 16 && bytes <= 8 && start.nodes.size() <= 32 ? 8 : 4;
}

/// How the work is shared out.
struct Division {
  int64_t team;
  int64_t segment_length;
  int64_t segments;

  /// `outputs` and `length` count chunks.
  Division(const ReduceTask& task, const ReduceForm& form, int64_t outputs, int64_t length,
           const Hardware& hardware) {
    const bool across = form.across;
    const int64_t longest = form.run_fold != nullptr && !across
                                ? std::min(kLongestRun, RunFold::kLongest / form.width)
                                : kLongestRun;
    const int64_t enough_threads = int64_t{across ? 1024 : 2048} * hardware.processors;
    // A warp reads whole cache lines, unless the task is brief, and no team of a workgroup is left
    // without an output.
    const int64_t side_by_side = is_brief(task) ? 1 : 64 / std::max(form.width, 2);
    const int64_t useful = std::min<int64_t>(power_of_two_above(length), ir::kGroupSize);
    const int64_t most =
        across
            ? std::min(useful, ir::kGroupSize / std::min(power_of_two_above(outputs), side_by_side))
            : useful;
    // Several accumulators are dear to join, so their runs are longer.
    const auto joins = std::ssize(task.reduction->identity);
    const int64_t shortest_alone = across ? kShortestRun : kShortestRun * joins;
    // With short rows of outputs, a lone thread's neighbours would read far-apart lines. A short
    // row of elements goes to less than a warp, unless the threads also store it.
    const bool is_scattered = across && task.kept_rank > 1;
    team = is_scattered ? power_of_two_above(ceil_div(length, 2 * kShortestRun))
           : across     ? 1
           : task.stored != nullptr
               ? kWarp
               : std::min(power_of_two_above(ceil_div(length, shortest_alone)), kWarp);
    team = std::min(std::max(team, ir::kGroupSize / power_of_two_above(outputs)), most);
    while (team < most && length / team > shortest_alone &&
           (outputs * team < enough_threads || length / team > longest)) {
      team *= 2;
    }
    // Longer runs are worth it where they spare a second pass, or much of what it reads.
    const bool is_short = length <= 4 * kShortestRun * team;
    const int64_t shortest = (across && is_brief(task) ? 8
                              : across || is_short     ? 4
                                                       : 1) *
                             kShortestRun;
    const int64_t wanted = std::max<int64_t>(enough_threads / (outputs * team), 1);
    const int64_t run = std::min(std::max(ceil_div(length, team * wanted), shortest), longest);
    segment_length = run * team;
    segments = ceil_div(length, segment_length);
  }
};

}  // namespace

void GpuBackend::reduce(const ReduceTask& task) {
  ReduceForm form{.reduction = task.reduction,
                  .run_fold = task.run_fold,
                  .stored = task.stored,
                  .rank = task.shape.size(),
                  .kept_rank = task.kept_rank,
                  .index_type = index_type_for(task.shape, task.operands),
                  .across = chunks_hold_outputs(task),
                  .invariant = invariant_inputs(task)};
  const int chunked = form.chunked_dimension();
  form.width = chunk_width(task, form, hardware());
  form.ragged = task.shape[chunked] % form.width != 0;
  Dims chunks = task.shape;
  chunks[chunked] = ceil_div(chunks[chunked], form.width);
  const Dims kept = chunks.slice(0, form.kept_rank);
  const Dims reduced = chunks.slice(form.kept_rank, form.rank);
  const Division division(task, form, element_count(kept), element_count(reduced), hardware());
  form.team = static_cast<int>(division.team);
  form.partial = division.segments > 1;
  const int64_t run =
      ceil_div(std::min(division.segment_length, element_count(reduced)), form.team);
  form.ahead = chunks_ahead(task, form, run, hardware());

  Accesses operands = task.operands;
  std::unique_ptr<PartialResults> partials;
  if (form.partial) {
    partials = std::make_unique<PartialResults>(*this, task, division.segments);
    while (operands.size() > task.reduction->start.input_count()) operands.pop_back();
    for (const Tensor& buffer : partials->buffers) {
      operands.push_back(Access::of(buffer, buffer.shape()));
      operands.back().strides = task.operands.back().strides;
    }
  }
  MemoKey key("reduce", form.rank, form.kept_rank, form.index_type, form.across, form.width,
              form.ragged, form.team, form.partial, form.invariant, form.run_fold, form.stored,
              form.ahead);
  for (const Access& operand : operands) {
    form.operands.push_back(OperandForm::of(operand, chunked, form.ragged ? 1 : form.width));
    key.add(form.operands.back().code());
  }

  const Dims groups{division.segments, ceil_div(element_count(kept), ir::kGroupSize / form.team)};
  Arguments arguments;
  // The segments of a narrow task are interleaved. It then sweeps memory once from end to end, and
  // leaves in the L2 cache what a map that goes backwards reads first.
  const int64_t round = int64_t{form.team} * form.ahead;
  const Dims walk = task.outputs() <= 2048
                        ? Dims{round, element_count(reduced), round * division.segments}
                        : Dims{division.segment_length, division.segment_length, round};
  for (const int64_t number : {element_count(kept), element_count(reduced), walk[0], walk[1],
                               walk[2], task.shape[chunked], task.outputs()}) {
    arguments.integer(number);
  }
  arguments.scalar(task.parameter, task.reduction->finish.inputs.back());
  for (const Dims* shape : {&groups, &kept, &reduced})
    Unravel::pass(arguments, *shape, form.index_type);
  for (const Access& operand : operands) Operand::pass(arguments, operand);
  arguments.expect_rounds({ceil_div(run, form.ahead)});
  kernel(form.reduction->start, key, [&] {
    return ReduceKernel(form, hardware().subgroup).build();
  }).launch(element_count(groups), arguments);
  if (partials) reduce(partials->merge);
}

}  // namespace numweft::gpu
