#include "backends/webgpu/vulkan/runtime_checks.h"

namespace numweft::webgpu::vulkan {
namespace {

// An instruction of SPIR-V starts with a word that holds its length and its opcode. Those that we
// look at go on with their result's type, their result and their operands.
constexpr size_t kHeaderWords = 5;
constexpr size_t kIdBoundWord = 3;
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kOpVariable = 59;
constexpr uint32_t kOpAccessChain = 65;
constexpr uint32_t kOpAll = 155;
constexpr uint32_t kOpIEqual = 170;
constexpr uint32_t kOpINotEqual = 171;
constexpr uint32_t kUnsignedMinimum = 38;
constexpr uint32_t kWorkgroupStorage = 4;

}  // namespace

// wgpu clamps an index by an unsigned minimum, which our kernels never use as an index themselves.
// It leaves a loop when `all` words of its counter are zero, and our kernels never call `all`. With
// these cut off from their users, the driver drops the rest of each check as dead code.
std::vector<uint32_t> without_runtime_checks(std::span<const uint32_t> module) {
  std::vector<uint32_t> code(module.begin(), module.begin() + kHeaderWords);
  code.reserve(module.size());
  std::vector<uint32_t> unclamped(module[kIdBoundWord]);
  for (size_t next = kHeaderWords; next < module.size(); next += module[next] >> 16) {
    const std::span given = module.subspan(next, module[next] >> 16);
    const size_t at = code.size();
    code.insert(code.end(), given.begin(), given.end());
    const std::span words = std::span(code).subspan(at);
    const uint32_t opcode = words[0] & 0xFFFF;
    if (opcode == kOpExtInst && words[4] == kUnsignedMinimum) unclamped[words[2]] = words[5];
    if (opcode == kOpAccessChain) {
      for (uint32_t& index : words.subspan(4))
        index = unclamped[index] != 0 ? unclamped[index] : index;
    }
    // The comparison comes just before. It becomes one of the counter with itself.
    if (opcode == kOpAll && code[at - 5] == (5 << 16 | kOpIEqual)) {
      code[at - 5] = 5 << 16 | kOpINotEqual;
      code[at - 1] = code[at - 2];
    }
    // A variable's fifth word is its initial value.
    if (words[0] == (5 << 16 | kOpVariable) && words[3] == kWorkgroupStorage) {
      words[0] = 4 << 16 | kOpVariable;
      code.pop_back();
    }
  }
  return code;
}

}  // namespace numweft::webgpu::vulkan
