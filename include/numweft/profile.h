#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "numweft/core/device.h"
#include "numweft/core/export.h"

namespace numweft {

/// The calls of one kernel on one device.
struct ProfileRow {
  /// The operation's name. A fused kernel has the names of its parts.
  std::string name;
  Device device;
  int64_t calls = 0;
  /// More than `calls` where a GPU takes several passes.
  int64_t launches = 0;
  /// The total time on the device.
  double seconds = 0;
  /// The bytes of the inputs and the results, each counted once for each call.
  double bytes = 0;
  /// Floating-point operations. Only matrix products, convolutions and attention count them.
  double flops = 0;
};

class Profile;

/// Starts a profile. Only one runs at a time.
NUMWEFT_API Profile profile();

/// Times every operation of every thread, from `profile()` until `stop` or its destruction.
/// Meanwhile a compiled function launches its kernels one by one, and the kernels of different
/// operations do not overlap.
class NUMWEFT_API Profile {
 public:
  void stop();

  // These stop the profile, and wait for the devices.
  /// The rows are in descending order of time.
  std::vector<ProfileRow> rows();
  std::string table();
  /// Writes the JSON that chrome://tracing and Perfetto open.
  void save_trace(const std::string& path);

  // For the library's own use.
  struct Log;

 private:
  friend Profile profile();
  explicit Profile(std::shared_ptr<Log> log) : log_(std::move(log)) {}

  std::shared_ptr<Log> log_;
};

}  // namespace numweft
