#pragma once

#include <numweft/numweft.h>

#include <string>

namespace numweft::cli {

/// `batch` products of m by k times k by n.
struct Product {
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  DType dtype;
  /// Empty lets the library choose.
  std::string kernel{};
  std::string precision = "full";
};

struct Measurement {
  MatmulPlan plan;
  double milliseconds;
  /// The largest difference from float64 in a sample of rows, over the largest value there.
  double error;
};

/// Checks the product on random normal inputs, and then times it. A wrong result is an Error.
Measurement measure(const Product& product, Device device);

/// Whether the device can run the product's kernel.
bool can_run(const Product& product, Device device);

}  // namespace numweft::cli
