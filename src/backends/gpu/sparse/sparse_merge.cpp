// Sums and products of two sparse matrices with short rows. A row of the result merges a few sorted
// lists: a row of each term of a sum, or the rows of b that a row of a names. A thread makes one
// row, with the head of each list in its registers. One pass counts, and the next fills in.

#include "backends/gpu/addressing.h"
#include "backends/gpu/sparse/sorted_product.h"

namespace numweft::gpu {
namespace {

constexpr int32_t kNoColumn = INT32_MAX;

struct Matrix {
  Matrix(KernelBuilder& builder, DType dtype)
      : pointers(builder.read_buffer(int32)),
        indices(builder.read_buffer(int32)),
        values(builder.read_buffer(dtype)) {}

  ir::Memory pointers;
  ir::Memory indices;
  ir::Memory values;
};

class MergeKernel {
 public:
  /// `factors` is the most entries in a row of a, for a product, and 0 for a sum.
  MergeKernel(DType dtype, int factors)
      : dtype_(dtype),
        factors_(factors),
        rows_(builder_.scalar(int32)),
        a_(builder_, dtype),
        b_(builder_, dtype),
        row_(builder_.group() * ir::kGroupSize + builder_.thread()) {}

  ir::Kernel build_count() {
    const ir::Memory lengths = builder_.write_buffer(int32);
    builder_.when(row_ < rows_, [&] {
      open_lists();
      Value terms = builder_.constant(int32, 0);
      for (const List& list : lists_) terms = terms + (list.end - list.next.get());
      const ir::Variable length(builder_.constant(int32, 0));
      builder_.loop(0, terms, 1, [&](Value turn) {
        builder_.when(length.get() == turn, [&] {
          const Value column = least_column();
          builder_.when(column != kNoColumn, [&] {
            length.set(turn + 1);
            take(column, [](const List& /*list*/) {});
          });
        });
      });
      lengths.store(row_, length.get());
    });
    return builder_.finish("count_merged");
  }

  ir::Kernel build_fill() {
    const ir::Memory pointers = builder_.read_buffer(int32);
    const ir::Memory indices = builder_.write_buffer(int32);
    const ir::Memory values = builder_.write_buffer(dtype_);
    builder_.when(row_ < rows_, [&] {
      open_lists();
      builder_.loop(pointers.load(row_), pointers.load(row_ + 1), 1, [&](Value entry) {
        const Value column = least_column();
        // Adding to -0 changes no value.
        const ir::Variable sum(-builder_.constant(dtype_, 0));
        take(column, [&](const List& list) {
          const Value value = list.matrix->values.load(list.next.get());
          sum.set(sum.get() + (list.factor ? *list.factor * value : value));
        });
        indices.store(entry, column);
        values.store(entry, sum.get());
      });
    });
    return builder_.finish("fill_merged");
  }

 private:
  struct List {
    const Matrix* matrix;
    ir::Variable next;
    Value end;
    std::optional<Value> factor;
    /// The column of the entry `next`.
    ir::Variable head;

    void load_head() const {
      const Value column = matrix->indices.load(ir::maximum(ir::minimum(next.get(), end - 1), 0));
      head.set(ir::select(next.get() < end, column, kNoColumn));
    }
  };

  void open(const Matrix& matrix, Value row, Value exists, std::optional<Value> factor) {
    const Value first = matrix.pointers.load(row);
    lists_.push_back({&matrix, ir::Variable(first),
                      ir::select(exists, matrix.pointers.load(row + 1), first), factor,
                      ir::Variable(first)});
    lists_.back().load_head();
  }

  void open_lists() {
    if (factors_ == 0) {
      for (const Matrix* term : {&a_, &b_}) open(*term, row_, builder_.constant(bool_, 1), {});
      return;
    }
    const Value first = a_.pointers.load(row_);
    const Value count = a_.pointers.load(row_ + 1) - first;
    for (int i = 0; i < factors_; ++i) {
      const Value entry = ir::select(count > i, first + i, 0);
      open(b_, a_.indices.load(entry), count > i, a_.values.load(entry));
    }
  }

  Value least_column() const {
    Value least = lists_[0].head.get();
    for (const List& list : std::span(lists_).subspan(1))
      least = ir::minimum(least, list.head.get());
    return least;
  }

  /// Visits each list that is at `column`, and moves it on.
  void take(Value column, FunctionRef<void(const List&)> visit) {
    for (const List& list : lists_) {
      builder_.when(list.head.get() == column, [&] {
        visit(list);
        list.next.set(list.next.get() + 1);
        list.load_head();
      });
    }
  }

  DType dtype_;
  int factors_;
  KernelBuilder builder_;
  Value rows_;
  Matrix a_;
  Matrix b_;
  Value row_;
  std::vector<List> lists_;
};

}  // namespace

SparseRows GpuBackend::sparse_merge(const SparseMergeTask& task) {
  if (!task.has_short_rows()) return multiply_by_sorting(*this, task);
  const DType dtype = task.a.values.dtype();
  const int64_t rows = task.a.pointers.size() - 1;
  const int factors = task.multiplies ? static_cast<int>(round_up(task.longest_rows[0], 4)) : 0;
  const auto launch = [&](const char* name, auto build, std::initializer_list<Tensor> others) {
    Arguments arguments;
    arguments.integer(rows);
    for (const SparseRows* matrix : {&task.a, &task.b}) {
      for (const Tensor& x : {matrix->pointers, matrix->indices, matrix->values})
        arguments.buffer(x);
    }
    for (const Tensor& x : others) arguments.buffer(x);
    arguments.expect_rounds({task.most_terms()});
    kernel(MemoKey(name, dtype, factors), [&] {
      return (MergeKernel(dtype, factors).*build)();
    }).launch(ceil_div(rows, ir::kGroupSize), arguments);
  };
  const Tensor lengths = allocate_tensor("sparse", {rows}, int32, *this);
  launch("count merged", &MergeKernel::build_count, {lengths});
  const SparseRows result = task.allocate(lengths);
  if (result.values.size() > 0)
    launch("fill merged", &MergeKernel::build_fill,
           {result.pointers, result.indices, result.values});
  return result;
}

}  // namespace numweft::gpu
