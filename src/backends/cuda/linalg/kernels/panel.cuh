#pragma once

// What the kernels of panel steps share. Each is compiled for one `Element`, float or double.

#include "panel_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::PanelProblem;

constexpr bool kIsSingle = sizeof(Element) == 4;
constexpr u32 kAllLanes = ~0U;

/// Hides how a pointer was worked out. Otherwise the compiler works it out again at each of its
/// conditional uses, behind a branch.
template <class T>
NUMWEFT_DEVICE T* settled(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

/// Calls `visit` with a slot's number as a constant, so that it can index registers.
template <int kEnd, int kBegin = 0>
NUMWEFT_DEVICE void with_slot(int slot, const auto& visit) {
  if constexpr (kEnd - kBegin == 1) {
    visit(kBegin);
  } else if (constexpr int kMiddle = (kBegin + kEnd) / 2; slot < kMiddle) {
    with_slot<kMiddle, kBegin>(slot, visit);
  } else {
    with_slot<kEnd, kMiddle>(slot, visit);
  }
}

template <int kCount>
NUMWEFT_DEVICE void copy_row(Element* to, const Element (&row)[kCount]) {
#pragma unroll
  for (int c = 0; c < kCount; ++c) to[c] = row[c];
}

/// A row or column of a matrix.
struct Line {
  char* start;
  int step;

  NUMWEFT_DEVICE Element& operator[](int i) const {
    char* const place = start + i64{i} * step;
    __builtin_assume(__isGlobal(place));
    return *reinterpret_cast<Element*>(place);
  }
};

/// One matrix of the stack.
class Panel {
 public:
  NUMWEFT_DEVICE Panel(const PanelProblem& problem, int item)
      : problem_(problem),
        item_(item),
        start_(settled(static_cast<char*>(problem.panel) +
                       item * problem.matrix_stride * i64{sizeof(Element)})) {}

  NUMWEFT_DEVICE Line row(int r) const {
    return {settled(start_ + i64{r} * problem_.row_step), problem_.column_step};
  }
  NUMWEFT_DEVICE Line column(int c) const {
    return {settled(start_ + i64{c} * problem_.column_step), problem_.row_step};
  }
  NUMWEFT_DEVICE Element& operator()(int r, int c) const { return column(c)[r]; }
  template <class T>
  NUMWEFT_DEVICE T& side(int i) const {
    return static_cast<T*>(
        problem_.side)[item_ * problem_.side_matrix_stride + i * problem_.side_stride];
  }

 private:
  const PanelProblem& problem_;
  int item_;
  char* start_;
};

/// The bits of the magnitude, which order like it. NaN is the largest.
NUMWEFT_DEVICE u64 size_of(float x) { return __float_as_uint(x) & ~0U >> 1; }
NUMWEFT_DEVICE u64 size_of(double x) { return __double_as_longlong(x) & ~0ULL >> 1; }
NUMWEFT_DEVICE int top_bits(Element x) { return size_of(x) >> (kIsSingle ? 0 : 32); }

/// The power of two of a number with these top bits, clamped so that it and its inverse are normal.
class PowerOfTwo {
 public:
  NUMWEFT_DEVICE explicit PowerOfTwo(int bits)
      : bits_(min(max(bits & -kLeast, kLeast), kTwiceOne - kLeast)) {}

  NUMWEFT_DEVICE Element value() const { return from(bits_); }
  NUMWEFT_DEVICE Element inverse() const { return from(kTwiceOne - bits_); }

 private:
  static constexpr int kLeast = kIsSingle ? 1 << 23 : 1 << 20;
  static constexpr int kTwiceOne = kIsSingle ? 0x7F000000 : 0x7FE00000;

  NUMWEFT_DEVICE static Element from(int bits) {
    return kIsSingle ? Element(__int_as_float(bits)) : Element(__hiloint2double(bits, 0));
  }

  int bits_;
};

// These take numbers far from the ends of the range. Unlike a division or `sqrt` they have no
// branch, so other work can overlap them. They are accurate to about one unit.

NUMWEFT_DEVICE float quick_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return fmaf(fmaf(-x, y, 1), y, y);
}
NUMWEFT_DEVICE double quick_reciprocal(double x) {
  double y;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
  const double error = fma(-x, y, 1.0);
  return fma(fma(error, error, error), y, y);
}
NUMWEFT_DEVICE float quick_inverse_root(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return fmaf(fmaf(-x * y, y, 1), 0.5F * y, y);
}
NUMWEFT_DEVICE double quick_inverse_root(double x) {
  double y;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
  const double error = fma(-x * y, y, 1.0);
  return fma(fma(error, 0.375, 0.5), error * y, y);
}

/// The square root of `x`, given its inverse.
NUMWEFT_DEVICE Element root_from(Element x, Element inverse) {
  const Element rough = x * inverse;
  return fma(fma(-rough, rough, x), Element(0.5) * inverse, rough);
}

/// `x / divisor`, given the reciprocal. A step of Newton's method makes it as accurate as a
/// division.
NUMWEFT_DEVICE Element quotient(Element x, Element divisor, Element reciprocal) {
  const Element rough = x * reciprocal;
  return fma(fma(-rough, divisor, x), reciprocal, rough);
}

/// The Householder reflector I - tau v vᵀ that turns a column into `diagonal` and zeros. Under the
/// column's first element, v is the column times `factor`.
struct Reflector {
  Element tau = 0;
  Element factor = 0;
  Element diagonal = 0;

  Reflector() = default;
  /// `below` is the sum of the squares under `first`.
  NUMWEFT_DEVICE Reflector(Element first, Element below) : diagonal(first) {
    if (below == 0) return;
    const Element squares = fma(first, first, below);
    const Element inverse = quick_inverse_root(squares);
    const Element length = root_from(squares, inverse);
    const Element sum = fabs(first) + length;
    const Element size = quick_reciprocal(sum);
    tau = quotient(sum, length, inverse);
    factor = first < 0 ? -size : size;
    diagonal = first < 0 ? length : -length;
  }
};

/// Sums each of `x` over the warp, and returns the sum of `x[lane * kCount / 32]`. Each shuffle
/// halves the values that a lane has, so there are far fewer than for separate sums.
template <int kCount>
NUMWEFT_DEVICE Element warp_sums(Element (&x)[kCount]) {
#pragma unroll
  for (int span = 16, half = kCount / 2; span > 0; span /= 2, half /= 2) {
    const bool is_upper = (threadIdx.x & span) != 0;
    if (half == 0) x[0] += __shfl_xor_sync(kAllLanes, x[0], span);
#pragma unroll
    for (int k = 0; k < half; ++k) {
      x[k] = (is_upper ? x[k + half] : x[k]) +
             __shfl_xor_sync(kAllLanes, is_upper ? x[k] : x[k + half], span);
    }
  }
  return x[0];
}
