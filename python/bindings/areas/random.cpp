#include "values.h"

namespace numweft::python {
namespace {

using random::Generator;
using Size = const std::optional<Dims>&;
using Given = const Values&;
using GeneratorClass = nb::class_<Generator>;

Tensor array_for(const Generator& self, Given x, MaybeDType dtype) {
  return x.beside(self.device(), dtype).tensor(self.device());
}
Values precise_for(const Generator& self, Given x) {
  return x.beside(self.device(), holds_dtype(self.device(), float64) ? float64 : float32);
}
/// Floats stay on the host if the device lacks float64. The draw then splits each in two.
Values with_all_digits(const Generator& self, Given x) {
  const bool stays =
      x.is_from_host && x.array.dtype() == float64 && !holds_dtype(self.device(), float64);
  return stays ? x : precise_for(self, x);
}

template <auto kDraw>
Tensor of_one(Generator self, Given a, Size size, MaybeDType dtype) {
  return (self.*kDraw)(a.beside(self.device(), dtype).operand(), size, {dtype});
}

template <auto kDraw>
Tensor of_two(Generator self, Given a, Given b, Size size, MaybeDType dtype) {
  return (self.*kDraw)(a.beside(self.device(), dtype).operand(),
                       b.beside(self.device(), dtype).operand(), size, {dtype});
}

template <auto kDraw>
Tensor of_three(Generator self, Given a, Given b, Given c, Size size, MaybeDType dtype) {
  return (self.*kDraw)(a.beside(self.device(), dtype).operand(),
                       b.beside(self.device(), dtype).operand(),
                       c.beside(self.device(), dtype).operand(), size, {dtype});
}

template <auto kDraw, class... Parameters>
constexpr auto kOfPrecise = [](Generator self, Parameters... given, Size size) {
  return (self.*kDraw)(precise_for(self, given).operand()..., size);
};

template <auto kDraw>
Tensor plain(Generator self, Size size, MaybeDType dtype) {
  return (self.*kDraw)(size.value_or(Dims()), {dtype});
}

template <auto kDraw>
Tensor counted(Generator self, Given a, Size size) {
  return (self.*kDraw)(with_all_digits(self, a).operand(), size);
}

int64_t as_count(const char* name, const Scalar& number) {
  if (number.kind() != Scalar::Kind::kInteger)
    throw TypeError(std::string(name) + ": takes an integer or an array");
  return number.is_huge() ? INT64_MAX : number.integer();
}

void bind_continuous(GeneratorClass& generator) {
  const nb::arg_v size = optional("size");
  const nb::arg_v dtype = optional("dtype");
  const auto method = [&](const char* name, const auto& function, const char* doc,
                          const auto&... parameters) {
    define(generator, name, function, parameters..., size, nb::kw_only(), dtype, doc);
  };
  define(generator, "random", plain<&Generator::random>, size, dtype, "Uniform on [0, 1).");
  define(generator, "standard_normal", plain<&Generator::standard_normal>, size, dtype,
         "Normal, with mean 0 and standard deviation 1.");
  method("normal", of_two<&Generator::normal>,
         "Normal, with mean `loc` and standard deviation `scale`.", "loc"_a = 0.0, "scale"_a = 1.0);
  method("uniform", of_two<&Generator::uniform>, "Uniform from low to high.", "low"_a = 0.0,
         "high"_a = 1.0);
  method("exponential", of_one<&Generator::exponential>, "Exponential, with mean `scale`.",
         "scale"_a = 1.0);
  method("laplace", of_two<&Generator::laplace>, "Exponential to either side of `loc`.",
         "loc"_a = 0.0, "scale"_a = 1.0);
  method("gamma", of_two<&Generator::gamma>, "Gamma, with mean shape * scale.", "shape"_a,
         "scale"_a = 1.0);
  method("beta", of_two<&Generator::beta>, "Beta, with mean a / (a + b).", "a"_a, "b"_a);
  method("chisquare", of_one<&Generator::chisquare>, "Chi-squared, with df degrees of freedom.",
         "df"_a);
  method("standard_t", of_one<&Generator::standard_t>, "Student's t, with df degrees of freedom.",
         "df"_a);
  method("f", of_two<&Generator::f>, "Fisher's ratio of variances.", "dfnum"_a, "dfden"_a);
  define(generator, "standard_cauchy", plain<&Generator::standard_cauchy>, size, dtype,
         "Cauchy's distribution, with its quartiles at -1 and 1.");
  define(
      generator, "standard_exponential",
      [](Generator self, Size shape, MaybeDType type) {
        return self.exponential(1, shape, {type});
      },
      size, dtype, "Exponential, with mean 1.");
  define(
      generator, "standard_gamma",
      [](Generator self, Given a, Size shape, MaybeDType type) {
        return self.gamma(a.beside(self.device(), type).operand(), 1, shape, {type});
      },
      "shape"_a, size, dtype, "Gamma, with mean `shape`.");
  method("lognormal", of_two<&Generator::lognormal>, "The exponential of a normal number.",
         "mean"_a = 0.0, "sigma"_a = 1.0);
  method("gumbel", of_two<&Generator::gumbel>, "Gumbel's distribution of maxima.", "loc"_a = 0.0,
         "scale"_a = 1.0);
  method("logistic", of_two<&Generator::logistic>, "Logistic, with mean `loc`.", "loc"_a = 0.0,
         "scale"_a = 1.0);
  method("rayleigh", of_one<&Generator::rayleigh>, "The length of a normal vector in the plane.",
         "scale"_a = 1.0);
  method("pareto", of_one<&Generator::pareto>, "Pareto's second kind, which starts at 0.", "a"_a);
  method("power", of_one<&Generator::power>, "From 0 to 1, with density a * x**(a - 1).", "a"_a);
  method("weibull", of_one<&Generator::weibull>, "An exponential number to the power 1 / a.",
         "a"_a);
  method("triangular", of_three<&Generator::triangular>,
         "From left to right, with a density that peaks at `mode`.", "left"_a, "mode"_a, "right"_a);
  method("wald", of_two<&Generator::wald>, "Inverse Gaussian.", "mean"_a, "scale"_a);
  method("vonmises", of_two<&Generator::vonmises>, "Angles from -pi to pi, gathered around mu.",
         "mu"_a, "kappa"_a);
  method("noncentral_chisquare", of_two<&Generator::noncentral_chisquare>,
         "Chi-squared, with mean df + nonc.", "df"_a, "nonc"_a);
  method("noncentral_f", of_three<&Generator::noncentral_f>,
         "Fisher's ratio, with a noncentral numerator.", "dfnum"_a, "dfden"_a, "nonc"_a);
  method(
      "dirichlet",
      [](Generator self, Given alpha, Size shape, MaybeDType type) {
        return self.dirichlet(array_for(self, alpha, type), shape, {type});
      },
      "Shares that sum to 1 along the last axis.", "alpha"_a);
  method(
      "multivariate_normal",
      [](Generator self, Given mean, Given cov, Size shape, MaybeDType type) {
        return self.multivariate_normal(array_for(self, mean, type), array_for(self, cov, type),
                                        shape, {type});
      },
      "Normal vectors. The covariance may be singular.", "mean"_a, "cov"_a);
  method(
      "wishart",
      [](Generator self, Given df, Given scale, Size shape, MaybeDType type) {
        return self.wishart(df.beside(self.device(), type).operand(), array_for(self, scale, type),
                            shape, {type});
      },
      "Positive definite matrices, with mean df * scale.", "df"_a, "scale"_a);
}

void bind_discrete(GeneratorClass& generator) {
  using Maybe = const std::optional<Values>&;
  const nb::arg_v size = optional("size");
  define(
      generator, "integers",
      [](Generator self, Given low, Maybe high, Size shape, MaybeDType dtype, bool endpoint) {
        const Values first = precise_for(self, low);
        const random::IntegerOptions options{dtype.value_or(int64), endpoint};
        return high ? self.integers(first.operand(), precise_for(self, *high).operand(), shape,
                                    options)
                    : self.integers(0, first.operand(), shape, options);
      },
      "low"_a, optional("high"), size, optional("dtype"), "endpoint"_a = false,
      "Uniform from low up to high, or from 0 up to low.");
  define(generator, "bernoulli", counted<&Generator::bernoulli>, "p"_a = 0.5, size,
         "Bools that are true with probability p.");
  define(generator, "poisson", counted<&Generator::poisson>, "lam"_a = 1.0, size,
         "Counts with mean lam.");
  define(
      generator, "binomial",
      [](Generator self, Given n, Given p, Size shape) {
        return self.binomial(precise_for(self, n).operand(), with_all_digits(self, p).operand(),
                             shape);
      },
      "n"_a, "p"_a, size, "The successes in n trials.");
  define(generator, "negative_binomial", kOfPrecise<&Generator::negative_binomial, Given, Given>,
         "n"_a, "p"_a, size, "The failures before the nth success.");
  define(generator, "geometric", kOfPrecise<&Generator::geometric, Given>, "p"_a, size,
         "The trials up to the first success.");
  define(generator, "logseries", kOfPrecise<&Generator::logseries, Given>, "p"_a, size,
         "Counts from 1 on, with weights p**k / k.");
  define(generator, "zipf", kOfPrecise<&Generator::zipf, Given>, "a"_a, size,
         "Counts from 1 on, with weights k**-a.");
  define(generator, "hypergeometric", kOfPrecise<&Generator::hypergeometric, Given, Given, Given>,
         "ngood"_a, "nbad"_a, "nsample"_a, size, "The good ones in a sample without replacement.");
  define(
      generator, "multivariate_hypergeometric",
      [](Generator self, Given colors, int64_t nsample, Size shape) {
        return self.multivariate_hypergeometric(array_for(self, colors, {}), nsample,
                                                shape.value_or(Dims()));
      },
      "colors"_a, "nsample"_a, size, "How many of each colour a sample without replacement has.");
  define(
      generator, "permuted",
      [](Generator self, Given x, MaybeInteger axis) {
        return self.permuted(array_for(self, x, {}), axis);
      },
      "x"_a, nb::kw_only(), optional("axis"),
      "A copy in which each line along the axis is shuffled apart, or else all elements are.");
  define(
      generator, "shuffle",
      [](Generator self, Given x, int64_t axis) {
        if (x.number || x.is_from_host)
          throw TypeError("shuffle: works in place on a Tensor; permutation copies anything else");
        self.shuffle(x.array, axis);
      },
      "x"_a, "axis"_a = 0, "Shuffles an array along an axis, in place.");
  define(
      generator, "multinomial",
      [](Generator self, Given n, Given pvals, Size shape) {
        return self.multinomial(precise_for(self, n).operand(),
                                precise_for(self, pvals).tensor(self.device()), shape);
      },
      "n"_a, "pvals"_a, size, "How often each outcome comes in n trials.");
  define(
      generator, "categorical",
      [](Generator self, Maybe p, Size shape, Maybe logits) {
        if (p && !logits)
          return self.categorical(precise_for(self, *p).tensor(self.device()), shape);
        if (logits && !p) return self.categorical_of_logits(array_for(self, *logits, {}), shape);
        throw ValueError("categorical: give either p or logits");
      },
      optional("p"), size, nb::kw_only(), optional("logits"),
      "Positions along the last axis, from their probabilities or logits.");
  define(
      generator, "permutation",
      [](Generator self, Given x, int64_t axis) {
        return x.number ? self.permutation(as_count("permutation", *x.number))
                        : self.permutation(array_for(self, x, {}), axis);
      },
      "x"_a, "axis"_a = 0, "A shuffled copy of an array, or of the numbers below x.");
  define(
      generator, "choice",
      [](Generator self, Given a, Size shape, bool replace, Maybe p, int64_t axis) {
        const random::ChoiceOptions options{
            replace, p ? MaybeTensor(precise_for(self, *p).tensor(self.device())) : std::nullopt,
            axis};
        return a.number
                   ? self.choice(as_count("choice", *a.number), shape.value_or(Dims()), options)
                   : self.choice(array_for(self, a, {}), shape.value_or(Dims()), options);
      },
      "a"_a, size, "replace"_a = true, optional("p"), "axis"_a = 0,
      "A sample of an array, or of the numbers below a.");
}

/// Of the tuple that `__getstate__` gives. Every later release reads it.
constexpr int kPickleVersion = 1;

nb::tuple get_state(const Generator& self) {
  const auto [seed, draws, children] = self.position();
  return nb::make_tuple(kPickleVersion, seed, draws, children, to_string(self.device()));
}

void set_state(Generator& self, const nb::tuple& state) {
  if (state.size() != 5 || convert<int64_t>(state[0]) != kPickleVersion)
    throw ValueError("unpickling: this Generator was stored by a later version of numweft");
  new (&self) Generator(
      {convert<uint64_t>(state[1]), convert<uint64_t>(state[2]), convert<uint64_t>(state[3])},
      convert<Device>(state[4]));
}

}  // namespace

void bind_random(nb::module_& module) {
  nb::module_ scope = area(module, "random");
  GeneratorClass generator(scope, "Generator", "A Philox generator. Make one with `default_rng`.");
  generator.def_prop_ro("device", &Generator::device, "Where its draws are made.");
  generator.def("__getstate__", get_state).def("__setstate__", set_state);
  define(
      generator, "spawn", [](Generator self, int64_t count) { return self.spawn(count); },
      "n_children"_a, "Generators that are independent of this one and of each other.");
  bind_continuous(generator);
  bind_discrete(generator);
  define(scope, "default_rng", random::default_rng, optional("seed"), optional("device"),
         "A generator on a device. One seed gives the same uniform numbers on all of them.");
}

}  // namespace numweft::python
