// The second half of split-K. A few threads share the splits of a chunk of the result, and the
// first of them adds up their sums.

#include "backends/gpu/conv/conv_kernels.h"

namespace numweft::gpu {
namespace {

struct JoinForm {
  int rank;
  DType index_type;
  int width;
  /// The threads that share a chunk.
  int sharers;
  /// The chunks of a thread. With short chunks, it takes several to have enough loads in flight.
  int rounds;
  OperandForm sums;
  OperandForm result;
};

ir::Kernel build_join(const ConvTask& task, const JoinForm& form) {
  KernelBuilder builder;
  const DType index = form.index_type;
  const Value chunks = builder.scalar(index);
  const Value splits = builder.scalar(index);
  const Value split_stride = builder.scalar(index);
  const Unravel unravel(builder, form.rank, index);
  const Operand sums(builder, form.sums, Operand::Role::kInput, form.rank, form.rank - 1, index);
  const Operand result(builder, form.result, Operand::Role::kOutput, form.rank, form.rank - 1,
                       index);
  const Finisher finish(builder, task, index, form.rank);

  const int lanes = ir::kGroupSize / form.sharers;
  const Value thread = builder.thread();
  const int count = form.rounds * form.width;
  Values own_chunks;
  std::vector<Values> places;
  for (int round = 0; round < form.rounds; ++round) {
    own_chunks.push_back((ir::cast(builder.group(), index) * form.rounds + round) * lanes +
                         ir::cast(thread % lanes, index));
    Values& place = places.emplace_back(unravel(ir::minimum(own_chunks.back(), chunks - 1)));
    place.back() = place.back() * form.width;
  }
  const ir::Variables totals =
      ir::make_variables(Values(count, builder.constant(form.sums.dtype, 0)));
  const auto add = [&](Value split) {
    auto total = totals.begin();
    for (const Values& place : places) {
      for (const Value share :
           sums.load_chunk(sums.offset(place) + split * split_stride, form.width)) {
        total->set(total->get() + share);
        ++total;
      }
    }
  };
  builder.loop(ir::cast(thread / lanes, index), splits, form.sharers, add, /*unroll=*/4);

  ir::Memory shared;
  if (form.sharers > 1) {
    shared = builder.shared(form.sums.dtype, count * ir::kGroupSize);
    for (int i = 0; i < count; ++i) shared.store(thread + i * ir::kGroupSize, totals[i].get());
    builder.barrier();
  }
  for (int round = 0; round < form.rounds; ++round) {
    builder.when((thread < lanes) & (own_chunks[round] < chunks), [&] {
      Values results;
      Values place = places[round];
      for (int i = round * form.width; i < (round + 1) * form.width; ++i) {
        Value total = totals[i].get();
        for (int other = 1; other < form.sharers; ++other)
          total = total + shared.load(thread + (i * ir::kGroupSize + other * lanes));
        results.push_back(finish(total, place));
        place.back() = place.back() + 1;
      }
      result.store_chunk(result.offset(places[round]), results);
    });
  }
  return builder.finish("conv_join");
}

}  // namespace

PartialSums::PartialSums(Backend& backend, const ConvTask& task, int64_t count)
    : buffer(allocate_tensor("conv", joined({count}, task.result_shape()), task.accumulator(),
                             backend)),
      sums(Access::of(buffer, buffer.shape())),
      splits{count, element_count(task.result_shape())} {
  sums.strides = channels_last_strides(task.result_shape());
}

void join_partial_sums(GpuBackend& backend, const ConvTask& task, const Access& sums,
                       const Splits& splits) {
  Dims shape = task.result_shape();
  Accesses operands{sums, task.result()};
  if (task.bias) operands.push_back(*task.bias);
  const int rank = merge_dimensions(shape, operands, 0, kConvRank, 1);
  const int width = shape.back() % 4 == 0 && splits.stride % 4 == 0 ? 4 : 1;
  shape.back() /= width;
  const int64_t chunks = element_count(shape);
  const int64_t enough = 4 * int64_t{backend.hardware().processors} * ir::kGroupSize;
  const int sharers = splits.count >= 128 && 8 * chunks < enough ? 32
                      : splits.count >= 12 && chunks < enough    ? 8
                                                                 : 1;
  const int rounds = width == 1 && chunks >= 4 * enough ? 8 : 1;
  const JoinForm form{rank,
                      index_type_of(task, splits),
                      width,
                      sharers,
                      rounds,
                      OperandForm::of(operands[0], rank - 1, width),
                      OperandForm::of(operands[1], rank - 1, width)};
  Arguments arguments;
  for (const int64_t number : {chunks, splits.count, splits.stride}) arguments.integer(number);
  Unravel::pass(arguments, shape, form.index_type);
  for (const Access& operand : operands) Operand::pass(arguments, operand);
  arguments.expect_rounds({ceil_div(splits.count, sharers)});
  const MemoKey key("conv join", rank, form.index_type, width, sharers, rounds, form.sums.code(),
                    form.result.code());
  Finisher::kernel(backend, task, key, [&] {
    return build_join(task, form);
  }).launch(ceil_div(chunks, int64_t{rounds} * ir::kGroupSize / sharers), arguments);
}

}  // namespace numweft::gpu
