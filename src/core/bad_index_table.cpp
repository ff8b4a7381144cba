#include "core/bad_index_table.h"

#include <algorithm>

#include "core/backend.h"

namespace numweft {
namespace {

constexpr int64_t kPageSize = 256;

}  // namespace

void BadIndexTable::begin_step(size_t step) {
  slots_of_steps_.resize(std::max(slots_of_steps_.size(), step + 1));
  step_ = step;
  taken_ = 0;
}

Tensor BadIndexTable::slot_at(int64_t slot) const {
  return raw_view(pages_[slot / kPageSize].bad_indices, {{}, {}, slot % kPageSize}, true);
}

Tensor BadIndexTable::next_slot(Backend& backend) {
  std::vector<int64_t>& slots = slots_of_steps_[step_];
  if (taken_ == slots.size()) {
    if (slots_ % kPageSize == 0) {
      pages_.push_back(
          {allocate_cleared_page(backend, kPageSize), std::make_shared<IndexCheck::Rules>()});
    }
    slots.push_back(slots_++);
  }
  return slot_at(slots[taken_++]);
}

void BadIndexTable::add(const IndexCheck& check) {
  const std::vector<int64_t>& slots = slots_of_steps_[step_];
  const auto taken = std::span(slots).first(taken_);
  const auto own = std::ranges::find_if(
      taken, [&](int64_t slot) { return same_elements(slot_at(slot), check.bad_indices()); });
  const bool has_place = own != taken.end();
  if (!has_place) run_copy(check.bad_indices(), next_slot(backend_of(check.bad_indices())));
  const int64_t slot = has_place ? *own : slots[taken_ - 1];

  std::shared_ptr<IndexCheck::Rules>& rules = pages_[slot / kPageSize].rules;
  const auto index = static_cast<size_t>(slot % kPageSize);
  if (index < rules->size() && (*rules)[index] == check.rules().front()) return;
  if (rules.use_count() > 1) rules = std::make_shared<IndexCheck::Rules>(*rules);
  rules->resize(std::max(rules->size(), index + 1));
  (*rules)[index] = check.rules().front();
}

void BadIndexTable::list_storages(std::vector<Storage*>& storages) const {
  for (const Page& page : pages_) storages.push_back(page.bad_indices.internal().storage.get());
}

bool BadIndexTable::keeps_reports() const {
  return std::ranges::all_of(pages_, [](const Page& page) {
    return std::ranges::all_of(
        *page.rules, [](const IndexCheck::Rule& rule) { return rule.refusal == nullptr; });
  });
}

Tensors BadIndexTable::used_slots() const {
  Tensors used;
  for (const auto& [bad_indices, rules] : pages_)
    used.push_back(raw_view(bad_indices, {{std::ssize(*rules)}, {1}}));
  return used;
}

IndexChecks BadIndexTable::snapshot(FunctionRef<void(const Tensor&, const Tensor&)> move) const {
  IndexChecks checks;
  for (const Tensor& page : used_slots()) {
    Tensor copy = allocate_tensor("compile", page.shape(), int64, backend_of(page));
    move(page, copy);
    checks.push_back(std::make_shared<IndexCheck>(pages_[checks.size()].rules, std::move(copy)));
  }
  return checks;
}

}  // namespace numweft
