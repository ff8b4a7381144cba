// An optimiser does the same to each of hundreds of arrays. This pass brings such steps together,
// so that a GPU runs them as one launch. A step only passes steps that it has nothing to do with,
// so no result changes.

#include <algorithm>
#include <map>

#include "compile/program.h"
#include "core/backend.h"
#include "ops/index/index_operation.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/reduce_operation.h"
#include "primitives/weight_product.h"

namespace numweft::tracing {
namespace {

/// A step that moves keeps memory for longer. These limit that, for one step and for many.
constexpr int64_t kMostBytesOfAStep = 1 << 20;
constexpr int64_t kMostBytesOfABatch = 32 << 20;

/// What steps must share to launch the same kernels. Null for a step that is best left alone.
const void* kind_of(const Program& program, const Step& step) {
  if (step.results.empty() || !backend_of(program, step).capabilities().queues_work) return nullptr;
  if (step.operation == &kMap || step.operation == &kRows)
    return step.attributes.as<MapAttributes>().formula;
  if (step.operation == &kReduce) return step.attributes.as<ReduceAttributes>().reduction;
  if (takes_epilogue(step.operation)) {
    // A product of a few rows is short, as are those for a decoder's queries, keys and values.
    const auto& product = step.attributes.as<MatmulAttributes>();
    if (element_count(product.shape) > kMostDecodingRows * product.shape.back()) return nullptr;
    return product.epilogue != nullptr ? static_cast<const void*>(product.epilogue)
                                       : step.operation;
  }
  return step.operation == &kScatter || step.operation == &kGather ? step.operation : nullptr;
}

/// The size of those locals among `places` that are not kept until the end anyway.
int64_t passing_bytes(const Program& program, const Uses& uses, const std::vector<Place>& places) {
  int64_t bytes = 0;
  for (const Place& place : places)
    bytes += uses.is_output[place.buffer] ? 0 : program.buffers[place.buffer].bytes;
  return bytes;
}

/// Moves the small steps that nothing waits for to the end, where like ones can meet. The running
/// statistics of a network's norms are such.
void postpone_last_steps(Program& program, const Uses& uses) {
  // What the later steps that stay in their places do.
  std::vector<bool> is_read(program.buffers.size());
  std::vector<bool> is_written(program.buffers.size());
  std::vector<Step> staying;
  std::vector<Step> postponed;
  int64_t kept = 0;
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    const int64_t bytes = passing_bytes(program, uses, step->inputs);
    const auto changes = [&](const Place& x) -> bool { return is_written[x.buffer]; };
    const auto is_used = [&](const Place& x) { return is_read[x.buffer] || changes(x); };
    if (kind_of(program, *step) != nullptr && bytes < kMostBytesOfAStep &&
        kept + bytes < kMostBytesOfABatch && std::ranges::none_of(step->inputs, changes) &&
        std::ranges::none_of(step->results, is_used)) {
      kept += bytes;
      postponed.push_back(std::move(*step));
      continue;
    }
    for (const Place& input : step->inputs) is_read[input.buffer] = true;
    for (const Place& result : step->results) is_written[result.buffer] = true;
    staying.push_back(std::move(*step));
  }
  program.steps.clear();
  for (std::vector<Step>* steps : {&staying, &postponed})
    std::move(steps->rbegin(), steps->rend(), std::back_inserter(program.steps));
}

}  // namespace

// Each step joins the latest batch of its kind, if all that it depends on comes before that.
void batch_like_steps(Program& program) {
  const Uses uses(program);
  postpone_last_steps(program, uses);
  struct Batch {
    std::vector<Step> steps;
    int64_t bytes = 0;
  };
  std::vector<Batch> batches;
  std::map<std::pair<const void*, const Backend*>, int> latest;
  // For each buffer, the last batch that reads it, and that writes it.
  std::vector<int> read(program.buffers.size(), -1);
  std::vector<int> written(program.buffers.size(), -1);
  for (Step& step : program.steps) {
    int after = -1;
    for (const Place& x : step.inputs) after = std::max(after, written[x.buffer]);
    for (const Place& x : step.results)
      after = std::max({after, read[x.buffer], written[x.buffer]});
    const int64_t bytes = passing_bytes(program, uses, step.results);
    auto place = static_cast<int>(batches.size());
    if (const void* const kind = kind_of(program, step)) {
      int& like = latest.try_emplace({kind, &backend_of(program, step)}, -1).first->second;
      step.joins_batch = like > after && bytes < kMostBytesOfAStep &&
                         batches[like].bytes + bytes < kMostBytesOfABatch;
      if (!step.joins_batch) like = place;
      place = like;
    }
    for (const Place& x : step.inputs) read[x.buffer] = std::max(read[x.buffer], place);
    for (const Place& x : step.results) written[x.buffer] = place;
    Batch& batch = step.joins_batch ? batches[place] : batches.emplace_back();
    batch.bytes += bytes;
    batch.steps.push_back(std::move(step));
  }
  program.steps.clear();
  for (Batch& batch : batches) std::ranges::move(batch.steps, std::back_inserter(program.steps));
}

}  // namespace numweft::tracing
