#pragma once

#include "backends/gpu/fft/fft_skeleton.h"

namespace numweft::gpu {

/// A transform of a prime length as direct sums, whose outputs are shared out among threads in
/// blocks. Inputs r and -r are taken together, and so are outputs, which leaves a quarter of the
/// products. Both are in Rader's order, by powers of a generator, so that the roots which a block
/// needs for one input are adjacent in a table, and serve the next input too.
class PrimeButterfly {
 public:
  /// A workgroup has `count` such transforms. This stores the roots of the prime's order in shared
  /// memory, so a barrier must come before `outputs`.
  PrimeButterfly(KernelBuilder& builder, DType type, int prime, int count,
                 FunctionRef<Number(Value)> root);

  int blocks() const { return static_cast<int>(ceil_div(half_, pairs_)); }

  /// The positions and values of a block's outputs. Blocks overlap, and agree where they do.
  std::vector<std::pair<Value, Number>> outputs(Value block,
                                                FunctionRef<Number(Value)> input) const;

 private:
  /// The generator to this power, modulo the prime.
  Value power(Value exponent) const;

  KernelBuilder& builder_;
  int prime_;
  int half_;
  int generator_;
  /// The pairs of outputs in a block.
  int pairs_;
  ir::Memory roots_;
};

}  // namespace numweft::gpu
