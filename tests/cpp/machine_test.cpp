#include "base/machine.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <utility>

namespace numweft {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kNone = ContainerLimits::kNone;

/// A folder that stands for the root of the file system.
class Container : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << '\n';
  }

  void expect_limits(int64_t processors, int64_t memory_bytes) const {
    const ContainerLimits limits = container_limits(root_);
    EXPECT_EQ(limits.processors, processors);
    EXPECT_EQ(limits.memory_bytes, memory_bytes);
  }

 private:
  std::string root_ = fs::temp_directory_path() / "numweft-test-XXXXXX";
};

TEST_F(Container, NoFilesMeanNoLimits) { expect_limits(kNone, kNone); }

TEST_F(Container, Version2InANamespaceOfItsOwn) {
  write("proc/self/cgroup", "0::/");
  write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  write("sys/fs/cgroup/cpu.max", "max 100000");
  write("sys/fs/cgroup/memory.max", "max");
  expect_limits(kNone, kNone);
  write("sys/fs/cgroup/cpu.max", "250000 100000");
  write("sys/fs/cgroup/memory.max", "8000");
  expect_limits(3, 8000);
  write("sys/fs/cgroup/memory.high", "7000");
  expect_limits(3, 7000);
}

TEST_F(Container, TheTightestOfNestedGroupsHolds) {
  write("proc/self/cgroup", "0::/jobs/job:7/step");
  write("proc/self/mountinfo",
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 20 0:26 / /sys/fs/cgroup rw shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate");
  write("sys/fs/cgroup/jobs/cpu.max", "800000 100000");
  write("sys/fs/cgroup/jobs/memory.max", "5000");
  write("sys/fs/cgroup/jobs/job:7/cpu.max", "100000 50000");
  write("sys/fs/cgroup/jobs/job:7/step/cpu.max", "max 100000");
  write("sys/fs/cgroup/jobs/job:7/step/memory.max", "6000");
  write("sys/fs/cgroup/jobs/other/memory.max", "1");
  expect_limits(2, 5000);
}

TEST_F(Container, Version1WithOnlyItsOwnPartMounted) {
  write("proc/self/cgroup",
        "5:cpuset:/\n4:memory:/pods/a b/inner\n3:cpu,cpuacct:/pods/a b/inner\n0::/");
  write("proc/self/mountinfo",
        "31 30 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 /pods/a\\040b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 30 0:29 /pods/a\\040b /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "34 30 0:29 /pods/other /mnt ro - cgroup cgroup rw,memory");
  write("mnt/memory.limit_in_bytes", "1");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "9000");
  expect_limits(1, 9000);
  write("sys/fs/cgroup/memory/memory.stat", "cache 12\nhierarchical_memory_limit 4000\nrss 3");
  expect_limits(1, 4000);
}

}  // namespace
}  // namespace numweft
