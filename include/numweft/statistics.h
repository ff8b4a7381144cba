#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/creation.h"
#include "numweft/random.h"
#include "numweft/reductions.h"

namespace numweft {

struct QuantileOptions {
  Axes axis{};
  bool keepdims = false;
  /// "linear", "lower", "higher", "midpoint" or "nearest".
  std::string method = "linear";
};

// NaN wins. The axes of `q` come first in the result, and an array of them is read by the host.
NUMWEFT_API Tensor quantile(const Tensor& x, const Operand& q, const QuantileOptions& options = {});
NUMWEFT_API Tensor percentile(const Tensor& x, const Operand& q,
                              const QuantileOptions& options = {});
// These overloads take `q` from the host, and so can also be used inside `compile`.
NUMWEFT_API Tensor quantile(const Tensor& x, const std::vector<double>& q,
                            const QuantileOptions& options = {});
NUMWEFT_API Tensor percentile(const Tensor& x, const std::vector<double>& q,
                              const QuantileOptions& options = {});
NUMWEFT_API Tensor median(const Tensor& x, const ReduceOptions& options = {});

// These leave NaN out. Where nothing is left, the sum is 0 and the others are NaN.
NUMWEFT_API Tensor nansum(const Tensor& x, const SumOptions& options = {});
NUMWEFT_API Tensor nanmean(const Tensor& x, const ReduceOptions& options = {});
NUMWEFT_API Tensor nanmin(const Tensor& x, const ReduceOptions& options = {});
NUMWEFT_API Tensor nanmax(const Tensor& x, const ReduceOptions& options = {});

struct BincountOptions {
  std::optional<Tensor> weights{};
  int64_t minlength = 0;
};
/// How often each number from 0 on is found in a vector. It waits for the device.
NUMWEFT_API Tensor bincount(const Tensor& x, const BincountOptions& options = {});

struct HistogramOptions {
  /// How many equal bins, or their rising edges.
  std::variant<int64_t, Tensor> bins = 10;
  /// The range of equal bins. Unset, it is the range of the elements, and finding that waits for
  /// the device.
  std::optional<std::pair<double, double>> range{};
  bool density = false;
  std::optional<Tensor> weights{};
};
struct HistogramResult {
  Tensor hist;
  Tensor bin_edges;
};
/// A bin holds its left edge, and the last one its right edge too.
NUMWEFT_API HistogramResult histogram(const Tensor& a, const HistogramOptions& options = {});

struct CovarianceOptions {
  /// More variables.
  std::optional<Tensor> y{};
  /// Whether each row is a variable, or each column.
  bool rowvar = true;
  /// The divisor is the number of observations minus this.
  int64_t ddof = 1;
  /// How often each observation was made, and how much it is trusted.
  std::optional<Tensor> fweights{};
  std::optional<Tensor> aweights{};
};
NUMWEFT_API Tensor cov(const Tensor& m, const CovarianceOptions& options = {});
NUMWEFT_API Tensor corrcoef(const Tensor& x, const CovarianceOptions& options = {});

namespace stats {

struct MomentOptions {
  Axes axis = 0;
  /// If false, the statistic is corrected for the size of the sample.
  bool bias = true;
  bool keepdims = false;
  /// Whether 3 is subtracted from the kurtosis, so that a normal distribution gives 0.
  bool fisher = true;
};
NUMWEFT_API Tensor skew(const Tensor& a, const MomentOptions& options = {});
NUMWEFT_API Tensor kurtosis(const Tensor& a, const MomentOptions& options = {});

struct ModeResult {
  /// The least of the commonest values. All NaNs count as one value.
  Tensor mode;
  Tensor count;
};
struct ModeOptions {
  Axes axis = 0;
  bool keepdims = false;
};
NUMWEFT_API ModeResult mode(const Tensor& a, const ModeOptions& options = {});

/// Quasi-Monte Carlo: points that fill the unit cube more evenly than random ones. Only one thread
/// may use an engine at a time.
namespace qmc {

struct EngineOptions {
  bool scramble = true;
  std::optional<uint64_t> seed{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

class NUMWEFT_API Engine {
 public:
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;
  virtual ~Engine() = default;

  int64_t d() const { return d_; }
  int64_t num_generated() const { return position(); }
  /// The next `n` points, as rows.
  Tensor random(int64_t n = 1);
  void fast_forward(int64_t n);
  void reset() { position() = 0; }

 protected:
  Engine(const char* name, int64_t d, int64_t most_dimensions, const EngineOptions& options);
  /// Points `first` up to `first + n`, in float64 if that is the engine's dtype, and otherwise in
  /// float32.
  virtual Tensor points(int64_t first, int64_t n) const = 0;

  bool scrambles() const { return scrambles_; }
  uint64_t seed() const { return seed_; }
  const CreationOptions& floats() const { return floats_; }

 private:
  /// The index of the next point. While a function is traced this refers to a copy, so that tracing
  /// consumes no points.
  int64_t& position() const;

  const char* name_;
  int64_t d_;
  bool scrambles_;
  uint64_t seed_;
  CreationOptions floats_;
  mutable int64_t position_ = 0;
  mutable int64_t traced_position_ = 0;
  /// The level of the trace that `traced_position_` belongs to.
  mutable uint64_t trace_level_ = 0;
};

/// With Joe and Kuo's direction numbers, for up to 1,111 dimensions.
class NUMWEFT_API Sobol final : public Engine {
 public:
  explicit Sobol(int64_t d, const EngineOptions& options = {});

 private:
  Tensor points(int64_t first, int64_t n) const override;

  /// A lookup table with the contribution to a point of each value of each byte of the point's
  /// index.
  Tensor table_;
};

/// For up to 1,111 dimensions.
class NUMWEFT_API Halton final : public Engine {
 public:
  explicit Halton(int64_t d, const EngineOptions& options = {});

 private:
  Tensor points(int64_t first, int64_t n) const override;
};

/// Each call of `random` has one point in each of `n` slices of every axis.
class NUMWEFT_API LatinHypercube final : public Engine {
 public:
  explicit LatinHypercube(int64_t d, const EngineOptions& options = {});

 private:
  Tensor points(int64_t first, int64_t n) const override;
};

}  // namespace qmc
}  // namespace stats
}  // namespace numweft
