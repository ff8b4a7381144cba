// A map with several broadcast inputs would spend most of its loads on them. Here a thread takes
// the same chunk of a few rows, so it loads those inputs once, and computes once what follows from
// them.

#include "backends/gpu/map/sharing_map.h"

#include <algorithm>

#include "backends/gpu/addressing.h"
#include "ir/repeat.h"

namespace numweft::gpu {
namespace {

/// The kernel has a copy of the formula for each of a thread's elements.
constexpr size_t kMostNodes = 128;
/// Shared inputs are loaded in pieces, as they are often wider than the arrays that are streamed.
constexpr int kWidestPiece = 4;

struct SharingForm {
  const ir::Formula* formula;
  int rank;
  DType index_type;
  /// The dimension that a thread's rows lie along.
  int along;
  int width;
  int rows;
  /// A bit for each input that is the same for all of those rows.
  uint32_t shared;
  OperandForms operands;

  int piece() const { return std::min(width, kWidestPiece); }
};

ir::Kernel build_kernel(const SharingForm& form) {
  KernelBuilder builder;
  const int inputs = form.formula->input_count();
  const Value threads = builder.scalar(form.index_type);
  const Value length = builder.scalar(form.index_type);
  const Unravel unravel(builder, form.rank, form.index_type);
  const std::vector<Operand> operands =
      declare_operands(builder, form.operands, inputs, form.rank, form.rank - 1, form.index_type);
  // The kernel before has left the ends of its arrays in the L2 cache, and the next will want the
  // beginning of this one's result. So the groups go backwards.
  const Value group = (threads - 1) / ir::kGroupSize - ir::cast(builder.group(), form.index_type);
  const Value thread = group * ir::kGroupSize + ir::cast(builder.thread(), form.index_type);
  builder.when(thread < threads, [&] {
    Values first = unravel(thread);
    first.back() = first.back() * form.width;
    first[form.along] = first[form.along] * form.rows;
    // Rows past the end repeat the last one, so no load or store needs a branch.
    std::vector<Values> places(form.rows, first);
    for (int row = 1; row < form.rows; ++row)
      places[row][form.along] = ir::minimum(first[form.along] + row, length - 1);

    std::vector<std::vector<Values>> loaded(form.rows, std::vector<Values>(inputs));
    for (int i = 0; i < inputs; ++i) {
      const Operand& input = operands[i];
      Values shared;
      for (int lane = 0; has_axis(form.shared, i) && lane < form.width; lane += form.piece()) {
        for (const Value x :
             input.load_chunk(input.further(input.offset(first), lane), form.piece()))
          shared.push_back(x);
      }
      for (int row = 0; row < form.rows; ++row) {
        loaded[row][i] =
            shared.empty() ? input.load_chunk(input.offset(places[row]), form.width) : shared;
      }
    }
    for (int row = 0; row < form.rows; ++row) {
      std::vector<Values> results(form.width);
      for (int lane = 0; lane < form.width; ++lane)
        results[lane] = (*form.formula)(builder, lane_of(loaded[row], lane));
      for (int i = 0; i < form.formula->output_count(); ++i) {
        const Operand& output = operands[inputs + i];
        output.store_chunk(output.offset(places[row]), lane_of(results, i));
      }
    }
  });
  return builder.finish(form.formula->name);
}

/// The inputs in memory that are broadcast along dimension `d`.
uint32_t shared_along(const MapTask& task, int d) {
  uint32_t shared = 0;
  for (int i = 0; i < task.formula->input_count(); ++i)
    shared |= task.operands[i].in_memory() && task.operands[i].strides[d] == 0 ? 1U << i : 0;
  return shared;
}

}  // namespace

bool try_sharing_map(GpuBackend& backend, const MapTask& task) {
  const int last = task.shape.size() - 1;
  const int64_t count = element_count(task.shape);
  const Hardware& hardware = backend.hardware();
  if (last == 0 || count < int64_t{4096} * hardware.processors ||
      task.formula->nodes.size() > kMostNodes || ir::has_loop(*task.formula) ||
      std::ranges::any_of(task.operands, &Access::is_lookup) ||
      std::ranges::any_of(task.operands, &Access::has_rule))
    return false;

  SharingForm form{task.formula, last + 1, index_type_for(task.shape, task.operands)};
  for (int d = 0; d < last; ++d) {
    const uint32_t shared = shared_along(task, d);
    if (task.shape[d] < 4 || std::popcount(shared) < std::popcount(form.shared)) continue;
    form.along = d;
    form.shared = shared;
  }
  int largest = 2;
  int broadcast = 0;
  for (int i = 0; i < task.operands.size(); ++i) {
    const Access& operand = task.operands[i];
    if (!operand.in_memory()) continue;
    const bool is_small = has_axis(form.shared, i) || operand.strides[last] == 0;
    if (!is_small) largest = std::max(largest, itemsize(operand.dtype));
    // Other operands of which a row has one element, as in an outer product, do not make a norm.
    broadcast += has_axis(form.shared, i) && std::ranges::count(operand.strides, 0) <= last;
  }
  if (broadcast < 2) return false;
  form.width = kVectorBytes / largest;
  while (task.shape[last] % form.width != 0) form.width /= 2;
  if (task.shape[last] * largest < 32) return false;
  const bool fills_device = count / form.width >= int64_t{4096} * hardware.processors;
  form.rows = fills_device && !hardware.is_software ? 4 : 2;

  MemoKey key("sharing map", form.rank, form.index_type, form.along, form.width, form.rows,
              form.shared);
  Dims chunks = task.shape;
  chunks[last] /= form.width;
  chunks[form.along] = ceil_div(chunks[form.along], form.rows);
  Arguments arguments;
  arguments.integer(element_count(chunks));
  arguments.integer(task.shape[form.along]);
  Unravel::pass(arguments, chunks, form.index_type);
  for (int i = 0; i < task.operands.size(); ++i) {
    const int width = has_axis(form.shared, i) ? form.piece() : form.width;
    form.operands.push_back(OperandForm::of(task.operands[i], last, width));
    key.add(form.operands.back().code());
    Operand::pass(arguments, task.operands[i]);
  }
  backend.kernel(*form.formula, key, [&] { return build_kernel(form); })
      .launch(ceil_div(element_count(chunks), ir::kGroupSize), arguments);
  return true;
}

}  // namespace numweft::gpu
