// The portable product of a few rows with quantised or narrow weights. A workgroup takes a tile of
// 16 columns of the result. Four threads share those columns, and 64 such slices share k.

#include "primitives/weight_product.h"

#include "backends/gpu/weights/block_reader.h"
#include "base/errors.h"

namespace numweft::gpu {
namespace {

constexpr int kColumns = 4;
constexpr int kColumnThreads = kWeightTileRows / kColumns;
constexpr int kSlices = ir::kGroupSize / kColumnThreads;
/// More rows take more workgroups, which find the weights in the cache.
constexpr int kMostRows = 4;

/// All that the kernel depends on, besides the epilogue's formula.
struct Form {
  std::optional<BlockFormat> format;
  DType x;
  DType weights;
  DType c;
  int rows;
  bool is_grouped;
  int epilogue_operands;
  int subgroup;
  DType index_type;

  /// How much of k a thread takes at a time.
  int depth() const { return format ? kGroupWeights : kVectorBytes / itemsize(weights); }
  /// The slices that share a group, each with some quads of both halves. Two make longer runs of
  /// loads, and more would decode the scales too often.
  int quad_threads() const { return format ? 2 : 1; }
  MemoKey key() const {
    return MemoKey("weight_product", format ? static_cast<int>(*format) : -1, x, weights, c, rows,
                   is_grouped, epilogue_operands, index_type);
  }
};

class ProductKernel {
 public:
  ProductKernel(const Form& form, const ir::Formula& finish) : form_(form), finish_(finish) {
    for (int i = 1; i < finish.input_count(); ++i) {
      const DType dtype = finish.inputs[i];
      inputs_.push_back(i <= form.epilogue_operands ? Input{matrix(builder_.read_buffer(dtype)),
                                                            builder_.scalar(form.index_type)}
                                                    : Input{{}, builder_.scalar(dtype)});
    }
  }

  ir::Kernel build() {
    // The workgroups of a tile are adjacent, since they read the same weights.
    const Value slot = builder_.group() % slots_;
    tile_ = builder_.group() / slots_;
    if (!form_.is_grouped) {
      multiply(slot * form_.rows, m_, ir::like(slot, 0), k_);
      return builder_.finish("weight_product");
    }
    // There is a slot for each group, and one for the rows after the last, which have no terms.
    const ir::Memory ends = builder_.read_buffer(int32);
    const Value groups = slots_ - 1;
    const auto end_of = [&](Value group) {
      const Value given = ends.load(ir::minimum(ir::maximum(group, 0), groups - 1));
      const Value inside = ir::minimum(ir::maximum(given, 0), m_);
      return ir::select(group < 0, 0, ir::select(group < groups, inside, m_));
    };
    const Value end = end_of(slot);
    builder_.loop(end_of(slot - 1), end, form_.rows, [&](Value row) {
      multiply(row, end, slot, ir::select(slot < groups, k_, 0));
      builder_.barrier();
    });
    return builder_.finish("weight_product");
  }

 private:
  struct Matrix {
    ir::Memory memory;
    Value row_stride;
  };
  /// An operand of the epilogue with its column stride, or just a scalar.
  struct Input {
    Matrix matrix;
    Value value;
  };
  using Rows = std::vector<Values>;

  Matrix matrix(ir::Memory memory) { return {memory, builder_.scalar(form_.index_type)}; }
  Value index(Value x) const { return ir::cast(x, form_.index_type); }
  Value constant(int number) { return builder_.constant(uint32, number); }

  static Values load_floats(ir::Memory memory, Value first, int count) {
    const int width = std::min(count, kVectorBytes / itemsize(memory.type()));
    Values values;
    for (int i = 0; i < count; i += width) {
      for (const Value value : memory.load(first + i, width))
        values.push_back(ir::cast(value, float32));
    }
    return values;
  }

  /// Adds the products of one group of quantised weights to the sums, which are [row][column].
  void add_group(Values& sums, const Rows& x, Value matrix, Value depth) {
    const BlockLayout layout = layout_of(*form_.format);
    const Value place = ir::cast(depth, uint32);
    const Value group = layout.groups > 1 ? place / kGroupWeights % layout.groups : constant(0);
    BlockReader block(*form_.format, weights_.memory,
                      matrix + index(tile_) * weights_.row_stride +
                          index(place / layout.weights()) * layout.tile_words(),
                      first_column(), kColumns);
    const int half_terms = kGroupWeights / 2 / form_.quad_threads();
    const int run = layout.scales_halves ? half_terms : 2 * half_terms;
    for (int first = 0; first < 2 * half_terms; first += run) {
      for (int j = 0; j < kColumns; ++j) {
        Values codes;
        for (int i = first; i < first + run; i += 4) {
          const Value quad = ir::cast(first_quad(), uint32) + i % half_terms / 4;
          for (const Value code : block.codes(j, group, constant(i / half_terms), quad))
            codes.push_back(code);
        }
        const auto [scale, offset] = block.scales(j, group, constant(first / half_terms));
        for (int r = 0; r < form_.rows; ++r) {
          // The bias and the offset multiply the total of x, which all columns share.
          Value total = x[r][first];
          for (int i = 1; i < run; ++i) total = ir::fma(x[r][first + i], 1, total);
          Value dot = block.bias() != 0 ? total * -block.bias() : ir::like(total, 0);
          for (int i = 0; i < run; ++i) dot = ir::fma(codes[i], x[r][first + i], dot);
          Value& sum = sums[r * kColumns + j];
          sum = ir::fma(dot, scale, layout.has_offset ? ir::fma(offset, total, sum) : sum);
        }
      }
    }
  }

  Value first_quad() {
    return (builder_.thread() / kColumnThreads & (form_.quad_threads() - 1)) *
           (4 / form_.quad_threads());
  }

  /// This thread's terms of one row of x, from a group or a run that starts at `first`.
  Values load_x(Value first) {
    if (!form_.format) return load_floats(x_.memory, first, form_.depth());
    Values terms;
    for (int half = 0; half < 2; ++half) {
      for (const Value term : load_floats(x_.memory, first + index(4 * first_quad() + 16 * half),
                                          16 / form_.quad_threads()))
        terms.push_back(term);
    }
    return terms;
  }

  void add_plain(Values& sums, const Rows& x, Value depth) {
    for (int j = 0; j < kColumns; ++j) {
      const Value column = ir::minimum(tile_ * kWeightTileRows + first_column() + j, n_ - 1);
      const Values weights = load_floats(
          weights_.memory, index(column) * weights_.row_stride + index(depth), form_.depth());
      for (int r = 0; r < form_.rows; ++r) {
        Value& sum = sums[r * kColumns + j];
        for (int i = 0; i < form_.depth(); ++i) sum = ir::fma(weights[i], x[r][i], sum);
      }
    }
  }

  Value first_column() { return (builder_.thread() & (kColumnThreads - 1)) * kColumns; }

  void multiply(Value first_row, Value end_row, Value group, Value k) {
    const Value thread = builder_.thread();
    const ir::Variables sums = ir::make_variables(
        Values(static_cast<size_t>(form_.rows) * kColumns, builder_.constant(float32, 0)));
    const auto add = [&](Value depth) {
      Rows x;
      for (int r = 0; r < form_.rows; ++r)
        x.push_back(
            load_x(index(ir::minimum(first_row + r, end_row - 1)) * x_.row_stride + index(depth)));
      Values values = ir::get(sums);
      form_.format ? add_group(values, x, index(group) * group_stride_, depth)
                   : add_plain(values, x, depth);
      ir::set(sums, values);
    };
    builder_.loop(thread / (kColumnThreads * form_.quad_threads()) * form_.depth(), k,
                  kSlices / form_.quad_threads() * form_.depth(), add);

    // The slices are added by shuffles within a subgroup, and then through shared memory.
    Values totals = ir::get(sums);
    int span = kColumnThreads;
    for (; span < form_.subgroup; span *= 2) {
      for (Value& total : totals) total = total + builder_.shuffle(total, span);
    }
    const int parts = ir::kGroupSize / span;
    const int results = form_.rows * kWeightTileRows;
    const ir::Memory shared = builder_.shared(float32, parts * results);
    builder_.when((thread & (span - 1)) < kColumnThreads, [&] {
      for (int i = 0; i < std::ssize(totals); ++i) {
        shared.store(thread / span * results + first_column() +
                         (i / kColumns * kWeightTileRows + i % kColumns),
                     totals[i]);
      }
    });
    builder_.barrier();
    const Value row = first_row + thread / kWeightTileRows;
    const Value column = tile_ * kWeightTileRows + thread % kWeightTileRows;
    builder_.when((thread < results) & (row < end_row) & (column < n_), [&] {
      Value sum = shared.load(thread);
      for (int part = 1; part < parts; ++part) sum = sum + shared.load(thread + part * results);
      store(sum, index(row), index(column));
    });
  }

  void store(Value sum, Value row, Value column) {
    Values arguments{sum};
    for (const auto& [matrix, value] : inputs_) {
      arguments.push_back(matrix.row_stride.exists()
                              ? matrix.memory.load(row * matrix.row_stride + column * value)
                              : value);
    }
    c_.memory.store(row * c_.row_stride + column, finish_(builder_, arguments)[0]);
  }

  Form form_;
  const ir::Formula& finish_;
  KernelBuilder builder_;
  // These are the kernel's first parameters, in order.
  Value m_ = builder_.scalar(int32);
  Value n_ = builder_.scalar(int32);
  Value k_ = builder_.scalar(int32);
  Value slots_ = builder_.scalar(int32);
  Value group_stride_ = builder_.scalar(form_.index_type);
  Matrix x_ = matrix(builder_.read_buffer(form_.x));
  Matrix weights_ = matrix(builder_.read_buffer(form_.weights));
  Matrix c_ = matrix(builder_.write_buffer(form_.c));
  std::vector<Input> inputs_;
  Value tile_;
};

}  // namespace

bool GpuBackend::weight_product(const WeightProductTask& task) {
  const bool is_grouped = task.group_ends != nullptr;
  if (task.m > kMostDecodingRows && !is_grouped) return false;
  int64_t reach =
      std::max({task.m * task.x.row_stride + task.k, task.m * task.c.row_stride + task.n,
                task.groups() * task.weights.batch_strides[1],
                (task.format ? task.tiles() : task.n) * task.weights.row_stride + task.k});
  for (const Matrices& operand : task.epilogue.operands) {
    reach = std::max(
        reach, task.m * std::abs(operand.row_stride) + task.n * std::abs(operand.column_stride));
  }
  const int64_t usual_rows = ceil_div(task.m, task.groups());
  const Form form{task.format,
                  task.x.dtype,
                  task.weights.dtype,
                  task.c.dtype,
                  usual_rows > 2 ? kMostRows : static_cast<int>(usual_rows),
                  is_grouped,
                  task.epilogue.operands.size(),
                  hardware().subgroup,
                  index_type_for(reach)};
  const int64_t slots = is_grouped ? task.groups() + 1 : ceil_div(task.m, form.rows);
  const ir::Formula& finish = epilogue_or_cast(task.epilogue.formula, float32, task.c.dtype);

  Arguments arguments;
  const auto pass = [&](const Matrices& matrices) {
    arguments.buffer(*matrices.storage, matrices.offset, matrices.dtype);
    arguments.integer(matrices.row_stride);
  };
  for (const int64_t size : {task.m, task.n, task.k, slots, task.weights.batch_strides[1]})
    arguments.integer(size);
  for (const Matrices* matrices : {&task.x, &task.weights, &task.c}) pass(*matrices);
  int input = 1;
  for (const Matrices& operand : task.epilogue.operands) {
    pass(operand);
    arguments.integer(operand.column_stride);
    ++input;
  }
  for (const ElementBits& scalar : task.epilogue.scalars)
    arguments.scalar(scalar, finish.inputs[input++]);
  if (is_grouped) arguments.buffer(*task.group_ends);
  const int64_t rounds = ceil_div(task.k, int64_t{kSlices} / form.quad_threads() * form.depth());
  arguments.expect_rounds(is_grouped ? TripCounts{ceil_div(usual_rows, form.rows), rounds}
                                     : TripCounts{rounds});
  kernel(finish, form.key(), [&] {
    return ProductKernel(form, finish).build();
  }).launch(slots * task.tiles(), arguments);
  return true;
}

}  // namespace numweft::gpu
