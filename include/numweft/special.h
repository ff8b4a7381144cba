#pragma once

// SciPy's special functions, of real arguments. At poles and outside their domains they give what
// SciPy does. Each has a derivative in its last argument, and beta and sph_harm_y in their last
// two.

#include "numweft/elementwise.h"
#include "numweft/reductions.h"

namespace numweft::special {

/// log(sum(exp(x))), without overflow. Over an empty axis it is -infinity.
NUMWEFT_API Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});

NUMWEFT_API Tensor erf(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor erfc(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor erfinv(const Tensor& x, const OutOptions& options = {});
/// exp(x²) erfc(x).
NUMWEFT_API Tensor erfcx(const Tensor& x, const OutOptions& options = {});

// The standard normal distribution's function, its logarithm, and its inverse.
NUMWEFT_API Tensor ndtr(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor log_ndtr(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor ndtri(const Tensor& x, const OutOptions& options = {});

// The logistic function and its inverse.
NUMWEFT_API Tensor expit(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor logit(const Tensor& x, const OutOptions& options = {});
/// x1 log(x2), which is 0 where x1 is.
NUMWEFT_API Tensor xlogy(const Operand& x1, const Operand& x2, const OutOptions& options = {});

NUMWEFT_API Tensor gamma(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor gammaln(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor digamma(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor beta(const Operand& x1, const Operand& x2, const OutOptions& options = {});
NUMWEFT_API Tensor betaln(const Operand& x1, const Operand& x2, const OutOptions& options = {});

// The regularised incomplete functions and their inverses. The parameters come first.
NUMWEFT_API Tensor gammainc(const Operand& x1, const Operand& x2, const OutOptions& options = {});
NUMWEFT_API Tensor gammaincc(const Operand& x1, const Operand& x2, const OutOptions& options = {});
NUMWEFT_API Tensor gammaincinv(const Operand& x1, const Operand& x2,
                               const OutOptions& options = {});
NUMWEFT_API Tensor betainc(const Operand& x1, const Operand& x2, const Operand& x3,
                           const OutOptions& options = {});
NUMWEFT_API Tensor betaincinv(const Operand& x1, const Operand& x2, const Operand& x3,
                              const OutOptions& options = {});

// Bessel's functions.
NUMWEFT_API Tensor j0(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor j1(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor y0(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor y1(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor i0(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor i1(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor k0(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor k1(const Tensor& x, const OutOptions& options = {});
// i0 and i1, times exp(-|x|).
NUMWEFT_API Tensor i0e(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor i1e(const Tensor& x, const OutOptions& options = {});

// The complete elliptic integrals, of the parameter m = k².
NUMWEFT_API Tensor ellipk(const Tensor& x, const OutOptions& options = {});
NUMWEFT_API Tensor ellipe(const Tensor& x, const OutOptions& options = {});

struct AiryResult {
  Tensor ai;
  Tensor aip;
  Tensor bi;
  Tensor bip;
};
NUMWEFT_API AiryResult airy(const Tensor& x);

struct FresnelResult {
  Tensor s;
  Tensor c;
};
NUMWEFT_API FresnelResult fresnel(const Tensor& x);

// Where cancellation would leave too few digits, these give NaN.
NUMWEFT_API Tensor hyp1f1(const Operand& x1, const Operand& x2, const Operand& x3,
                          const OutOptions& options = {});
NUMWEFT_API Tensor hyp2f1(const Operand& a, const Operand& b, const Operand& c, const Operand& x,
                          const OutOptions& options = {});

/// The Legendre polynomial of degree `x1`, at `x2`.
NUMWEFT_API Tensor eval_legendre(const Operand& x1, const Operand& x2,
                                 const OutOptions& options = {});
/// The associated Legendre function of integer order `x1` and degree `x2`, at `x3`.
NUMWEFT_API Tensor lpmv(const Operand& x1, const Operand& x2, const Operand& x3,
                        const OutOptions& options = {});
/// `theta` is the polar angle. The result is complex.
NUMWEFT_API Tensor sph_harm_y(const Operand& n, const Operand& m, const Operand& theta,
                              const Operand& phi, const OutOptions& options = {});

}  // namespace numweft::special
