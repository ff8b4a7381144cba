#include "backends/gpu/runtime/kernel_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "backends/cuda/runtime/compiler.h"
#include "backends/gpu/runtime/sources.h"
#include "numweft/runtime.h"

namespace numweft::gpu {
namespace {

namespace fs = std::filesystem;

class KernelCache : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* before = std::getenv(kVariable)) before_ = before;
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    setenv(kVariable, folder.c_str(), 1);
  }
  void TearDown() override {
    fs::remove_all(folder);
    before_ ? setenv(kVariable, before_->c_str(), 1) : unsetenv(kVariable);
  }

  std::string get(const std::string& key) {
    return cached_on_disk(key, [&] { return key + std::to_string(++compilations); });
  }
  fs::path only_entry() const { return fs::directory_iterator(folder)->path(); }

  static constexpr const char* kVariable = "NUMWEFT_CACHE_DIR";
  std::string folder = fs::temp_directory_path() / "numweft-test-XXXXXX";
  int compilations = 0;

 private:
  std::optional<std::string> before_;
};

TEST_F(KernelCache, CompilesEachKeyOnce) {
  EXPECT_EQ(get("a"), "a1");
  EXPECT_EQ(get("b"), "b2");
  EXPECT_EQ(get("a"), "a1");
  EXPECT_EQ(kernel_cache_info().entries, 2);
}

TEST_F(KernelCache, ACudaKeyHoldsIncludedHeadersButNotUnrelatedOnes) {
  cuda::Compiler().compile("#include \"exponent_ranges.cuh\"\n", {90});
  const std::string entry = (std::ostringstream() << std::ifstream(only_entry()).rdbuf()).str();
  std::map<std::string, bool> holds;
  for (const EmbeddedSource& source : embedded_sources())
    holds[source.name] = entry.find(source.text) != std::string::npos;
  for (const char* name : {"exponent_ranges.cuh", "gemm_problem.cuh", "prelude.cuh"})
    EXPECT_TRUE(holds.at(name)) << name;
  EXPECT_FALSE(holds.at("wgmma_gemm.cuh"));
}

TEST_F(KernelCache, ReplacesADamagedEntry) {
  get("a");
  std::fstream(only_entry()).seekp(-1, std::ios::end).put('9');
  EXPECT_EQ(get("a"), "a2");
  fs::resize_file(only_entry(), 5);
  EXPECT_EQ(get("a"), "a3");
  EXPECT_EQ(get("a"), "a3");
}

TEST_F(KernelCache, ServesEightProcessesThatStartCold) {
  constexpr int kProcesses = 8;
  constexpr int kKernels = 40;
  const auto binary_of = [](int i) { return std::string(100000 + i, static_cast<char>(i)); };
  for (int process = 0; process < kProcesses; ++process) {
    if (fork() != 0) continue;
    for (int i = 0; i < 3 * kKernels; ++i) {
      const int kernel = i % kKernels;
      if (gpu::cached_on_disk(std::to_string(kernel), [&] { return binary_of(kernel); }) !=
          binary_of(kernel))
        _exit(1);
    }
    _exit(0);
  }
  for (int process = 0; process < kProcesses; ++process) {
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(kernel_cache_info().entries, kKernels);
}

TEST_F(KernelCache, WorksWithoutAFolderThatItCanWrite) {
  get("a");
  setenv(kVariable, (only_entry() / "below a file").c_str(), 1);
  EXPECT_EQ(get("a"), "a2");
}

TEST_F(KernelCache, DropsTheOldestEntriesWhenItIsFull) {
  const fs::path old = fs::path(folder) / "old.numweft-kernel";
  std::ofstream(old).put('x');
  fs::resize_file(old, int64_t{1} << 30);
  fs::last_write_time(old, fs::last_write_time(old) - std::chrono::hours(1));
  for (int i = 0; i < 64; ++i) get(std::to_string(i));
  EXPECT_FALSE(fs::exists(old));
  EXPECT_EQ(kernel_cache_info().entries, 64);
}

}  // namespace
}  // namespace numweft::gpu
