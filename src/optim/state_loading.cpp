// Loading a state dict: all of it or none.

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "base/errors.h"
#include "numweft/autograd.h"
#include "numweft/manipulation.h"
#include "numweft/training/optim.h"

namespace numweft {
namespace {

/// Whether a value loses no more than precision in an array of `dtype`.
bool fits(DType value, DType dtype) {
  return value == dtype || (is_real_float(value) && is_floating(dtype)) ||
         (is_complex(value) && is_complex(dtype)) || (is_integer(value) && is_integer(dtype));
}

}  // namespace

void detail::load_state(const std::string& name, const TensorDict& state, const TensorDict& given,
                        bool strict) {
  std::map<std::string_view, const Tensor*> unused;
  for (const auto& [key, x] : given) unused.emplace(key, &x);
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> misshapen;
  std::vector<std::pair<Tensor, Tensor>> copies;
  std::set<const Storage*> written;
  for (const auto& [key, x] : state) {
    const auto entry = unused.extract(key);
    if (entry.empty()) {
      if (strict) missing.push_back(key);
      continue;
    }
    const Tensor& value = *entry.mapped();
    if (value.shape() != x.shape() || !fits(value.dtype(), x.dtype())) {
      misshapen.push_back(fmt::format("{} is {} of shape {}, not {} of shape {}", key,
                                      value.dtype(), value.shape(), x.dtype(), x.shape()));
    } else if (!x.is_writable()) {
      misshapen.push_back(fmt::format("{} would be loaded into a read-only array", key));
    }
    copies.emplace_back(x, value);
    written.insert(x.internal().storage.get());
  }
  for (const auto& [key, x] : unused) {
    if (strict) extra.emplace_back(key);
  }
  std::string faults;
  if (!missing.empty()) faults += fmt::format("\n  missing: {}", fmt::join(missing, ", "));
  if (!extra.empty()) faults += fmt::format("\n  unexpected: {}", fmt::join(extra, ", "));
  for (const std::string& fault : misshapen) faults += "\n  " + fault;
  if (!faults.empty())
    fail<ValueError>("{}: the entries do not fit, so nothing was loaded{}", name, faults);

  const NoGrad paused;
  // A value may itself be part of the state, as when two entries change places.
  for (auto& [x, value] : copies) {
    if (written.contains(value.internal().storage.get()) && !same_elements(x, value))
      value = value.copy();
  }
  for (const auto& [x, value] : copies) {
    const bool casts_first = value.device() != x.device() && value.dtype() != x.dtype() &&
                             itemsize(value.dtype()) > itemsize(x.dtype());
    copyto(x, (casts_first ? value.astype(x.dtype()) : value).to_device(x.device()));
  }
}

}  // namespace numweft
