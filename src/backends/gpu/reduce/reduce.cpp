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
  int rank;
  int kept_rank;
  DType index_type;
  /// Whether a chunk holds neighbouring outputs.
  bool across;
  int width;
  /// Whether the last chunk of a row is cut short.
  bool ragged;
  int team;
  /// Whether the outputs are accumulators, for a second pass.
  bool partial;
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
        segment_length_(index_parameter()),
        row_length_(index_parameter()),
        outputs_per_segment_(index_parameter()),
        parameter_(builder_.scalar(reduction_.finish.inputs.back())),
        unravel_group_(builder_, 2, form.index_type),
        unravel_kept_(builder_, form.kept_rank, form.index_type),
        unravel_reduced_(builder_, form.rank - form.kept_rank, form.index_type),
        operands_(declare_operands(builder_, form.operands, inputs_, form.rank,
                                   form.chunked_dimension(), form.index_type)) {}

  ir::Kernel build() {
    // Neighbouring threads read neighbouring chunks.
    const int teams = ir::kGroupSize / form_.team;
    const Value thread = builder_.thread();
    const Value member = form_.across ? thread / teams : thread % form_.team;
    const Value team = form_.across ? thread % teams : thread / form_.team;
    const Values group = unravel_group_(ir::cast(builder_.group(), form_.index_type));
    const Value segment = group[0];
    const Value output = group[1] * teams + ir::cast(team, form_.index_type);
    Values place = unravel_kept_(ir::minimum(output, kept_chunks_ - 1));
    if (form_.across) place.back() = place.back() * form_.width;

    std::vector<Values> sums = fold_run(place, segment, ir::cast(member, form_.index_type));
    for (size_t left = sums.size(); !form_.across && left > 1; left /= 2) {
      for (size_t lane = 0; lane < left / 2; ++lane) {
        sums[lane] = combine(sums[lane], sums[lane + left / 2]);
      }
      sums.resize(left / 2);
    }
    if (!form_.across) {
      sums[0] =
          Team(builder_, form_.team, subgroup_)
              .total(sums[0], [&](const Values& a, const Values& b) { return combine(a, b); });
    } else if (form_.team > 1) {
      join_team(sums, member, teams);
    }
    builder_.when((member == 0) & (output < kept_chunks_), [&] { store(place, segment, sums); });
    return builder_.finish(reduction_.start.name);
  }

 private:
  Value index_parameter() { return builder_.scalar(form_.index_type); }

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

  /// An accumulator for each lane of a chunk.
  std::vector<Values> fold_run(const Values& kept, Value segment, Value member) {
    Values identity;
    for (const DType type : reduction_.accumulators()) {
      identity.push_back(builder_.constant(type, reduction_.identity[identity.size()]));
    }
    std::vector<ir::Variables> sums(form_.width);
    for (ir::Variables& sum : sums) sum = ir::make_variables(identity);

    const auto fold_chunk = [&](Value chunk) {
      Values reduced = unravel_reduced_(chunk);
      if (!form_.across) reduced.back() = reduced.back() * form_.width;
      const Value column = form_.across ? kept.back() : reduced.back();
      std::vector<Values> chunks(inputs_);
      const auto offset_in = [&](const Operand& x) {
        return x.offset(kept) + x.offset(reduced, form_.kept_rank);
      };
      for (int i = 0; i < inputs_; ++i) chunks[i] = load_chunk(i, offset_in, column);
      for (int lane = 0; lane < form_.width; ++lane) {
        Values next = reduction_.start(builder_, lane_of(chunks, lane));
        for (size_t part = 0; form_.ragged && !form_.across && part < next.size(); ++part) {
          next[part] = ir::select(column + lane < row_length_, next[part], identity[part]);
        }
        ir::set(sums[lane], combine(ir::get(sums[lane]), next));
      }
    };
    const Value begin = segment * segment_length_;
    builder_.loop(begin + member, ir::minimum(begin + segment_length_, reduced_chunks_), form_.team,
                  fold_chunk, /*unroll=*/4);
    std::vector<Values> values(form_.width);
    std::ranges::transform(sums, values.begin(), ir::get);
    return values;
  }

  /// Leaves the total with the first member of a team whose members are `spacing` threads apart.
  void join_team(std::vector<Values>& sums, Value member, int spacing) {
    std::vector<ir::Memory> parts;
    for (const DType type : reduction_.accumulators()) {
      parts.push_back(builder_.shared(type, static_cast<int>(sums.size()) * ir::kGroupSize));
    }
    const auto slot = [&](size_t lane, int distance) {
      return builder_.thread() + (lane * ir::kGroupSize + static_cast<size_t>(distance) * spacing);
    };
    const auto read = [&](size_t lane, int distance) {
      Values values;
      for (const ir::Memory& part : parts) values.push_back(part.load(slot(lane, distance)));
      return values;
    };
    const auto write = [&](size_t lane, const Values& values) {
      for (size_t i = 0; i < parts.size(); ++i) parts[i].store(slot(lane, 0), values[i]);
    };

    for (size_t lane = 0; lane < sums.size(); ++lane) write(lane, sums[lane]);
    // Four into one at each level halves the barriers.
    for (int left = form_.team; left > 1; left = std::max(left / 4, 1)) {
      const int gap = std::max(left / 4, 1);
      builder_.barrier();
      builder_.when(member < gap, [&] {
        for (size_t lane = 0; lane < sums.size(); ++lane) {
          Values total = combine(read(lane, 0), read(lane, gap));
          if (left > 2) total = combine(total, combine(read(lane, 2 * gap), read(lane, 3 * gap)));
          write(lane, total);
        }
      });
    }
    builder_.barrier();
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] = read(lane, 0);
  }

  void store(const Values& place, Value segment, const std::vector<Values>& sums) {
    for (size_t lane = 0; lane < sums.size(); ++lane) {
      Values results = sums[lane];
      if (!form_.partial) {
        results.push_back(parameter_);
        results = reduction_.finish(builder_, results);
      }
      const auto store_lane = [&] {
        for (size_t i = 0; i < results.size(); ++i) {
          const Operand& output = operands_[inputs_ + i];
          output.store(output.further(output.offset(place) + segment * outputs_per_segment_, lane),
                       results[i]);
        }
      };
      form_.across ? builder_.when(place.back() + lane < row_length_, store_lane) : store_lane();
    }
  }

  const ReduceForm& form_;
  int subgroup_;
  const ir::Reduction& reduction_;
  int inputs_;
  KernelBuilder builder_;
  Value kept_chunks_;
  Value reduced_chunks_;
  Value segment_length_;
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

int chunk_width(const ReduceTask& task, int dimension) {
  const int largest = largest_itemsize(task.operands, task.reduction->start.input_count(), 2);
  // The accumulators of a whole group must fit in shared memory.
  int accumulator_bytes = 0;
  const ir::Formula& combine = task.reduction->combine;
  for (int i = 0; i < combine.output_count(); ++i) {
    accumulator_bytes += std::max(itemsize(combine.inputs[i]), 4);
  }
  int width = kVectorBytes / largest;
  while (width > 1 && (width > task.shape[dimension] || width * accumulator_bytes > 64)) width /= 2;
  return width;
}

/// How the work is shared out.
struct Division {
  int64_t team;
  int64_t segment_length;
  int64_t segments;

  Division(bool across, int64_t outputs, int64_t length, const Hardware& hardware) {
    const int64_t enough_threads = int64_t{2048} * hardware.processors;
    // A warp's reads stay coalesced, and no team of a workgroup is left without an output.
    const int64_t useful = std::min<int64_t>(power_of_two_above(length), ir::kGroupSize);
    const int64_t most =
        across ? std::min(useful, ir::kGroupSize / std::min(power_of_two_above(outputs), kWarp))
               : useful;
    team = across ? 1 : std::min(useful, kWarp);
    team = std::min(std::max(team, ir::kGroupSize / power_of_two_above(outputs)), most);
    while (team < most && length / team > kShortestRun &&
           (outputs * team < enough_threads || length / team > kLongestRun)) {
      team *= 2;
    }
    // Longer runs are worth it where they spare a second pass, or much of what it reads.
    const int64_t shortest = (across || length <= 4 * kShortestRun * team ? 4 : 1) * kShortestRun;
    const int64_t wanted = std::max<int64_t>(enough_threads / (outputs * team), 1);
    const int64_t run = std::clamp(ceil_div(length, team * wanted), shortest, kLongestRun);
    segment_length = run * team;
    segments = ceil_div(length, segment_length);
  }
};

}  // namespace

void GpuBackend::reduce(const ReduceTask& task) {
  ReduceForm form{.reduction = task.reduction,
                  .rank = task.shape.size(),
                  .kept_rank = task.kept_rank,
                  .index_type = index_type_for(task.shape, task.operands),
                  .across = chunks_hold_outputs(task)};
  const int chunked = form.chunked_dimension();
  form.width = chunk_width(task, chunked);
  form.ragged = task.shape[chunked] % form.width != 0;
  Dims chunks = task.shape;
  chunks[chunked] = ceil_div(chunks[chunked], form.width);
  const Dims kept = chunks.slice(0, form.kept_rank);
  const Dims reduced = chunks.slice(form.kept_rank, form.rank);
  const Division division(form.across, element_count(kept), element_count(reduced), hardware());
  form.team = static_cast<int>(division.team);
  form.partial = division.segments > 1;

  Accesses operands = task.operands;
  std::optional<PartialResults> partials;
  if (form.partial) {
    partials.emplace(*this, task, division.segments);
    while (operands.size() > task.reduction->start.input_count()) operands.pop_back();
    for (const Tensor& buffer : partials->buffers) {
      operands.push_back(Access::of(buffer, buffer.shape()));
      operands.back().strides = task.operands.back().strides;
    }
  }
  MemoKey key("reduce", form.rank, form.kept_rank, form.index_type, form.across, form.width,
              form.ragged, form.team, form.partial);
  for (const Access& operand : operands) {
    form.operands.push_back(OperandForm::of(operand, chunked, form.ragged ? 1 : form.width));
    key.add(form.operands.back().code());
  }

  const Dims groups{division.segments, ceil_div(element_count(kept), ir::kGroupSize / form.team)};
  Arguments arguments;
  for (const int64_t number : {element_count(kept), element_count(reduced), division.segment_length,
                               task.shape[chunked], task.outputs()}) {
    arguments.integer(number);
  }
  arguments.scalar(task.parameter, task.reduction->finish.inputs.back());
  for (const Dims* shape : {&groups, &kept, &reduced})
    Unravel::pass(arguments, *shape, form.index_type);
  for (const Access& operand : operands) Operand::pass(arguments, operand);
  arguments.expect_rounds(
      {ceil_div(std::min(division.segment_length, element_count(reduced)), form.team)});
  kernel(form.reduction->start, key, [&] {
    return ReduceKernel(form, hardware().subgroup).build();
  }).launch(element_count(groups), arguments);
  if (partials) reduce(partials->merge);
}

}  // namespace numweft::gpu
