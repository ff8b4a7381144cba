// Householder's reduction of a Hermitian matrix to tridiagonal form, in one launch and one pass
// over the matrix for each column. Every team works out the column and its reflector v for itself.
// It subtracts the previous reflector's update from a few columns, and in the same pass multiplies
// them by v. Only those products, p = A v, must wait for the next launch.
//
// While the matrix is larger than the cache, every second launch only reads it. That notes its
// update, which the next launch subtracts again as it loads. The bits are the same.

#include <algorithm>

#include "backends/gpu/linalg/panel_kernels.h"
#include "primitives/linalg/panel_steps.h"

namespace numweft::gpu {
namespace {

constexpr int kColumns = 8;

/// The vectors that one launch leaves for the next. Odd and even launches have their own.
enum Note : uint8_t {
  /// The column, which times the reflector's factor is v.
  kColumn,
  kProducts,
  /// The reflector's tau, factor and new subdiagonal element.
  kNumbers,
  kNotes,
};

/// The most updates that the stored matrix lacks. Their vectors follow the notes. On an H100, the
/// arithmetic of more costs what their stores would.
constexpr int kMostDeferred = 1;

class TridiagonalKernel : public PanelKernel {
 public:
  /// `deferred` updates have not been stored yet. With `defers`, this launch's is one more.
  TridiagonalKernel(const PanelTask& task, int team_size, int subgroup, int deferred, bool defers)
      : PanelKernel(task),
        team_size_(team_size),
        deferred_(deferred),
        defers_(defers),
        team_(builder_, team_size, subgroup) {
    const Value teams = integer();
    const Value pieces = integer();
    side_length_ = integer();
    j_ = integer();
    goes_on_ = integer();
    notes_.emplace(declare(dtype_, true));
    const Value own = builder_.group() * (ir::kGroupSize / team_size) + team_.index();
    is_active_ = own < teams;
    item_ = least(own, teams - 1) / pieces;
    // Every second launch goes backwards, and so starts with the columns that are still in the
    // cache.
    const Value piece = choose((j_ & 1) == 0, own % pieces, pieces - 1 - own % pieces);
    is_leader_ = is_active_ & (piece == 0);
    left_ = j_ + goes_on_ + piece * kColumns;
  }

  ir::Kernel build() {
    const Value member = team_.member();
    tau_ = read(kNumbers, 0);
    factor_ = read(kNumbers, 1);
    // What the end of the kernel needs is loaded now, while the first reduction waits for memory.
    const Value own_column = left_ + member % kColumns;
    const Value next = j_ + 1;
    const Values corner{element(j_, j_), element(next, j_), element(next, own_column)};
    std::vector<Pair> across;
    for (int c = 0; c < kColumns; ++c) across.push_back(pair_at(left_ + c));
    Pair at_j = pair_at(j_);
    Pair at_next = pair_at(next);
    Pair at_own = pair_at(own_column);

    shift_ = scaled(sum_of_products(), square(tau_) * 0.5);
    for (Pair& pair : across) complete(pair);
    for (Pair* pair : {&at_j, &at_next, &at_own}) complete(*pair);
    const Values sums = team_.total(update_columns(at_j, across), &add_each);

    // The matrix is scaled, so a column whose squares vanish is negligible.
    const Value alpha = updated(corner[1], at_next, at_j);
    const Value is_negligible = square(alpha) + real(sums.back()) < tiny();
    const panel_steps::Reflector reflector(*this, choose(is_negligible, widen(real(alpha)), alpha),
                                           real(number(1)),
                                           ir::select(is_negligible, 0, real(sums.back())));
    const Value top = updated(corner[2], at_next, at_own);
    Value own_sum = sums[0];
    for (int c = 1; c < kColumns; ++c) own_sum = choose(member == c, sums[c], own_sum);
    builder_.buffer_barrier();
    builder_.when(is_active_ & (member < kColumns) & (own_column < side_length_), [&] {
      write(kProducts, own_column, ir::fma(reflector.factor, own_sum, conj(top)));
    });
    builder_.when(is_leader_ & (member == 0), [&] {
      builder_.when(goes_on_ != 0,
                    [&] { panel_.store(item_, j_, j_, updated(corner[0], at_j, at_j)); });
      builder_.when(j_ > 0, [&] { panel_.store(item_, j_, j_ - 1, read(kNumbers, 2)); });
      builder_.when((next < side_length_) & (goes_on_ != 0), [&] {
        builder_.when(j_ > 0, [&] { panel_.store(item_, next, j_ - 1, at_next.v); });
        defers_ ? defer(next, at_next) : panel_.store(item_, next, next, top);
        side_->store(item_, j_, 0, reflector.tau);
        write(kNumbers, 0, reflector.tau);
        write(kNumbers, 1, reflector.factor);
        write(kNumbers, 2, reflector.diagonal);
      });
    });
    return builder_.finish("tridiagonalize");
  }

 private:
  /// The elements in one row of the previous update, v wᴴ + w vᴴ.
  struct Pair {
    Value v;
    Value w;
  };

  Value clamped(Value i) const { return least(i, side_length_ - 1); }
  std::vector<Pair> deferred_at(Value r) const {
    std::vector<Pair> pairs;
    for (int i = 0; i < deferred_; ++i) {
      pairs.push_back({notes_->load(item_, 2 * (kNotes + i), clamped(r)),
                       notes_->load(item_, 2 * (kNotes + i) + 1, clamped(r))});
    }
    return pairs;
  }
  void defer(Value r, const Pair& pair) const {
    notes_->store(item_, 2 * (kNotes + deferred_), r, pair.v);
    notes_->store(item_, 2 * (kNotes + deferred_) + 1, r, pair.w);
  }
  /// An element with the deferred updates, of which `row` and `column` have its part.
  Value element(Value r, Value c, const std::vector<Pair>& row,
                const std::vector<Pair>& column) const {
    Value x = panel_.load(item_, clamped(r), clamped(c));
    for (int i = 0; i < deferred_; ++i) x = updated(x, row[i], column[i]);
    return x;
  }
  Value element(Value r, Value c) const { return element(r, c, deferred_at(r), deferred_at(c)); }
  Value read(Note note, const ir::Term& i) {
    const Value x = notes_->load(item_, (j_ & 1) * int{kNotes} + int{note}, i);
    return choose(j_ > 0, x, number(0));
  }
  void write(Note note, const ir::Term& i, Value x) const {
    notes_->store(item_, ((j_ + 1) & 1) * int{kNotes} + int{note}, i, x);
  }

  /// Its w is still p, until it is completed.
  Pair pair_at(Value r) {
    return {choose(clamped(r) == j_, number(1), read(kColumn, clamped(r)) * factor_),
            read(kProducts, clamped(r))};
  }
  void complete(Pair& pair) const { pair.w = tau_ * pair.w - shift_ * pair.v; }

  /// The two products are rounded alike, so that the matrix stays symmetric.
  static Value updated(Value x, const Pair& row, const Pair& column) {
    return x - (row.v * conj(column.w) + row.w * conj(column.v));
  }

  /// vᴴ p.
  Value sum_of_products() {
    const ir::Variable sum(number(0));
    for_rows_from(j_, [&](const Values& rows) {
      for (const Value r : rows) {
        const Pair pair = pair_at(r);
        sum.set(sum.get() + choose(r < side_length_, conj(pair.v) * pair.w, number(0)));
      }
    });
    return team_.total({sum.get()}, &add_each)[0];
  }

  /// Gives a thread several rows at a time, so that their loads are in flight together.
  void for_rows_from(Value first, FunctionRef<void(const Values&)> visit) {
    const int at_once = itemsize(dtype_) == 16 ? 2 : 4;
    builder_.loop(first + team_.member(), side_length_, at_once * team_size_, [&](Value r) {
      Values rows;
      for (int i = 0; i < at_once; ++i) rows.push_back(r + i * team_size_);
      visit(rows);
    });
  }

  /// Updates this team's columns below row j + 1. Returns this thread's part of their products with
  /// column j, and then of that column's squares.
  Values update_columns(const Pair& at_j, const std::vector<Pair>& across) {
    const ir::Variables sums = ir::make_variables(Values(kColumns + 1, number(0)));
    Values columns;
    for (int c = 0; c < kColumns; ++c) columns.push_back(left_ + c);
    columns.push_back(j_);
    std::vector<std::vector<Pair>> of_columns;
    for (const Value column : columns) of_columns.push_back(deferred_at(column));
    for_rows_from(j_ + 2 * goes_on_, [&](const Values& rows) {
      std::vector<Pair> pairs;
      std::vector<Values> lines;
      for (const Value r : rows) {
        pairs.push_back(pair_at(r));
        Values& line = lines.emplace_back();
        const std::vector<Pair> of_row = deferred_at(r);
        for (int c = 0; c <= kColumns; ++c)
          line.push_back(element(r, columns[c], of_row, of_columns[c]));
      }
      for (size_t i = 0; i < rows.size(); ++i) {
        builder_.when(rows[i] < side_length_, [&] {
          complete(pairs[i]);
          const Value x = updated(lines[i].back(), pairs[i], at_j);
          sums.back().set(ir::fma(conj(x), x, sums.back().get()));
          for (int c = 0; c < kColumns; ++c) {
            const Value a = updated(lines[i][c], pairs[i], across[c]);
            sums[c].set(ir::fma(conj(a), x, sums[c].get()));
            if (defers_) continue;
            builder_.when(is_active_ & (left_ + c < side_length_),
                          [&] { panel_.store(item_, rows[i], left_ + c, a); });
          }
          builder_.when(is_leader_, [&] {
            write(kColumn, rows[i], x);
            if (defers_) defer(rows[i], pairs[i]);
            builder_.when(j_ > 0, [&] { panel_.store(item_, rows[i], j_ - 1, pairs[i].v); });
          });
        });
      }
    });
    return ir::get(sums);
  }

  int team_size_;
  int deferred_;
  bool defers_;
  Team team_;
  Value side_length_;
  Value j_;
  /// It is 1, or 0 in a last launch that only updates the whole square from row j on.
  Value goes_on_;
  std::optional<MatrixOperand> notes_;
  Value is_active_;
  Value item_;
  /// Whether this team is the one that stores what all teams work out.
  Value is_leader_;
  Value left_;
  // These describe the previous reflector. Its w is tau p - shift v.
  Value tau_;
  Value factor_;
  Value shift_;
};

}  // namespace

int64_t widest_tridiagonalization(const Tensor& matrices) {
  // This step reads and writes the matrix for each column. The blocked one only reads it, but has
  // more work for a single workgroup, so it is the faster only for a huge matrix.
  constexpr int64_t kMostBytes = 512 << 20;
  const int64_t n = matrices.shape()[1];
  return n <= 256 || matrices.nbytes() <= kMostBytes ? n : 0;
}

void run_tridiagonalization(GpuBackend& backend, const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const DType dtype = task.panel.dtype();
  const int64_t n = shape[1];
  const int team = n <= 256 && shape[0] > 8 ? 32 : ir::kGroupSize;
  const Tensor notes = allocate_tensor(
      "eigh", {shape[0], 2 * (kNotes + kMostDeferred), std::max<int64_t>(n, 3)}, dtype, backend);
  constexpr int64_t kCachedBytes = 32 << 20;
  int deferred = 0;
  for (int64_t j = 0; j <= std::min(task.origin, n - 1); ++j) {
    const int64_t goes_on = j < task.origin ? 1 : 0;
    const bool defers = deferred < kMostDeferred && j + 1 < std::min(task.origin, n - 1) &&
                        shape[0] * (n - j) * (n - j) * itemsize(dtype) > kCachedBytes;
    const CompiledKernel& kernel = backend.kernel(
        MemoKey("tridiagonalize", dtype, PanelKernel::index_type_of(task), team, deferred, defers),
        [&] {
          return TridiagonalKernel(task, team, backend.hardware().subgroup, deferred, defers)
              .build();
        });
    deferred = defers ? deferred + 1 : 0;
    const int64_t pieces = ceil_div(std::max<int64_t>(n - goes_on - j, 1), kColumns);
    Arguments arguments = PanelKernel::pass(task, {shape[0] * pieces, pieces, n, j, goes_on});
    MatrixOperand::pass(arguments, notes);
    arguments.expect_rounds({ceil_div(n - j, team)});
    kernel.launch(ceil_div(shape[0] * pieces, ir::kGroupSize / team), arguments);
  }
}

}  // namespace numweft::gpu
