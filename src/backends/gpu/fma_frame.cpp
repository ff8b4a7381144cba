#include "backends/gpu/fma_frame.h"

#include <algorithm>

#include "ir/formula.h"

namespace numweft::gpu {
namespace {

constexpr int kRank = 4;

/// Chunks are whole or absent, so their width divides the size.
OperandForm form_along(const Matrices& matrices, int dimension, int64_t size) {
  return OperandForm::of(matrices.access(), dimension, size % kQuad == 0 ? kQuad : 1);
}

FactorForm factor_form(const Matrices& matrices, int64_t outer, int64_t k) {
  const bool along_depth = is_row_major(matrices, outer, k);
  return {along_depth ? form_along(matrices, 3, k) : form_along(matrices, 2, outer), along_depth};
}

DType index_type_of(const MatmulTask& task) {
  const Dims result = task.result_shape();
  Accesses results{task.c.access()};
  for (const Matrices& operand : task.epilogue_operands) results.push_back(operand.access());
  return std::max({index_type_for({result[0], result[1], task.m, task.k}, {task.a.access()}),
                   index_type_for({result[0], result[1], task.k, task.n}, {task.b.access()}),
                   index_type_for(result, results)});
}

Operand declare_factor(KernelBuilder& builder, const FactorForm& factor, DType index_type) {
  return {builder,   factor.operand, Operand::Role::kInput, kRank, factor.along_depth ? 3 : 2,
          index_type};
}

}  // namespace

FmaForm::FmaForm(const MatmulTask& task, const GemmConfig& chosen)
    : config(chosen),
      index_type(index_type_of(task)),
      a(factor_form(task.a, task.m, task.k)),
      b(factor_form(task.b.transposed(), task.n, task.k)),
      c(form_along(task.c, 3, task.n)),
      epilogue(task.epilogue) {
  for (const Matrices& operand : task.epilogue_operands) {
    epilogue_operands.push_back(OperandForm::of(operand.access(), 3, 1));
  }
}

MemoKey FmaForm::key() const {
  MemoKey key("fma gemm", config.kernel, config.rows, config.columns, config.depth, index_type,
              a.operand.code(), a.along_depth, b.operand.code(), b.along_depth, c.code(), epilogue);
  for (const OperandForm& operand : epilogue_operands) key.add(operand.code());
  return key;
}

FmaFrame::FmaFrame(const FmaForm& given)
    : form(given),
      tile_count(builder.scalar(form.index_type)),
      m(builder.scalar(form.index_type)),
      n(builder.scalar(form.index_type)),
      a(declare_factor(builder, form.a, form.index_type)),
      b(declare_factor(builder, form.b, form.index_type)),
      c_(builder, form.c, Operand::Role::kOutput, kRank, 3, form.index_type),
      epilogue_operands_(declare_operands(builder, form.epilogue_operands,
                                          form.epilogue_operands.size(), kRank, 3,
                                          form.index_type)),
      k_(builder.scalar(form.index_type)),
      piece_length_(builder.scalar(form.index_type)),
      piece_step_(builder.scalar(form.index_type)),
      unravel_(builder, kRank, form.index_type) {}

void FmaFrame::pass(Arguments& arguments, const FmaForm& form, const MatmulTask& task,
                    const Dims& tiles) {
  for (const int64_t number : {element_count(tiles), task.m, task.n}) arguments.integer(number);
  for (const Matrices& matrices : {task.a, task.b.transposed(), task.c}) {
    Operand::pass(arguments, matrices.access());
  }
  for (const Matrices& operand : task.epilogue_operands) Operand::pass(arguments, operand.access());
  const int64_t split = form.config.split_depth;
  for (const int64_t number : {task.k, split > 0 ? split : task.k, split})
    arguments.integer(number);
  Unravel::pass(arguments, tiles, form.index_type);
}

FmaFrame::Tile FmaFrame::locate(Value tile) const {
  const Values place = unravel_(tile);
  const Value begin = place[0] * piece_step_;
  return {place[0],
          place[1],
          place[2] * form.config.rows,
          place[3] * form.config.columns,
          begin,
          ir::minimum(begin + piece_length_, k_)};
}

std::vector<ir::Variables> FmaFrame::zeros(int rows, int columns) {
  std::vector<ir::Variables> sums(rows);
  for (ir::Variables& row : sums) {
    row = ir::make_variables(Values(columns, builder.constant(accumulator(), 0)));
  }
  return sums;
}

void FmaFrame::accumulate(const std::vector<ir::Variables>& sums, const Values& from_a,
                          const Values& from_b) {
  for (size_t i = 0; i < from_a.size(); ++i) {
    for (size_t j = 0; j < from_b.size(); ++j) {
      sums[i][j].set(ir::fma(from_a[i], from_b[j], sums[i][j].get()));
    }
  }
}

Value FmaFrame::finish(const Values& place, Value sum) {
  if (form.epilogue != nullptr) {
    Values arguments{sum};
    for (const Operand& operand : epilogue_operands_) {
      arguments.push_back(operand.load(operand.offset(place)));
    }
    sum = (*form.epilogue)(builder, arguments)[0];
  }
  return ir::cast(sum, form.c.dtype);
}

void FmaFrame::store(const Tile& tile, Value row, Value column, const Values& sums) {
  const bool whole = form.c.step == OperandForm::Step::kAligned && sums.size() == kQuad;
  const size_t width = whole ? kQuad : 1;
  for (size_t first = 0; first < sums.size(); first += width) {
    builder.when((row < m) & (column + first < n), [&] {
      Values results;
      for (size_t j = first; j < first + width; ++j) {
        results.push_back(finish(tile.at(row, column + j), sums[j]));
      }
      c_.store_chunk(c_.offset(tile.at(row, column + first)), results);
    });
  }
}

}  // namespace numweft::gpu
