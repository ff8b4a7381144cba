// Histograms. Each element's bin is guessed as if the limits were evenly spaced, and is searched
// for only if the limits around that bin show the guess to be wrong.

#include <limits>
#include <mutex>
#include <vector>

#include "backends/cpu/index/lines.h"

namespace numweft::cpu {
namespace {

template <class T>
class Binner {
 public:
  explicit Binner(const Tensor& limits) : length_(static_cast<int32_t>(limits.size())) {
    using Limits = std::numeric_limits<T>;
    const auto* const given = static_cast<const T*>(limits.data());
    bounds_.reserve(length_ + 2);
    bounds_.push_back(Limits::lowest());
    bounds_.insert(bounds_.end(), given, given + length_);
    bounds_.push_back(Limits::max());
    low_ = static_cast<Real>(given[0]);
    scale_ = static_cast<Real>(length_ - 1) / (static_cast<Real>(given[length_ - 1]) - low_);
  }

  void count(const T* elements, int64_t size, int64_t* bins) const {
    constexpr int64_t kBlock = 256;
    const T* const bounds = bounds_.data();
    std::array<int32_t, kBlock> guesses;
    for (int64_t first = 0; first < size; first += kBlock) {
      const T* const block = elements + first;
      const int64_t count = std::min(kBlock, size - first);
      guess(block, count, guesses.data());
      for (int64_t i = 0; i < count; ++i) {
        const int32_t bin = guesses[i];
        ++bins[bounds[bin] <= block[i] && block[i] < bounds[bin + 1] ? bin : search(block[i])];
      }
    }
  }

 private:
  using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;

  void guess(const T* elements, int64_t count, int32_t* guesses) const {
    // A float may round a large length up.
    const auto highest = static_cast<Real>(std::min(length_, 1 << 24));
    const Real low = low_;
    const Real scale = scale_;
    for (int64_t i = 0; i < count; ++i) {
      const Real place = (static_cast<Real>(elements[i]) - low) * scale + 1;
      // In this form, NaN becomes 0.
      const Real positive = place > 0 ? place : 0;
      guesses[i] = static_cast<int32_t>(positive < highest ? positive : highest);
    }
  }

  /// NaN is below no limit, so it goes to the last bin.
  int32_t search(T x) const {
    int32_t found = 0;
    for (int32_t choices = length_ + 1; choices > 1; choices -= choices / 2)
      found += choices / 2 & -static_cast<int32_t>(!(x < bounds_[found + choices / 2]));
    return found;
  }

  int32_t length_;
  /// The limits, between the least and the greatest finite number.
  std::vector<T> bounds_;
  Real low_;
  Real scale_;
};

template <class T>
void count_all(const IndexTask& task) {
  const Binner<T> binner(*task.limits);
  const auto* const elements =
      reinterpret_cast<const T*>(task.operands[IndexTask::kOffsets].address());
  auto* const totals = reinterpret_cast<int64_t*>(task.operands[IndexTask::kIndexed].address());
  const int64_t count = element_count(task.shape);
  std::mutex mutex;
  parallel_ranges(count, std::max(kGrainSize / 4, 4 * task.offset_limit),
                  [&](int64_t begin, int64_t end) {
                    if (end - begin == count) return binner.count(elements, count, totals);
                    std::vector<int64_t> bins(task.offset_limit);
                    binner.count(elements + begin, end - begin, bins.data());
                    const std::lock_guard lock(mutex);
                    std::transform(bins.begin(), bins.end(), totals, totals, std::plus());
                  });
}

}  // namespace

void count_in_bins(const IndexTask& task) {
  switch (task.limits->dtype()) {
    case float32: return count_all<float>(task);
    case float64: return count_all<double>(task);
    case int64: return count_all<int64_t>(task);
    default: return count_all<uint64_t>(task);
  }
}

}  // namespace numweft::cpu
