// Decides which steps join which kernels. Steps are taken last first, so a value whose readers have
// all been merged has one reader left. There are two rounds:
//
// 1. Joins that compute nothing twice, and so always gain. They leave each kernel as large as it
//    can be without that.
// 2. A kernel is computed again in all its readers, once for each view, where that is estimated to
//    cost less than storing it. This fuses stencils.
//
// Between them, a `concat` that has fused with nothing has its parts computed in their places.

#include <algorithm>
#include <map>

#include "compile/fused_kernel.h"
#include "compile/fusion_parts.h"
#include "core/backend.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/shape/concat_operation.h"

namespace numweft::tracing {
namespace {

/// Up to this size, computing a value again for each element that reads it costs less than a
/// launch.
constexpr double kFewElements = 4096;
// Recomputing stops short of these, as it lengthens the compilation of every reader.
constexpr size_t kMostReaders = 4;
constexpr size_t kMostRecomputedNodes = 300;

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program),
        steps_(take_candidates(program)),
        readers_(program.buffers.size()),
        writers_(program.buffers.size()),
        is_value_(program.buffers.size()),
        is_output_(program.buffers.size()),
        row_source_(program.buffers.size(), -1),
        is_merged_(steps_.size()) {
    for (const Output& output : program.outputs) is_output_[output.place.buffer] = true;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const std::optional<FusedKernel>& kernel = steps_[i].kernel;
      for (const int buffer : buffers_read(i)) readers_[buffer].insert(i);
      for (const Place& result : kernel ? kernel->results() : steps_[i].step.results) {
        is_value_[result.buffer] =
            writers_[result.buffer].empty() && is_whole_local(program, result);
        writers_[result.buffer].insert(i);
      }
      if (kernel) find_row_source(i);
    }
  }

  void run() {
    for (int i = static_cast<int>(steps_.size()) - 1; i >= 0; --i) {
      if (!steps_[i].kernel) continue;
      gives_values(i) ? hand_on(i) : hand_on_write(i);
    }
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (steps_[i].kernel && steps_[i].step.operation == &kConcat && !steps_[i].is_changed &&
          gives_values(i))
        compute_parts_in_place(i);
    }
    for (int i = static_cast<int>(steps_.size()) - 1; i >= 0; --i) {
      if (steps_[i].kernel && gives_values(i)) recompute(i);
    }
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const auto& [step, kernel, is_changed] = steps_[i];
      if (is_merged_[i]) continue;
      program_.steps.push_back(is_changed ? kernel->to_step(device_of(i), step.round) : step);
    }
  }

 private:
  Backend& device_of(int i) const {
    return *program_.buffers[steps_[i].step.results[0].buffer].backend;
  }

  std::set<int> buffers_read(int i) const {
    if (steps_[i].kernel) return steps_[i].kernel->buffers_read();
    std::set<int> buffers;
    for (const Place& input : steps_[i].step.inputs) buffers.insert(input.buffer);
    return buffers;
  }

  /// Whether each result is a whole local that nothing else writes.
  bool gives_values(int i) const {
    return std::ranges::all_of(steps_[i].kernel->results(),
                               [&](const Place& x) -> bool { return is_value_[x.buffer]; });
  }

  std::set<int> readers_of(int i) const {
    std::set<int> readers;
    for (const Place& result : steps_[i].kernel->results())
      readers.insert(readers_[result.buffer].begin(), readers_[result.buffer].end());
    return readers;
  }

  /// Notes whether the step folds rows, or goes on from the totals of a step that does.
  void find_row_source(int i) {
    const FusedKernel& kernel = *steps_[i].kernel;
    int source =
        kernel.kind() == FusedKernel::Kind::kReduce && kernel.can_take_rows(kernel.axes()) ? i : -1;
    if (kernel.kind() == FusedKernel::Kind::kMap) {
      for (const int buffer : kernel.buffers_read()) {
        if (row_source_[buffer] < 0) continue;
        const Place& totals = steps_[row_source_[buffer]].step.results[0];
        if (element_count(totals.layout.shape) == element_count(kernel.shape()))
          source = row_source_[buffer];
      }
    }
    for (const Place& result : kernel.results()) row_source_[result.buffer] = source;
  }

  /// Whether the reader is a kernel, and the producer's inputs are still the same by then.
  bool can_move(int producer, int reader) const {
    return steps_[reader].kernel && std::ranges::none_of(buffers_read(producer), [&](int buffer) {
             const auto next = writers_[buffer].upper_bound(producer);
             return next != writers_[buffer].end() && *next < reader;
           });
  }

  /// Notes that the reader has taken the producer in.
  void note_join(int producer, int reader) {
    steps_[reader].is_changed = true;
    for (const Place& result : steps_[producer].kernel->results())
      readers_[result.buffer].erase(reader);
    for (const int buffer : buffers_read(reader)) readers_[buffer].insert(reader);
    for (const Place& result : steps_[reader].kernel->results())
      writers_[result.buffer].insert(reader);
  }

  void drop(int i) {
    for (const int buffer : buffers_read(i)) readers_[buffer].erase(i);
    for (const Place& result : steps_[i].kernel->results()) writers_[result.buffer].erase(i);
    steps_[i].kernel.reset();
    is_merged_[i] = true;
  }

  void hand_on(int producer) {
    const FusedKernel& kernel = *steps_[producer].kernel;
    const std::set<int> readers = readers_of(producer);
    if (readers.empty() || kernel.kind() == FusedKernel::Kind::kRows) return;
    const auto is_needed = [&](const Place& result, int but_by) {
      return is_output_[result.buffer] ||
             readers_[result.buffer].size() > readers_[result.buffer].count(but_by);
    };
    if (kernel.is_trivial()) {
      for (const int reader : readers) {
        if (can_move(producer, reader) &&
            steps_[reader].kernel->absorb(kernel, Flags(kernel.results().size())))
          note_join(producer, reader);
      }
      if (std::ranges::none_of(kernel.results(), [&](const Place& x) { return is_needed(x, -1); }))
        drop(producer);
      return;
    }
    // The first reader writes what the later ones need.
    const int reader = *readers.begin();
    Flags kept;
    for (const Place& result : kernel.results()) kept.push_back(is_needed(result, reader));
    if (can_move(producer, reader) &&
        (join_per_row(producer, reader, kept) || join_once(producer, reader, kept))) {
      note_join(producer, reader);
      drop(producer);
    }
  }

  bool join_per_row(int producer, int reader, const Flags& kept) {
    const FusedKernel& kernel = *steps_[producer].kernel;
    const int source = row_source_[kernel.results()[0].buffer];
    if (source < 0) return false;
    const FusedKernel& reduction = *steps_[source].kernel;
    FusedKernel& target = *steps_[reader].kernel;
    if (reduction.shape() != target.shape()) return false;
    if (source != producer) return target.absorb_per_row(kernel, kept, reduction.axes());
    FusedKernel totals = kernel;
    totals.take_rows(kernel.axes());
    return target.absorb_per_row(totals, kept, kernel.axes());
  }

  bool join_once(int producer, int reader, const Flags& kept) {
    const FusedKernel& kernel = *steps_[producer].kernel;
    FusedKernel& target = *steps_[reader].kernel;
    if (kernel.kind() != FusedKernel::Kind::kMap) return false;
    const Capabilities& device = device_of(reader).capabilities();
    const double evaluations = target.evaluations_of(kernel, device);
    if (evaluations <= std::min(kFewElements, static_cast<double>(element_count(target.shape()))))
      return target.absorb(kernel, kept);
    // Only a map is cut at its seams. Whether masks are worth it elsewhere is for the second round.
    const bool adds_masks =
        device.splits_at_seams && kernel.has_window() && target.kind() != FusedKernel::Kind::kMap;
    return !adds_masks && evaluations <= static_cast<double>(element_count(kernel.shape())) &&
           target.absorb(kernel, kept);
  }

  /// A write in place joins the next step that touches its array.
  void hand_on_write(int producer) {
    const FusedKernel& kernel = *steps_[producer].kernel;
    if (kernel.kind() != FusedKernel::Kind::kMap) return;
    const int buffer = kernel.results()[0].buffer;
    const auto reader = readers_[buffer].upper_bound(producer);
    const auto writer = writers_[buffer].upper_bound(producer);
    if (reader == readers_[buffer].end() || (writer != writers_[buffer].end() && *writer < *reader))
      return;
    const int next = *reader;
    if (can_move(producer, next) && steps_[next].kernel->absorb_write(kernel)) {
      note_join(producer, next);
      drop(producer);
    }
  }

  /// The map that makes this part, and nothing else, for the step `reader` alone. -1 if there is
  /// none.
  int maker_of(const Place& part, int reader) const {
    const int buffer = part.buffer;
    if (!is_value_[buffer] || is_output_[buffer] || readers_[buffer] != std::set{reader} ||
        writers_[buffer].size() != 1)
      return -1;
    const int writer = *writers_[buffer].begin();
    const std::optional<FusedKernel>& kernel = steps_[writer].kernel;
    return kernel && kernel->kind() == FusedKernel::Kind::kMap &&
                   kernel->results() == std::vector{part} && kernel->shape() == part.layout.shape
               ? writer
               : -1;
  }

  // Parts of one shape also share a kernel, and so whatever they both read.
  void compute_parts_in_place(int concat) {
    const Step& step = steps_[concat].step;
    const int axis = step.attributes.as<Joint>().axis;
    std::map<int, Place> places;
    Place place = step.results[0];
    for (const Place& part : step.inputs) {
      const int maker = maker_of(part, concat);
      place.layout.shape = part.layout.shape;
      if (maker < 0 || part.dtype != place.dtype || !places.emplace(maker, place).second) return;
      place.layout.offset += part.layout.shape[axis] * place.layout.strides[axis];
    }
    drop(concat);
    is_value_[place.buffer] = false;
    int previous = -1;
    for (const auto& [maker, destination] : places) {
      FusedKernel& kernel = *steps_[maker].kernel;
      writers_[kernel.results()[0].buffer].clear();
      writers_[destination.buffer].insert(maker);
      kernel.redirect(destination);
      steps_[maker].is_changed = true;
      if (previous >= 0 && can_move(previous, maker) &&
          kernel.absorb_sibling(*steps_[previous].kernel)) {
        for (const int buffer : buffers_read(maker)) readers_[buffer].insert(maker);
        drop(previous);
      }
      previous = maker;
    }
  }

  /// Whether it reads a product that nothing else does, whose epilogue it may become for nothing.
  bool follows_product(int i) const {
    return std::ranges::any_of(buffers_read(i), [&](int buffer) {
      return is_value_[buffer] && readers_[buffer].size() == 1 && !writers_[buffer].empty() &&
             takes_epilogue(steps_[*writers_[buffer].begin()].step.operation);
    });
  }

  void recompute(int producer) {
    const FusedKernel& kernel = *steps_[producer].kernel;
    const std::set<int> readers = readers_of(producer);
    const auto is_output = [&](const Place& x) -> bool { return is_output_[x.buffer]; };
    const auto has_room = [&](int reader) {
      return can_move(producer, reader) &&
             steps_[reader].kernel->node_count() + kernel.node_count() <= kMostRecomputedNodes;
    };
    if (kernel.kind() != FusedKernel::Kind::kMap || readers.empty() ||
        readers.size() > kMostReaders || std::ranges::any_of(kernel.results(), is_output) ||
        !std::ranges::all_of(readers, has_room) || follows_product(producer))
      return;

    const Capabilities& device = device_of(producer).capabilities();
    double gain = kernel.cost(device);
    std::vector<FusedKernel> trials;
    for (const int reader : readers) {
      FusedKernel& trial = trials.emplace_back(*steps_[reader].kernel);
      gain += trial.cost(device);
      if (!trial.absorb(kernel, Flags(kernel.results().size())) ||
          trial.node_count() > kMostRecomputedNodes)
        return;
      gain -= trial.cost(device);
      if (gain <= 0) return;
    }
    auto trial = trials.begin();
    for (const int reader : readers) {
      steps_[reader].kernel = std::move(*trial++);
      note_join(producer, reader);
    }
    drop(producer);
  }

  Program& program_;
  std::deque<Candidate> steps_;
  // For each buffer, as they are after the joins so far.
  std::vector<std::set<int>> readers_;
  std::vector<std::set<int>> writers_;
  std::vector<bool> is_value_;
  std::vector<bool> is_output_;
  /// For a buffer that has one element for each row of a reduction, and follows from it, that step.
  std::vector<int> row_source_;
  std::vector<bool> is_merged_;
};

}  // namespace

void fuse_formulas(Program& program) {
  Fuser(program).run();
  // The offsets of gathers that stayed as they were would count as readers in the next pass.
  drop_dead_steps(program);
}

}  // namespace numweft::tracing
