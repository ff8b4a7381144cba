#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "numweft/core/export.h"
#include "numweft/tensor.h"

namespace numweft::random {

struct DrawOptions {
  /// A real floating dtype of 16 bits or more. Unset, that of the parameters, or the default.
  std::optional<DType> dtype{};
};

/// The shape of a draw. Unset, it is that of the parameters together.
struct Size {
  Size() = default;
  Size(std::initializer_list<int64_t> sizes) : shape(sizes) {}
  Size(const Dims& sizes) : shape(sizes) {}
  Size(const std::optional<Dims>& sizes) : shape(sizes) {}

  std::optional<Dims> shape;
};

struct IntegerOptions {
  DType dtype = int64;
  /// Whether `high` itself may be drawn.
  bool endpoint = false;
};

struct ChoiceOptions {
  bool replace = true;
  /// The probability of each item.
  std::optional<Tensor> p{};
  int64_t axis = 0;
};

/// A Philox 4x32-10 generator, with NumPy's distributions. One seed and sequence of calls gives the
/// same integers and uniform numbers on every device. Copies share their position, and threads may
/// draw at once.
///
/// A parameter may be an array on the generator's device. One out of range is a ValueError, which
/// an array on a GPU raises when the result is read.
class NUMWEFT_API Generator {
 public:
  Generator(uint64_t seed, Device device);

  /// The generator's whole state, which determines all its future numbers.
  struct Position {
    uint64_t seed;
    uint64_t draws;
    uint64_t children;
  };
  /// Resumes from a saved position. The new generator shares no state with the one that it came
  /// from.
  Generator(const Position& position, Device device);
  Position position() const;

  Device device() const { return device_; }
  /// Generators whose numbers are independent of this one's, and of each other's.
  std::vector<Generator> spawn(int64_t count);

  /// Uniform on [0, 1).
  Tensor random(const Dims& size = {}, const DrawOptions& options = {});
  Tensor standard_normal(const Dims& size = {}, const DrawOptions& options = {});
  /// `loc` and `scale` are the mean and the standard deviation.
  Tensor normal(const Operand& loc = 0, const Operand& scale = 1, const Size& size = {},
                const DrawOptions& options = {});
  Tensor uniform(const Operand& low = 0, const Operand& high = 1, const Size& size = {},
                 const DrawOptions& options = {});
  Tensor exponential(const Operand& scale = 1, const Size& size = {},
                     const DrawOptions& options = {});
  Tensor laplace(const Operand& loc = 0, const Operand& scale = 1, const Size& size = {},
                 const DrawOptions& options = {});
  Tensor gamma(const Operand& shape, const Operand& scale = 1, const Size& size = {},
               const DrawOptions& options = {});
  Tensor beta(const Operand& a, const Operand& b, const Size& size = {},
              const DrawOptions& options = {});
  Tensor chisquare(const Operand& df, const Size& size = {}, const DrawOptions& options = {});
  Tensor standard_t(const Operand& df, const Size& size = {}, const DrawOptions& options = {});
  Tensor f(const Operand& dfnum, const Operand& dfden, const Size& size = {},
           const DrawOptions& options = {});
  Tensor standard_cauchy(const Dims& size = {}, const DrawOptions& options = {});
  Tensor lognormal(const Operand& mean = 0, const Operand& sigma = 1, const Size& size = {},
                   const DrawOptions& options = {});
  Tensor gumbel(const Operand& loc = 0, const Operand& scale = 1, const Size& size = {},
                const DrawOptions& options = {});
  Tensor logistic(const Operand& loc = 0, const Operand& scale = 1, const Size& size = {},
                  const DrawOptions& options = {});
  Tensor rayleigh(const Operand& scale = 1, const Size& size = {}, const DrawOptions& options = {});
  Tensor pareto(const Operand& a, const Size& size = {}, const DrawOptions& options = {});
  Tensor power(const Operand& a, const Size& size = {}, const DrawOptions& options = {});
  Tensor weibull(const Operand& a, const Size& size = {}, const DrawOptions& options = {});
  Tensor triangular(const Operand& left, const Operand& mode, const Operand& right,
                    const Size& size = {}, const DrawOptions& options = {});
  Tensor wald(const Operand& mean, const Operand& scale, const Size& size = {},
              const DrawOptions& options = {});
  Tensor vonmises(const Operand& mu, const Operand& kappa, const Size& size = {},
                  const DrawOptions& options = {});
  Tensor noncentral_chisquare(const Operand& df, const Operand& nonc, const Size& size = {},
                              const DrawOptions& options = {});
  Tensor noncentral_f(const Operand& dfnum, const Operand& dfden, const Operand& nonc,
                      const Size& size = {}, const DrawOptions& options = {});

  Tensor integers(const Operand& low, const Operand& high, const Size& size = {},
                  const IntegerOptions& options = {});
  /// The result's dtype is bool.
  Tensor bernoulli(const Operand& p = 0.5, const Size& size = {});
  Tensor poisson(const Operand& lam = 1, const Size& size = {});
  Tensor binomial(const Operand& n, const Operand& p, const Size& size = {});
  Tensor negative_binomial(const Operand& n, const Operand& p, const Size& size = {});
  Tensor geometric(const Operand& p, const Size& size = {});
  Tensor logseries(const Operand& p, const Size& size = {});
  Tensor zipf(const Operand& a, const Size& size = {});
  Tensor hypergeometric(const Operand& ngood, const Operand& nbad, const Operand& nsample,
                        const Size& size = {});

  // The last axis of these parameters is that of the outcomes, and `size` leaves it out.
  Tensor categorical(const Tensor& p, const Size& size = {});
  /// Like `categorical`, from logits: the logarithms of weights that need not be normalised.
  Tensor categorical_of_logits(const Tensor& logits, const Size& size = {});
  Tensor multinomial(const Operand& n, const Tensor& pvals, const Size& size = {});
  Tensor multivariate_hypergeometric(const Tensor& colors, int64_t nsample, const Dims& size = {});
  Tensor dirichlet(const Tensor& alpha, const Size& size = {}, const DrawOptions& options = {});
  /// `cov` is symmetric, and may be singular.
  Tensor multivariate_normal(const Tensor& mean, const Tensor& cov, const Size& size = {},
                             const DrawOptions& options = {});
  /// `scale` is a positive definite n by n matrix, and `df` is greater than n - 1.
  Tensor wishart(const Operand& df, const Tensor& scale, const Size& size = {},
                 const DrawOptions& options = {});

  Tensor permutation(int64_t count);
  Tensor permutation(const Tensor& x, int64_t axis = 0);
  /// A copy in which each line along the axis is shuffled apart. Unset, all elements are.
  Tensor permuted(const Tensor& x, std::optional<int64_t> axis = {});
  /// `permutation`, in place.
  void shuffle(const Tensor& x, int64_t axis = 0);
  /// From the numbers below `count`.
  Tensor choice(int64_t count, const Dims& size = {}, const ChoiceOptions& options = {});
  Tensor choice(const Tensor& a, const Dims& size = {}, const ChoiceOptions& options = {});

  // For the library's own use.
  struct State;

 private:
  std::shared_ptr<State> state_;
  Device device_;
};

/// Without a seed, one is taken from the operating system.
NUMWEFT_API Generator default_rng(std::optional<uint64_t> seed = {},
                                  std::optional<Device> device = {});

}  // namespace numweft::random
