#pragma once

// The true elements of a mask in the host's memory. The CPU's back end defines these functions.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace numweft {

/// Counts a contiguous run of bools, of which any byte but 0 is true. The bools must outlive it.
class HostMask {
 public:
  HostMask(const std::byte* flags, int64_t length);

  /// How many are true.
  int64_t count() const { return starts_.back(); }

  void write_positions(int64_t* positions) const;
  /// `whole` has an item of `bytes` for each bool, and `packed` has one for each that is true.
  void compress(const std::byte* whole, std::byte* packed, int64_t bytes) const;
  void expand(std::byte* whole, const std::byte* packed, int64_t bytes) const;

 private:
  template <class Visit>
  void for_each_run(int64_t bytes, const Visit& visit) const;

  const uint8_t* flags_;
  int64_t length_;
  /// How many are true before each block, and then in all.
  std::vector<int64_t> starts_;
};

}  // namespace numweft
