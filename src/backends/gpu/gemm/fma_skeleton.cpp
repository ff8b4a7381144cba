#include "backends/gpu/gemm/fma_skeleton.h"

#include <algorithm>

#include "ir/fma_kinds.h"
#include "ir/formula.h"

namespace numweft::gpu {
namespace {

constexpr int kRank = 4;

/// A vector load lies wholly inside the matrix or wholly outside, so its width must divide the
/// size.
OperandForm form_along(const Matrices& matrices, int dimension, int64_t size) {
  return OperandForm::of(matrices.access(), dimension, size % kQuad == 0 ? kQuad : 1);
}

FmaOperand fma_operand(const Matrices& matrices, int64_t outer, int64_t k) {
  const bool is_k_major = is_row_major(matrices, outer, k);
  return {is_k_major ? form_along(matrices, 3, k) : form_along(matrices, 2, outer), is_k_major};
}

DType index_type_of(const MatmulTask& task) {
  const Dims result = task.result_shape();
  Accesses results{task.c.access()};
  for (const Matrices& operand : task.epilogue().operands) results.push_back(operand.access());
  return std::max({index_type_for({result[0], result[1], task.m, task.k}, {task.a.stored.access()}),
                   index_type_for({result[0], result[1], task.k, task.n}, {task.b.stored.access()}),
                   index_type_for(result, results)});
}

/// A complex product leaves the sign of a zero open, which makes its negation free in WGSL.
Value multiply_add(Value x, Value y, Value sum) {
  if (!is_complex(x.type())) return ir::fma(x, y, sum);
  const Value real = ir::real(x);
  const Value imag = ir::imag(x);
  const Value negated = x.builder->emit(ir::Op::kNegate, imag.type(), {imag}, ir::kEitherZero);
  return ir::complex(ir::fma(negated, ir::imag(y), ir::fma(real, ir::real(y), ir::real(sum))),
                     ir::fma(imag, ir::real(y), ir::fma(real, ir::imag(y), ir::imag(sum))));
}

Operand declare_operand(KernelBuilder& builder, const FmaOperand& operand, DType index_type) {
  return {builder,   operand.form, Operand::Role::kInput, kRank, operand.is_k_major ? 3 : 2,
          index_type};
}

}  // namespace

FmaForm::FmaForm(const MatmulTask& task, const GemmConfig& chosen, bool conditional)
    : config{chosen.kernel, chosen.rows, chosen.columns, chosen.depth},
      index_type(index_type_of(task)),
      a(fma_operand(task.a.stored, task.m, task.k)),
      b(fma_operand(task.b.stored.transposed(), task.n, task.k)),
      c(form_along(task.c, 3, task.n)),
      epilogue(task.epilogue().formula),
      semiring(task.semiring()),
      group_end(task.groups() != nullptr ? task.groups()->ends->dtype() : bool_),
      groups_depth(task.a.is<DepthGroups>()),
      is_conditional(conditional) {
  // A group may start on any row.
  if (task.a.is<RowGroups>() && !a.is_k_major)
    a.form = OperandForm::of(task.a.stored.access(), 2, 1);
  // Likewise a group may start anywhere along k, so vector loads run across it.
  if (groups_depth) {
    a = {form_along(task.a.stored, 2, task.m), false};
    b = {form_along(task.b.stored.transposed(), 2, task.n), false};
  }
  for (const Access& operand : task.epilogue_inputs())
    epilogue_operands.push_back(OperandForm::of(operand, 3, 1));
}

MemoKey FmaForm::key() const {
  // The bindings name every field, so this stops compiling when one is added.
  const auto& [tiling, index, left, right, result, formula, inputs, ring, offsets, cuts_depth,
               conditional, packs] = *this;
  const auto& [kernel, rows, columns, depth] = tiling;
  const auto& [a_form, a_is_k_major] = left;
  const auto& [b_form, b_is_k_major] = right;
  MemoKey key("fma gemm", kernel, rows, columns, depth, index, a_form.code(), a_is_k_major,
              b_form.code(), b_is_k_major, result.code(), ring, offsets, cuts_depth, conditional,
              packs);
  for (const OperandForm& input : inputs) key.add(input.code());
  return key;
}

FmaSkeleton::FmaSkeleton(const FmaForm& given)
    : form(given),
      tile_count(builder.scalar(form.index_type)),
      m(builder.scalar(form.index_type)),
      n(builder.scalar(form.index_type)),
      a_(declare_operand(builder, form.a, form.index_type)),
      b_(declare_operand(builder, form.b, form.index_type)),
      c_(builder, form.c, Operand::Role::kOutput, kRank, 3, form.index_type),
      epilogue_operands_(declare_operands(builder, form.epilogue_operands,
                                          form.epilogue_operands.size(), kRank, 3,
                                          form.index_type)),
      k_(builder.scalar(form.index_type)),
      split_length_(builder.scalar(form.index_type)),
      split_step_(builder.scalar(form.index_type)),
      unravel_(builder, kRank, form.index_type) {
  if (form.group_end == bool_) return;
  groups_ = {builder.read_buffer(form.group_end), builder.scalar(form.index_type),
             builder.scalar(form.index_type),     builder.scalar(form.index_type),
             builder.scalar(form.index_type),     builder.write_buffer(int64)};
}

void FmaSkeleton::pass(Arguments& arguments, const FmaForm& form, const MatmulTask& task,
                       const Dims& tiles, int64_t split_depth) {
  for (const int64_t number : {element_count(tiles), task.m, task.n}) arguments.integer(number);
  for (const Matrices& matrices : {task.a.stored, task.b.stored.transposed(), task.c}) {
    Operand::pass(arguments, matrices.access());
  }
  for (const Access& operand : task.epilogue_inputs()) Operand::pass(arguments, operand);
  for (const int64_t number : {task.k, split_depth > 0 ? split_depth : task.k, split_depth})
    arguments.integer(number);
  Unravel::pass(arguments, tiles, form.index_type);
  if (task.groups() == nullptr) return;
  const Tensor& ends = *task.groups()->ends;
  arguments.buffer(*ends.internal().storage, 0, ends.dtype());
  for (const int64_t number : {ends.internal().layout.offset, ends.strides()[0], ends.size(),
                               int64_t{task.groups()->follows_zero}})
    arguments.integer(number);
  arguments.buffer(*task.groups()->bad_offset);
}

FmaSkeleton::Tile FmaSkeleton::locate(Value tile) {
  const Values place = unravel_(tile);
  const Value begin = place[0] * split_step_;
  Tile found{
      place[0], place[1], place[2] * form.config.rows,           place[3] * form.config.columns,
      m,        begin,    ir::minimum(begin + split_length_, k_)};
  if (form.group_end == bool_) return found;
  check_groups(tile == 0, form.groups_depth ? k_ : m);
  if (form.groups_depth) {
    found.depth_begin = start_of_group(found.inner_batch, k_);
    found.depth_end = start_of_group(found.inner_batch + 1, k_);
  } else {
    move_to_group(found, place[2]);
  }
  return found;
}

// The first tile's first thread checks the offsets.
void FmaSkeleton::check_groups(Value is_first, Value limit) {
  const Value zero = ir::like(m, 0);
  builder.when(is_first & (builder.thread() == 0), [&] {
    const Value shift = groups_.follows_zero;
    const ir::Variable before(builder.constant(int64, 0));
    const ir::Variable bad_offset(
        ir::select((shift != 0) & (groups_.end_of(zero - shift) != 0), 1, zero));
    builder.loop(zero, groups_.count, 1, [&](Value group) {
      const Value end = groups_.end_of(group);
      const Value is_bad = is_bad_offset(end, before.get(), ir::cast(limit, int64));
      bad_offset.set(
          ir::select(is_bad & (bad_offset.get() == 0), group + 1 + shift, bad_offset.get()));
      before.set(end);
    });
    groups_.bad_offset.store(zero, ir::cast(bad_offset.get(), int64));
  });
}

Value FmaSkeleton::start_of_group(Value group, Value limit) const {
  const Value given = groups_.end_of(ir::minimum(ir::maximum(group, 1), groups_.count) - 1);
  return ir::select(group == 0, 0,
                    index(ir::minimum(ir::maximum(given, 0), ir::cast(limit, int64))));
}

// Group g owns the tile rows from (its first row / rows + g) on. That leaves every group enough of
// them, and a binary search finds the group without a prefix sum.
void FmaSkeleton::move_to_group(Tile& tile, Value tile_row) {
  const Value zero = ir::like(m, 0);
  const int rows = form.config.rows;
  const auto first_row = [&](Value group) { return start_of_group(group, m); };
  const ir::Variable found(zero);
  constexpr int kMostGroupBits = 20;
  static_assert(kMostGroups < 1 << kMostGroupBits);
  builder.loop(zero, zero + kMostGroupBits, 1, [&](Value bit) {
    const Value further = found.get() + (ir::like(m, 1 << (kMostGroupBits - 1)) >> bit);
    builder.when(further <= groups_.count, [&] {
      found.set(ir::select(first_row(further) / rows + further <= tile_row, further, found.get()));
    });
  });
  const Value group = found.get();
  const Value is_spare = group == groups_.count;
  tile.inner_batch = ir::minimum(group, groups_.count - 1);
  tile.row = (tile_row - group) * rows + first_row(group) % rows;
  tile.row_end = ir::select(is_spare, m, first_row(group + 1));
  tile.depth_end = ir::select(is_spare | (tile.row >= tile.row_end), 0, tile.depth_end);
}

Values FmaSkeleton::load(bool from_a, const Tile& tile, Value outer, Value k, int width) {
  return (from_a ? a_ : b_).load_chunk(offset_of(from_a, tile, outer, k), width);
}

Value FmaSkeleton::offset_of(bool in_a, const Tile& tile, Value outer, Value k) const {
  return (in_a ? a_ : b_).offset(tile.at(outer, k));
}

Values FmaSkeleton::load_further(bool from_a, Value offset, Value further_k, int width) {
  const Operand& operand = from_a ? a_ : b_;
  return operand.load_chunk(offset + operand.offset({further_k}, kRank - 1), width);
}

std::vector<ir::Variables> FmaSkeleton::new_sums(int rows, int columns) {
  const Value start = builder.constant(accumulator(), identity_of(form.semiring, accumulator()));
  std::vector<ir::Variables> sums(rows);
  for (ir::Variables& row : sums) row = ir::make_variables(Values(columns, start));
  return sums;
}

void FmaSkeleton::accumulate(const std::vector<ir::Variables>& sums, const Values& from_a,
                             const Values& from_b) const {
  const auto fold = [](ir::Fold how, Value x, Value y) {
    if (how == ir::Fold::kSum) return x + y;
    return x.builder->emit(how == ir::Fold::kMinimum ? ir::Op::kMinimum : ir::Op::kMaximum,
                           x.type(), {x, y}, ir::kEitherZero);
  };
  const auto [across, within] = folds_of(form.semiring);
  for (size_t i = 0; i < from_a.size(); ++i) {
    for (size_t j = 0; j < from_b.size(); ++j) {
      const Value before = sums[i][j].get();
      const Value x = from_a[i];
      const Value y = from_b[j];
      sums[i][j].set(
          form.packs_bytes
              ? x.builder->emit(ir::Op::kFma, x.type(), {x, y, before}, ir::kDotOfBytes)
          : form.semiring == Semiring::kPlusTimes ? multiply_add(x, y, before)
          : form.semiring == Semiring::kPlusSquaredDistance
              ? ir::fma(x - y, x - y, before)
              : fold(across, before,
                     measures_distances(form.semiring) ? ir::abs(x - y) : fold(within, x, y)));
    }
  }
}

Value FmaSkeleton::finish(const Values& place, Value sum) {
  if (form.epilogue != nullptr) {
    Values arguments{sum};
    for (const Operand& operand : epilogue_operands_) {
      arguments.push_back(operand.load(operand.offset(place)));
    }
    sum = (*form.epilogue)(builder, arguments)[0];
  }
  return ir::cast(sum, form.c.dtype);
}

void FmaSkeleton::store(const Tile& tile, Value row, Value column, const Values& sums) {
  const bool whole = form.c.step == OperandForm::Step::kAligned && sums.size() == kQuad;
  const size_t width = whole ? kQuad : 1;
  for (size_t first = 0; first < sums.size(); first += width) {
    builder.when((row < tile.row_end) & (column + first < n), [&] {
      Values results;
      for (size_t j = first; j < first + width; ++j) {
        results.push_back(finish(tile.at(row, column + j), sums[j]));
      }
      c_.store_chunk(c_.offset(tile.at(row, column + first)), results);
    });
  }
}

}  // namespace numweft::gpu
