#pragma once

#include <string>
#include <vector>

namespace numweft::cuda {

struct Target {
  /// Such as 86.
  int capability;
  /// Whether to stop at PTX, which the driver compiles for any card that is at least as new.
  bool ptx = false;
};

struct Build {
  std::string binary;
  /// The messages of NVRTC and ptxas.
  std::string log;
};

/// NVRTC. It needs no GPU.
class Compiler {
 public:
  /// Finds NVRTC 12 or 13, no newer than `newest_major`. A DeviceError says how to get one.
  explicit Compiler(int newest_major = 13);

  /// What to build for a card: its own code, or else PTX for the newest architecture before it.
  Target target_for(int capability) const;

  /// Whether this NVRTC can build the 2:4 sparse GEMM kernel for that compute capability.
  bool builds_pruned_products(int capability) const {
    return capability == 90 ? has_sparse_wgmma_ : capability >= 80;
  }

  /// A binary for the driver to load, from the disk cache if it is there.
  std::string compile(const std::string& source, Target target) const;

  /// The same binary, always compiled anew.
  Build build(const std::string& source, Target target) const;

 private:
  using Program = struct OpaqueProgram*;

  bool try_open(const std::string& path, int newest_major);
  std::vector<std::string> options_for(Target target) const;
  Build run(const std::string& source, Target target) const;

  std::string version_;
  bool has_cache_ = false;
  bool has_sparse_wgmma_ = false;
  int (*create_)(Program*, const char*, const char*, int, const char* const*, const char* const*){};
  int (*destroy_)(Program*){};
  int (*compile_)(Program, int, const char* const*){};
  int (*architecture_count_)(int*){};
  int (*architectures_)(int*){};

  /// One of a program's results.
  struct Output {
    int (*size)(Program, size_t*);
    int (*copy)(Program, char*);

    std::string read(Program program) const;
  };
  Output log_{};
  Output ptx_{};
  Output cubin_{};
};

}  // namespace numweft::cuda
