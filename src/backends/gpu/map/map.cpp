// A thread takes a few chunks of neighbouring elements, and loads them all before it computes.

#include <algorithm>

#include "backends/gpu/addressing.h"
#include "backends/gpu/map/sharing_map.h"
#include "backends/gpu/map/transposing_map.h"
#include "ir/repeat.h"

namespace numweft::gpu {
namespace {

constexpr int kWidestChunk = 8;

struct MapForm {
  const ir::Formula* formula;
  int rank;
  DType index_type;
  /// The elements of a chunk.
  int width;
  int chunks_per_thread;
  OperandForms operands;
};

MapForm form_of(const MapTask& task, const Hardware& hardware) {
  const int last = task.shape.size() - 1;
  const int largest = largest_itemsize(task.operands, task.operands.size(), 1);
  const bool is_compute_bound = ir::is_compute_bound(*task.formula);
  int width = is_compute_bound ? 1 : std::min(kVectorBytes / largest, kWidestChunk);
  // If the output cannot be stored in aligned vectors, narrower chunks keep the stores coalesced.
  const auto suits = [&] {
    return task.shape[last] >= width &&
           OperandForm::of(task.operands.back(), last, width).step == OperandForm::Step::kAligned;
  };
  while (width > 1 && !suits()) width /= 2;

  const bool fills_device =
      element_count(task.shape) / width >= int64_t{4096} * hardware.processors;
  const int chunks = is_compute_bound || !fills_device ? 1 : width * largest <= 4 ? 4 : 2;
  MapForm form{task.formula, last + 1, index_type_for(task.shape, task.operands),
               width,        chunks,   {}};
  for (const Access& operand : task.operands) {
    form.operands.push_back(OperandForm::of(operand, last, width));
  }
  return form;
}

class MapKernel {
 public:
  explicit MapKernel(const MapForm& form)
      : form_(form),
        inputs_(form.formula->input_count()),
        chunk_count_(builder_.scalar(form.index_type)),
        row_length_(builder_.scalar(form.index_type)),
        unravel_(builder_, form.rank, form.index_type),
        operands_(declare_operands(builder_, form.operands, inputs_, form.rank, form.rank - 1,
                                   form.index_type)) {}

  ir::Kernel build() {
    const Value first =
        ir::cast(builder_.group(), form_.index_type) * (ir::kGroupSize * form_.chunks_per_thread) +
        ir::cast(builder_.thread(), form_.index_type);
    std::vector<Values> places;
    Value all_whole = first + (form_.chunks_per_thread - 1) * ir::kGroupSize < chunk_count_;
    for (int i = 0; i < form_.chunks_per_thread; ++i) {
      places.push_back(place_of(first + i * ir::kGroupSize));
      if (form_.width > 1)
        all_whole = all_whole & (places.back().back() + form_.width <= row_length_);
    }
    if (form_.width * form_.chunks_per_thread == 1) {
      builder_.when(all_whole, [&] { whole_chunks(places); });
    } else {
      builder_.when(all_whole, [&] { whole_chunks(places); }, [&] { single_elements(first); });
    }
    return builder_.finish(form_.formula->name);
  }

 private:
  Values place_of(Value chunk) const {
    Values place = unravel_(chunk);
    place.back() = place.back() * form_.width;
    return place;
  }

  void whole_chunks(const std::vector<Values>& places) {
    std::vector<std::vector<Values>> loaded(places.size());
    for (size_t chunk = 0; chunk < places.size(); ++chunk) {
      const auto offset_in = [&](const Operand& x) { return x.offset(places[chunk]); };
      for (int i = 0; i < inputs_; ++i)
        loaded[chunk].push_back(load_input_chunk(operands_, i, offset_in, form_.width));
    }
    for (size_t chunk = 0; chunk < places.size(); ++chunk) {
      std::vector<Values> results(form_.width);
      for (int lane = 0; lane < form_.width; ++lane) {
        results[lane] = (*form_.formula)(builder_, lane_of(loaded[chunk], lane));
      }
      for (int i = 0; i < form_.formula->output_count(); ++i) {
        const Operand& output = operands_[inputs_ + i];
        output.store_chunk(output.offset(places[chunk]), lane_of(results, i));
      }
    }
  }

  /// For a thread that meets the end of a row, or of the array.
  void single_elements(Value first) {
    const Value end = ir::minimum(first + form_.chunks_per_thread * ir::kGroupSize, chunk_count_);
    builder_.loop(first, end, ir::kGroupSize, [&](Value chunk) {
      Values place = place_of(chunk);
      const Value start = place.back();
      builder_.loop(start, ir::minimum(start + form_.width, row_length_), 1, [&](Value column) {
        place.back() = column;
        Values arguments;
        for (int i = 0; i < inputs_; ++i) {
          arguments.push_back(
              load_input(operands_, i, [&](const Operand& x) { return x.offset(place); }));
        }
        const Operand* output = &operands_[inputs_];
        for (const Value result : (*form_.formula)(builder_, arguments)) {
          output->store(output->offset(place), result);
          ++output;
        }
      });
    });
  }

  const MapForm& form_;
  int inputs_;
  KernelBuilder builder_;
  Value chunk_count_;
  Value row_length_;
  Unravel unravel_;
  std::vector<Operand> operands_;
};

}  // namespace

void GpuBackend::map(const MapTask& task) {
  if (try_transposing_map(*this, task) || try_sharing_map(*this, task)) return;
  const MapForm form = form_of(task, hardware());
  MemoKey key("map", form.rank, form.index_type, form.width, form.chunks_per_thread);
  for (const OperandForm& operand : form.operands) key.add(operand.code());

  Dims chunks = task.shape;
  chunks.back() = ceil_div(chunks.back(), form.width);
  Arguments arguments;
  arguments.integer(element_count(chunks));
  arguments.integer(task.shape.back());
  Unravel::pass(arguments, chunks, form.index_type);
  for (const Access& operand : task.operands) Operand::pass(arguments, operand);
  kernel(*form.formula, key, [&] { return MapKernel(form).build(); })
      .launch(ceil_div(element_count(chunks), int64_t{ir::kGroupSize} * form.chunks_per_thread),
              arguments);
}

}  // namespace numweft::gpu
