// Running totals. A total depends on the one before it, so several lines go side by side.

#include <algorithm>
#include <complex>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"
#include "primitives/scan.h"

namespace numweft::cpu {
namespace {

/// How many lines are scanned together. Lines that are adjacent in memory are vectorised in long
/// runs. Of other lines, a few are interleaved, just to hide the latency of each addition.
constexpr int64_t kNeighbours = 256;
constexpr int64_t kInterleaved = 4;

template <Fold kFold, class T>
T combine(T total, T next) {
  if constexpr (kFold == Fold::kMaximum) {
    return total > next || total != T(total) ? total : next;
  } else if constexpr (kFold == Fold::kMinimum) {
    return total < next || total != T(total) ? total : next;
  } else {
    return kFold == Fold::kSum ? total + next : total * next;
  }
}

/// `Total` is wider than `T` for single precision, so that a long line does not drift.
template <Fold kFold, class T, class Total>
class Scanner {
 public:
  explicit Scanner(const ScanTask& task) : task_(task), lines_(task.lines()) {}

  void run() const {
    const bool adjacent = line_stride(0) == 1 && line_stride(1) == 1;
    const bool starts_together = !task_.has_heads() || line_stride(2) == 0;
    const int64_t bundle = adjacent ? kNeighbours : kInterleaved;
    const int64_t per_row = ceil_div(lines_.back(), bundle);
    const int64_t count = element_count(lines_) / lines_.back() * per_row;
    parallel_ranges(count, ceil_div(kGrainSize, bundle * task_.shape.back()),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t item = begin; item < end; ++item) {
                        const int64_t column = item % per_row * bundle;
                        const int64_t first = item / per_row * lines_.back() + column;
                        const int64_t size = std::min(bundle, lines_.back() - column);
                        if (adjacent && starts_together && size > 1) {
                          scan<kNeighbours>(first, size, 1, 1);
                        } else if (size == kInterleaved && starts_together) {
                          scan<kInterleaved>(first, kInterleaved, line_stride(0), line_stride(1));
                        } else {
                          for (int64_t line = first; line < first + size; ++line)
                            scan<1>(line, 1, 0, 0);
                        }
                      }
                    });
  }

 private:
  int64_t line_stride(int operand) const {
    return task_.operands[operand].strides[lines_.size() - 1];
  }

  template <class Element>
  Element* start(int operand, int64_t line) const {
    const Access& access = task_.operands[operand];
    return reinterpret_cast<Element*>(access.address()) + offset_at(line, lines_, access.strides);
  }

  template <int64_t kMostLines>
  [[gnu::always_inline]] void scan(int64_t first, int64_t count, int64_t from_stride,
                                   int64_t to_stride) const {
    const T* from = start<T>(0, first);
    T* to = start<T>(1, first);
    const bool* head = task_.has_heads() ? start<bool>(2, first) : nullptr;
    const int64_t from_step = task_.operands[0].strides.back();
    const int64_t to_step = task_.operands[1].strides.back();
    const int64_t head_step = task_.operands.back().strides.back();
    const int64_t length = task_.shape.back();
    std::array<Total, kMostLines> totals{};
    for (int64_t line = 0; line < count; ++line)
      totals[line] = to[line * to_stride] = from[line * from_stride];
    for (int64_t i = 1; i < length; ++i) {
      from += from_step;
      to += to_step;
      const bool restarts = head != nullptr && head[i * head_step];
      for (int64_t line = 0; line < count; ++line) {
        const Total next = from[line * from_stride];
        totals[line] = restarts ? next : combine<kFold>(totals[line], next);
        to[line * to_stride] = static_cast<T>(totals[line]);
      }
    }
  }

  const ScanTask& task_;
  Dims lines_;
};

template <Fold kFold>
void scan_with(const ScanTask& task) {
  constexpr bool kOrders = kFold == Fold::kMaximum || kFold == Fold::kMinimum;
  const DType dtype = task.operands[1].dtype;
  if (dtype == float32) return Scanner<kFold, float, double>(task).run();
  if (dtype == float64) return Scanner<kFold, double, double>(task).run();
  if constexpr (kOrders) {
    if (dtype == int64) return Scanner<kFold, int64_t, int64_t>(task).run();
  } else {
    if (dtype == complex64)
      return Scanner<kFold, std::complex<float>, std::complex<double>>(task).run();
    if (dtype == complex128)
      return Scanner<kFold, std::complex<double>, std::complex<double>>(task).run();
  }
  // Unsigned sums and products wrap, and have the bits of signed ones.
  Scanner<kFold, uint64_t, uint64_t>(task).run();
}

void scan_directly(const ScanTask& task) {
  // Sums along neighbouring complex lines are sums along twice as many real ones.
  if (const int line = task.shape.size() - 2;
      is_complex(task.operands[1].dtype) && task.fold == Fold::kSum && !task.has_heads() &&
      line >= 0 && task.operands[0].strides[line] == 1 && task.operands[1].strides[line] == 1) {
    ScanTask parts = task;
    parts.shape[line] *= 2;
    for (Access& x : parts.operands) {
      x.dtype = real_dtype(x.dtype);
      x.offset *= 2;
      for (int64_t& stride : x.strides) stride *= 2;
      x.strides[line] = 1;
    }
    return scan_with<Fold::kSum>(parts);
  }
  constexpr std::array kScans{scan_with<Fold::kSum>, scan_with<Fold::kProduct>,
                              scan_with<Fold::kMaximum>, scan_with<Fold::kMinimum>};
  kScans[static_cast<size_t>(task.fold)](task);
}

}  // namespace

void scan(const ScanTask& task) {
  const Access& input = task.operands[0];
  const Access& output = task.operands[1];
  const DType dtype = output.dtype;
  const DType work = is_floating(dtype) ? compute_dtype(dtype) : dtype == uint64 ? uint64 : int64;
  if (input.dtype == work && dtype == work) return scan_directly(task);

  // The elements are cast into the output, and scanned there or in a wider copy.
  ScanTask in_place = task;
  run_copy(backend(), task.shape, input, output);
  const Tensor wider =
      dtype == work ? Tensor() : allocate_tensor("scan", task.shape, work, backend());
  in_place.operands[0] = in_place.operands[1] =
      dtype == work ? output : Access::of(wider, task.shape);
  if (dtype != work) run_copy(backend(), task.shape, output, in_place.operands[0]);
  scan_directly(in_place);
  if (dtype != work) run_copy(backend(), task.shape, in_place.operands[1], output);
}

}  // namespace numweft::cpu
