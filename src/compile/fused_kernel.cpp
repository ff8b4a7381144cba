#include "compile/fused_kernel.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compile/fusion_parts.h"
#include "ops/rule_helpers.h"

namespace numweft::tracing {
namespace {

/// A longer formula takes too long to compile, and too many registers.
constexpr size_t kMostNodes = 400;
/// CUDA passes a kernel no more than 4 KiB of arguments, and most of those are strides.
constexpr int64_t kMostStrides = 400;

bool uses_input(const ir::Formula& formula, size_t input) {
  return std::ranges::any_of(formula.nodes, [&](const ir::Node& node) {
    return node.op == ir::Op::kInput && node.immediate == input;
  });
}

bool is_transposed(const Layout& layout) {
  int64_t outer = INT64_MAX;
  for (const int64_t stride : layout.strides) {
    if (stride != 0 && std::abs(stride) > std::exchange(outer, std::abs(stride))) return true;
  }
  return false;
}

/// What it takes to bring an input to the formula, in simple operations for each element.
double load_cost(const Input& input, const Capabilities& device, bool splits) {
  // Each element is then a load of its own.
  constexpr double kScattered = 8;
  // The host first copies or writes these into a block.
  constexpr double kStaged = 3;
  const Layout& layout = input.place.layout;
  if (input.is_scalar() || layout.shape.empty() || (splits && !input.is_array())) return 0;
  if (input.lookup.is_gather() && layout.strides.back() != 1) return kScattered;
  if (!device.uses_host_memory) return 1;
  const bool has_short_rows = layout.shape.back() > 1 && layout.shape.back() < 8;
  if (has_short_rows && !is_in_order({layout.shape, layout.strides}, element_count(layout.shape)))
    return kScattered;
  if (splits) return input.share();
  return input.box || !input.is_array() ? kStaged : 1;
}

}  // namespace

FusedKernel::FusedKernel(const Dims& shape, const ir::Formula& formula, std::string_view name,
                         const std::vector<Input>& inputs, std::vector<Place> results)
    : shape_(shape), results_(std::move(results)) {
  add_term(formula, name, inputs);
  for (int i = 0; i < formula.output_count(); ++i) outputs_.push_back({0, i});
}

void FusedKernel::compute_first_input(const ir::Formula& formula, std::string_view name,
                                      const std::vector<Input>& inputs, double share) {
  wires_[terms_[0].wires[0]].term = 1;
  terms_[add_term(formula, name, inputs)].share = share;
}

void FusedKernel::set_rows(uint32_t axes, uint32_t per_row_outputs) {
  kind_ = Kind::kRows;
  axes_ = axes;
  per_row_outputs_ = per_row_outputs;
  takes_results_ = false;
}

void FusedKernel::set_reduction(const ReduceAttributes& reduce, const ir::Formula* row_form) {
  kind_ = Kind::kReduce;
  axes_ = reduce.axes;
  reduce_ = std::make_shared<const ReduceAttributes>(reduce);
  row_form_ = row_form;
}

int FusedKernel::find_or_add(const Input& input) {
  const auto found = std::ranges::find_if(
      wires_, [&](const Wire& wire) { return wire.is_open() && wire.input.is_same(input); });
  if (found != wires_.end()) return static_cast<int>(found - wires_.begin());
  wires_.push_back({input});
  return static_cast<int>(wires_.size()) - 1;
}

// Among `inputs`, a gather's displacements come before it.
int FusedKernel::add_term(const ir::Formula& formula, std::string_view name,
                          const std::vector<Input>& inputs) {
  Term term{&formula, name, {}};
  for (Input input : inputs) {
    if (input.lookup.is_gather()) input.lookup.displaced_by = term.wires[input.lookup.displaced_by];
    const bool is_idle = input.is_scalar() && !uses_input(formula, term.wires.size());
    term.wires.push_back(is_idle ? -1 : find_or_add(input));
  }
  terms_.push_back(std::move(term));
  nodes_ += formula.nodes.size();
  return static_cast<int>(terms_.size()) - 1;
}

std::set<int> FusedKernel::buffers_read() const {
  std::set<int> buffers;
  for (const Wire& wire : wires_) {
    if (wire.is_open() && wire.input.is_array()) buffers.insert(wire.input.place.buffer);
  }
  return buffers;
}

bool FusedKernel::is_trivial() const {
  return kind_ == Kind::kMap && terms_.size() == 1 &&
         (terms_[0].formula->is_identity() || (nodes_ <= 8 && buffers_read().empty()));
}

bool FusedKernel::has_window() const {
  return std::ranges::any_of(wires_, [](const Wire& x) { return x.input.box.has_value(); });
}

bool FusedKernel::has_gather() const {
  return std::ranges::any_of(wires_, [](const Wire& x) { return x.input.lookup.is_gather(); });
}

bool FusedKernel::can_take_rows(uint32_t axes) const {
  if (kind_ == Kind::kRows) return axes == axes_;
  if (kind_ == Kind::kReduce && (axes != axes_ || row_form_ == nullptr)) return false;
  // A map over windows is better cut at its seams.
  return std::ranges::none_of(wires_, [](const Wire& x) { return x.input.is_lookup(); });
}

void FusedKernel::take_rows(uint32_t axes) {
  if (kind_ == Kind::kReduce) {
    Term& term = terms_[0];
    const size_t last = row_form_->inputs.size() - 1;
    term.wires.push_back(
        uses_input(*row_form_, last)
            ? find_or_add(Input::scalar(reduce_->parameter, row_form_->inputs[last]))
            : -1);
    term.formula = row_form_;
    term.folds_row = true;
    const Dims shape = collapsed(shape_, axes);
    results_[0].layout.shape = shape;
    results_[0].layout.strides = contiguous_strides(shape);
    per_row_outputs_ = 1;
  }
  kind_ = Kind::kRows;
  axes_ = axes;
}

Layout FusedKernel::per_row_layout(uint32_t axes) const {
  const Dims shape = collapsed(shape_, axes);
  return broadcast_layout({shape, contiguous_strides(shape)}, shape_);
}

std::vector<Input> FusedKernel::views_of(const FusedKernel& producer) const {
  std::vector<Input> views;
  if (element_count(shape_) == 0 || element_count(producer.shape_) == 0) return views;
  for (const Place& result : producer.results_) {
    for (const Wire& wire : wires_) {
      if (!wire.reads(result.buffer)) continue;
      const Input& input = wire.input;
      if (input.place.dtype != result.dtype || input.lookup.is_gather() || !input.fills_box ||
          input.rule.size > 0)
        return {};
      const auto is_known = [&](const Input& view) {
        return view.place.layout == input.place.layout && view.box == input.box;
      };
      if (std::ranges::none_of(views, is_known)) views.push_back(input);
    }
  }
  return views;
}

double FusedKernel::evaluations_of(const FusedKernel& producer, const Capabilities& device) const {
  // A margin of padding is not worth counting.
  constexpr double kNearlyAll = 0.75;
  const bool splits = device.splits_at_seams && kind_ == Kind::kMap;
  double evaluations = 0;
  for (const Input& view : views_of(producer)) {
    const bool counts_box = view.box && (splits || view.share() >= kNearlyAll);
    evaluations += static_cast<double>(element_count(counts_box ? view.box->shape : shape_));
  }
  return evaluations;
}

std::optional<FusedKernel::Copy> FusedKernel::copy_for(const FusedKernel& producer,
                                                       const Input& view, const Flags& kept,
                                                       Fit fit) const {
  Copy copy{view, std::vector<bool>(producer.terms_.size()), {}};
  copy.inputs.resize(producer.wires_.size());
  for (size_t k = 0; k < kept.size(); ++k) {
    const auto is_read = [&](const Wire& wire) {
      return wire.reads(producer.results_[k].buffer) && wire.input.box == view.box &&
             wire.input.place.layout == view.place.layout;
    };
    if (kept[k] || std::ranges::any_of(wires_, is_read))
      copy.needs_term[producer.outputs_[k].term] = true;
  }
  for (size_t t = 0; t < producer.terms_.size(); ++t) {
    if (!copy.needs_term[t]) continue;
    for (const int w : producer.terms_[t].wires) {
      if (w < 0 || copy.inputs[w]) continue;
      const Wire& wire = producer.wires_[w];
      if (!wire.is_open()) {
        copy.needs_term[wire.term] = true;
        continue;
      }
      // Neighbouring threads would gather from different rows.
      if (wire.input.lookup.is_gather() && is_transposed(view.place.layout)) return std::nullopt;
      copy.inputs[w] =
          fit == Fit::kSameShape ? wire.input : through_view(wire.input, producer.shape_, view);
      if (!copy.inputs[w]) return std::nullopt;
    }
  }
  return copy;
}

bool FusedKernel::can_join(const FusedKernel& producer, const std::vector<Copy>& copies,
                           const Flags& kept, Kind kind) const {
  const auto exported = std::ranges::count(kept, true);
  if (exported > 0 && (kind == Kind::kReduce || !takes_results_ || copies.size() > 1)) return false;

  std::vector<const Input*> inputs;
  for (const Wire& wire : wires_) {
    const auto is_computed = [&](const Place& result) { return wire.reads(result.buffer); };
    if (wire.is_open() && std::ranges::none_of(producer.results_, is_computed))
      inputs.push_back(&wire.input);
  }
  size_t nodes = nodes_;
  for (const Copy& copy : copies) {
    for (size_t t = 0; t < copy.needs_term.size(); ++t)
      nodes += copy.needs_term[t] ? producer.terms_[t].formula->nodes.size() : 0;
    for (const std::optional<Input>& input : copy.inputs) {
      if (!input) continue;
      const auto can_share_with = [&](const Place& result) {
        return input->is_lookup() ? input->place.buffer != result.buffer
                                  : can_share(input->place, result);
      };
      if (!std::ranges::all_of(results_, can_share_with)) return false;
      if (input->lookup.is_gather() && kind == Kind::kRows) return false;
      // Gathers cannot be compared yet, as their displacements are numbered in another kernel.
      const auto is_same = [&](const Input* other) { return other->is_same(*input); };
      if (input->lookup.is_gather() || std::ranges::none_of(inputs, is_same))
        inputs.push_back(&*input);
    }
  }

  int64_t outputs = exported + std::ssize(results_);
  const auto is_written = [&](const Input* input) {
    return std::ranges::count(results_, input->place.buffer, &Place::buffer) > 0;
  };
  // A formula over rows may store one result before it has read all that another needs.
  if (kind == Kind::kRows && outputs > 1 && std::ranges::any_of(inputs, is_written)) return false;
  // A sum gets a second accumulator when it runs, as a guard against overflow.
  if (kind == Kind::kReduce) outputs = std::max({outputs, std::ssize(outputs_), std::ptrdiff_t{2}});
  // Indices that the kernel checks also take a place to report to.
  const auto arrays =
      std::ranges::count_if(inputs, &Input::is_array) +
      std::ranges::count_if(inputs, [](const Input* x) { return x->rule.size > 0; });
  const auto strided =
      outputs + std::ssize(inputs) - std::ranges::count_if(inputs, &Input::is_scalar);
  // Only a map can do without an array to take its device from. Scalars stay arguments even where
  // that ends the kernel, or each new value would compile another.
  return nodes <= kMostNodes && (kind == Kind::kMap || arrays > 0) &&
         arrays + outputs <= kMaxMemoryOperands && strided * (shape_.size() + 3) <= kMostStrides &&
         std::ssize(inputs) + outputs <= kMaxOperands - 2;
}

// A write in place may read the buffer that it writes. So the wires that read its result are closed
// before its own inputs are added.
void FusedKernel::join(const FusedKernel& producer, const Copy& copy, const Flags& kept,
                       bool is_per_row) {
  std::vector<int> new_term;
  auto next = static_cast<int>(terms_.size());
  for (const bool is_needed : copy.needs_term) new_term.push_back(is_needed ? next++ : -1);

  for (size_t k = 0; k < kept.size(); ++k) {
    const Output output{new_term[producer.outputs_[k].term], producer.outputs_[k].output};
    Place result = producer.results_[k];
    for (Wire& wire : wires_) {
      if (wire.reads(result.buffer) && wire.input.box == copy.view.box &&
          wire.input.place.layout == copy.view.place.layout) {
        wire.term = output.term;
        wire.output = output.output;
      }
    }
    if (!kept[k]) continue;
    result.layout = copy.view.place.layout;
    if (is_per_row) result.layout.shape = collapsed(shape_, axes_);
    results_.insert(results_.begin(), result);
    outputs_.insert(outputs_.begin(), output);
    per_row_outputs_ = per_row_outputs_ << 1 | (is_per_row ? 1 : 0);
  }

  std::vector<int> new_wire(producer.wires_.size(), -1);
  for (size_t w = 0; w < new_wire.size(); ++w) {
    const Wire& wire = producer.wires_[w];
    if (std::optional<Input> input = copy.inputs[w]) {
      if (input->lookup.is_gather())
        input->lookup.displaced_by = new_wire[input->lookup.displaced_by];
      new_wire[w] = find_or_add(*input);
    } else if (!wire.is_open() && new_term[wire.term] >= 0) {
      new_wire[w] = static_cast<int>(wires_.size());
      wires_.push_back(
          {Input::scalar({}, wire.input.place.dtype), new_term[wire.term], wire.output});
    }
  }
  for (size_t t = 0; t < new_term.size(); ++t) {
    if (new_term[t] < 0) continue;
    Term& term = terms_.emplace_back(producer.terms_[t]);
    for (int& w : term.wires) w = w < 0 ? w : new_wire[w];
    term.share *= copy.view.share();
    nodes_ += term.formula->nodes.size();
  }
}

bool FusedKernel::absorb(const FusedKernel& producer, const Flags& kept) {
  std::vector<Copy> copies;
  for (const Input& view : views_of(producer)) {
    const bool is_whole =
        !view.box && is_in_order(view.place.layout, element_count(producer.shape_));
    if (!is_whole && std::ranges::count(kept, true) > 0) return false;
    std::optional<Copy> copy = copy_for(producer, view, kept, Fit::kThroughViews);
    if (!copy) return false;
    copies.push_back(std::move(*copy));
  }
  if (copies.empty() || !can_join(producer, copies, kept, kind_)) return false;
  for (const Copy& copy : copies) join(producer, copy, kept, false);
  return true;
}

bool FusedKernel::absorb_per_row(const FusedKernel& producer, const Flags& kept, uint32_t axes) {
  const std::vector<Input> views = views_of(producer);
  if (!can_take_rows(axes) || views.size() != 1 || views[0].box ||
      views[0].place.layout != per_row_layout(axes))
    return false;
  const bool folds = producer.kind_ == Kind::kRows;
  if (folds ? producer.shape_ != shape_ || producer.axes_ != axes
            : element_count(producer.shape_) != element_count(collapsed(shape_, axes)))
    return false;
  const std::optional<Copy> copy =
      copy_for(producer, views[0], kept, folds ? Fit::kSameShape : Fit::kThroughViews);
  if (!copy || !can_join(producer, {*copy}, kept, Kind::kRows)) return false;
  take_rows(axes);
  join(producer, *copy, kept, true);
  return true;
}

bool FusedKernel::absorb_write(const FusedKernel& producer) {
  const std::vector<Input> views = views_of(producer);
  if (kind_ != Kind::kMap || producer.shape_ != shape_ || producer.results_.size() != 1 ||
      views.size() != 1 || views[0].box)
    return false;
  const Place& written = producer.results_[0];
  if (views[0].place.layout != broadcast_layout(written.layout, shape_)) return false;
  // What this kernel overwrites need not be stored in between.
  Flags kept{true};
  for (const Place& result : results_) {
    if (result.buffer != written.buffer) continue;
    if (!can_share(written, result)) return false;
    kept[0] = false;
  }
  const std::optional<Copy> copy = copy_for(producer, views[0], kept, Fit::kSameShape);
  if (!copy || !can_join(producer, {*copy}, kept, kind_)) return false;
  join(producer, *copy, kept, false);
  return true;
}

bool FusedKernel::absorb_sibling(const FusedKernel& sibling) {
  if (kind_ != Kind::kMap || sibling.kind_ != Kind::kMap || sibling.shape_ != shape_ ||
      sibling.results_.size() != 1)
    return false;
  const Flags kept{true};
  const std::optional<Copy> copy =
      copy_for(sibling, Input::array(sibling.results_[0], shape_), kept, Fit::kSameShape);
  if (!copy || !can_join(sibling, {*copy}, kept, kind_)) return false;
  join(sibling, *copy, kept, false);
  return true;
}

double FusedKernel::cost(const Capabilities& device) const {
  const bool splits = device.splits_at_seams && kind_ == Kind::kMap && !has_gather();
  const int64_t count = element_count(shape_);
  double operations = 0;
  for (const Term& term : terms_)
    operations += arithmetic_of(*term.formula) * (splits ? term.share : 1);

  // Views of one buffer that overlap find each other's elements in the caches.
  struct Traffic {
    Extent bounds;
    double elements;
    int itemsize;
  };
  std::map<int, Traffic> traffic;
  for (const Wire& wire : wires_) {
    const Input& input = wire.input;
    if (wire.is_open()) operations += load_cost(input, device, splits);
    if (!wire.is_open() || !input.is_array()) continue;
    const Layout& layout = input.place.layout;
    double elements = 1;
    for (int d = 0; d < shape_.size(); ++d) {
      if (layout.strides[d] != 0 || input.lookup.is_gather())
        elements *= static_cast<double>(input.box ? input.box->shape[d] : shape_[d]);
    }
    const Extent bounds = input.is_lookup() ? input.lookup.bounds : bounds_of(layout);
    Traffic& total =
        traffic.try_emplace(input.place.buffer, Traffic{bounds, 0, itemsize(input.place.dtype)})
            .first->second;
    total.bounds = {std::min(total.bounds.lowest, bounds.lowest),
                    std::max(total.bounds.highest, bounds.highest)};
    total.elements += elements;
  }
  double bytes = 0;
  for (const auto& [buffer, total] : traffic) {
    const auto span = static_cast<double>(total.bounds.highest + 1 - total.bounds.lowest);
    bytes += std::min(total.elements, span) * total.itemsize;
  }
  for (const Place& result : results_)
    bytes += static_cast<double>(element_count(result.layout.shape)) * itemsize(result.dtype);
  // Small arrays stay in the caches from one kernel to the next.
  if (count < device.elements_per_piece) bytes /= 2;
  return operations * static_cast<double>(count) +
         (bytes + static_cast<double>(device.bytes_per_launch)) * device.operations_per_byte;
}

}  // namespace numweft::tracing
