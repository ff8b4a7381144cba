// A team of threads walks along a line, and carries its total from one stretch to the next. Where
// neighbours in memory are on different lines, a team is one thread. Long lines are cut into
// segments: a first pass finds their totals, a scan of those gives each its carry, and a last pass
// writes the results.

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backends/gpu/team.h"
#include "ir/scaled_product.h"
#include "primitives/scan.h"

namespace numweft::gpu {
namespace {

/// The chunks that a thread loads before it needs the first.
constexpr int kChunksPerStep = 4;
/// The most steps whose totals are added one after another. It bounds the growth of rounding
/// errors.
constexpr int64_t kMostSteps = 64;

enum class Pass : uint8_t { kWhole, kTotals, kCarried };

struct ScanForm {
  Fold fold;
  Pass pass;
  /// That of the task's output.
  DType dtype;
  int rank;
  DType index_type;
  int width;
  int team;
  OperandForms operands;
  /// Those of the input and of the output, where the totals of segments are scanned.
  OperandForms exponents{};

  /// A product of floats carries its exponent apart, so that no stretch overflows by itself.
  bool is_scaled() const { return fold == Fold::kProduct && is_floating(dtype); }
  bool has_heads() const { return operands.size() == 3; }
};

Scalar identity_of(Fold fold, DType dtype) {
  if (fold == Fold::kSum) return is_floating(dtype) ? Scalar(-0.0) : 0;
  return fold == Fold::kProduct ? 1 : fold == Fold::kMaximum ? lowest_of(dtype) : highest_of(dtype);
}

/// An element is a value, then its exponent if it is scaled, and with heads also whether a head
/// lies in what it sums up.
class ScanKernel {
 public:
  ScanKernel(const ScanForm& form, int subgroup)
      : form_(form),
        team_(builder_, form.team, subgroup),
        lines_(builder_.scalar(form.index_type)),
        length_(builder_.scalar(form.index_type)),
        segment_length_(builder_.scalar(form.index_type)),
        unravel_group_(builder_, 2, form.index_type),
        unravel_line_(builder_, form.rank - 1, form.index_type) {
    const auto declare = [&](const OperandForms& forms, std::vector<Operand>& operands) {
      for (int i = 0; i < forms.size(); ++i) {
        operands.emplace_back(builder_, forms[i],
                              i == 1 ? Operand::Role::kOutput : Operand::Role::kInput, form.rank,
                              form.rank - 1, form.index_type);
      }
    };
    declare(form.operands, operands_);
    declare(form.exponents, exponents_);
    identity_ = {builder_.constant(compute_dtype(form.dtype), identity_of(form.fold, form.dtype))};
    if (form.is_scaled()) identity_.push_back(builder_.constant(int64, 0));
    if (form.has_heads()) identity_.push_back(builder_.constant(bool_, false));
    for (const Value part : form.pass != Pass::kWhole ? identity_ : Values()) {
      totals_.push_back(builder_.write_buffer(part.type()));
    }
  }

  ir::Kernel build() {
    const Values group = unravel_group_(ir::cast(builder_.group(), form_.index_type));
    const Value segment = group[0];
    const Value given_line =
        group[1] * (ir::kGroupSize / form_.team) + ir::cast(team_.index(), form_.index_type);
    const Value line = ir::minimum(given_line, lines_ - 1);
    is_real_line_ = given_line < lines_;
    place_ = unravel_line_(line);

    Values first = identity_;
    for (size_t i = 0; form_.pass == Pass::kCarried && i < first.size(); ++i) {
      first[i] = ir::select(segment > 0,
                            totals_[i].load(ir::maximum(segment - 1, 0) * lines_ + line), first[i]);
    }
    const ir::Variables carry = ir::make_variables(first);
    const Value begin = segment * segment_length_;
    builder_.loop(begin, ir::minimum(begin + segment_length_, length_),
                  kChunksPerStep * form_.team * form_.width,
                  [&](Value start) { ir::set(carry, step(start, ir::get(carry))); });
    if (form_.pass == Pass::kTotals) {
      builder_.when(is_real_line_ & (team_.member() == 0), [&] {
        for (size_t i = 0; i < totals_.size(); ++i)
          totals_[i].store(segment * lines_ + line, carry[i].get());
      });
    }
    return builder_.finish("scan");
  }

 private:
  /// For one element, or for several one after another.
  Values combine(const Values& earlier, const Values& later) const {
    Values joined;
    for (size_t i = 0; i < earlier.size(); i += identity_.size()) {
      const Values total =
          form_.is_scaled()
              ? ir::multiply_split({earlier[i], earlier[i + 1]}, {later[i], later[i + 1]})
              : Values{ir::apply_fold(form_.fold, earlier[i], later[i])};
      const size_t head = i + total.size();
      for (size_t k = 0; k < total.size(); ++k)
        joined.push_back(form_.has_heads() ? ir::select(later[head], later[i + k], total[k])
                                           : total[k]);
      if (form_.has_heads()) joined.push_back(earlier[head] | later[head]);
    }
    return joined;
  }

  Value offset_in(const Operand& operand, Value position) const {
    return operand.further(operand.offset(place_), position);
  }

  /// The running totals within one chunk.
  std::vector<Values> load_chunk(Value position) const {
    const Value clamped = ir::minimum(position, length_ - form_.width);
    std::vector<Values> parts{
        operands_[0].load_chunk(offset_in(operands_[0], clamped), form_.width)};
    for (Value& value : parts[0])
      value = ir::cast(ir::cast(value, form_.dtype), identity_[0].type());
    if (!exponents_.empty()) {
      parts.push_back(exponents_[0].load_chunk(offset_in(exponents_[0], clamped), form_.width));
    } else if (form_.is_scaled()) {
      parts.emplace_back();
      for (Value& value : parts[0]) {
        const Values pair = ir::split_exponent(value);
        value = pair[0];
        parts[1].push_back(pair[1]);
      }
    }
    if (form_.has_heads())
      parts.push_back(operands_[2].load_chunk(offset_in(operands_[2], clamped), form_.width));
    std::vector<Values> running{lane_of(parts, 0)};
    for (int lane = 1; lane < form_.width; ++lane)
      running.push_back(combine(running.back(), lane_of(parts, lane)));
    return running;
  }

  Values step(Value start, Values carry) {
    Values positions;
    std::vector<std::vector<Values>> chunks;
    Values totals;
    Values identities;
    for (int i = 0; i < kChunksPerStep; ++i) {
      positions.push_back(start + (ir::cast(team_.member(), form_.index_type) + i * form_.team) *
                                      form_.width);
      chunks.push_back(load_chunk(positions.back()));
      for (const Value part :
           select_each(positions.back() < length_, chunks.back().back(), identity_))
        totals.push_back(part);
      identities.insert(identities.end(), identity_.begin(), identity_.end());
    }
    const Team::Scan pooled = team_.scan(
        totals, identities, [&](const Values& a, const Values& b) { return combine(a, b); });
    for (int i = 0; i < kChunksPerStep; ++i) {
      const auto part_of = [&](const Values& all) {
        const auto first = all.begin() + i * std::ssize(identity_);
        return Values(first, first + std::ssize(identity_));
      };
      if (form_.pass != Pass::kTotals)
        store_chunk(positions[i], combine(carry, part_of(pooled.before)), chunks[i]);
      carry = combine(carry, part_of(pooled.total));
    }
    if (form_.team > 1) builder_.barrier();
    return carry;
  }

  void store_chunk(Value position, const Values& before, const std::vector<Values>& running) {
    builder_.when(is_real_line_ & (position < length_), [&] {
      Values results;
      Values exponents;
      for (const Values& element : running) {
        const Values total = combine(before, element);
        const bool joins = form_.is_scaled() && exponents_.empty();
        results.push_back(ir::cast(joins ? ir::join_exponent(total) : total[0], form_.dtype));
        if (!exponents_.empty()) exponents.push_back(total[1]);
      }
      operands_[1].store_chunk(offset_in(operands_[1], position), results);
      if (!exponents_.empty())
        exponents_[1].store_chunk(offset_in(exponents_[1], position), exponents);
    });
  }

  const ScanForm& form_;
  KernelBuilder builder_;
  Team team_;
  Value lines_;
  Value length_;
  Value segment_length_;
  Unravel unravel_group_;
  Unravel unravel_line_;
  std::vector<Operand> operands_;
  std::vector<Operand> exponents_;
  Values identity_;
  std::vector<ir::Memory> totals_;
  Value is_real_line_;
  Values place_;
};

ScanForm form_of(const ScanTask& task, const Accesses& exponents) {
  const Access& output = task.operands[1];
  const int last = task.shape.size() - 1;
  const int64_t length = task.shape[last];
  const bool across = task.shape[last - 1] >= 16 &&
                      std::abs(output.strides[last - 1]) < std::abs(output.strides[last]);
  int width = across ? 1 : std::min(kVectorBytes / itemsize(output.dtype), 8);
  while (length % width != 0) width /= 2;
  const int64_t team =
      across ? 1
             : std::min<int64_t>(power_of_two_above(ceil_div(length / width, kChunksPerStep)),
                                 ir::kGroupSize);
  ScanForm form{task.fold,
                Pass::kWhole,
                output.dtype,
                last + 1,
                index_type_for(task.shape, task.operands),
                width,
                static_cast<int>(team),
                {}};
  for (const Access& operand : task.operands)
    form.operands.push_back(OperandForm::of(operand, last, width));
  for (const Access& operand : exponents)
    form.exponents.push_back(OperandForm::of(operand, last, width));
  return form;
}

void scan_on(GpuBackend& backend, const ScanTask& task, const Accesses& exponents) {
  ScanForm form = form_of(task, exponents);
  const int64_t lines = element_count(task.lines());
  const int64_t length = task.shape.back();
  const int64_t step = int64_t{kChunksPerStep} * form.team * form.width;
  const int64_t wanted_segments =
      std::max<int64_t>(int64_t{1024} * backend.hardware().processors / (lines * form.team), 1);
  const int64_t segment_length =
      step * std::clamp<int64_t>(ceil_div(length, step * wanted_segments), 4, kMostSteps);
  const Dims groups{ceil_div(length, segment_length), ceil_div(lines, ir::kGroupSize / form.team)};

  std::vector<Tensor> totals;
  const auto launch = [&](Pass pass) {
    form.pass = pass;
    MemoKey key("scan", form.fold, pass, form.dtype, form.rank, form.index_type, form.width,
                form.team);
    for (const OperandForm& operand : form.operands) key.add(operand.code());
    key.add(form.exponents.size());
    for (const OperandForm& operand : form.exponents) key.add(operand.code());
    Arguments arguments;
    for (const int64_t number : {lines, length, segment_length}) arguments.integer(number);
    Unravel::pass(arguments, groups, form.index_type);
    Unravel::pass(arguments, task.lines(), form.index_type);
    for (const Access& operand : task.operands) Operand::pass(arguments, operand);
    for (const Access& operand : exponents) Operand::pass(arguments, operand);
    for (const Tensor& buffer : totals) arguments.buffer(buffer);
    arguments.expect_rounds({ceil_div(std::min(segment_length, length), step)});
    backend.kernel(key, [&] { return ScanKernel(form, backend.hardware().subgroup).build(); })
        .launch(element_count(groups), arguments);
  };
  if (groups[0] == 1) return launch(Pass::kWhole);

  ScanTask carries{task.fold, {lines, groups[0]}, {}};
  Accesses carried_exponents;
  const auto add_buffer = [&](DType dtype, Accesses& operands) {
    Tensor buffer = allocate_tensor("scan", {groups[0], lines}, dtype, backend);
    operands.push_back(Access::of(buffer, buffer.shape()));
    operands.back().strides = {1, lines};
    return buffer;
  };
  std::vector<Tensor> scanned;
  const auto add_part = [&](DType dtype, Accesses& operands) {
    totals.push_back(add_buffer(dtype, operands));
    scanned.push_back(add_buffer(dtype, operands));
  };
  add_part(compute_dtype(form.dtype), carries.operands);
  if (form.is_scaled()) add_part(int64, carried_exponents);
  if (task.has_heads()) totals.push_back(add_buffer(bool_, carries.operands));
  launch(Pass::kTotals);
  scan_on(backend, carries, carried_exponents);
  std::ranges::copy(scanned, totals.begin());
  launch(Pass::kCarried);
}

}  // namespace

void GpuBackend::scan(const ScanTask& task) { scan_on(*this, task, {}); }

}  // namespace numweft::gpu
