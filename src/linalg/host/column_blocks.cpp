#include "linalg/host/column_blocks.h"

#include <thread>

#include "base/host_threads.h"
#include "core/backend.h"
#include "linalg/factors.h"
#include "numweft/sorting.h"

namespace numweft::linalg::column_blocks {
namespace {

/// No block is wider, so the work on a block never comes back here.
constexpr int64_t kWidest = 192;

bool suits(const Tensor& x) {
  return !capabilities_of(x).queues_work && count_of(x) >= 1 && count_of(x) <= 4 &&
         columns_of(x) > kWidest && rows_of(x) > kWidest / 2;
}

/// Wide blocks make faster products, but longer panels, for which the other threads may have to
/// wait.
int64_t panel_width(const Tensor& x) {
  return std::clamp<int64_t>((columns_of(x) / 40 + 16) / 32 * 32, 32, kWidest);
}

/// For columns that are independent. Each block reads all of another matrix, so they should be few,
/// but a multiple of the usual numbers of threads.
int64_t even_width(const Tensor& x, int64_t multiple) {
  const int64_t blocks = round_up(ceil_div(columns_of(x), 128), multiple);
  return round_up(ceil_div(columns_of(x), blocks), 64 / itemsize(real_dtype(x.dtype())));
}

/// A dense copy, which a thread's cache holds better than a part of long rows.
Tensor dense(const Tensor& x) {
  const Tensor copy = empty(x.shape(), same_kind(x));
  copyto(copy, x);
  return copy;
}

/// Runs the tasks in order, each on the next free thread.
void each(int64_t count, FunctionRef<void(int64_t)> task) {
  std::atomic<int64_t> next = 0;
  run_on_host_threads(count, 1, [&](int64_t begin, int64_t end) {
    for (; begin < end; ++begin) task(next++);
  });
}

/// A right-looking factorisation with lookahead. Block j is loaded, updated by each earlier panel
/// in turn, and factored. Tasks that lead to the next panel go first, and then the oldest.
class Schedule {
 public:
  struct Steps {
    FunctionRef<void(int64_t block)> load;
    FunctionRef<void(int64_t panel, int64_t block)> update;
    FunctionRef<void(int64_t panel)> factor;
  };

  static void run(int64_t blocks, int64_t panels, const Steps& steps) {
    Schedule schedule(blocks, panels);
    each(std::min<int64_t>(get_num_threads(), blocks), [&](int64_t thread) {
      try {
        schedule.work(thread, steps);
      } catch (...) {
        schedule.unfinished_ = 0;
        throw;
      }
    });
  }

 private:
  struct Block {
    /// The panel that it needs next, or -1 before it is loaded.
    int64_t panel = -1;
    bool is_taken = false;
    int64_t last_thread = -1;
  };

  Schedule(int64_t blocks, int64_t panels)
      : blocks_(blocks), panels_(panels), unfinished_(blocks) {}

  void work(int64_t thread, const Steps& steps) {
    while (unfinished_ > 0) {
      const int64_t seen = finished_tasks_;
      const int64_t j = take(thread);
      if (j < 0) {
        while (finished_tasks_ == seen && unfinished_ > 0) std::this_thread::yield();
        continue;
      }
      Block& block = blocks_[j];
      const int64_t panel = block.panel;
      panel < 0 ? steps.load(j) : steps.update(panel, j);
      const bool factors = panel + 1 == j && j < panels_;
      if (factors) steps.factor(j);
      const std::lock_guard lock(*this);
      factored_ += factors ? 1 : 0;
      block.is_taken = ++block.panel == std::min(j, panels_);
      unfinished_ -= block.is_taken ? 1 : 0;
      ++finished_tasks_;
    }
  }

  /// The most urgent block that is ready, or -1. A thread prefers those that are in its cache.
  int64_t take(int64_t thread) {
    const std::lock_guard lock(*this);
    const auto rank = [&](int64_t j) {
      return std::pair(j > factored_ + 1,
                       blocks_[j].panel - (blocks_[j].last_thread == thread ? 2 : 0));
    };
    int64_t best = -1;
    for (int64_t j = factored_; j < std::ssize(blocks_); ++j) {
      if (blocks_[j].is_taken || blocks_[j].panel >= factored_) continue;
      if (best < 0 || rank(j) < rank(best)) best = j;
      if (j == factored_) break;
    }
    if (best >= 0) blocks_[best] = {blocks_[best].panel, true, thread};
    return best;
  }

  // The lock is held for less time than it would take to put a thread to sleep.
  friend std::lock_guard<Schedule>;
  void lock() {
    while (is_locked_.exchange(true)) std::this_thread::yield();
  }
  void unlock() { is_locked_ = false; }

  std::vector<Block> blocks_;
  int64_t panels_;
  int64_t factored_ = 0;
  std::atomic<int64_t> unfinished_;
  std::atomic<int64_t> finished_tasks_ = 0;
  std::atomic<bool> is_locked_ = false;
};

/// A matrix's blocks of columns, and a working copy of each.
struct Blocks {
  Blocks(const Tensor& given, int64_t block_width)
      : whole(given), width(block_width), copies(ceil_div(columns_of(given), width)) {}

  int64_t count() const { return std::ssize(copies); }
  int64_t panels() const { return ceil_div(shorter_side(whole), width); }
  Tensor own_columns(int64_t j) const { return columns(whole, j * width, (j + 1) * width); }
  Tensor own_rows(const Tensor& x, int64_t j) const { return rows(x, j * width, (j + 1) * width); }

  Tensor whole;
  int64_t width;
  std::vector<Tensor> copies;
};

/// A block of Householder reflectors in compact WY form, I - V T Vᴴ, or its adjoint.
struct BlockReflector {
  BlockReflector() = default;
  // The inverse of T is diag(1 / tau) plus the strict upper triangle of Vᴴ V.
  BlockReflector(const Tensor& packed, const Tensor& tau, bool is_adjoint) : v(dense(packed)) {
    const Tensor top = rows(v, 0, columns_of(v));
    copyto(top, unit_lower(top));
    vh = adjoint(v);
    const Tensor factors = is_adjoint ? conjugated(tau) : tau;
    t = identity(v, columns_of(v)) * factors;
    blocked::substitute(matmul(vh, v) * factors, t, is_adjoint, true);
  }

  void apply(const Tensor& x) const { blocked::subtract_product(x, v, matmul(t, matmul(vh, x))); }

  Tensor v;
  Tensor vh;
  Tensor t;
};

}  // namespace

bool cholesky(const Tensor& a, const Tensor& l) {
  if (!suits(a)) return false;
  Blocks blocks(a, panel_width(a));
  const int64_t width = blocks.width;
  Schedule::run(
      blocks.count(), blocks.count(),
      {[&](int64_t j) { blocks.copies[j] = dense(rows(blocks.own_columns(j), j * width)); },
       [&](int64_t k, int64_t j) {
         const Tensor left = rows(blocks.copies[k], (j - k) * width);
         const Tensor& block = blocks.copies[j];
         blocked::subtract_product(block, left, adjoint(rows(left, 0, columns_of(block))));
       },
       [&](int64_t j) { blocked::cholesky(blocks.copies[j]); }});
  // Threads write whole rows, so that no two share a cache line.
  each(blocks.count(), [&](int64_t i) {
    const Tensor strip = blocks.own_rows(l, i);
    for (int64_t j = 0; j < i; ++j)
      copyto(columns(strip, j * width, (j + 1) * width), blocks.own_rows(blocks.copies[j], i - j));
    copyto(columns(strip, i * width, (i + 1) * width), tril(rows(blocks.copies[i], 0, width)));
    copyto(columns(strip, (i + 1) * width), zeros({}, same_kind(l)));
  });
  return true;
}

bool lu(const Tensor& a, const Tensor& pivots, int64_t origin) {
  if (!suits(a)) return false;
  Blocks blocks(a, panel_width(a));
  const int64_t width = blocks.width;
  Schedule::run(blocks.count(), blocks.panels(),
                {[&](int64_t j) { blocks.copies[j] = dense(blocks.own_columns(j)); },
                 [&](int64_t k, int64_t j) {
                   const Tensor own = blocks.own_rows(pivots, k);
                   const int64_t side = rows_of(own);
                   const Tensor l = columns(rows(blocks.copies[k], k * width), 0, side);
                   const Tensor x = rows(blocks.copies[j], k * width);
                   blocked::exchange_rows(x, own, origin + k * width);
                   blocked::substitute(rows(l, 0, side), rows(x, 0, side), true, true);
                   blocked::subtract_product(rows(x, side), rows(l, side), rows(x, 0, side));
                 },
                 [&](int64_t j) {
                   blocked::lu(rows(blocks.copies[j], j * width), blocks.own_rows(pivots, j),
                               origin + j * width);
                 }});
  each(blocks.count(), [&](int64_t j) {
    const int64_t next = (j + 1) * width;
    blocked::exchange_rows(rows(blocks.copies[j], next), rows(pivots, next), origin + next);
    copyto(blocks.own_columns(j), blocks.copies[j]);
  });
  return true;
}

bool householder(const Tensor& a, const Tensor& tau) {
  // A tall matrix would wait for its panels here. One that is just two panel steps wide is faster
  // as those, since they share their columns among the threads.
  const int64_t most_squares = columns_of(a) <= 3 * kWidest / 2 ? 2 : 16;
  if (!suits(a) || rows_of(a) > most_squares * columns_of(a)) return false;
  Blocks blocks(a, panel_width(a));
  std::vector<BlockReflector> reflectors(blocks.panels());
  Schedule::run(
      blocks.count(), blocks.panels(),
      {[&](int64_t j) { blocks.copies[j] = dense(blocks.own_columns(j)); },
       [&](int64_t k, int64_t j) { reflectors[k].apply(rows(blocks.copies[j], k * blocks.width)); },
       [&](int64_t j) {
         const auto panel = blocked::Reflectors::of(rows(blocks.copies[j], j * blocks.width));
         copyto(blocks.own_rows(tau, j), panel.tau);
         if (j + 1 < blocks.count())
           reflectors[j] = {columns(panel.packed, 0, rows_of(panel.tau)), panel.tau, true};
       }});
  each(blocks.count(), [&](int64_t j) { copyto(blocks.own_columns(j), blocks.copies[j]); });
  return true;
}

bool substitute(const Tensor& a, const Tensor& x, bool is_lower, bool is_unit) {
  if (!suits(x)) return false;
  const Blocks blocks(x, even_width(x, 8));
  const Tensor triangle = a.strides()[2] == 1 ? a : row_major(a);
  each(blocks.count(), [&](int64_t j) {
    const Tensor block = dense(blocks.own_columns(j));
    blocked::substitute(triangle, block, is_lower, is_unit);
    copyto(blocks.own_columns(j), block);
  });
  return true;
}

// The inverse is U⁻¹ L⁻¹ P. A column of L⁻¹ is zero above the diagonal, which saves a quarter of
// the arithmetic if P comes last. A task has an early block and a late one, so all take about as
// long.
bool invert(const Tensor& lu, const Tensor& pivots, const Tensor& x) {
  if (!suits(x)) return false;
  const int64_t n = rows_of(x);
  const Blocks blocks(x, round_up(even_width(x, 8) / 2, 64 / itemsize(x.dtype())));
  each(ceil_div(blocks.count(), 2), [&](int64_t early) {
    const int64_t late = blocks.count() - 1 - early;
    const int64_t width = blocks.width + (late > early ? columns_of(blocks.own_columns(late)) : 0);
    const Tensor both = zeros({count_of(x), n, width}, same_kind(x));
    const auto each_half = [&](const auto& work) {
      work(early, columns(both, 0, blocks.width));
      if (late > early) work(late, columns(both, blocks.width));
    };
    each_half([&](int64_t j, const Tensor& half) {
      const int64_t first = j * blocks.width;
      copyto(diagonal_row(rows(half, first)), ones({}, same_kind(x)));
      blocked::substitute(columns(rows(lu, first), first), rows(half, first), true, true);
    });
    blocked::substitute(lu, both, false, false);
    each_half([&](int64_t j, const Tensor& half) { copyto(blocks.own_columns(j), half); });
  });
  const Tensor sources = argsort(permutation_of(pivots, n), {1}).mT();
  each(blocks.count(), [&](int64_t i) {
    const Tensor strip = blocks.own_rows(x, i);
    copyto(strip, take_along_axis(strip, sources, 2));
  });
  return true;
}

bool apply(const blocked::Reflectors& q, const Tensor& x, bool is_identity) {
  if (!suits(x) || rows_of(x) > 16 * columns_of(x)) return false;
  const Blocks blocks(x, even_width(x, is_identity ? 16 : 8));
  const int64_t depth = rows_of(x) > 2048 ? 128 : 64;
  std::vector<BlockReflector> reflectors(ceil_div(rows_of(q.tau), depth));
  each(std::ssize(reflectors), [&](int64_t k) {
    const int64_t end = std::min((k + 1) * depth, rows_of(q.tau));
    reflectors[k] = {columns(rows(q.packed, k * depth), k * depth, end),
                     rows(q.tau, k * depth, end), false};
  });
  // The last columns of an identity take longest, so they go first.
  each(blocks.count(), [&](int64_t i) {
    const int64_t j = blocks.count() - 1 - i;
    const Tensor block = dense(blocks.own_columns(j));
    for (int64_t k = std::ssize(reflectors) - 1; k >= 0; --k) {
      if (!is_identity || k * depth < (j + 1) * blocks.width)
        reflectors[k].apply(rows(block, k * depth));
    }
    copyto(blocks.own_columns(j), block);
  });
  return true;
}

}  // namespace numweft::linalg::column_blocks
