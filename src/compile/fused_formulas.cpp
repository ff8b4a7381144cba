#include "compile/fused_formulas.h"

#include <algorithm>
#include <map>

#include "base/locks.h"

namespace numweft::tracing {
namespace {

constexpr size_t kMostUnused = 128;

struct ByContent {
  bool operator()(const std::shared_ptr<const ir::Formula>& a,
                  const std::shared_ptr<const ir::Formula>& b) const {
    return std::tie(a->name, a->inputs, a->outputs, a->nodes) <
           std::tie(b->name, b->inputs, b->outputs, b->nodes);
  }
};

/// For each formula, the number of the latest request for it.
using Table = std::map<std::shared_ptr<const ir::Formula>, uint64_t, ByContent>;

/// It is never destroyed, as the devices that hold its kernels may be gone by then.
Table& table() {
  static auto* const kTable = new Table;
  return *kTable;
}

}  // namespace

std::shared_ptr<const ir::Formula> interned(ir::Formula formula) {
  static uint64_t requests = 0;
  formula.annotated = nullptr;
  const auto made = std::make_shared<const ir::Formula>(std::move(formula));
  const auto lock = brief_lock(&table());
  return table().insert_or_assign(made, ++requests).first->first;
}

void free_unused_formulas() {
  // Freeing a kernel may wait for its device, so that is left until after the lock.
  Table dropped;
  const auto lock = brief_lock(&table());
  std::vector<Table::iterator> unused;
  for (auto entry = table().begin(); entry != table().end(); ++entry) {
    if (entry->first.use_count() == 1) unused.push_back(entry);
  }
  if (unused.size() <= kMostUnused) return;
  std::ranges::sort(unused, std::greater(), [](Table::iterator entry) { return entry->second; });
  for (size_t i = kMostUnused; i < unused.size(); ++i) dropped.insert(table().extract(unused[i]));
}

}  // namespace numweft::tracing
