#pragma once

// A trace: calls of basic operations, in order, on views of numbered buffers.

#include <functional>

#include "core/apply.h"
#include "core/recording.h"
#include "ir/formula.h"

namespace numweft::tracing {

/// A tensor of a program. The offset of an argument's view counts from that argument's own.
struct Place {
  int buffer;
  DType dtype;
  Layout layout;

  friend bool operator==(const Place&, const Place&) = default;
};

struct Buffer {
  enum class Kind : uint8_t { kLocal, kArgument, kFeed, kCaptured };

  Kind kind;
  Backend* backend;
  /// Of a local.
  int64_t bytes = 0;
  std::function<Tensor()> feed{};
  std::shared_ptr<Storage> captured{};
  /// Of the captured storage, when the trace ended.
  uint64_t adoptions = 0;
  /// The root of the array that was captured, which bears the tag if a transform adopts it.
  std::weak_ptr<TensorData> root{};

  bool is_local() const { return kind == Kind::kLocal; }
};

struct Step {
  const Operation* operation;
  Attributes attributes;
  std::string_view name;
  std::vector<Place> inputs;
  std::vector<Place> results;
  /// Steps of different rounds are not merged as repeats.
  int round = 0;
  /// Set if the step's formula was made by fusing. The attributes and the name point into it.
  std::shared_ptr<const ir::Formula> fused{};
  /// Set if a fused step has windows, gathers or indices. It owns the `Placement`s of its
  /// arguments.
  std::shared_ptr<const void> placements{};
  /// Whether it runs side by side with the step before it. Such steps make up a *batch*.
  bool joins_batch = false;

  template <class T>
  void set_attributes(const T& value) {
    attributes = Attributes(value).retained();
  }
};

struct Output {
  Place place;
  bool writable;
};

struct SlotUse {
  std::shared_ptr<Slot> slot;
  /// Whether the function found it empty, and went by that.
  bool must_be_empty;
  /// Whether it gets the next output after the function's own, or is left empty.
  bool is_filled = false;
};

struct Program {
  /// The arguments come first, in order.
  std::vector<Buffer> buffers{};
  std::vector<Step> steps{};
  std::vector<Output> outputs{};
  std::vector<SlotUse> slots{};
  /// Each says whether something that the trace went by has changed since.
  std::vector<std::function<bool()>> dependencies{};
  /// Why a replay would not do what the function does, if it would not.
  std::string obstacle{};
  /// Set if a backward pass follows the function: how many steps and outputs are the function's
  /// own.
  std::optional<std::pair<size_t, size_t>> forward_part{};
};

/// Traces the backward pass from a function's results, and gives the gradients. It gives nothing if
/// that pass cannot be replayed.
using BackwardTracer = std::function<std::optional<Tensors>(const Tensors& results)>;

using numweft::backend_of;
inline Backend& backend_of(const Program& program, const Step& step) {
  return *program.buffers[step.results[0].buffer].backend;
}

/// Calls `f` on symbolic tensors like the arguments, which have no tags. `backward` is called if a
/// transform follows a result.
Program trace(const ArrayFunction& f, const Tensors& arguments,
              const BackwardTracer& backward = {});

/// Which steps read and write each buffer, in order.
class Uses {
 public:
  explicit Uses(const Program& program);

  /// Whether it is a local that one step writes once.
  bool is_value(int buffer) const { return is_local_[buffer] && writers[buffer].size() == 1; }
  /// Whether a step after `first` and before `last` writes it.
  bool is_written_between(int buffer, int first, int last) const;

  std::vector<std::vector<int>> readers;
  std::vector<std::vector<int>> writers;
  std::vector<bool> is_output;

 private:
  std::vector<bool> is_local_;
};

// The passes, in the order in which they run. Each may leave steps that nothing needs.
void merge_repeats(Program& program);
void drop_dead_steps(Program& program);
/// A cheap map that only an activation's gradient would keep in memory is computed again for it.
void spare_saved_values(Program& program);
/// A small pool of the result of a map becomes a map too.
void unroll_small_pools(Program& program);
/// A product of a vector and the result of a map becomes a reduction.
void sum_vector_products(Program& program);
/// Images are kept channels-last around convolutions.
void choose_layouts(Program& program);
void fuse_formulas(Program& program);
void fuse_epilogues(Program& program);
/// A cheap result that would wait long for a reader, as in a backward pass, is computed again.
void rematerialize_late_values(Program& program);
/// A reduction computes the large map that it reads, and stores it too, as a `kStoringReduce`.
void store_in_reductions(Program& program);
extern const Operation kStoringReduce;
/// A formula's result takes the memory of an input that nothing else will read.
void reuse_input_buffers(Program& program);
/// Like steps that do not depend on each other, as in an optimiser, come together in batches.
void batch_like_steps(Program& program);

}  // namespace numweft::tracing
