#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "numweft/tensor.h"

namespace numweft::random {

struct DrawOptions {
  /// A real floating dtype of 16 bits or more.
  std::optional<DType> dtype{};
};

/// A Philox 4x32-10 generator. One seed and sequence of calls gives the same uniform numbers on
/// every device. Copies share their position, and threads may draw at once.
class NUMWEFT_API Generator {
 public:
  Generator(uint64_t seed, Device device);

  Device device() const { return device_; }

  /// Uniform on [0, 1).
  Tensor random(const Dims& size = {}, const DrawOptions& options = {});
  Tensor standard_normal(const Dims& size = {}, const DrawOptions& options = {});
  /// `loc` and `scale` are the mean and the standard deviation.
  Tensor normal(double loc = 0, double scale = 1, const Dims& size = {},
                const DrawOptions& options = {});

 private:
  struct State;
  std::shared_ptr<State> state_;
  Device device_;
};

/// Without a seed, one is taken from the operating system.
NUMWEFT_API Generator default_rng(std::optional<uint64_t> seed = {},
                                  std::optional<Device> device = {});

}  // namespace numweft::random
