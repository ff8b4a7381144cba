#include "backends/cpu/conv/tile_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/tile_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/tile_kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Plain {
  using Sum = T;
  using Vector = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    return hn::MulAdd(a, b, sums);
  }
};

template <class T>
void run(TileKind kind, int width, const TileTask& task) {
  switch (kind) {
    case TileKind::kBroadcastA: return run_width<Plain<T>, TileKind::kBroadcastA>(width, task);
    case TileKind::kBroadcastB: return run_width<Plain<T>, TileKind::kBroadcastB>(width, task);
    case TileKind::kDots: return run_width<Plain<T>, TileKind::kDots>(width, task);
    case TileKind::kGroups: return run_width<Plain<T>, TileKind::kGroups>(width, task);
    case TileKind::kGroupsOfFilters:
      return run_width<Plain<T>, TileKind::kGroupsOfFilters>(width, task);
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector
template <class T, int kTaps, int kPixels>
HWY_INLINE void slide_strip(const LineTask& task, const T* a, T* c) {
  const hn::ScalableTag<T> tag;
  using Vector = typename Plain<T>::Vector;
  Vector sums[kPixels];
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = hn::Zero(tag);
  for (const OffsetPair& line : task.lines.depth) {
    Vector weights[kTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap)
      weights[tap] = hn::LoadU(
          tag, static_cast<const T*>(task.lines.b) + line.in_other + tap * task.lines.b_step);
    const T* from = a + line.in_a;
#pragma GCC unroll 32
    for (int i = 0; i < kPixels + kTaps - 1; ++i, from += task.a_step) {
      // Otherwise the compiler keeps an offset for each pixel, in more registers than there are.
      asm("" : "+r"(from));
      const Vector pixel = hn::LoadU(tag, from);
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap) {
        if (i >= tap && i - tap < kPixels)
          sums[i - tap] = hn::MulAdd(pixel, weights[tap], sums[i - tap]);
      }
    }
  }
  const bool is_whole = task.lines.last_lanes == static_cast<int64_t>(hn::Lanes(tag));
#pragma GCC unroll 16
  for (int i = 0; i < kPixels; ++i, c += task.lines.c_step)
    is_whole ? hn::StoreU(sums[i], tag, c) : hn::StoreN(sums[i], tag, c, task.lines.last_lanes);
}
// NOLINTEND(modernize-avoid-c-arrays)

/// The last strip of a line overlaps the one before.
template <class T, int kTaps>
HWY_NOINLINE void slide_lines(const LineTask task) {
  for (const OffsetPair& line : task.lines.rows) {
    for (int64_t done = 0; done < task.length; done += kShortestLine) {
      const int64_t x = std::min(done, task.length - kShortestLine);
      slide_strip<T, kTaps, kShortestLine>(
          task, static_cast<const T*>(task.lines.a) + line.in_a + x * task.a_step,
          static_cast<T*>(task.lines.c) + line.in_other + x * task.lines.c_step);
    }
  }
}

template <class T>
void slide(const LineTask& task) {
  task.taps == 3   ? slide_lines<T, 3>(task)
  : task.taps == 5 ? slide_lines<T, 5>(task)
                   : slide_lines<T, 7>(task);
}

}  // namespace

TileKernels find_tile_kernels(DType dtype) {
  if (dtype == float32) return {HWY_LANES(float), kWidest, run<float>, slide<float>};
  return {HWY_LANES(double), kWidest, run<double>, slide<double>};
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_tile_kernels);

TileKernels tile_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_tile_kernels)(dtype); }

}  // namespace numweft::cpu
#endif
