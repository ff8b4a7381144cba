// Eigenvalues and singular values, by reduction to a band. The QR iteration finds the band's
// values, and the vectors of a small one. Divide and conquer finds those of a large one.

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/band_merging.h"
#include "core/strided_copy.h"
#include "primitives/linalg/spectrum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/spectrum_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/linalg/band_reduction-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// Accumulates a matrix of eigenvectors or singular vectors, from reflectors and then rotations.
/// These act on columns, so strips of rows are independent, and each takes many of them while it is
/// in one thread's cache.
template <class T>
class Basis {
 public:
  explicit Basis(const Reflectors<T>& reflectors)
      : side_(reflectors.side),
        strips_(ceil_div(side_, kHeight)),
        matrix_(kHeight, strips_ * side_) {
    for (int64_t i = 0; i < side_; ++i) matrix_[i / kHeight * side_ + i].set(i % kHeight, 1);
    each_strip(side_ * side_, [&](Pack<T>* strip) HWY_ATTR {
      for (int64_t k = 0; k < std::ssize(reflectors.taus); ++k) {
        if (reflectors.taus[k] == T()) continue;
        reflect(strip, k + reflectors.offset, reflectors.vectors[k], reflectors.taus[k]);
      }
    });
  }

  void rotate(int64_t first, std::span<const RealRotation> rotations) {
    constexpr size_t kMostWaiting = 1 << 15;
    sweeps_.emplace_back(first, first + std::ssize(rotations));
    const size_t before = waiting_.size();
    waiting_.resize(before + rotations.size());
    std::ranges::transform(rotations, &waiting_[before], [](const RealRotation& each) {
      return std::pair<Real, Real>(each.cosine, each.sine);
    });
    if (waiting_.size() >= kMostWaiting) catch_up();
  }

  /// Writes the columns in that order to a contiguous matrix, each with the sign of its `signs`.
  void write(T* out, const std::vector<int64_t>& order, const std::vector<double>* signs) {
    catch_up();
    for (int64_t i = 0; i < side_; ++i) {
      for (const int64_t j : order) {
        const T element = matrix_[i / kHeight * side_ + j].get(i % kHeight);
        *out++ = signs != nullptr && (*signs)[j] < 0 ? -element : element;
      }
    }
  }

 private:
  using Real = Pack<T>::Real;
  using Vector = hn::Vec<typename Pack<T>::Tag>;
  /// So many independent vectors hide the latency of each rotation, which depends on the one
  /// before.
  static constexpr int kVectors = 4;
  static constexpr int kPacks = kVectors / Pack<T>::kParts;
  static constexpr int64_t kHeight = kPacks * Pack<T>::kLanes;

  void each_strip(int64_t work, const auto& visit) const {
    parallel_ranges(strips_, ceil_div(kGrainSize / 8, work + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) visit(matrix_[i * side_].packs);
    });
  }

  void reflect(Pack<T>* strip, int64_t top, Column<T> u, T tau) const {
    const int64_t side = side_;
    std::array<Pack<T>, kPacks> along;
    along.fill(Pack<T>::all(0));
    for (int64_t j = top; j < side; ++j) {
      const auto element = Pack<T>::all(u.get(j));
      for (int i = 0; i < kPacks; ++i) along[i].add_product(strip[j * kPacks + i], element);
    }
    for (Pack<T>& sum : along)
      sum.add_product(std::exchange(sum, Pack<T>::all(0)), Pack<T>::all(-tau));
    for (int64_t j = top; j < side; ++j) {
      const auto element = Pack<T>::all(u.get(j));
      for (int i = 0; i < kPacks; ++i)
        strip[j * kPacks + i].template add_product<true>(element, along[i]);
    }
  }

  void catch_up() {
    each_strip(std::ssize(waiting_), [&](Pack<T>* strip) HWY_ATTR {
      const std::pair<Real, Real>* next = waiting_.data();
      for (const auto& [first, last] : sweeps_) {
        Vector* column = strip[first * kPacks].parts;
        Vector x[kVectors];  // NOLINT(modernize-avoid-c-arrays): a template would drop attributes
        for (int i = 0; i < kVectors; ++i) x[i] = column[i];
        for (const auto* const end = next + (last - first); next < end;
             ++next, column += kVectors) {
          const Vector cosine = hn::Set(typename Pack<T>::Tag(), next->first);
          const Vector sine = hn::Set(typename Pack<T>::Tag(), next->second);
          for (int i = 0; i < kVectors; ++i) {
            const Vector y = column[kVectors + i];
            column[i] = hn::MulAdd(cosine, x[i], hn::Mul(sine, y));
            x[i] = hn::NegMulAdd(sine, x[i], hn::Mul(cosine, y));
          }
        }
        for (int i = 0; i < kVectors; ++i) column[i] = x[i];
      }
    });
    sweeps_.clear();
    waiting_.clear();
  }

  int64_t side_;
  int64_t strips_;
  /// The columns of one strip, and then those of the next.
  PackedMatrix<T> matrix_;
  /// The first and the last column of each deferred sweep.
  std::vector<std::pair<int64_t, int64_t>> sweeps_;
  std::vector<std::pair<Real, Real>> waiting_;
};

/// Copies one matrix of the stack into packs. Returns false if an element is not finite.
template <class T>
bool load(const Tensor& matrices, int64_t item, const PackedMatrix<T>& to) {
  const Dims& strides = matrices.strides();
  const int64_t side = matrices.shape()[1];
  const T* const from = reinterpret_cast<const T*>(address_of(matrices)) + item * strides[0];
  if constexpr (Pack<T>::kParts == 1) {
    strided_copy({reinterpret_cast<std::byte*>(to[0].packs), to.height() * Pack<T>::kLanes, 1},
                 {address_of(matrices) + item * strides[0] * sizeof(T), strides[2], strides[1]},
                 side, side, sizeof(T));
  }
  // Zero times a finite number is zero.
  auto zeros = Pack<T>::all(0);
  for (int64_t j = 0; j < side; ++j) {
    for (int64_t i = 0; Pack<T>::kParts == 2 && i < side; ++i)
      to[j].set(i, from[i * strides[1] + j * strides[2]]);
    auto column = Pack<T>::all(0);
    for (int64_t i = 0; i < to.height(); ++i) column.add_product(to[j].packs[i], Pack<T>::all(0));
    zeros.add(column);
  }
  return zeros.total() == T();
}

template <class T>
T* item_of(const Tensor& x, int64_t item) {
  return reinterpret_cast<T*>(address_of(x)) + item * x.strides()[0];
}

/// Writes one side's reflectors, and the band's vectors in that order. Both become rows.
template <class T>
void write_factored(const Reflectors<T>& reflectors, const Scratch& vectors,
                    const std::vector<int64_t>& order, const Tensor& to,
                    const Spectrum::Reflectors& packed, int64_t item) {
  const int64_t side = reflectors.side;
  std::copy_n(reflectors.taus.begin(), side - reflectors.offset, item_of<T>(packed.tau, item));
  parallel_ranges(side, ceil_div(kGrainSize, side), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t j = begin; j < end; ++j) {
      std::copy_n(reinterpret_cast<const Pack<T>::Real*>(vectors.data()) + order[j] * side, side,
                  item_of<T>(to, item) + j * side);
      T* const column = item_of<T>(packed.vectors, item) + j * side;
      const Column<T> u = reflectors.vectors[j];
      if constexpr (Pack<T>::kParts == 1) {
        std::copy_n(reinterpret_cast<const T*>(u.packs), side, column);
      } else {
        for (int64_t i = 0; i < side; ++i) column[i] = u.get(i);
      }
    }
  });
}

template <class T>
bool decompose(const SpectrumTask& task, const Spectrum& result, int64_t item) {
  using Real = Pack<T>::Real;
  const int64_t side = task.matrices.shape()[1];
  const bool has_right = task.wants_vectors && !task.is_hermitian;
  Real* const values = reinterpret_cast<Real*>(address_of(result.values)) + item * side;
  const auto matrix_in = [&](const Tensor& x) {
    return reinterpret_cast<T*>(address_of(x)) + item * side * side;
  };

  Reflectors<T> on_left(side, task.is_hermitian ? 1 : 0);
  if (!load(task.matrices, item, on_left.vectors)) {
    constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
    std::fill_n(values, side, kNan);
    if (task.wants_vectors) std::fill_n(matrix_in(result.left), side * side, kNan);
    if (has_right) std::fill_n(matrix_in(result.right), side * side, kNan);
    for (const auto& each : {result.left_reflectors, result.right_reflectors}) {
      if (!each) continue;
      std::fill_n(matrix_in(each->vectors), side * side, 0);
      std::fill_n(item_of<T>(each->tau, item), each->tau.shape()[1], 0);
    }
    return true;
  }
  Reflectors<T> on_right(task.is_hermitian ? 0 : side, 1);
  Band band = task.is_hermitian ? tridiagonalize(on_left) : bidiagonalize(on_left, on_right);

  const auto sort_values = [&] {
    const auto value = [&](int64_t j) {
      return task.is_hermitian ? band.diagonal[j] : std::abs(band.diagonal[j]);
    };
    std::vector<int64_t> order(side);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t j) {
      return std::pair(task.is_hermitian ? value(j) : -value(j), j);
    });
    for (int64_t j = 0; j < side; ++j) values[j] = static_cast<Real>(value(order[j]));
    return order;
  };
  if (result.left_reflectors) {
    const int64_t bytes = side * side * sizeof(Real);
    Scratch left = Scratch::counted(bytes);
    Scratch right = Scratch::counted(has_right ? bytes : 0);
    parallel_ranges(bytes, 4 * kGrainSize, [&](int64_t begin, int64_t end) {
      std::memset(left.data() + begin, 0, end - begin);
      if (has_right) std::memset(right.data() + begin, 0, end - begin);
    });
    // The results are not written until the end, and so serve as working memory.
    const auto side_of = [&](Scratch& vectors, const Tensor& result_vectors) {
      const auto square = [&](Storage* storage, int64_t offset) {
        return Matrices{storage, result.values.dtype(), offset, {}, side, 1};
      };
      const int64_t first = item * side * side * Pack<T>::kParts;
      return BandVectors{square(&vectors, 0),
                         square(result_vectors.internal().storage.get(), first),
                         square(result.left_reflectors->vectors.internal().storage.get(), first)};
    };
    const BandVectors of_right = side_of(right, has_right ? result.right : result.left);
    if (!divide_and_conquer(band, side_of(left, result.left), has_right ? &of_right : nullptr))
      return false;
    const std::vector<int64_t> order = sort_values();
    write_factored(on_left, left, order, result.left, *result.left_reflectors, item);
    if (has_right)
      write_factored(on_right, right, order, result.right, *result.right_reflectors, item);
    return true;
  }

  std::optional<Basis<T>> left;
  std::optional<Basis<T>> right;
  if (task.wants_vectors) left.emplace(on_left);
  if (has_right) right.emplace(on_right);
  const auto follow = [&](const Sweep& sweep) {
    if (left) left->rotate(sweep.first, sweep.left);
    if (right) right->rotate(sweep.first, sweep.right);
  };
  if (!diagonalize(band, task.is_hermitian, std::numeric_limits<Real>::epsilon(), follow))
    return false;
  const std::vector<int64_t> order = sort_values();
  if (left) left->write(matrix_in(result.left), order, nullptr);
  if (right) right->write(matrix_in(result.right), order, &band.diagonal);
  return true;
}

}  // namespace

bool decompose_item(const SpectrumTask& task, const Spectrum& result, int64_t item) {
  switch (task.matrices.dtype()) {
    case float32: return decompose<float>(task, result, item);
    case float64: return decompose<double>(task, result, item);
    case complex64: return decompose<std::complex<float>>(task, result, item);
    default: return decompose<std::complex<double>>(task, result, item);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(decompose_item);

std::optional<Spectrum> spectrum(const SpectrumTask& task) {
  const Dims& shape = task.matrices.shape();
  const DType dtype = task.matrices.dtype();
  // Larger matrices overflow the caches, and the blocked algorithms in linalg are then as fast.
  if (shape[1] > 2048) return std::nullopt;
  // Up to this size, rotating the vectors is as fast as divide and conquer.
  constexpr int64_t kMostRotated = 32;
  Spectrum result{
      allocate_tensor("spectrum", {shape[0], 1, shape[1]}, real_dtype(dtype), backend())};
  if (task.wants_vectors) result.left = allocate_tensor("spectrum", shape, dtype, backend());
  if (task.wants_vectors && !task.is_hermitian)
    result.right = allocate_tensor("spectrum", shape, dtype, backend());
  if (task.wants_vectors && shape[1] > kMostRotated) {
    const auto reflectors = [&](int64_t count) {
      return Spectrum::Reflectors{
          allocate_tensor("spectrum", shape, dtype, backend()),
          allocate_tensor("spectrum", {shape[0], count, 1}, dtype, backend())};
    };
    result.left_reflectors = reflectors(shape[1] - (task.is_hermitian ? 1 : 0));
    if (!task.is_hermitian) result.right_reflectors = reflectors(shape[1] - 1);
  }
  std::vector<uint8_t> has_converged(shape[0]);
  parallel_ranges(
      shape[0], ceil_div(kGrainSize / 64, shape[1] * shape[1]), [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item)
          has_converged[item] = HWY_DYNAMIC_DISPATCH(decompose_item)(task, result, item);
      });
  if (const auto failed = std::ranges::find(has_converged, 0); failed != has_converged.end())
    result.unconverged = failed - has_converged.begin();
  return result;
}

}  // namespace numweft::cpu
#endif
