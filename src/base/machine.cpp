#include "base/machine.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

namespace numweft {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

/// The table of mounts writes a space or a backslash in a path as a backslash and 3 octal digits.
std::string unescaped(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos && at + 4 <= text.size();
       at = text.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// The path of this process's cgroup in the hierarchy that has `controller`. An empty `controller`
/// selects the cgroup v2 hierarchy, which lists no controllers.
std::optional<fs::path> own_group(const fs::path& root, const std::string& controller) {
  std::ifstream table(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(table, id, ':') &&
                                          std::getline(table, controllers, ':') &&
                                          std::getline(table, path);) {
    if (lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

/// The folders of this process's cgroup, and of those of its ancestors that are mounted.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  const std::optional<fs::path> group = own_group(root, controller);
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; group && std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, top, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> top >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(options, controller))
      continue;
    // A container often mounts only its own part of the hierarchy.
    const fs::path inside = group->lexically_relative(unescaped(top));
    if (inside.empty() || *inside.begin() == "..") continue;
    folders.push_back(root / fs::path(unescaped(mount_point)).relative_path());
    for (const fs::path& name : inside) folders.push_back(folders.back() / name);
  }
  return folders;
}

/// The number that a cgroup file holds, or 0 if the file is missing or says "max".
int64_t number_in(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

void tighten(int64_t& limit, int64_t amount, int64_t unit = 1) {
  if (amount > 0 && unit > 0) limit = std::min(limit, (amount - 1) / unit + 1);
}

}  // namespace

ContainerLimits container_limits(const fs::path& root) {
  ContainerLimits limits;
  for (const fs::path& group : group_folders(root, "")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(group / "cpu.max") >> quota >> period;
    tighten(limits.processors, quota, period);
    tighten(limits.memory_bytes, number_in(group / "memory.max"));
    tighten(limits.memory_bytes, number_in(group / "memory.high"));
  }
  for (const fs::path& group : group_folders(root, "cpu")) {
    tighten(limits.processors, number_in(group / "cpu.cfs_quota_us"),
            number_in(group / "cpu.cfs_period_us"));
  }
  for (const fs::path& group : group_folders(root, "memory")) {
    tighten(limits.memory_bytes, number_in(group / "memory.limit_in_bytes"));
    // hierarchical_memory_limit also covers ancestor cgroups that the container cannot see.
    std::ifstream figures(group / "memory.stat");
    int64_t value = 0;
    for (std::string name; figures >> name >> value;) {
      if (name == "hierarchical_memory_limit") tighten(limits.memory_bytes, value);
    }
  }
  return limits;
}

int64_t available_processors() {
  cpu_set_t allowed;
  const int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : std::thread::hardware_concurrency();
  return std::min(count, container_limits().processors);
}

int64_t available_memory_bytes() {
  return std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           container_limits().memory_bytes);
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int64_t level2_cache_bytes() { return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0); }

#if defined(__x86_64__)
bool request_amx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#elif defined(__aarch64__)
// Older headers lack the names of these bits, HWCAP_ASIMDDP and HWCAP2_BF16.
bool has_arm_dot_products() { return (getauxval(AT_HWCAP) & 1 << 20) != 0; }
bool has_arm_bfloat16() { return (getauxval(AT_HWCAP2) & 1 << 14) != 0; }
#endif

void prefer_huge_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

Detour::Detour(pthread_t thread) : thread_(thread) {
  const int here = sched_getcpu();
  if (here < 0 || pthread_getaffinity_np(thread, sizeof allowed_, &allowed_) != 0) return;
  cpu_set_t others = allowed_;
  CPU_CLR(here, &others);
  is_taken_ = CPU_COUNT(&others) > 0 && pthread_setaffinity_np(thread, sizeof others, &others) == 0;
}

Detour::~Detour() {
  if (is_taken_) pthread_setaffinity_np(thread_, sizeof allowed_, &allowed_);
}

}  // namespace numweft
