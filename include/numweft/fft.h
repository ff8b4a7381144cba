#pragma once

// Fourier transforms of any length, in O(n log n). They take NumPy's arguments. Narrow floats
// become float32, and integers the default float.

#include <optional>
#include <string>

#include "numweft/creation.h"
#include "numweft/tensor.h"

namespace numweft::fft {

struct FftOptions {
  /// The length of the signal, to which the input is cut or padded with zeros.
  std::optional<int64_t> n{};
  int64_t axis = -1;
  /// Which direction divides by n: "backward", "forward", or "ortho" for its root in both.
  std::string norm = "backward";
};

NUMWEFT_API Tensor fft(const Tensor& x, const FftOptions& options = {});
NUMWEFT_API Tensor ifft(const Tensor& x, const FftOptions& options = {});
/// The FFT of a real signal. It returns the n / 2 + 1 terms that are not redundant.
NUMWEFT_API Tensor rfft(const Tensor& x, const FftOptions& options = {});
NUMWEFT_API Tensor irfft(const Tensor& x, const FftOptions& options = {});
/// The FFT of a signal with Hermitian symmetry, given its first half. The spectrum is real.
NUMWEFT_API Tensor hfft(const Tensor& x, const FftOptions& options = {});
NUMWEFT_API Tensor ihfft(const Tensor& x, const FftOptions& options = {});
/// The Walsh-Hadamard transform in natural order, for a length that is a power of two.
NUMWEFT_API Tensor fwht(const Tensor& x, const FftOptions& options = {});

struct FftnOptions {
  /// A length for each axis. -1 is the input's.
  std::optional<Dims> s{};
  /// Unset, these are as many last axes as `s` has, or else all axes, or the last two for `fft2`
  /// and its like.
  std::optional<Dims> axes{};
  std::string norm = "backward";
};

NUMWEFT_API Tensor fftn(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor ifftn(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor rfftn(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor irfftn(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor fft2(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor ifft2(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor rfft2(const Tensor& x, const FftnOptions& options = {});
NUMWEFT_API Tensor irfft2(const Tensor& x, const FftnOptions& options = {});

struct DctOptions {
  /// From 1 to 4, as SciPy numbers them.
  int64_t type = 2;
  std::optional<int64_t> n{};
  int64_t axis = -1;
  std::string norm = "backward";
  /// Whether the end terms are weighted to make the matrix orthogonal. Unset, they are for "ortho".
  std::optional<bool> orthogonalize{};
};

// The discrete cosine and sine transforms.
NUMWEFT_API Tensor dct(const Tensor& x, const DctOptions& options = {});
NUMWEFT_API Tensor idct(const Tensor& x, const DctOptions& options = {});
NUMWEFT_API Tensor dst(const Tensor& x, const DctOptions& options = {});
NUMWEFT_API Tensor idst(const Tensor& x, const DctOptions& options = {});

struct DctnOptions {
  int64_t type = 2;
  std::optional<Dims> s{};
  std::optional<Dims> axes{};
  std::string norm = "backward";
  std::optional<bool> orthogonalize{};
};

NUMWEFT_API Tensor dctn(const Tensor& x, const DctnOptions& options = {});
NUMWEFT_API Tensor idctn(const Tensor& x, const DctnOptions& options = {});
NUMWEFT_API Tensor dstn(const Tensor& x, const DctnOptions& options = {});
NUMWEFT_API Tensor idstn(const Tensor& x, const DctnOptions& options = {});

struct FrequencyOptions {
  /// The time between samples.
  double d = 1;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

NUMWEFT_API Tensor fftfreq(int64_t n, const FrequencyOptions& options = {});
NUMWEFT_API Tensor rfftfreq(int64_t n, const FrequencyOptions& options = {});

/// Moves the frequency 0 to the middle.
NUMWEFT_API Tensor fftshift(const Tensor& x, const Axes& axes = {});
NUMWEFT_API Tensor ifftshift(const Tensor& x, const Axes& axes = {});

}  // namespace numweft::fft
