#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/errors.h"
#include "compile/program.h"
#include "compile/symbolic_storage.h"
#include "core/transform.h"
#include "ir/formula.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"

namespace numweft::tracing {
namespace {

bool is_followed(const Tensor& x) {
  const Tensor live = without_idle_tags("compile", x);
  const TransformTag* const tag = root_of(live).tag.get();
  return tag != nullptr && !tag->is_spent();
}

class Recorder final : public Tracer {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override {
    undo_changes();
    for (size_t i = 0; i < slot_values_.size(); ++i) slots_[i].slot->set(slot_values_[i]);
  }

  Tensor stand_for(const Tensor& argument) {
    const Layout layout{argument.shape(), argument.strides()};
    return symbol({Buffer::Kind::kArgument, &backend_of(argument)}, argument.dtype(), layout,
                  argument.is_writable());
  }

  Tensor allocate(std::string_view operation, const ResultSpec& spec) override {
    check_allocation(operation, spec.shape, spec.dtype, *spec.backend);
    const Buffer buffer{Buffer::Kind::kLocal, spec.backend,
                        element_count(spec.shape) * itemsize(spec.dtype)};
    return symbol(buffer, spec.dtype, {spec.shape, contiguous_strides(spec.shape)});
  }

  Tensor feed(const ResultSpec& spec, std::function<Tensor()> source) override {
    return symbol({Buffer::Kind::kFeed, spec.backend, 0, std::move(source)}, spec.dtype,
                  {spec.shape, contiguous_strides(spec.shape)});
  }

  void record(const Call& call, std::span<const Tensor> results) override {
    if (&call.operation == &kTransfer) {
      // A constant from the host crosses the bus once, and not at each replay.
      if (const std::optional<Tensor> constant =
              constant_at(place_of(call.name(), call.inputs[0]))) {
        return record_write(call.name(), computed(call.with_inputs({&*constant, 1})), results[0]);
      }
    }
    if (&call.operation == &kWrite) return record_write(call.name(), call.inputs[0], results[0]);
    Step step{&call.operation, call.attributes.retained(), call.name(), {}, {}, round_};
    for (const Tensor& input : call.inputs) step.inputs.push_back(place_of(call.name(), input));
    for (const Tensor& result : results) step.results.push_back(place_to_write(call, result));
    program_.steps.push_back(std::move(step));
  }

  void begin_rematerialization() override { ++round_; }

  void touch(std::shared_ptr<Slot> slot, bool reads) override {
    if (std::ranges::count(slots_, slot, &SlotUse::slot) > 0) return;
    slot_values_.push_back(slot->get());
    if (reads && slot_values_.back()) give_up("uses a grad that was there before it began");
    slots_.push_back({std::move(slot), reads});
  }

  void give_up(std::string_view reason) override { program_.obstacle = reason; }

  void depend_on(std::function<bool()> has_changed) override {
    program_.dependencies.push_back(std::move(has_changed));
  }

  void undo_at_end(std::function<const char*()> undo) override {
    undos_.push_back(std::move(undo));
  }

  bool have_same_values(const Tensor& a, const Tensor& b) override {
    // A bound keeps a long history from taking long to compare.
    int budget = 1000;
    const auto now = static_cast<int>(program_.steps.size());
    return are_alike(place_of("compile", without_tags(a)), now,
                     place_of("compile", without_tags(b)), now, budget);
  }

  void borrow(const Tensor& x) override { borrowed_.insert(x.internal().storage); }

  Program finish(const Tensors& arguments, Tensors results, const BackwardTracer& backward) {
    undo_changes();
    for (const Tensor& argument : arguments) {
      if (version_of(argument) > 0 && is_followed(argument))
        give_up("writes into an argument what is being differentiated or batched");
    }
    for (SlotUse& use : slots_) {
      const std::optional<Tensor> value = use.slot->get();
      use.is_filled = value.has_value();
      if (value) results.push_back(*value);
    }
    add_outputs(results);
    if (std::ranges::any_of(results, is_followed) && program_.obstacle.empty()) {
      program_.forward_part.emplace(program_.steps.size(), program_.outputs.size());
      const std::optional<Tensors> gradients =
          backward && slots_.empty() ? backward(results) : std::nullopt;
      undo_changes();
      gradients ? add_outputs(*gradients)
                : give_up("gives a result that is being differentiated or batched");
    }
    for (Buffer& buffer : program_.buffers)
      buffer.adoptions = buffer.captured ? buffer.captured->adoptions() : 0;
    program_.slots = slots_;
    return std::move(program_);
  }

 private:
  void add_outputs(const Tensors& results) {
    for (const Tensor& result : results) {
      Tensor given = without_tags(result);
      // The caller may write to a result, and must not change a constant of later replays.
      const Storage& storage = *given.internal().storage;
      if (given.is_writable() && !storage.is_symbolic() && storage.is_newer_than(level()))
        given = given.copy();
      program_.outputs.push_back({place_of("compile", given), result.is_writable()});
    }
  }

  /// Whether what step `a_step` read at `a` is what step `b_step` read at `b`.
  bool are_alike(const Place& a, int a_step, const Place& b, int b_step, int& budget) const {
    if (a.dtype != b.dtype || a.layout != b.layout || --budget < 0) return false;
    if (a.buffer == b.buffer) return last_writes_[a.buffer] < std::min(a_step, b_step);
    const int i = definitions_[a.buffer];
    const int j = definitions_[b.buffer];
    if (i < 0 || j < 0 || !program_.buffers[a.buffer].is_local() ||
        !program_.buffers[b.buffer].is_local())
      return false;
    const Step& first = program_.steps[i];
    const Step& second = program_.steps[j];
    return first.operation == second.operation && first.attributes.equals(second.attributes) &&
           first.results.size() == 1 && first.results[0].layout == second.results[0].layout &&
           std::ranges::equal(first.inputs, second.inputs, [&](const Place& x, const Place& y) {
             return are_alike(x, i, y, j, budget);
           });
  }

  void undo_changes() {
    for (; !undos_.empty(); undos_.pop_back()) {
      if (const char* const reason = undos_.back()()) give_up(reason);
    }
  }

  int add(Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    definitions_.push_back(kUndefined);
    last_writes_.push_back(kUndefined);
    return static_cast<int>(program_.buffers.size()) - 1;
  }

  Tensor symbol(const Buffer& buffer, DType dtype, const Layout& layout, bool writable = true) {
    const uintptr_t address = addresses_.take(layout, dtype);
    return make_tensor(std::make_shared<SymbolicStorage>(address, level(), add(buffer)),
                       *buffer.backend, dtype, layout, writable);
  }

  Place place_of(std::string_view operation, const Tensor& x) {
    const TensorData& data = x.internal();
    if (data.storage->is_symbolic()) {
      const auto& storage = static_cast<const SymbolicStorage&>(*data.storage);
      if (storage.level != level()) throw_escaped(operation);
      return {storage.buffer, data.dtype, data.layout};
    }
    if (borrowed_.contains(data.storage)) return place_of(operation, frozen(x));
    // The passes count a buffer's places in elements of one dtype.
    if (captured_dtypes_.emplace(data.storage.get(), data.dtype).first->second != data.dtype)
      give_up("uses one array from outside as two dtypes");
    const auto [entry, is_new] = captured_.emplace(data.storage.get(), 0);
    if (is_new)
      entry->second = add({.kind = Buffer::Kind::kCaptured,
                           .backend = data.backend,
                           .captured = data.storage,
                           .root = data.root ? data.root : x.shared_internal()});
    return {entry->second, data.dtype, data.layout};
  }

  /// A copy of what borrowed memory holds now. It keeps the strides, on which a call may depend.
  Tensor frozen(const Tensor& x) {
    const Extent reach = x.size() > 0 ? extent_of(x.shape(), x.strides()) : Extent{0, -1};
    const int64_t count = reach.highest + 1 - reach.lowest;
    const std::byte* const first = address_of(x) + reach.lowest * itemsize(x.dtype());
    const int64_t bytes = count * itemsize(x.dtype());
    std::shared_ptr<Storage>& copy = copies_[{first, bytes}];
    if (!copy || (bytes > 0 && std::memcmp(copy->data(), first, bytes) != 0)) {
      copy = allocate_tensor("compile", {count}, x.dtype(), backend_of(x)).internal().storage;
      std::copy_n(first, bytes, copy->data());
    }
    return make_tensor(copy, backend_of(x), x.dtype(), {x.shape(), x.strides(), -reach.lowest});
  }

  bool is_constant(const Buffer& buffer) const {
    return buffer.captured && buffer.captured->is_newer_than(level());
  }

  Place place_to_write(const Call& call, const Tensor& result) {
    Place place = place_of(call.name(), result);
    const Buffer buffer = program_.buffers[place.buffer];
    if (is_constant(buffer)) {
      fail<ValueError>(
          "{}: the destination is memory from outside that a traced function brought in, which is "
          "a constant there; write to a copy",
          call.name());
    }
    // A local that is overwritten whole becomes a new one, so that each holds one value, and can be
    // fused.
    const bool is_whole = buffer.is_local() && result.nbytes() == buffer.bytes &&
                          result.is_contiguous() && !call.operation.updates;
    if (is_whole && definitions_[place.buffer] != kUndefined) {
      place.buffer = static_cast<SymbolicStorage&>(*result.internal().storage).buffer = add(buffer);
    }
    definitions_[place.buffer] = definitions_[place.buffer] == kUndefined
                                     ? static_cast<int>(program_.steps.size())
                                     : kRewritten;
    last_writes_[place.buffer] = static_cast<int>(program_.steps.size());
    return place;
  }

  void record_write(std::string_view name, const Tensor& source, const Tensor& destination) {
    const MapAttributes map{&ir::cast_formula(source.dtype(), destination.dtype()),
                            destination.shape(),
                            {MapArgument::tensor()}};
    record({kMap, {&source, 1}, Attributes(map), name}, {&destination, 1});
  }

  static Tensor computed(const Call& call) {
    const PausedTracer paused;
    return apply(call);
  }

  /// The values, if they are a constant, or a few copies and casts away from one.
  std::optional<Tensor> constant_at(const Place& place, int most_steps = 4) const {
    const Buffer& buffer = program_.buffers[place.buffer];
    if (is_constant(buffer))
      return make_tensor(buffer.captured, *buffer.backend, place.dtype, place.layout);
    if (!buffer.is_local() || definitions_[place.buffer] < 0 || most_steps == 0)
      return std::nullopt;
    const Step& step = program_.steps[definitions_[place.buffer]];
    if (step.operation != &kMap || step.inputs.size() != 1 || step.results.size() != 1)
      return std::nullopt;
    const std::optional<Tensor> input = constant_at(step.inputs[0], most_steps - 1);
    if (!input) return std::nullopt;
    return raw_view(computed({kMap, {&*input, 1}, step.attributes, step.name}), place.layout);
  }

  static constexpr int kUndefined = -1;
  static constexpr int kRewritten = -2;

  Program program_;
  /// For each buffer, the only step that has written it.
  std::vector<int> definitions_;
  std::vector<int> last_writes_;
  std::map<const Storage*, int> captured_;
  std::map<const Storage*, DType> captured_dtypes_;
  std::set<std::shared_ptr<Storage>> borrowed_;
  /// The latest copy of each range of borrowed memory, by its address and its length.
  std::map<std::pair<const std::byte*, int64_t>, std::shared_ptr<Storage>> copies_;
  std::vector<std::function<const char*()>> undos_;
  std::vector<SlotUse> slots_;
  /// What they held before, and get back.
  OptionalTensors slot_values_;
  int round_ = 0;
  SymbolicAddresses addresses_;
};

}  // namespace

Program trace(const ArrayFunction& f, const Tensors& arguments, const BackwardTracer& backward) {
  Recorder recorder;
  Tensors symbols;
  for (const Tensor& argument : arguments) symbols.push_back(recorder.stand_for(argument));
  return recorder.finish(symbols, f(symbols), backward);
}

}  // namespace numweft::tracing
