#pragma once

// Twiddle factors and other tables that transforms of one length share. A table is computed on the
// host in double precision, and the most recently used ones are cached on their devices.

#include <complex>

#include "base/function_ref.h"
#include "numweft/tensor.h"
#include "primitives/fft.h"

namespace numweft::fft {

/// The table that the literal `kind` and `n` name, with the complex dtype and the device of `like`.
/// `make` gives it on the CPU.
Tensor cached_table(const char* kind, int64_t n, const Tensor& like, FunctionRef<Tensor()> make);

/// A complex128 vector on the CPU, with `element(i)` at each i.
Tensor tabulate(int64_t count, FunctionRef<std::complex<double>(int64_t)> element);

}  // namespace numweft::fft
