#pragma once

// Prints loops as AVX-512 machine code.

#include <optional>

#include "backends/cpu/map/evaluator.h"

namespace numweft::cpu {

/// At each point, it loads its inputs, computes the other values in order, and then stores some.
struct VectorLoop {
  struct Place {
    int slot = 0;
    /// Whether its rows are the slot's pitch apart. Otherwise they lie end to end.
    bool has_pitch = false;
  };
  struct Value {
    DType type;
    /// Null for an input.
    const ir::Node* node = nullptr;
    std::vector<int> operands{};
    // An input is a constant, or else has one element for each row or for each point.
    std::optional<uint64_t> bits{};
    bool is_uniform = false;
    Place place{};
  };
  struct Store {
    int value;
    Place place;
  };

  std::vector<Value> values;
  std::vector<Store> stores;
};

class VectorCode {
 public:
  static bool has_instruction(const ir::Node& node, const std::array<DType, 3>& operands);
  /// Null if the system does not let this process run code that it has made.
  static std::shared_ptr<const VectorCode> of(const std::vector<VectorLoop>& loops);

  NativeLoop loop(size_t i) const { return loops_[i]; }

 private:
  std::shared_ptr<const void> memory_;
  std::vector<NativeLoop> loops_;
};

}  // namespace numweft::cpu
