#include "ops/matmul/matmul_names.h"

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "base/locks.h"

namespace numweft {
namespace {

/// The newest comes first. Nothing leaves it, as calls may be under way and the functions may
/// belong to an interpreter that has ended.
using Registry = std::list<std::pair<std::string, MatmulFunction>>;

Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

}  // namespace

Precision parse_precision(std::string_view operation, const std::string& name) {
  return static_cast<Precision>(
      choice_of(operation, "precision", name, {"full", "fma", "high", "tf32"}));
}

void parse_kernel(const std::string& name, MatmulAttributes& attributes) {
  const auto* own = std::ranges::find(kMatmulKernelNames, name);
  if (own != kMatmulKernelNames.end()) {
    attributes.kernel = static_cast<MatmulKernel>(own - kMatmulKernelNames.begin());
    return;
  }
  const auto lock = brief_lock(&registry());
  std::string names = "simple, tiled, shared, wmma, wgmma";
  for (const auto& [known, function] : registry()) {
    if (known == name) return void(attributes.outside = &function);
    names += ", " + quote(known);
  }
  fail<ValueError>("matmul: unknown kernel {}; the names are {}", quote(name), names);
}

void register_matmul(const std::string& name, MatmulFunction function) {
  if (!function || std::ranges::count(kMatmulKernelNames, name) > 0)
    fail<ValueError>("register_matmul: needs a function, and a name that is not built in, not {}",
                     quote(name));
  const auto lock = brief_lock(&registry());
  registry().emplace_front(name, std::move(function));
}

}  // namespace numweft
