// Tracing a function into a `Body`.

#include <algorithm>
#include <map>
#include <set>

#include "autograd/shadow.h"
#include "autograd/tape.h"
#include "base/errors.h"
#include "compile/symbolic_storage.h"
#include "control/body.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "numweft/elementwise.h"
#include "ops/copies.h"

namespace numweft::control {
namespace {

using tracing::SymbolicStorage;

/// Each takes a range of symbolic addresses.
constexpr int kDeepestNesting = 64;

class BodyRecorder final : public BodyTracer {
 public:
  BodyRecorder(std::string_view name, Tracer* outer)
      : name_(name), outer_(outer), depth_(depth_inside(outer)), addresses_(depth_) {
    if (depth_ > kDeepestNesting)
      fail<ValueError>("{}: loops and branches nest at most {} deep", name, kDeepestNesting);
  }
  BodyRecorder(const BodyRecorder&) = delete;
  BodyRecorder& operator=(const BodyRecorder&) = delete;
  ~BodyRecorder() override { undo_changes(); }

  std::string_view name() const override { return name_; }

  Tensor add_argument(const ResultSpec& spec, bool writable) {
    body_.arguments.push_back(body_.add_variable(spec));
    return symbol(body_.arguments.back(), writable);
  }

  Tensor allocate(std::string_view operation, const ResultSpec& spec) override {
    check_allocation(operation, spec.shape, spec.dtype, *spec.backend);
    return symbol(*undefined_.insert(body_.add_variable(spec)).first, true);
  }

  void record(const Call& call, std::span<const Tensor> results) override {
    // A constant from the host crosses the bus once, and not at each turn.
    if (&call.operation == &kTransfer && is_constant(call.inputs[0])) {
      const Tensor moved = untraced([&] { return apply(call); });
      return record({kWrite, {&moved, 1}, {}, call.name()}, results);
    }
    add({Instruction::Kind::kCall, &call.operation,
         &call.operation == &kWrite ? Attributes() : call.attributes.retained(), call.name()},
        call.inputs, results);
  }

  Tensor stop_gradient(const Tensor& x) override {
    const int variable = body_.add_variable(spec_of(x));
    Layout& layout = body_.variables[variable].layout;
    // An array from outside may come with other strides, and no copy could be given these.
    if (is_own(x) || !may_overlap_itself(x.shape(), x.strides())) layout.strides = x.strides();
    const auto storage = std::make_shared<SymbolicStorage>(
        reinterpret_cast<uintptr_t>(address_of(x)), level(), variable);
    Tensor alias = make_tensor(storage, backend_of(x), x.dtype(), layout, /*writable=*/false);
    undefined_.insert(variable);
    add({Instruction::Kind::kStopGradient, nullptr, {}, "stop_gradient"}, {&x, 1}, {&alias, 1});
    return alias;
  }

  Tensors call_custom(const autograd::Custom& custom, const Tensors& inputs) override {
    TracedBody traced = trace_body(name_, custom.function, specs_of(inputs), 0);
    if (!traced.draws.empty() || !traced.written.empty())
      give_up("calls a custom_vjp that draws random numbers or writes in place");
    Tensors results;
    for (size_t i = 0; i < traced.body.outputs.size(); ++i)
      results.push_back(allocate("custom_vjp", traced.body.output_spec(i)));
    const CustomCall call{{{}, custom.forward, custom.backward},
                          std::make_shared<const Body>(std::move(traced.body)),
                          inputs.size()};
    Tensors all = inputs;
    append(all, traced.read);
    add({Instruction::Kind::kCustom, nullptr, Attributes(call).retained(), "custom_vjp"}, all,
        results);
    return results;
  }

  Tensor take_counters(const void* generator, int64_t count, Backend& backend,
                       std::function<Tensor(int64_t)> reserve) override {
    auto stream = std::ranges::find(streams_, generator, &Stream::generator);
    if (stream == streams_.end()) {
      stream = streams_.insert(
          stream,
          {generator, add_argument({{}, uint64, &backend}, false), {0, std::move(reserve)}});
    }
    return stream->first_counter + std::exchange(stream->draws.count, stream->draws.count + count);
  }

  void check_write(std::string_view operation, const Tensor& destination) const override {
    if (is_own(destination)) return;
    if (is_constant(destination)) {
      fail<ValueError>(
          "{}: the destination is memory from outside that the body of {} brought in, which is a "
          "constant there; write to a copy",
          operation, name_);
    }
    if (is_differentiated(destination)) {
      fail<ValueError>(
          "{}: the body of {} writes to an array from outside that is being differentiated; pass "
          "it to the body as an argument, and return it",
          operation, name_);
    }
  }

  // The value is the same in every turn, like that of any array from outside.
  Tensor feed(const ResultSpec& spec, std::function<Tensor()> source) override {
    return outer_ != nullptr ? outer_->feed(spec, std::move(source)) : untraced(source);
  }
  void begin_rematerialization() override {}
  void touch(std::shared_ptr<Slot> /*slot*/, bool /*reads*/) override {
    give_up("uses the grad of an array");
  }
  [[noreturn]] void give_up(std::string_view reason) override {
    fail<ValueError>(
        "{}: the function {}, but it is traced only once; do that outside, or use Python's or "
        "C++'s own loop",
        name_, reason);
  }
  void depend_on(std::function<bool()> has_changed) override {
    if (outer_ != nullptr) outer_->depend_on(std::move(has_changed));
  }
  void undo_at_end(std::function<const char*()> undo) override {
    undos_.push_back(std::move(undo));
  }
  void borrow(const Tensor& x) override { borrowed_.insert(x.internal().storage); }

  TracedBody finish(Tensors results) {
    if (const char* const reason = undo_changes()) give_up(reason);
    TracedBody traced;
    for (const Stream& stream : streams_) {
      results.push_back(stream.first_counter + stream.draws.count);
      traced.draws.push_back(stream.draws);
    }
    for (Tensor& result : results) {
      // The transforms that began inside the body have ended.
      while (const Transform* const transform = transform_for({&result, 1})) {
        transform->takes_part(name_);
        result = transform->unwrap(result);
      }
      body_.outputs.push_back(view_of(result));
    }
    for (const auto& [variable, root] : closures_) {
      if (!body_.variables[variable].is_written) continue;
      body_.arguments.push_back(variable);
      body_.outputs.push_back(body_.whole(variable));
      traced.written.push_back(root);
    }
    body_.prune();
    traced.read = pass_read_closures();
    traced.body = std::move(body_);
    return traced;
  }

 private:
  struct Stream {
    const void* generator;
    Tensor first_counter;
    Draws draws;
  };

  static int depth_inside(const Tracer* outer) {
    const auto* const body = dynamic_cast<const BodyRecorder*>(outer);
    return body != nullptr ? body->depth_ + 1 : 1;
  }

  static Tensor untraced(FunctionRef<Tensor()> work) {
    const numweft::PausedTracer paused;
    return work();
  }

  static bool is_differentiated(const Tensor& x) {
    for (const TransformTag* tag = root_of(x).tag.get(); tag != nullptr;
         tag = root_of(tag->inner).tag.get()) {
      if (tag->transform->is_open() && !tag->transform->is_batching()) return true;
    }
    return false;
  }

  /// Gives the first reason to give up, if there is one.
  const char* undo_changes() {
    const char* reason = nullptr;
    for (; !undos_.empty(); undos_.pop_back()) {
      if (const char* const found = undos_.back()()) reason = found;
    }
    return reason;
  }

  Tensor symbol(int number, bool writable) {
    const Variable& variable = body_.variables[number];
    const uintptr_t address = addresses_.take(variable.layout, variable.dtype);
    return make_tensor(std::make_shared<SymbolicStorage>(address, level(), number),
                       *variable.backend, variable.dtype, variable.layout, writable);
  }

  bool is_own(const Tensor& x) const {
    const Storage& storage = *x.internal().storage;
    return storage.is_symbolic() && static_cast<const SymbolicStorage&>(storage).level == level();
  }

  /// Whether the function has brought it in from the host.
  bool is_constant(const Tensor& x) const {
    const Storage& storage = *x.internal().storage;
    return !storage.is_symbolic() && storage.is_newer_than(level()) && !root_of(x).tag;
  }

  View view_of(const Tensor& x) {
    const TensorData& data = x.internal();
    if (is_own(x)) {
      const int variable = static_cast<const SymbolicStorage&>(*data.storage).buffer;
      if (x.requires_grad()) give_up("sets requires_grad");
      if (data.dtype != body_.variables[variable].dtype) give_up("views an array as another dtype");
      return {variable, data.layout};
    }
    // The owner of borrowed memory may change it, or free it, before the loop runs.
    if (borrowed_.contains(data.storage)) return view_of(untraced([&] { return x.copy(); }));
    // A view of another dtype, such as a real part, stands for itself.
    const Tensor whole = data.root && data.root->dtype == data.dtype ? Tensor(data.root) : x;
    const TensorData& root = whole.internal();
    const auto [entry, is_new] = variables_of_roots_.emplace(&root, body_.variables.size());
    if (is_new) {
      body_.variables.push_back(
          {root.dtype, root.backend, {root.layout.shape, root.layout.strides}});
      closures_.emplace(entry->second, whole);
    }
    return {entry->second, {x.shape(), x.strides(), data.layout.offset - root.layout.offset}};
  }

  void add(Instruction instruction, std::span<const Tensor> inputs,
           std::span<const Tensor> results) {
    instruction.is_under_no_grad = !outer_tape_.takes_part(name_);
    for (const Tensor& input : inputs) instruction.inputs.push_back(view_of(input));
    for (const Tensor& result : results) {
      const int variable = instruction.results.emplace_back(view_of(result)).variable;
      if (undefined_.erase(variable) == 0)
        instruction.is_in_place = body_.variables[variable].is_written = true;
    }
    body_.instructions.push_back(std::move(instruction));
  }

  /// Each view that is read of an array from outside becomes an argument of its own. A gradient is
  /// then only as large as the view, and any strides will do.
  Tensors pass_read_closures() {
    Tensors read;
    std::map<int, std::vector<std::pair<Layout, int>>> passed;
    const auto pass = [&](View& view) {
      const auto closure = closures_.find(view.variable);
      if (closure == closures_.end() || body_.variables[view.variable].is_written) return;
      auto& views = passed[view.variable];
      auto found = std::ranges::find(views, view.layout, &std::pair<Layout, int>::first);
      if (found == views.end()) {
        const Tensor& root = closure->second;
        Layout layout = view.layout;
        layout.offset += root.internal().layout.offset;
        read.push_back(raw_view(root, layout));
        body_.arguments.push_back(body_.add_variable(spec_of(read.back())));
        body_.variables.back().takes_any_strides = true;
        found = views.insert(found, {view.layout, body_.arguments.back()});
      }
      view = body_.whole(found->second);
    };
    for (Instruction& instruction : body_.instructions)
      std::ranges::for_each(instruction.inputs, pass);
    std::ranges::for_each(body_.outputs, pass);
    return read;
  }

  std::string_view name_;
  Tracer* outer_;
  int depth_;
  tracing::SymbolicAddresses addresses_;
  /// Stands for any tape outside the body. It takes part unless a `NoGrad` has begun since.
  const autograd::Tape outer_tape_{level()};
  Body body_;
  /// The variables that have been allocated, and not yet filled.
  std::set<int> undefined_;
  /// The roots of the arrays from outside, by their variables, and the reverse.
  std::map<int, Tensor> closures_;
  std::map<const TensorData*, int> variables_of_roots_;
  std::vector<Stream> streams_;
  std::set<std::shared_ptr<Storage>> borrowed_;
  std::vector<std::function<const char*()>> undos_;
};

}  // namespace

TracedBody trace_body(std::string_view name, const ArrayFunction& f,
                      const std::vector<ResultSpec>& arguments, size_t writable) {
  BodyRecorder recorder(name, Tracer::active());
  Tensors symbols;
  for (const ResultSpec& spec : arguments)
    symbols.push_back(recorder.add_argument(spec, symbols.size() < writable));
  return recorder.finish(f(symbols));
}

}  // namespace numweft::control
