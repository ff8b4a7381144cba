// Runs the phases of a rank-one update. A thread takes whole roots or poles.

#include "primitives/linalg/rank_one_update.h"

#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/linalg/panel.h"

namespace numweft::cpu {
namespace {

template <class T>
struct Machine {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr T epsilon = std::numeric_limits<T>::epsilon();

  T* workspace;
  T* vector;
  int64_t own;
  int64_t last;
  T hair;
  T zero = 0;
  T one = 1;

  T at(rank_one::Line line, int64_t i) const { return workspace[line * (last + 1) + i]; }
  void set(rank_one::Line line, int64_t i, T x) const { workspace[line * (last + 1) + i] = x; }
  void set_vector(const auto& element) const {
    for (int64_t i = 0; i <= last; ++i) vector[i] = element(i);
  }

  /// Sums by runs, which keeps the rounding errors under those that the iteration allows for.
  auto sums(const auto& terms) const {
    constexpr int64_t kRun = 32;
    decltype(terms(own)) totals{};
    for (int64_t first = 0; first <= last; first += kRun) {
      decltype(totals) run{};
      for (int64_t i = first; i < std::min(first + kRun, last + 1); ++i) {
        const auto next = terms(i);
        for (size_t k = 0; k < run.size(); ++k) run[k] += next[k];
      }
      for (size_t k = 0; k < run.size(); ++k) totals[k] += run[k];
    }
    return totals;
  }
  T product(const auto& factor) const {
    T total = 1;
    for (int64_t i = 0; i <= last; ++i) total *= factor(i);
    return total;
  }
  template <class State>
  static State iterate(State state, int most, const auto& improve) {
    bool is_done = false;
    for (int round = 0; round < most && !is_done; ++round)
      std::tie(state, is_done) = improve(round, state);
    return state;
  }

  template <class U>
  static U choose(bool condition, U a, U b) {
    return condition ? a : b;
  }
  static T between(T a, T b) {
    return std::bit_cast<T>((std::bit_cast<Bits>(a) + std::bit_cast<Bits>(b)) / 2);
  }
  static T greatest(T a, T b) { return std::max(a, b); }
  static T abs(T x) { return std::abs(x); }
  static T sqrt(T x) { return std::sqrt(x); }
  static bool isnan(T x) { return std::isnan(x); }
  static T to_real(int64_t i) { return static_cast<T>(i); }
  static int64_t to_index(T x) { return static_cast<int64_t>(x); }
};

template <class T>
void run_as(const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const int64_t size = shape[2];
  const auto hair = static_cast<T>(rank_one::hair_for(task.panel.dtype(), size));
  T* const workspaces = reinterpret_cast<T*>(address_of(*task.side));
  T* const vectors = shape[1] > 0 ? reinterpret_cast<T*>(address_of(task.panel)) : nullptr;
  for (const rank_one::Phase phase : rank_one::phases_for(shape[1])) {
    parallel_ranges(shape[0] * size, ceil_div(kGrainSize / 8, size),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        Machine<T> machine{workspaces + i / size * rank_one::kLines * size,
                                           vectors != nullptr ? vectors + i * size : nullptr,
                                           i % size, size - 1, hair};
                        rank_one::run(machine, phase);
                      }
                    });
  }
}

}  // namespace

void rank_one_update(const PanelTask& task) {
  task.panel.dtype() == float32 ? run_as<float>(task) : run_as<double>(task);
}

}  // namespace numweft::cpu
