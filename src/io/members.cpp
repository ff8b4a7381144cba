// The named members of a file.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "io/formats.h"

namespace numweft {

bool TensorDict::contains(std::string_view name) const {
  return std::ranges::find(*this, name, &value_type::first) != end();
}

const Tensor& TensorDict::at(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &value_type::first);
  if (found != end()) return found->second;
  if (const auto other = others.find(name); other != others.end())
    fail<TypeError>("{} is not an array: {}", quote(name), other->second.reason);
  if (quantized.contains(name))
    fail<TypeError>("{} is quantised, so it is in `quantized`", quote(name));
  fail<ValueError>("none of the {} arrays is named {}", size(), quote(name));
}

std::vector<size_t> io::select_members(const std::vector<std::string_view>& present,
                                       const LoadOptions& options) {
  std::vector<size_t> chosen;
  if (!options.names) {
    chosen.resize(present.size());
    std::iota(chosen.begin(), chosen.end(), 0);
    return chosen;
  }
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t i = 0; i < present.size(); ++i) positions.emplace(present[i], i);
  std::vector<bool> is_chosen(present.size());
  for (const std::string& name : *options.names) {
    const auto found = positions.find(name);
    if (found == positions.end()) {
      fail<ValueError>("none of its {} members is named {}{}", present.size(), quote(name),
                       present.empty() ? "" : "; the first is " + quote(present[0]));
    }
    if (!is_chosen[found->second]) chosen.push_back(found->second);
    is_chosen[found->second] = true;
  }
  return chosen;
}

TensorDict io::to_dict(Members members) {
  TensorDict arrays;
  for (auto& [name, member] : members) {
    if (const Tensor* const x = std::get_if<Tensor>(&member)) {
      arrays.emplace_back(std::move(name), *x);
    } else if (const auto* const weights = std::get_if<QuantizedTensor>(&member)) {
      arrays.quantized.emplace(std::move(name), *weights);
    } else {
      arrays.others.emplace(std::move(name), std::get<OtherMember>(std::move(member)));
    }
  }
  return arrays;
}

}  // namespace numweft
